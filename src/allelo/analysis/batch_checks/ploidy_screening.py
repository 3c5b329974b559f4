"""Check that the raw intensities hold genotypes of the cohort's ploidy, before any fit."""

from typing import NamedTuple

from allelo.numerics.array_types import Floats, Integers
from allelo.quality.ploidy_evidence import LogChannels
from allelo.store.cohort import Cohort

_MIN_TWO_COPY_FRACTION, _MIN_TWO_COPY_RATIO = 0.08, 2.0
"""Of all polymorphic markers, and to the single-copy ones. A tetraploid F1 has 0.35 and none."""
_MIN_TWO_COPY_FRACTION_IN_WELLS = 0.5
"""Below this, assays may have been chosen to score as a diploid's, and their calls are kept."""
_MIN_DECISIVE_MARKERS = 12
"""Among fewer, a tetraploid F1 has over a 1% chance of no marker with two segregating copies."""


class PloidyFinding(NamedTuple):
    """What shows that the calls would be wrong, and whether that holds for most of them."""

    message: str
    is_general: bool = True


def supports_background_test(cohort: Cohort) -> bool:
    """Return whether a constant ratio of X to Y means background, as it does on arrays.

    Only wells that rose above their background are read, and in F1s they share one ratio.
    APEX slides have their own test, against the controls.
    """
    return not cohort.layout.has_wells and not cohort.has_array("spot_signal")


def screen_ploidy(cohort: Cohort, signal: Floats, batch: Integers) -> PloidyFinding | None:
    """Test ``signal``, (markers, samples, 2), whose points lie on the plates in ``batch``."""
    has_wells, pilot = cohort.layout.has_wells, LogChannels.draw_pilot(signal, batch)
    if supports_background_test(cohort) and pilot.is_background_only():
        return PloidyFinding(
            f"The intensities are background only: at {len(pilot.batch):,} markers tested, the "
            "ratio of X to Y varies no more than noise does, between samples or between markers. "
            "Check the DNA, the reagents and the columns that were read."
        )
    if cohort.is_polyploid or pilot.is_clearly_diploid():
        return None
    return find_polyploidy(signal, batch, has_wells=has_wells)


def find_polyploidy(signal: Floats, batch: Integers, *, has_wells: bool) -> PloidyFinding | None:
    """Run the full test on a cohort that the pilot did not clear, and then fit each ploidy."""
    if not LogChannels.draw_subset(signal, batch).may_be_polyploid():
        return None
    from allelo.methods.dosage.ploidy_selection import PloidyComparison  # few runs get here

    comparison = PloidyComparison.from_signal(signal, 4)
    single_copy_fraction, fraction = comparison.measure_copy_fractions()
    limit = max(_MIN_TWO_COPY_FRACTION, _MIN_TWO_COPY_RATIO * single_copy_fraction)
    ploidy = comparison.select_ploidy()
    if ploidy == 2:
        return None
    if ploidy != 3 and fraction < limit:  # a diploid with a duplicated genome
        if single_copy_fraction or len(signal) >= _MIN_DECISIVE_MARKERS:
            return None
        return PloidyFinding(
            f"The clusters of the {len(signal)} markers tested are closer than a diploid's, as in "
            "a polyploid or a duplicated genome, so their calls are unreliable. Check the ploidy "
            "of the species, and state it with --ploidy.",
            is_general=False,
        )
    if has_wells and ploidy == 4 and fraction < _MIN_TWO_COPY_FRACTION_IN_WELLS:
        return PloidyFinding(
            f"{fraction:.0%} of the polymorphic assays tested have more dosages than a diploid, "
            "and their calls are unreliable. Check the ploidy of the species; "
            "--ploidy 4 fits best.",
            is_general=False,
        )
    return PloidyFinding(
        "The clusters do not fit a diploid: at most of the markers tested, samples differ in "
        "allele dosage by less than a diploid step, as polyploids and pooled DNA do. Check the "
        f"ploidy of the species; --ploidy {ploidy} fits best."
    )
