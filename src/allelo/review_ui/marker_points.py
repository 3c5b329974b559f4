"""Read the points of one marker as the review has left them, and encode them for the page."""

from base64 import b64encode
from collections.abc import Collection, Sequence
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from allelo.curation.decision_log import Decision
from allelo.curation.decision_matching import match_calls
from allelo.curation.review_overlay import apply_decisions
from allelo.genetics.genotypes import MAX_PLOIDY, NO_CALL, format_genotype
from allelo.genetics.observations import PADDING_SAMPLE, WellFlag
from allelo.numerics.array_types import Array, Booleans, Integers
from allelo.numerics.reductions import average_probes
from allelo.plots.axes import COORDINATE_SYSTEMS
from allelo.store.cohort import Cohort
from allelo.store.observation_table import build_observation_table, to_genotype_names

_ROLES = "amplified", "control", "excluded", "failed", "absent", "unusable", "sample"
"""The values of ``Role`` in ``api.js``. A point has the first that applies."""
_AXES = [axis for system in COORDINATE_SYSTEMS.values() for axis in (system.x, system.y)]


class MarkerPoints(NamedTuple):
    """The observations of the marker in ``row`` of the stored ``cohort``, as arrays.

    Attributes
    ----------
    sample, plate, well, role
        Indices into the cohort's names, and into ``_ROLES``.
    genotype
        The observation's code. A failed plot keeps its calls, so that it can be regraded.
    consensus
        The sample's code, in which a failed plot does not count.
    is_edited, is_manual
        Whether the call differs from the stored one, and whether the reviewer set it.
    """

    cohort: Cohort
    row: int
    sample: Integers
    plate: Integers
    well: Integers
    role: Integers
    ploidy: Integers
    genotype: Integers
    consensus: Integers
    quality: Integers
    is_edited: Booleans
    is_manual: Booleans

    @classmethod
    def from_decisions(
        cls, cohort: Cohort, row: int, decisions: Sequence[Decision], excluded: Collection[int]
    ) -> Self:
        """Apply the ``decisions`` about this marker. ``excluded`` holds indices of samples."""
        rows = slice(row, row + 1)
        observations = cohort.read_observations(rows)
        count = np.count_nonzero(observations.sample != PADDING_SAMPLE)
        sample, plate, well = (indices[0, :count] for indices in observations)
        index, genotypes = sample.clip(0), cohort.read_genotypes(rows)
        genotype = cohort.layout.read_observation_genotypes(rows, genotypes)[0, :count]
        quality = cohort.layout.read_observation_qualities(rows)[0, :count]
        flag = cohort.layout.read_observation_flags(rows)[0, :count]
        ploidy = cohort.get_ploidy(rows)[0, index] * (sample >= 0)
        has_role = {
            "amplified": flag == WellFlag.AMPLIFIED,
            "control": sample < 0,
            "excluded": np.isin(sample, list(excluded)),
            "failed": cohort.is_failed[index],
            "absent": ploidy == 0,
            "unusable": flag != WellFlag.NONE,
        }
        role = np.select(list(has_role.values()), list(map(_ROLES.index, has_role)), len(has_role))
        is_edited, is_manual = np.zeros((2, count), bool)
        if any(decision.wells for decision in decisions):
            edits, _ = match_calls(cohort, decisions)
            is_manual[edits["observation"].to_numpy()] = edits["posterior"].is_null().to_numpy()
            edits = edits.filter("is_changed")
            edited = edits["observation"].to_numpy()
            genotype[edited] = edits["genotype"].to_numpy()
            quality[edited] = edits["quality"].fill_null(NO_CALL).to_numpy()
            is_edited[edited] = True
        consensus = genotype
        if cohort.layout.has_wells:
            genotypes = apply_decisions(cohort, decisions).read_genotypes(rows)
            consensus = np.where(sample >= 0, genotypes[0, index], NO_CALL)
        calls = genotype, consensus, quality, is_edited, is_manual
        return cls(cohort, row, sample, plate, well, role, ploidy, *calls)

    def build_table(self) -> pl.DataFrame:
        """Return the marker's observation table, with these roles and calls.

        It gains ``plate_index``, ``ploidy``, ``genotype`` and ``is_manual``.
        """
        return build_observation_table(self.cohort, slice(self.row, self.row + 1)).with_columns(
            role=pl.Series(_ROLES).gather(self.role),
            call=to_genotype_names(self.genotype, self._sample_ploidy),
            consensus=to_genotype_names(self.consensus, self._sample_ploidy),
            plate_index=self.plate,
            ploidy=self.ploidy,
            genotype=self.genotype,
            is_manual=self.is_manual,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the ``columns`` and ``coordinates`` of an ``EncodedMarker`` in ``api.js``.

        Arrays in base 64 are many times faster to write and to parse than lists in JSON.
        """
        integers = "sample", "plate", "well", "ploidy", "quality"
        columns = {name: {"values": _encode_array(getattr(self, name), "<i4")} for name in integers}
        columns["role"] = _encode_labels(self.role, _ROLES)
        columns["is_edited"] = _encode_labels(self.is_edited, [False, True])
        columns["call"] = _encode_calls(self.genotype, self._sample_ploidy)
        if self.cohort.layout.has_wells:
            columns["consensus"] = _encode_calls(self.consensus, self._sample_ploidy)
            columns["instrument_call"] = _encode_calls(self._read_row("observation_instrument"), 2)
            if self.cohort.has_array("observation_known"):
                known = self._read_row("observation_known")
                columns["known"] = _encode_calls(known, self._sample_ploidy)
        (signal,) = average_probes(self._read_row("signal")[None])
        axes = pl.DataFrame({"x": signal[:, 0], "y": signal[:, 1]}).select(
            axis.alias(str(index)) for index, axis in enumerate(_AXES)
        )
        pairs = batched((_encode_array(axis.to_numpy(), "<f4") for axis in axes), 2, strict=True)
        return {
            "columns": columns,
            "coordinates": dict(zip(COORDINATE_SYSTEMS, pairs, strict=True)),
        }

    @property
    def _sample_ploidy(self) -> Integers:
        """The number of letters in each point's call; unlike ``ploidy``, 2 for a haploid."""
        return np.asarray(self.cohort.sample_ploidy[self.sample.clip(0)])

    def _read_row(self, name: str) -> Array:
        return np.asarray(
            self.cohort.read(name, slice(self.row, self.row + 1))[0, : len(self.sample)]
        )


def _encode_calls(genotypes: Integers, ploidy: Integers | int) -> dict[str, Any]:
    n_codes = MAX_PLOIDY + 2
    keys = np.asarray(ploidy, np.int16) * n_codes + genotypes + 1
    distinct, indices = np.unique(keys, return_inverse=True)
    pairs = (divmod(key, n_codes) for key in distinct.tolist())
    names = [format_genotype(code - 1, size) if code else None for size, code in pairs]
    return _encode_labels(indices, names)


def _encode_labels(indices: Array, labels: Sequence[object]) -> dict[str, Any]:
    return {"values": _encode_array(indices, "u1"), "labels": labels}


def _encode_array(values: Array, dtype: str) -> str:
    return b64encode(np.ascontiguousarray(values, dtype).data).decode()
