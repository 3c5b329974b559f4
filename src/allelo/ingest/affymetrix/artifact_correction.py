"""Detect and impute spatial artifacts on one array, with other arrays of the run as reference.

The probe affinities come from a model, from the cohort or from probe sequences.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_name_list
from allelo.execution.executor import Executor
from allelo.formats.affymetrix.cdf import Cdf
from allelo.formats.affymetrix.cel import Cel, read_cel
from allelo.formats.affymetrix.probe_table import read_cell_sequences
from allelo.formats.delimited.table import DelimitedTable
from allelo.formats.io.source import Source
from allelo.ingest.discovery import InputSet
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.numerics.indexing import select_evenly
from allelo.preprocess.artifacts import reference_arrays
from allelo.preprocess.artifacts.detection import detect_artifacts
from allelo.preprocess.picr import mixed_model
from allelo.preprocess.picr.cohort_affinities import MIN_AFFINITY_ARRAYS, estimate_cohort_affinities
from allelo.preprocess.picr.copy_numbers import Affinities, build_cell_table, predict_leave_one_out
from allelo.preprocess.picr.energies import predict_affinities
from allelo.store.cohort import Cohort

_PANEL_SIZE = 16
_BYTES_PER_CELL = 100  # the peak for one array, including its part of the panel
_MIN_PREFERRED_COHORT_SIZE = 4
"""With this many arrays, affinities from the cohort are more accurate than those from sequences."""


class ArrayInspection(NamedTuple):
    """The artifacts of one array.

    Attributes
    ----------
    mean : shape (channels, cells)
        The intensities, with NaN where the CEL file itself masks a cell.
    mask : shape (rows, columns)
        The cells that lie in an artifact.
    expected : shape (channels, cells)
        The log2 intensities that the array would have without artifacts.
    is_unusable
        Whether the damage extends over the whole array.
    """

    mean: Floats
    mask: Booleans
    expected: Floats
    is_unusable: bool

    @property
    def failure(self) -> str | None:
        return "the array is damaged throughout" if self.is_unusable else None

    @property
    def masked_fraction(self) -> float:
        """The fraction of cells that cannot be used, which is 1 on an unusable array."""
        return 1.0 if self.is_unusable else np.count_nonzero(self.mask) / self.mask.size

    @property
    def masked_mean(self) -> Floats:
        return np.where(self.mask.reshape(-1), np.nan, self.mean) if self.mask.any() else self.mean

    def compute_residual_image(self, mean: Floats) -> Floats:
        """Return log2(``mean``) minus ``expected``, averaged over channels, as an image."""
        ratios = reference_arrays.compute_log_intensities(mean) - self.expected
        return np.asarray(ratios.mean(axis=0).reshape(self.mask.shape))


@dataclass(frozen=True)
class ArtifactCorrector:
    """Corrects the arrays of one chip type.

    Attributes
    ----------
    profiles
        Those of up to ``_PANEL_SIZE`` reference arrays, each of shape (channels, rows, columns).
    affinities
        They predict the SNP cells, both for imputation and where no reference array is available.
    """

    cdf: Cdf
    profiles: Sequence[Integers] = ()
    affinities: Affinities | None = None

    @classmethod
    def from_reference_panel(
        cls,
        cdf: Cdf,
        inputs: InputSet,
        model: Cohort | None,
        diagnostics: list[Diagnostic],
        executor: Executor,
        *,
        prefer_sequences: bool = False,
    ) -> Self:
        """Read evenly spaced arrays once, for both their profiles and ``_select_affinities``."""
        reader, files, profiles = cls(cdf), inputs.cel_files, []
        panel = np.empty((min(len(files), _PANEL_SIZE), *reader._snp_indices.shape), np.float32)
        arrays = filter(None, executor.map(reader._read_panel_array, _order_candidates(files)))
        with executor.progress.stage("Estimating affinities", len(panel) + 1) as advance:
            for row, (profile, cells) in zip(panel, arrays, strict=False):
                row[:] = cells
                profiles.append(profile)
                advance(1)
            panel, tables = panel[: len(profiles)], inputs.probe_tables
            affinities = _select_affinities(
                cdf, panel, tables, model, diagnostics, prefer_sequences=prefer_sequences
            )
            advance(1)
        return cls(cdf, profiles, affinities)

    def read_array(self, source: Source) -> Cel:
        """Read a CEL file, and raise ``InputError`` unless it matches the CDF."""
        scan = read_cel(source)
        self.cdf.check_cel(scan, source)
        return scan

    def inspect_scan(
        self, scan: Cel, user_mask: Booleans, *, search: bool = True
    ) -> ArrayInspection:
        """Mask ``user_mask`` and, if ``search`` is true, the artifacts of any channel."""
        mean = _apply_file_mask(scan)
        images, groups = map(self._reshape_to_images, (mean, self.cdf.probe_group))
        profile = self._compute_profile(mean)
        references = reference_arrays.select_reference_profiles(profile, self.profiles)
        predicted = None if references else self._predict_images(mean, user_mask)
        detections = [
            detect_artifacts(
                image,
                groups[channel],
                [reference[channel] for reference in references],
                None if predicted is None else predicted[channel],
                user_mask,
                search=search,
            )
            for channel, image in enumerate(images)
        ]
        masks, expected, unusable = zip(*detections, strict=True)
        mask = np.any(masks, axis=0)
        return ArrayInspection(mean, mask, np.reshape(expected, mean.shape), any(unusable))

    def impute_masked_cells(self, inspection: ArrayInspection, *, per_snp: bool) -> Floats:
        """Return ``inspection.mean`` with masked cells imputed; NaN where nothing predicts them.

        SNP cells come from the mixed model, fitted for each SNP if ``per_snp`` is true. The other
        cells, and all if the model cannot be fitted, come from ``inspection.expected``.
        """
        mean, is_masked = inspection.mean.copy(), inspection.mask.reshape(-1)
        np.exp2(inspection.expected, out=mean, where=is_masked)
        if (affinities := self.affinities) and is_masked.any():
            cells = self.select_snp_cells(inspection.mean)
            mask = self._select_snp_mask(inspection.mask)
            with suppress(mixed_model.TooFewCleanSnpsError):
                imputed = mixed_model.impute_masked_cells(cells, mask, affinities, per_snp=per_snp)
                mask &= np.isfinite(imputed)
                np.put(mean, self._snp_indices[mask], imputed[mask])
        return mean

    def select_snp_cells(self, values: Array) -> Floats:
        """Convert (channels, cells) to float32 (markers, cells) as in ``picr.build_cell_table``.

        A cell that a marker lacks is NaN.
        """
        cells = values.take(self._snp_indices).astype(np.float32, copy=False)
        np.put(cells, self._absent_cells, np.nan)
        return np.asarray(cells)

    @cached_property
    def _snp_indices(self) -> Integers:
        """The flat index into (channels, cells) of each marker's cells, or -1."""
        cdf = self.cdf
        cells = build_cell_table(cdf.perfect_match, cdf.mismatch)
        channel = build_cell_table(cdf.channel, None if cdf.mismatch is None else cdf.channel)
        offsets = channel.astype(np.intp) * cdf.n_rows * cdf.n_columns
        return np.where(cells < 0, -1, offsets + cells)

    @cached_property
    def _absent_cells(self) -> Integers:
        """The flat indices at which ``_snp_indices`` is -1."""
        return np.flatnonzero(self._snp_indices < 0)

    def _select_snp_mask(self, mask: Booleans) -> Booleans:
        return np.asarray(mask.take(self._snp_indices, mode="wrap") & (self._snp_indices >= 0))

    def _predict_images(self, mean: Floats, user_mask: Booleans) -> Floats | None:
        """Predict each SNP cell from the other cells of its marker; NaN for other cells."""
        if not self.affinities:
            return None
        mask = self._select_snp_mask(user_mask)
        cells = predict_leave_one_out(self.select_snp_cells(mean), self.affinities, mask)
        predicted, is_present = np.full_like(mean, np.nan), self._snp_indices >= 0
        np.put(predicted, self._snp_indices[is_present], cells[is_present])
        return self._reshape_to_images(predicted)

    def _reshape_to_images(self, values: Array) -> Array:
        return values.reshape(-1, self.cdf.n_rows, self.cdf.n_columns)

    def _compute_profile(self, mean: Floats) -> Integers:
        images = self._reshape_to_images(mean)
        return np.array(list(map(reference_arrays.compute_array_profile, images)))

    def _read_panel_array(self, source: Source) -> tuple[Integers, Floats] | None:
        try:
            mean = _apply_file_mask(self.read_array(source))
        except InputError:
            return None  # the array's own task reports the error
        return self._compute_profile(mean), self.select_snp_cells(mean)


