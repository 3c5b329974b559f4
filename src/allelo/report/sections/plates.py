"""The section on plates: their table, and maps that reveal a failed row, column or edge."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from allelo.core.formatting import format_count, format_percentage
from allelo.genetics.observations import PADDING_SAMPLE, WellFlag
from allelo.genetics.plate_geometry import PLATE_SHAPES, ROW_NAMES, locate_wells, strip_assay_inlet
from allelo.numerics.array_types import Integers
from allelo.report.columns import CALL_RATE, PLATE, STATUS, Column
from allelo.report.data import ReportData
from allelo.report.markup import Markup, Section, render_badge, render_legend
from allelo.report.scatter import Circle, render_circles
from allelo.report.statuses import Status
from allelo.report.tables import render_table
from allelo.store.cohort import Cohort

_MAX_MAPS, _MAX_MAPPED_WELLS = 24, 4600
_MIN_CALL_RATES = {"shade4": 0.97, "shade3": 0.9, "shade2": 0.8, "shade1": 0.5, "shade0": 0}
_LEGEND = {
    "shade4": "97% or more called",
    "shade3": "90 to 97%",
    "shade2": "80 to 90%",
    "shade1": "50 to 80%",
    "shade0": "under 50%",
    "excluded": "failed sample",
    "control": "no-template control",
    "amplified": "control that amplified",
}
_COLUMNS = (
    PLATE._replace(kind="name"),
    STATUS,
    Column("n_samples", "Samples", "count"),
    Column("n_failed_samples", "Failed samples", "count"),
    CALL_RATE._replace(description="Of the samples that did not fail"),
    Column("n_wells", "Reactions", "count", description="Its samples' wells, over all assays"),
    Column("n_failed_wells", "Failed reactions", "count"),
    Column("intensity", "Signal", "decimal", description="X + Y, in the units of the input"),
)
_PLATE_EFFECTS = Column(
    "n_plate_effects", "Plate effects", "count", 0, "Markers at which it is unlike others"
)
_WELL_SPACING, _WELL_RADIUS = 10, 4.2  # SVG units


class _Well(NamedTuple):
    """A well or a Fluidigm sample inlet. ``sample`` is an index, and negative for a control."""

    plate: str | None
    name: str
    sample: int
    call_rate: float | None
    n_amplified: int = 0


def render_plate_section(data: ReportData) -> Section | None:
    """Return the table and the worst plates' maps; None if no plate or well is named."""
    table, plates = None, data.plates
    if plates is not None:
        has_calls = pl.col("n_failed_samples") < pl.col("n_samples")
        plates = plates.with_columns(pl.when(has_calls).then("call_rate"))
        columns = *_COLUMNS, *[_PLATE_EFFECTS] * (len(plates) > 1)
        table = render_table("plate-table", plates, columns, source="plates.tsv")
    maps = _render_maps(data, plates)
    return Section("plates", "Plates", (table, maps)) if table or maps else None


def _render_maps(data: ReportData, plates: pl.DataFrame | None) -> Template | None:
    if not (data.cohort.layout.has_wells or "well" in data.samples):
        return None
    call_rate = data.summary.call_rate
    unnamed: dict[str, Any] = {"plate": None, "call_rate": call_rate, "status": Status.PASS}
    rows = [unnamed] if plates is None else plates.head(_MAX_MAPS).to_dicts()
    read_wells = _count_well_calls if data.cohort.layout.has_wells else _list_sheet_wells
    by_plate = defaultdict(list)
    for well in read_wells(data, [row["plate"] for row in rows]):
        by_plate[well.plate].append(well)
    maps, circles = [], list[Circle]()
    for row in rows:
        if len(circles) < _MAX_MAPPED_WELLS:
            plate_circles, are_inlets = _build_circles(by_plate[row["plate"]], data.samples)
            if plate_circles:
                maps.append(_render_map(row, plate_circles, are_inlets=are_inlets))
            circles += plate_circles
    if not maps:
        return None
    present = {circle.group for circle in circles}
    legend = {key: text for key, text in _LEGEND.items() if key in present or "shade" in key}
    is_partial = plates is not None and len(maps) < len(plates)
    title = f"Maps of the worst {format_count(len(maps), 'plate')}" if is_partial else "Plate maps"
    return t'<h3>{title}</h3>{render_legend(legend)}<div class="maps">{maps}</div>'


def _list_sheet_wells(data: ReportData, plates: Sequence[str | None]) -> Iterator[_Well]:
    """Yield the wells that the sample sheet gives to arrays on these plates."""
    samples = data.samples
    names = samples["plate"].to_list() if "plate" in samples else [None] * len(samples)
    by_plate: dict[str | None, list[_Well]] = {plate: [] for plate in plates}
    for index, (well, call_rate) in enumerate(samples["well", "call_rate"].rows()):
        if well and names[index] in by_plate:
            by_plate[names[index]].append(_Well(names[index], well, index, call_rate))
    for wells in by_plate.values():
        # Wells that are mostly repeated belong to several plates, which the sheet does not name.
        if len(wells) < 2 * len({well.name for well in wells}):
            yield from wells


