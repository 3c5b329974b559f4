"""Readings in any order, in blocks of any size, are assembled into the same signal."""

import numpy as np
import polars as pl
import pytest

from allelo.core.batching import split_into_slices
from allelo.execution.factory import start_executor
from allelo.formats.intensities import IntensityBlock
from allelo.ingest.tables import external_sort, key_index
from allelo.ingest.tables.assembly import BlockAssembler

N_MARKERS, N_SAMPLES, BLOCK_SIZE = 7, 5, 3
SIGNAL = np.arange(1, 2 * N_MARKERS * N_SAMPLES + 1, dtype=np.float32).reshape(N_MARKERS, -1, 2)
CELLS = np.arange(N_MARKERS * N_SAMPLES)
ORDERS = {
    "by marker": CELLS,
    "by sample": CELLS.reshape(N_MARKERS, -1).T.ravel(),
    "by sample, with gaps": np.delete(CELLS.reshape(N_MARKERS, -1).T, [9, 23]),
    "shuffled": np.random.default_rng(0).permutation(CELLS),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("n_rows", [1, 4, 16])
@pytest.mark.parametrize("cost", [0, 1000], ids=["unmerged", "merged"])
def test_sorter_assembles_long_table(tmp_path, monkeypatch, order, n_rows, cost):
    for name, value in ("_SEEK_COST", cost), ("_OPEN_COST", cost), ("_MAX_MERGED_BYTES", 400):
        monkeypatch.setattr(external_sort, name, value)
    monkeypatch.setattr(external_sort, "_MIN_BATCH_KEYS", 9)
    monkeypatch.setattr(key_index, "_MIN_COMPRESSED_ROWS", 0)
    markers, samples = np.divmod(ORDERS[order], N_SAMPLES)
    rows = pl.DataFrame({"marker": markers, "sample": samples}).cast(pl.String)
    sorter = external_sort.ExternalSorter(tmp_path)
    sorter.append_long_table(
        IntensityBlock(rows[part], SIGNAL[markers[part], samples[part], None])
        for part in split_into_slices(len(rows), n_rows)
    )
    sorter.index_pending()
    marker_rows = sorter.features.rows["marker"].cast(int).to_numpy()
    with start_executor(threads=1) as executor:
        readings = sorter.sort_runs(marker_rows // BLOCK_SIZE, executor)
    blocks = split_into_slices(N_MARKERS, BLOCK_SIZE)
    assembler = BlockAssembler(readings, marker_rows, np.zeros(N_MARKERS, int), 1, blocks)
    signal = np.concatenate([assembler.assemble_scans(np.ones(N_SAMPLES), k) for k in range(3)])

    expected = np.full_like(SIGNAL, np.nan)
    expected[markers, samples] = SIGNAL[markers, samples]
    units = sorter.units.rows["sample"].cast(int).to_numpy()
    np.testing.assert_array_equal(signal[:, :, 0], expected[:, units])
    assert sorter.sample_counts == [dict(rows["sample"].value_counts().iter_rows())]
    assert sorter.readings_per_feature.tolist() == np.bincount(markers)[marker_rows].tolist()
