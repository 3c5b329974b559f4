"""The top of the report: the project, its main figures, and each finding with its remedy."""

import re
from datetime import date
from string.templatelib import Template

from allelo.core.diagnostics import Diagnostic
from allelo.core.formatting import format_count, format_percentage, truncate_list
from allelo.report.advice import get_advice
from allelo.report.data import ReportData
from allelo.report.markup import Section, render_badge
from allelo.report.statuses import Status, find_statuses

_MAX_FINDINGS = 200
_OPTION = re.compile(r"(?<!\S)(--[a-z][a-z-]*)")


def render_header(data: ReportData) -> Template:
    """Return the project's name, today's date and the run's main figures."""
    summary, today = data.summary, date.today()
    formats = dict.fromkeys(record.format for record in data.cohort.metadata.inputs)
    n_passed = (data.markers["grade"] == "pass").sum()
    n_reruns = len(find_statuses(data.samples, Status.FAILED, Status.RERUN))
    figures = [
        (f"{summary.n_called_samples:,}", f"of {format_count(summary.n_samples, 'sample')} called"),
        (
            format_percentage(summary.call_rate),
            "call rate, without failed samples" if summary.set_aside else "call rate",
        ),
        (f"{n_reruns:,}", f"sample{'s' * (n_reruns != 1)} to drop or rerun"),
        (f"{n_passed:,}", f"of {format_count(summary.n_markers, data.marker_noun)} passed"),
    ]
    if (plates := data.plates) is not None:
        n_flagged = len(find_statuses(plates, Status.FAILED, Status.CHECK))
        label = f"of {format_count(len(plates), 'plate')} to rerun or check"
        figures.append((f"{n_flagged:,}", label))
    cards = (t"<div><b>{value}</b>{label}</div>" for value, label in figures)
    return t"""<header><p class="kicker">Genotyping report</p>
<h1>{data.project}</h1>
<p class="aside"><time datetime="{today.isoformat()}">{today.day} {today:%B %Y}</time>
· {truncate_list(formats)} · allelo {data.cohort.metadata.version}</p>
<div class="cards">{cards}</div></header>"""


def render_finding_section(data: ReportData) -> Section:
    """Return the errors and warnings with their remedies, and then the other diagnostics."""
    diagnostics = data.diagnostics[:_MAX_FINDINGS]
    findings = [_render_finding(item) for item in diagnostics if item.severity != "info"]
    notes = [t"<li>{_render_message(item)}</li>" for item in diagnostics if item.severity == "info"]
    conclusion = None
    if data.summary.alarms:
        conclusion = t'<p class="alarm">Resolve the errors below before using these genotypes.</p>'
    elif not findings:
        conclusion = t"<p>The checks of samples, plates and input files raised no warning.</p>"
    n_omitted = len(data.diagnostics) - len(diagnostics)
    notes += [t"<li>summary.json has {n_omitted:,} more.</li>"] * bool(n_omitted)
    body = conclusion, findings, t'<ul class="notes">{notes}</ul>' if notes else None
    return Section("findings", "Findings", body)


def _render_message(diagnostic: Diagnostic) -> list[Template]:
    """Set command-line options as code, which is not broken between lines."""
    parts = enumerate(_OPTION.split(diagnostic.message))
    return [t"<code>{text}</code>" if index % 2 else t"{text}" for index, text in parts]


def _render_finding(diagnostic: Diagnostic) -> Template:
    advice = get_advice(diagnostic.code)
    has_details = advice.anchor and (diagnostic.samples or diagnostic.plates or diagnostic.markers)
    link = t' <a href="#{advice.anchor}">See the list</a>' if has_details else None
    action = t'<p class="action"><b>What to do</b> {advice.action}{link}</p>'
    badge = render_badge(diagnostic.severity.title())
    return t"""<article class="finding {diagnostic.severity}" data-code="{diagnostic.code}">
<div><h3>{badge} {advice.title}</h3><p>{_render_message(diagnostic)}</p></div>
{action if advice.action else None}</article>"""
