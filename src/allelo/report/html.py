"""Assemble the report's sections into one page, and write it with the MultiQC file."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from allelo.core.atomic_files import replace_files
from allelo.core.export_specs import MULTIQC_FILE, REPORT_FILE
from allelo.report.data import ReportData
from allelo.report.markup import Markup, Section, render_html
from allelo.report.multiqc import format_multiqc_content
from allelo.report.sections.actions import render_action_section
from allelo.report.sections.cluster_plots import render_plot_section
from allelo.report.sections.markers import render_marker_section
from allelo.report.sections.overview import render_finding_section, render_header
from allelo.report.sections.plates import render_plate_section
from allelo.report.sections.run import render_run_section
from allelo.report.sections.samples import render_sample_section

_MAX_BYTES, _MIN_SAMPLE_BYTES = 10_000_000, 100_000
_SCRIPTS = "tables.js", "charts.js"


def write_report_files(data: ReportData, directory: Path) -> None:
    """Write the report and the MultiQC custom content."""
    texts = render_report(data), format_multiqc_content(data)
    with replace_files([directory / REPORT_FILE, directory / MULTIQC_FILE]) as outputs:
        for file, text in zip(outputs, texts, strict=True):
            file.write(text.encode())


def render_report(data: ReportData) -> str:
    """Return a self-contained page, with fewer rows of samples if it would exceed 10 MB."""
    page = _render_page(data)
    while len(page.encode()) >= _MAX_BYTES and data.max_sample_bytes > _MIN_SAMPLE_BYTES:
        data = data._replace(max_sample_bytes=data.max_sample_bytes // 2)
        page = _render_page(data)
    return page


def _render_page(data: ReportData) -> str:
    """Return a page whose policy forbids requests, and any script but its own."""
    sections = list(filter(None, _render_sections(data)))
    scripts = [_read_static_file(name) for name in _SCRIPTS]
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts)
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src "
    policy += " ".join(f"'sha256-{digest}'" for digest in hashes)
    links = (t'<a href="#{section.anchor}">{section.title}</a>' for section in sections)
    bodies = (
        t'<section id="{anchor}"><h2>{title}</h2>\n{body}</section>\n'
        for anchor, title, body in sections
    )
    return render_html(t"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{data.project}: genotyping report</title>
<style>{_read_static_file("report.css")}</style>
</head>
<body>
{render_header(data)}
<nav>{links}</nav>
<main>{bodies}</main>
<div id="tooltip" role="status" hidden></div>
{(t'<script type="module">{script}</script>' for script in scripts)}
</body>
</html>
""")


def _render_sections(data: ReportData) -> Iterator[Section | None]:
    """Yield the sections in page order, with None for one that would be empty.

    Those that few runs have are imported only for them, to spare the others the time.
    """
    yield render_finding_section(data)
    yield render_action_section(data)
    yield render_sample_section(data)
    yield render_plate_section(data)
    if data.cohort.has_array("blemish_picture"):
        from allelo.report.sections.artifacts import render_artifact_section

        yield render_artifact_section(data)
    yield render_marker_section(data)
    yield render_plot_section(data)
    if "association_p" in data.markers or "quality_index" in data.markers:
        from allelo.report.sections import association

        yield association.render_association_section(data)
        yield association.render_quality_section(data)
    yield render_run_section(data)


def _read_static_file(name: str) -> Markup:
    return Markup(files("allelo.report").joinpath("static", name).read_text("utf-8"))
