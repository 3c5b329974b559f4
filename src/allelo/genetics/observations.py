"""Identify the sample, plate and well of each observation, which is one column of signal."""

from enum import IntEnum
from typing import NamedTuple

from allelo.numerics.array_types import Integers

PADDING_SAMPLE, NO_TEMPLATE_CONTROL = -1, -2
"""The sample indices of the padding after a marker's last well, and of a no-template control."""


class WellFlag(IntEnum):
    """The QC state of a well before calling.

    Attributes
    ----------
    MISSING
        An intensity is absent from the input.
    NO_SIGNAL
        A sample's intensities are not above the background.
    FAILED_SPOTS
        The well's SNPstream control spots failed.
    AMPLIFIED
        A no-template control has a signal.
    FAILED_IN_REVIEW
        The well's plot was failed in review. Only the review overlay sets it; it is never stored.
    """

    NONE = 0
    MISSING = 1
    NO_SIGNAL = 2
    FAILED_SPOTS = 3
    AMPLIFIED = 4
    FAILED_IN_REVIEW = 5


class ChannelState(IntEnum):
    """The treatment of a sample's two channels. The values are stored in results.

    Attributes
    ----------
    EXCHANGED
        The channels are swapped in the store, and are exchanged back whenever they are read.
    EXCLUDED
        The channels are swapped in a way that cannot be corrected, so the sample fails.
    BACKGROUND
        Both channels hold only background, so the sample fails.
    """

    AS_READ = 0
    EXCHANGED = 1
    EXCLUDED = 2
    BACKGROUND = 3


class Observations(NamedTuple):
    """The sample, plate and well indices of the observations, of shape (layouts, observations).

    Microarrays have one layout, which all markers share. Plate assays have one for each marker.
    """

    sample: Integers
    plate: Integers
    well: Integers


class ControlSpot(IntEnum):
    """The four control spots of a SNPstream well, by the channels that should have a signal."""

    BOTH = 0
    X = 1
    Y = 2
    NEGATIVE = 3
