"""Read the list of control probes in a BPM or CSV manifest."""

import re

from allelo.core.names import deduplicate_names
from allelo.formats.illumina.bpm import is_bpm, read_bpm_controls
from allelo.formats.io.source import Source
from allelo.formats.io.text_blocks import read_text_blocks

_SECTION = b"[Controls]"
_TAIL_BYTES = 1 << 16
_ROW = re.compile(r"(?m)^(\d{1,10})[\d:]*,[^,\r\n]*,[^,\r\n]*,([^,\r\n]+)")


def read_control_probes(manifest: Source) -> dict[int, str]:
    """Return each control's name by bead address, in snake case and unique, as in ``dnp_high``."""
    text = read_bpm_controls(manifest) if is_bpm(manifest) else _read_last_section(manifest)
    rows = _ROW.findall(text)
    names = ["_".join(re.findall(r"[a-z\d]+", name.lower())) for _, name in rows]
    return dict(zip((int(address) for address, _ in rows), deduplicate_names(names), strict=True))


def _read_last_section(manifest: Source) -> str:
    """Return the rows below ``_SECTION``. The end of an uncompressed file is searched first."""
    with manifest.open_bytes() as (stream, raw):
        if stream is raw:
            stream.seek(max(manifest.size - _TAIL_BYTES, 0))
            _, heading, rows = stream.read().partition(_SECTION)
            if heading:
                return rows.decode(errors="replace")
    blocks = (block.content for block in read_text_blocks(manifest))
    for content in blocks:
        if (start := content.find(_SECTION)) >= 0:
            return b"".join([content[start:], *blocks]).decode()
    return ""
