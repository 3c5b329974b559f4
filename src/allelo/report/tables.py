"""Sortable, searchable tables.

The first rows are HTML, and are what prints. All rows follow as compressed text, which
``static/tables.js`` decodes when the reader first sorts, searches or asks for more.
"""

import base64
import json
from collections.abc import Iterable, Sequence
from html import escape
from string.templatelib import Template

import polars as pl
from isal import isal_zlib

from allelo.report.columns import Column
from allelo.report.markup import Markup

type _Cells = dict[str, list[str]]
"""The text of each row, by column name."""

_MAX_BYTES = 600_000
_MIN_SEARCHABLE_ROWS, _MAX_UNSCROLLED_ROWS = 6, 20


def render_table(
    anchor: str,
    table: pl.DataFrame,
    columns: Sequence[Column],
    *,
    source: str,
    n_visible: int = 100,
    n_total: int | None = None,
    max_bytes: int = _MAX_BYTES,
) -> Template:
    """Return a table of those ``columns`` that have values.

    Parameters
    ----------
    source
        The file that has every row.
    n_visible
        The number of rows that are shown at first.
    n_total
        The number of rows in ``source``, if ``table`` holds only the first of them.
    max_bytes
        Rows are dropped from the end until the compressed text fits, and the page says so.
    """
    columns = [item for item in columns if item.name in table and table[item.name].count()]
    cells = {item.name: item.format_values(table[item.name]) for item in columns}
    encoded, n_rows = _encode_cells(cells, len(table), max_bytes)
    n_visible, n_total = min(n_visible, n_rows), n_total or len(table)
    is_long = n_rows > _MAX_UNSCROLLED_ROWS
    shown = f"Showing {n_visible:,} of " * (n_visible < n_rows)
    count = f"{shown}{n_rows:,} rows." * is_long
    omission = f" These are the first {n_rows:,} of {n_total:,} in {source}."
    search = t'<input type="search" placeholder="Search" aria-label="Search this table" hidden>'
    headers = (
        t'<th class="{item.css_class}" scope="col" title="{item.description}">'
        t"<button>{item.title}</button></th>"
        for item in columns
    )
    return t"""<div class="table" id="{anchor}" data-cells="{encoded}" data-count="{n_rows}">
{search if n_rows >= _MIN_SEARCHABLE_ROWS else None}
<div class="scroller{" long" * is_long}" tabindex="0"><table><thead><tr>{headers}</tr></thead>
<tbody>{_render_rows(cells, columns, n_visible)}</tbody></table></div>
<p class="aside"><output>{count}</output>{omission if n_rows < n_total else None}
<button class="more" hidden>Show more</button></p></div>"""


def _encode_cells(cells: _Cells, n_rows: int, max_bytes: int) -> tuple[Markup, int]:
    """Return the cells as JSON, deflated and in base 64, and the number of rows that fit."""
    while True:
        head = {name: values[:n_rows] for name, values in cells.items()}
        text = json.dumps(head, separators=(",", ":"))
        encoded = base64.b64encode(isal_zlib.compress(text.encode(), 2)).decode()
        if len(encoded) <= max_bytes:
            return Markup(encoded), n_rows
        n_rows = int(0.95 * n_rows * max_bytes / len(encoded))


def _render_rows(cells: _Cells, columns: Sequence[Column], n_rows: int) -> Markup:
    rendered = (_render_cells(column, cells[column.name][:n_rows]) for column in columns)
    return Markup("".join(f"<tr>{''.join(row)}</tr>\n" for row in zip(*rendered, strict=True)))


def _render_cells(column: Column, texts: Iterable[str]) -> list[str]:
    if (css_class := column.css_class) != "number":
        texts = map(escape, texts)
    if column.kind == "status":
        texts = (f'<span class="badge" data-status="{text}">{text}</span>' for text in texts)
    return [f'<td class="{css_class}">{text}</td>' for text in texts]
