"""The section on blemished Affymetrix arrays, with a thumbnail of each."""

import base64
from string.templatelib import Template
from typing import Any

import numpy as np
import polars as pl

from allelo.core.formatting import format_count, format_percentage
from allelo.plots.artifacts import render_thumbnail_png
from allelo.report.data import ReportData
from allelo.report.markup import Section

_MAX_THUMBNAILS, _MAX_THUMBNAIL_BYTES = 100, 1_500_000


def render_artifact_section(data: ReportData) -> Section | None:
    """Return thumbnails of the most affected arrays, or None if no array has masked cells."""
    cohort = data.cohort
    scans = cohort.layout.drop_controls(np.arange(cohort.n_observations), axis=0)
    affected = data.samples.with_columns(scan=scans).filter(pl.col("blemish_share") > 0)
    ranked = affected.sort("blemish_share", descending=True, maintain_order=True)
    figures, n_bytes = [], 0
    for array in ranked.head(_MAX_THUMBNAILS).to_dicts():
        (thumbnail,) = cohort.read("blemish_picture", slice(array["scan"], array["scan"] + 1))
        image = base64.b64encode(render_thumbnail_png(thumbnail)).decode()
        figures.append(_render_thumbnail(array, image))
        if (n_bytes := n_bytes + len(image)) > _MAX_THUMBNAIL_BYTES:
            break
    if not figures:
        return None
    omission = t"""These are the worst {len(figures)}; samples.tsv gives every array's masked
fraction, and <code>allelo repair</code> draws any of them."""
    body = t"""<p>Blemishes were found on {format_count(len(affected), "array")}. Blue is darker
than expected, red is brighter, and black outlines the cells that were masked.
{omission if len(figures) < len(affected) else None}</p><div class="plots">{figures}</div>"""
    return Section("blemishes", "Blemished arrays", body)


def _render_thumbnail(array: dict[str, Any], png_base64: str) -> Template:
    masked, call_rate = (format_percentage(array[key]) for key in ("blemish_share", "call_rate"))
    outcome = array["failure"] or f"{masked} of cells masked; call rate {call_rate}"
    return t"""<figure><h4>{array["sample"]}</h4>
<img src="data:image/png;base64,{png_base64}" alt="The array of {array["sample"]}">
<figcaption>{outcome}</figcaption></figure>"""
