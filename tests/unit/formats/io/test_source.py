"""Opening sources."""

import pickle
from pathlib import Path

from allelo.formats.io.source import list_sources


def test_unpickled_source_reads_same_file_in_another_directory(tmp_path, monkeypatch):
    (tmp_path / "table.csv").write_bytes(b"content")
    (tmp_path / "worker").mkdir()
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(list_sources(Path("table.csv"))[0])
    monkeypatch.chdir(tmp_path / "worker")
    source = pickle.loads(pickled)
    assert source.read_bytes(limit=100) == b"content"
    assert str(source) == "table.csv"
