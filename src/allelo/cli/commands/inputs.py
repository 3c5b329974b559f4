"""The commands that prepare input files without calling them: ``inspect`` and ``repair``."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import allelo
from allelo.cli import options
from allelo.cli.output import open_progress_display, print_lines
from allelo.core.formatting import format_count, format_percentage


@click.command()
@click.argument("path", type=options.PATH)
@options.json_option
def inspect(path: Path, as_json: bool) -> None:
    """Describe an input file, a directory, a result or a model file."""
    description = allelo.inspect(path)
    if as_json:
        click.echo(json.dumps(description, indent=2))
        return
    for file in description.get("files", [description]):
        fields = {**file, "format": file["format"] or "not recognised"}
        print_lines([fields.pop("path")])
        for key, value in fields.items():
            if value or value == 0:
                print_lines(_format_field(key, value))


def _format_field(key: str, value: Any) -> list[str]:
    """Return a labelled line, or one line for each item of a list of messages."""
    label = key.removeprefix("n_").replace("_", " ")
    items = value if key in ("alarms", "notes") else [value]
    return [
        f"  {'' if index else label:15} {_format_value(item)}" for index, item in enumerate(items)
    ]


def _format_value(value: Any) -> str:
    match value:
        case Mapping():
            return ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items() if item)
        case list():
            return "; ".join(map(_format_value, value))
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


@click.command(
    epilog="""\b
Examples:
  allelo repair cel_files --markers array.CDF -o repaired
  allelo repair one.CEL --markers array.CDF --markers array.probe_tab -o repaired
  allelo repair one.CEL --markers array.CDF --model called --rectangles dust.tsv -o repaired"""
)
@click.argument("inputs", metavar="CEL...", nargs=-1, required=True, type=options.PATH)
@options.output_option
@options.file_option(
    "--markers", multiple=True, help="The CDF, and any table of probe sequences. Repeatable."
)
@options.file_option(
    "--model", metavar="PATH", help="Take probe affinities from a result or a model file."
)
@options.rectangles_option
@options.flag_option("--per-snp", help="Fit the mixed model for each affected SNP, as published.")
@options.executor_options
@options.force_option
@options.progress_option
def repair(show_progress: bool | None, **arguments: Any) -> None:
    """Find blemishes on Affymetrix arrays, and write CEL files with them imputed."""
    with open_progress_display(show_progress) as progress:
        repairs = allelo.repair(progress=progress, **arguments)
    repaired = [array for array in repairs.arrays if not array.failure]
    masked = [array for array in repaired if array.blemish_share]
    lines = [f"Found blemishes on {len(masked):,} of {format_count(len(repaired), 'array')}."]
    for array in masked:
        lines.append(f"  {array.name}: {format_percentage(array.blemish_share, 3)} of cells")
    if failed := [array for array in repairs.arrays if array.failure]:
        lines.append(f"Set aside {format_count(len(failed), 'array')}, with no repaired CEL file:")
        lines += [f"  {array.name}: {array.failure}" for array in failed]
    files = "NAME.CEL, NAME.mask.tsv and NAME.png for each array"
    print_lines([*lines, *repairs.notes, f"Results are in {repairs.folder}: {files}."])
