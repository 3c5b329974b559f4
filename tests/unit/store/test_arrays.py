"""Arrays and metadata written through ``ArrayStore``, with Zarr as the reference reader."""

import numpy as np
import polars as pl
import pytest
import zarr

from allelo.core.diagnostics import make_diagnostic
from allelo.store.arrays import ArrayReader, ArrayStore
from allelo.store.checkpoints import is_store_intact, write_checkpoint
from allelo.store.metadata import InputRecord, RunMetadata, RunOptions

METADATA = RunMetadata([InputRecord("a.txt", "long table")], RunOptions("auto", 0.85), block_size=3)


@pytest.fixture
def store(tmp_path):
    return ArrayStore.create_empty(tmp_path, METADATA)


@pytest.mark.parametrize("rows", [slice(None), slice(2, 7), slice(0, 8, 3), np.array([7, 0, 4, 0])])
@pytest.mark.parametrize(
    ("name", "values"),
    [("call_GQ", np.arange(16).reshape(8, 2)), ("variant_id", np.array(list("abcdefgé")))],
)
def test_rows_are_read_across_chunk_boundaries(store, name, values, rows):
    store.write_array(name, values)
    assert ArrayReader(store.directory).read(name, rows).tolist() == values[rows].tolist()
    assert zarr.open_array(store.path / name, mode="r")[:].tolist() == values.tolist()


@pytest.mark.parametrize("last", ["z" * 300, None, "a\0b"])
def test_text_codec_agrees_with_zarr(store, monkeypatch, last):
    monkeypatch.setattr("allelo.store.chunks._MIN_KERNEL_STRINGS", 0)
    values = pl.DataFrame({"a": [None, "é", "A\n", "C"], "b": ["GG", None, None, last]})
    store.write_text("marker_allele", values)
    stored = zarr.open_array(store.path / "marker_allele", mode="r")[:]
    assert stored.tolist() == values.fill_null("").to_numpy().tolist()
    for reader in store, ArrayReader(store.directory):
        assert reader.read_text("marker_allele").to_list() == values.to_numpy().ravel().tolist()


def test_replaced_text_is_read_from_disk(store):
    store.write_text("variant_id", pl.Series(["a"]))
    store.write_array("variant_id", ["b"])
    assert store.read_text("variant_id").to_list() == ["b"]


def test_signal_chunks_are_shuffled_if_they_hold_whole_numbers(store):
    signal = np.random.default_rng(0).uniform(200, 2000, (6, 1024, 1, 2)).astype(np.float32)
    signal[:3] = signal[:3].round()
    store.write_array("signal", signal)
    whole, fractional = (path.stat().st_size for path in store.open_array("signal").chunk_paths)
    assert whole < 0.6 * fractional
    assert np.array_equal(zarr.open_array(store.path / "signal", mode="r")[:], signal)


@pytest.mark.parametrize("file", [".zgroup", "call_GQ/.zarray", "call_GQ/.zattrs", "call_GQ/0.0"])
def test_file_lost_in_power_failure_is_noticed(store, file):
    store.write_array("call_GQ", np.ones((4, 2)))
    write_checkpoint(store, flush=False)
    assert is_store_intact(store.directory)
    (store.path / file).write_bytes(b"")
    assert not is_store_intact(store.directory)


def test_metadata_survives_reopening(store):
    diagnostics = [make_diagnostic("sex_mismatch", "S1 is female.", samples=["S1"])]
    store.update_metadata(calling_diagnostics=diagnostics, normalisation="scales")
    reopened = ArrayReader(store.directory).metadata
    assert reopened == store.metadata
    assert reopened.calling_diagnostics[0].samples == ("S1",)