def limit_array_workers(executor: Executor, cdf: Cdf) -> Executor:
    """Return an executor with no more workers than can each hold a whole array in memory."""
    return executor.limit_task_memory(_BYTES_PER_CELL * cdf.probe_group.size)


def _apply_file_mask(scan: Cel) -> Floats:
    return np.where(scan.is_masked, np.nan, scan.mean) if scan.is_masked.any() else scan.mean


def _order_candidates(files: Sequence[Source]) -> list[Source]:
    """Return ``_PANEL_SIZE`` evenly spaced files, then the rest in case some are unreadable."""
    spaced = select_evenly(np.arange(len(files)), _PANEL_SIZE).tolist()
    return [files[index] for index in dict.fromkeys([*spaced, *range(len(files))])]


def _select_affinities(
    cdf: Cdf,
    panel: Floats,
    probe_tables: Sequence[DelimitedTable],
    model: Cohort | None,
    diagnostics: list[Diagnostic],
    *,
    prefer_sequences: bool = False,
) -> Affinities | None:
    """Return the affinities of the best available source, or None if there is none.

    Parameters
    ----------
    panel : shape (arrays, markers, cells)
        The intensities of some arrays, with cells in the order of ``picr.build_cell_table``.
    prefer_sequences
        Use ``probe_tables`` however many arrays there are. The model always takes precedence.
    """
    if cdf.markers.is_empty():
        return None
    has_mismatches = cdf.mismatch is not None
    cells = build_cell_table(cdf.perfect_match, cdf.mismatch)
    # Read even if unused, so that a table for another array is always reported.
    sequences = read_cell_sequences(cdf, cells, probe_tables) if probe_tables else None
    if model and (values := _read_model_affinities(model, cdf.markers, cells.shape[1])) is not None:
        return Affinities(values, has_mismatches)
    prefer_cohort = len(panel) >= _MIN_PREFERRED_COHORT_SIZE and not prefer_sequences
    if sequences is not None and len(panel) and not prefer_cohort:
        affinities = _predict_from_sequences(panel, sequences, has_mismatches)
        is_missing = np.asarray(np.isnan(affinities.values).all(axis=(1, 2)))
        if len(missing := cdf.markers.filter(is_missing)):
            names = format_name_list(missing, "marker")
            message = f"The probe table has no usable pair of sequences for {names}."
            diagnostics.append(make_diagnostic("missing_probe_sequences", message, markers=missing))
        return affinities
    if len(panel) < MIN_AFFINITY_ARRAYS:
        return None
    return estimate_cohort_affinities(panel, has_mismatches)


def _predict_from_sequences(panel: Floats, sequences: Integers, has_mismatches: bool) -> Affinities:
    from allelo.preprocess.picr import energy_fit  # SciPy's optimiser is slow to import

    array = panel[energy_fit.select_training_array(panel, has_mismatches)]
    energies = energy_fit.fit_binding_energies(array, sequences, has_mismatches)
    return predict_affinities(sequences, has_mismatches, energies)


def _read_model_affinities(model: Cohort, markers: pl.Series, n_cells: int) -> Floats | None:
    """Return the model's affinities for ``markers``, NaN where absent; None if it has none."""
    if not model.has_array("affinity") or model.arrays.get_shape("affinity")[1] != n_cells:
        return None
    names, indices = markers.to_frame("marker"), model.markers.select("marker").with_row_index()
    rows = names.join(indices, "marker", "left", maintain_order="left")["index"]
    if not rows.count():
        return None
    values: Floats = model.read("affinity")[rows.fill_null(0).to_numpy()]
    values[rows.is_null().to_numpy()] = np.nan
    values[values == 0] = np.nan  # the stored form of a missing affinity
    return values
