"""Transcoding text to UTF-8."""

import pytest

from allelo.formats.io.decoding import NotTextError, Transcoder


def transcode_chunks(*chunks):
    return b"".join(Transcoder("table").transcode_chunks(iter(chunks))).decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["Zoë", "ÉÉ", "5µl", "no\u00a0break", "O\u2019Neil", "é#"])
@pytest.mark.parametrize("n_rows", [1, 500])
def test_transcoder_decodes_supported_encodings(encoding, name, n_rows):
    text = "sample,marker,x,y\n" + f"{name},m,0.5,2\n" * n_rows
    assert transcode_chunks(text.encode(encoding)) == text.replace("\u00a0", " ")


def test_transcoder_decodes_first_character_that_spans_chunks():
    ascii_text = "plant,m,0.5,2\n" * 20_000
    content = f"{ascii_text}é,m,0.5,2\n".encode()
    cut = len(ascii_text) + 1
    assert transcode_chunks(content[:cut], content[cut:]) == content.decode()


@pytest.mark.parametrize("content", [bytes(100), bytes(range(256)), b"sample\n\x81\n"])
def test_transcoder_rejects_binary_content(content):
    with pytest.raises(NotTextError):
        transcode_chunks(content)
