"""Splitting text into line-aligned UTF-8 blocks."""

import pickle

import pytest

from allelo.core.errors import InputError
from allelo.formats.io import text_blocks
from allelo.formats.io.source import list_sources


def read_blocks(path, content):
    path.write_bytes(content)
    return [block.content for block in text_blocks.read_text_blocks(list_sources(path)[0])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_read_text_blocks_splits_neither_lines_nor_quoted_cells(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_blocks, "TEXT_BLOCK_BYTES", 1)
    lines = ["sample\r\n", '"two\nlines"\n', "Zoë\n"]
    blocks = read_blocks(tmp_path / "table", "".join(lines).encode(encoding))
    assert blocks == [line.encode() for line in lines]


def test_read_text_blocks_rejects_unsupported_encoding(tmp_path):
    with pytest.raises(InputError, match="not a text file in UTF-8, UTF-16 or cp1252"):
        read_blocks(tmp_path / "table", b"sample\n\x81\n")


@pytest.mark.parametrize("name", ["plain", "Zoë"])
def test_pickled_block_refers_to_file_that_holds_its_text(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text_blocks, "TEXT_BLOCK_BYTES", 2000)
    text = "".join(f"{name},{number}\n" for number in range(1000))
    (tmp_path / "table").write_bytes(f"title\n{text}".encode("cp1252"))
    blocks = text_blocks.read_text_blocks(list_sources(tmp_path / "table")[0], skip=1)
    pickles = list(map(pickle.dumps, blocks))
    assert b"".join(pickle.loads(item).content for item in pickles) == text.encode()
    assert (max(map(len, pickles)) < 1000) == name.isascii()
