"""Render template strings as HTML, and the elements that the sections share.

Template strings are compiled with their module. A template engine would parse its files in every
run, which took as long as the rest of a plate's report.
"""

from collections.abc import Iterable, Mapping
from html import escape
from string.templatelib import Template
from typing import NamedTuple

type Content = Template | str | float | Iterable[Content] | None


class Markup(str):
    """HTML that is already escaped."""

    __slots__ = ()


def render_html(content: Content) -> Markup:
    """Return HTML in which every interpolated value but ``Markup`` is escaped.

    Templates nest, iterables are concatenated, and None is left out.

    Examples
    --------
    >>> items = (t"<li>{name}: {1200:,}</li>" for name in ["a<b"])
    >>> render_html(t"<ul>{items}{None}</ul>")
    '<ul><li>a&lt;b: 1,200</li></ul>'
    """
    parts: list[str] = []
    _append_parts(content, parts)
    return Markup("".join(parts))


def _append_parts(content: object, parts: list[str]) -> None:
    if isinstance(content, Template):
        for item in content:
            if isinstance(item, str):
                parts.append(item)
            elif item.format_spec:
                parts.append(escape(format(item.value, item.format_spec)))
            else:
                _append_parts(item.value, parts)
    elif isinstance(content, str):
        parts.append(content if isinstance(content, Markup) else escape(content))
    elif isinstance(content, Iterable):
        for child in content:
            _append_parts(child, parts)
    elif content is not None:
        parts.append(escape(str(content)))


class Section(NamedTuple):
    """A top-level part of the page, with an entry in its navigation bar."""

    anchor: str
    title: str
    body: Content


def render_legend(labels: Mapping[str, str]) -> Template:
    """Return a legend with a swatch for each CSS class in ``labels``."""
    items = (t'<span><i class="{name}"></i>{label}</span> ' for name, label in labels.items())
    return t'<p class="legend">{items}</p>'


def render_badge(status: str) -> Template:
    """Return a status, such as Fail, on the colour that the style sheet gives it."""
    return t'<span class="badge" data-status="{status}">{status}</span>'
