"""The task for one CEL file: mask its artifacts, and compute its DM calls and copy numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from allelo.core.errors import InputError
from allelo.execution.executor import Executor
from allelo.formats.affymetrix.cel import Cel
from allelo.formats.io.source import Source
from allelo.ingest.affymetrix.artifact_correction import ArrayInspection, ArtifactCorrector
from allelo.ingest.affymetrix.mask_regions import MaskRegions
from allelo.ingest.base import ScanBuffer
from allelo.numerics.array_types import Array, Booleans, Floats, Integers
from allelo.preprocess import dm
from allelo.preprocess.artifacts.thumbnails import compute_thumbnail_step, render_outlined_thumbnail
from allelo.preprocess.channel_normalisation import compute_channel_quantiles
from allelo.preprocess.picr.copy_numbers import COPY_NUMBER_STAGES, fit_stage_copy_numbers
from allelo.store.arrays import ArrayStore

_THUMBNAIL_PIXELS = 240
_MIN_COMPLETE_PAIRS = 3


class ArrayIngestResult(NamedTuple):
    """``failure`` is why an array is excluded, and ``error`` the same with its file and remedy."""

    failure: str | None = None
    error: str | None = None
    masked_fraction: float = np.nan
    dm_call_rate: float = 0.0
    lacks_pixel_statistics: bool = False
    channel_quantiles: Floats | None = None


@dataclass(frozen=True)
class ArrayIngestTask:
    """Processes arrays under the store's options. ``order`` is each stored marker's CDF row."""

    files: Sequence[Source]
    corrector: ArtifactCorrector
    regions: MaskRegions
    store: ArrayStore
    order: Integers

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each buffered array, for one marker of one scan."""
        shapes = {"signal": self.corrector.cdf.perfect_match.shape[1:]}
        if self._repair_mode.startswith("impute"):
            shapes["imputed_signal"] = shapes["signal"]
        if self.corrector.cdf.mismatch is not None:
            shapes |= {"dm_genotype": (), "dm_p_value": ()}
        if self.corrector.affinities:
            shapes["copy_number"] = (len(COPY_NUMBER_STAGES), 2)
        return shapes

    def ingest_arrays(self, buffer: ScanBuffer, executor: Executor) -> list[ArrayIngestResult]:
        """Write per-marker values to ``buffer``, and masks and per-array values to the store."""
        store, cdf, step = self.store, self.corrector.cdf, self._thumbnail_step
        n_arrays, n_rows, n_columns = len(self.files), cdf.n_rows, cdf.n_columns
        store.allocate_array("blemish_mask", (n_arrays, n_rows, -(-n_columns // 8)))
        thumbnail_shape = -(-n_rows // step), -(-n_columns // step)
        store.allocate_array("blemish_picture", (n_arrays, *thumbnail_shape))
        task = partial(self._ingest_array, buffer)
        results = list(executor.map_stage("Reading arrays", task, range(n_arrays)))
        store.write_array("blemish_share", [result.masked_fraction for result in results])
        if cdf.mismatch is not None:
            store.write_array("dm_call_rate", [result.dm_call_rate for result in results])
        return results

    @property
    def _repair_mode(self) -> str:
        return str(self.store.metadata.options.repair)

    @property
    def _thumbnail_step(self) -> int:
        cdf = self.corrector.cdf
        return compute_thumbnail_step((cdf.n_rows, cdf.n_columns), _THUMBNAIL_PIXELS)

    def _ingest_array(self, buffer: ScanBuffer, index: int) -> ArrayIngestResult:
        try:
            scan = self.corrector.read_array(self.files[index])
        except InputError as error:
            return ArrayIngestResult(str(error), str(error))
        user_mask, search = self.regions.build_mask(index), self._repair_mode != "none"
        inspection = self.corrector.inspect_scan(scan, user_mask, search=search)
        result = ArrayIngestResult(masked_fraction=inspection.masked_fraction)
        if result.masked_fraction:
            self._write_mask(slice(index, index + 1), inspection)
        if failure := inspection.failure:
            message = str(InputError(self.files[index], failure, "Hybridise the sample again"))
            return result._replace(failure=failure, error=message)
        arrays = self._compute_arrays(scan, inspection)
        buffer.write_scan(index, {name: values[self.order] for name, values in arrays.items()})
        if (cdf := self.corrector.cdf).n_channels > 1:
            quantiles = compute_channel_quantiles(arrays["signal"], cdf.channel, cdf.n_channels)
            result = result._replace(channel_quantiles=quantiles)
        if "dm_genotype" not in arrays:
            return result
        is_called = (arrays["dm_genotype"] >= 0) & (arrays["dm_p_value"] < dm.DM_SEED_THRESHOLD)
        return result._replace(
            dm_call_rate=float(is_called.mean()), lacks_pixel_statistics=scan.deviation is None
        )

    def _write_mask(self, rows: slice, inspection: ArrayInspection) -> None:
        residuals = inspection.compute_residual_image(inspection.mean)
        thumbnail = render_outlined_thumbnail(residuals, inspection.mask, self._thumbnail_step)
        self.store.write_rows("blemish_mask", rows, np.packbits(inspection.mask, 1)[None])
        self.store.write_rows("blemish_picture", rows, thumbnail[None])

    def _compute_arrays(self, scan: Cel, inspection: ArrayInspection) -> dict[str, Array]:
        """Return the arrays of ``shapes``, with markers in the order of the CDF."""
        corrector, select_cells = self.corrector, self.corrector.select_snp_cells
        raw = select_cells(inspection.mean)
        masked = repaired = select_cells(inspection.masked_mean) if inspection.mask.any() else raw
        if (is_sparse := self._find_sparse_markers(masked)).any():
            masked = repaired = np.where(is_sparse[:, None], np.nan, masked)
        arrays: dict[str, Array] = {"signal": self._select_pairs(masked)}
        if self._repair_mode.startswith("impute"):
            per_snp = self._repair_mode == "impute-per-snp"
            repaired = select_cells(corrector.impute_masked_cells(inspection, per_snp=per_snp))
            repaired[is_sparse] = np.nan
            imputed = np.where(np.isnan(masked), repaired, np.nan)
            arrays["imputed_signal"] = self._select_pairs(imputed)
        if corrector.cdf.mismatch is not None:
            # DM's confidence grows with the number of quartets, so it gets no imputed ones.
            shape = len(masked), -1, 4
            deviation, pixels = (
                None if values is None else select_cells(values).reshape(shape)
                for values in (scan.deviation, scan.pixels)
            )
            calls = dm.call_dm(masked.reshape(shape), deviation, pixels)
            arrays["dm_genotype"], arrays["dm_p_value"] = calls
        if corrector.affinities:
            robust = self.store.metadata.options.parameters.get("robust", False)
            arrays["copy_number"] = fit_stage_copy_numbers(
                raw, masked, repaired, corrector.affinities, robust=robust
            )
        return arrays

    def _select_pairs(self, cells: Floats) -> Floats:
        """Return the perfect-match cells, of shape (markers, probes, 2)."""
        return cells.reshape(*self.corrector.cdf.perfect_match.shape, -1)[..., 0]

    def _find_sparse_markers(self, cells: Floats) -> Booleans:
        """Flag markers with fewer than ``_MIN_COMPLETE_PAIRS``, and than half of their pairs."""
        pairs = self._select_pairs(cells)
        n_complete = np.count_nonzero(~np.isnan(pairs[..., 0] + pairs[..., 1]), axis=1)
        n_designed = (self.corrector.cdf.perfect_match[:, :, 0] >= 0).sum(axis=1)
        return np.asarray(n_complete < np.minimum(_MIN_COMPLETE_PAIRS, n_designed / 2))