def _count_well_calls(data: ReportData, plates: Sequence[str | None]) -> Iterator[_Well]:
    """Yield these plates' wells, with the call rate and the amplified controls over all assays."""
    cohort = data.cohort
    plate_indices = {name: index for index, name in enumerate(plates)}
    plate_codes = np.array([plate_indices.get(name, -1) for name in cohort.layout.plot_plates])
    well_names, well_codes = _merge_chambers(cohort)
    size = len(plates) * len(well_names)
    samples, counts = np.full(size, -1), np.zeros((4, size), int)
    for block in cohort.blocks:
        sample, plate, well = cohort.read_observations(block)
        is_used = (sample != PADDING_SAMPLE) & (plate_codes[plate] >= 0)
        keys = (plate_codes[plate] * len(well_names) + well_codes[well])[is_used]
        is_attempted = np.take_along_axis(cohort.compute_attempted_mask(block), sample.clip(0), 1)
        masks = (
            is_used,
            cohort.read("observation_genotype", block) >= 0,
            is_attempted & (sample >= 0),
            cohort.read("observation_flag", block) == WellFlag.AMPLIFIED,
        )
        counts += [np.bincount(keys[mask[is_used]], minlength=size) for mask in masks]
        np.maximum.at(samples, keys, sample[is_used].astype(int))
    present = np.flatnonzero(counts[0])
    table = np.vstack([*np.divmod(present, len(well_names)), samples[present], counts[1:, present]])
    for plate_index, code, index, n_called, n_attempted, n_amplified in table.T.tolist():
        call_rate = n_called / n_attempted if n_attempted else None
        yield _Well(plates[plate_index], well_names[code], index, call_rate, n_amplified)


def _merge_chambers(cohort: Cohort) -> tuple[list[str], Integers]:
    """Return the distinct wells, an inlet's chambers being one, and each stored well's index."""
    stored = pl.DataFrame({"well": cohort.read("well_id").tolist()}, {"well": pl.String})
    names = stored.select(strip_assay_inlet(pl.col("well"))).to_series()
    distinct = sorted(names.unique().to_list())
    return distinct, names.cast(pl.Enum(distinct)).to_physical().to_numpy()


def _build_circles(wells: list[_Well], samples: pl.DataFrame) -> tuple[list[Circle], bool]:
    """Return those of one plate's wells that have a position, and whether they are inlets."""
    positions, are_inlets = locate_wells([well.name for well in wells])
    indices = np.array([max(well.sample, 0) for well in wells], int)
    details = samples["sample", "failure", "reasons"][indices].rows()
    circles = []
    for well, position, (name, failure, reasons) in zip(wells, positions, details, strict=True):
        if well.sample < 0:
            name, group = "", "amplified" if well.n_amplified else "control"
            lines = [f"Assays amplified: {well.n_amplified}"] * (well.n_amplified > 0)
        elif failure:
            group, lines = "excluded", [reasons]
        else:
            call_rate = well.call_rate or 0
            group = next(key for key, minimum in _MIN_CALL_RATES.items() if call_rate >= minimum)
            lines = [f"Call rate: {format_percentage(well.call_rate)}", reasons]
        if position:
            tooltip = f"{well.name}: {name or 'no-template control'}", *filter(None, lines)
            y, x = position[0] * _WELL_SPACING, position[1] * _WELL_SPACING
            circles.append(Circle(x, y, _WELL_RADIUS, group, name, "\n".join(tooltip)))
    return circles, are_inlets


def _render_map(plate: dict[str, Any], circles: list[Circle], *, are_inlets: bool) -> Template:
    """Draw the wells on the smallest standard plate that holds them, if there is one."""
    n_rows = max(circle.y for circle in circles) // _WELL_SPACING + 1
    n_columns = max(circle.x for circle in circles) // _WELL_SPACING + 1
    if is_lettered := not are_inlets:
        shapes = (shape for shape in PLATE_SHAPES if n_rows <= shape[0] and n_columns <= shape[1])
        n_rows, n_columns = next(shapes, (n_rows, n_columns))
    step, spacing = max(n_columns // 12, 1), _WELL_SPACING
    row_names = (
        "".join(ROW_NAMES[row : row + 1]) if is_lettered else f"S{row * n_columns + 1:02}"
        for row in range(0, n_rows, step)
    )
    margin = spacing * step
    label_x = -(0.85 if is_lettered else 1) * margin
    labels = [
        f'<text x="{label_x}" y="{index * margin}">{name}</text>'
        for index, name in enumerate(row_names)
    ]
    labels += [
        f'<text x="{column * spacing}" y="{-0.85 * margin}">{column + 1}</text>'
        for column in range(0, n_columns if is_lettered else 0, step)
    ]
    empty_wells = "".join(f"M0 {row * spacing}H{n_columns * spacing - 1}" for row in range(n_rows))
    left, top = 0.5 * margin - label_x, 1.3 * margin if is_lettered else 0.7 * spacing
    box = f"{-left} {-top} {left + (n_columns - 0.3) * spacing} {top + (n_rows - 0.3) * spacing}"
    name, call_rate = plate["plate"] or "Unnamed plate", plate["call_rate"]
    details = ["no calls" if call_rate is None else f"call rate {format_percentage(call_rate)}"]
    if n_failed := plate.get("n_failed_samples"):
        details.append(format_count(n_failed, "failed sample"))
    details += ["sample inlets"] * are_inlets
    badge = None if plate["status"] == Status.PASS else render_badge(plate["status"])
    return t"""<figure class="identifiable"><h4>{name} {badge}</h4>
<p class="aside">{" · ".join(details)}</p>
<svg viewBox="{box}" font-size="{4 * step}" role="img" aria-label="Map of {name}">
{Markup("".join(labels))}<path class="empty" d="{empty_wells}"/>
<g class="wells">{render_circles(circles)}</g></svg></figure>"""
