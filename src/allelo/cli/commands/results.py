"""The commands that read a result: export, plot, review, train-validator and compare."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import allelo
from allelo.cli import options
from allelo.cli.output import (
    describe_provisional_ref,
    format_table,
    open_progress_display,
    print_lines,
)
from allelo.core.choices import PLOT_COLOURINGS, PLOT_FORMATS, PLOT_VIEWS, SPLITS, TRAINERS
from allelo.core.export_specs import EXPORT_SPECS, REPORT_FIELDS
from allelo.core.formatting import format_count, format_percentage

if TYPE_CHECKING:
    import polars as pl

_PORT = click.IntRange(0, 65535)
_directory_argument = click.argument("directory", metavar="DIR", type=options.PATH)
_names_option = partial(click.option, metavar="NAME", multiple=True)
_MAX_LISTED_MARKERS = 5
_DISCORDANCE_HEADINGS = {
    "n_different": "differ",
    "n_called_both": "of",
    "n_heterozygous_only_a": "AB only in A",
    "n_heterozygous_only_b": "AB only in B",
    "n_opposite_homozygotes": "AA against BB",
}


@click.command()
@_directory_argument
@click.option(
    "--format",
    "formats",
    type=click.Choice(EXPORT_SPECS),
    multiple=True,
    help="Repeatable. Without it, only bring the files up to date with a review.",
)
@options.export_options
@options.file_option("--reference", metavar="FASTA", help="Align the result to this genome.")
@options.selection_options
@click.option(
    "--report-fields",
    metavar="LIST",
    help=f"The columns of final-report, separated by commas: {', '.join(REPORT_FIELDS)}.",
)
@click.option("--parents", metavar="NAME NAME", nargs=2, help="P1 and P2 of polymapr and mappoly.")
@options.executor_options
@options.progress_option
def export(
    directory: Path, formats: tuple[str, ...], show_progress: bool | None, **arguments: Any
) -> None:
    """Write a result's genotypes in another format, into its directory."""
    result = allelo.open_result(directory)
    with open_progress_display(show_progress) as progress:
        paths = result.export(*formats, progress=progress, **arguments)
    lines = [f"Wrote {path}" for path in paths]
    lines += [
        f"{name}: {result.describe_export(name, arguments['strand'])}"
        for name in formats
        if EXPORT_SPECS[name].supports_strand
        and "report_fields" not in EXPORT_SPECS[name].own_options  # its headings name the strands
    ]
    if "vcf" in formats:
        lines += describe_provisional_ref(result)
    print_lines(lines or [f"The files in {directory} are up to date."])


@click.command(
    epilog="""\b
Examples:
  allelo plot out rs123 rs456
  allelo plot out rs123 --view polar --colour-by plate --format svg"""
)
@_directory_argument
@click.argument("markers", metavar="MARKER...", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=options.PATH, metavar="DIR", help="[default: plots, in the result]"
)
@click.option("--view", type=click.Choice(PLOT_VIEWS), default="cartesian", help="What to draw.")
@click.option(
    "--colour-by", type=click.Choice(PLOT_COLOURINGS), default="genotype", help="What colours show."
)
@_names_option("--plate", "plates", help="Only this plate. Repeatable.")
@_names_option("--sample", "samples", help="Only this sample. Repeatable.")
@click.option("--format", type=click.Choice(PLOT_FORMATS), default="png", help="The file format.")
def plot(directory: Path, markers: tuple[str, ...], **arguments: Any) -> None:
    """Draw markers of a result, each into a file."""
    paths = allelo.open_result(directory).plot(*markers, **arguments)
    print_lines(f"Wrote {path}" for path in paths)


@click.command()
@_directory_argument
@options.count_option("--port", type=_PORT, default=0, help="0 selects any free port.")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
def review(directory: Path, **arguments: Any) -> None:
    """Review a result's cluster plots in a browser, worst first, and correct them."""
    result = allelo.review(directory, announce=_print_address, **arguments)
    print_lines(diagnostic.message for diagnostic in result.store.review_diagnostics)
    print_lines([f"The files in {directory} are up to date."])


def _print_address(address: str) -> None:
    advice = "Decisions are saved at once. Finish there, or with Ctrl-C."
    print_lines([f"Review at {address}", advice])


@click.command(
    epilog="""\b
Example:
  allelo train-validator run1 run2 -o lab.json
  allelo call new_plates -o run3 --validator lab.json"""
)
@click.argument("results", metavar="DIR...", nargs=-1, required=True, type=options.PATH)
@options.file_option("-o", "--output", required=True, help="The file to write.")
@_names_option("--marker", "markers", help="Train on this assay. Repeatable.")
@click.option(
    "--split",
    type=click.Choice(SPLITS),
    help="The unit of cross-validation. [default: marker, or plate for a single marker]",
)
@click.option(
    "--trainer",
    type=click.Choice(TRAINERS),
    default=TRAINERS[0],
    help="Fine-tune the default validator, or evolve a new one as the paper does.",
)
@options.flag_option("--paper-scores", help="Use the paper's 64 inputs and no others.")
@options.count_option("--seed", default=0, help="The trainer's random seed.")
@options.force_option
@options.progress_option
def train_validator(show_progress: bool | None, **arguments: Any) -> None:
    """Train a validator to grade plots as your reviews did."""
    with open_progress_display(show_progress) as progress:
        trained = allelo.train_validator(progress=progress, **arguments)
    labels = {
        "trained": f"yours, held out by {trained.split}",
        "shipped": "the default validator",
        "getgenos": "GetGenos's suggestions",
    }
    rows = [["validator", "agrees", "correlation", "bad plots passed", "good plots failed"]]
    rows += [
        [
            labels[name],
            format_percentage(matrix.accuracy, 1),
            f"{matrix.correlation:.3f}",
            f"{matrix.wrong_passes:,} of {matrix.wrong_passes + matrix.right_fails:,}",
            f"{matrix.wrong_fails:,} of {matrix.wrong_fails + matrix.right_passes:,}",
        ]
        for name, matrix in trained.agreement.items()
    ]
    plots = format_count(sum(trained.agreement["trained"]), "reviewed plot")
    print_lines([f"Learned from {plots}.", *format_table(rows)])
    print_lines([f"Wrote {trained.path}, for allelo call --validator."])


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.file_option("--discordant", help="Write every discordant marker to this new TSV file.")
@options.json_option
def compare(a: Path, b: Path, discordant: Path | None, as_json: bool) -> None:
    """Compare two call sets: results, VCFs, PLINK files, Final Reports, grids or matrices.

    Allele frequencies come from B, so put the more trusted set second.
    """
    comparison = allelo.compare(a, b, discordant=discordant)
    if as_json:
        click.echo(json.dumps(comparison.to_dict(), indent=2))
    else:
        print_comparison(comparison)
        _print_discordant_markers(comparison.markers, discordant)


def print_comparison(comparison: allelo.Comparison) -> None:
    """Print what was matched, and the concordance by minor allele frequency."""
    lines = [f"Compared {_format_size(comparison.n_samples, comparison.overall['n_markers'])}."]
    unmatched = zip(comparison.n_unmatched_samples, comparison.n_unmatched_markers, strict=True)
    for name, counts in zip("AB", unmatched, strict=True):
        if any(counts):
            lines.append(f"Only in {name}: {_format_size(*counts)}.")
    if count := comparison.n_flipped:
        lines.append(f"Aligned {format_count(count, 'marker')} with alleles in the other order.")
    if count := comparison.n_oriented_by_calls:
        subject = format_count(count, "marker")
        lines.append(f"Matched bases to A and B by the calls at {subject}, as one set has none.")
    if count := comparison.n_incompatible:
        subject = format_count(count, "marker")
        lines.append(f"Left out {subject} with other alleles, or on unrelated strands.")
    rows = [
        ["minor allele", "markers", "called A", "called B", "differ", "concordance", "in carriers"]
    ]
    rows += [
        [
            row["minor_allele_frequency"],
            f"{row['n_markers']:,}",
            format_percentage(row["call_rate_a"]),
            format_percentage(row["call_rate_b"]),
            f"{row['n_different']:,}",
            format_percentage(row["concordance"], 3),
            format_percentage(row["carrier_concordance"], 3),
        ]
        for row in comparison.table.iter_rows(named=True)
    ]
    print_lines([*lines, *format_table(rows)])


def _format_size(n_samples: int, n_markers: int) -> str:
    return f"{format_count(n_samples, 'sample')} and {format_count(n_markers, 'marker')}"


def _print_discordant_markers(markers: pl.DataFrame, file: Path | None) -> None:
    count = format_count(len(markers), "marker")
    lines = ["", "The calls differ at no marker."]
    if len(markers):
        worst = markers.head(_MAX_LISTED_MARKERS).select("marker", *_DISCORDANCE_HEADINGS)
        rows = [["marker", *_DISCORDANCE_HEADINGS.values()]]
        rows += [[name, *(f"{n:,}" for n in counts)] for name, *counts in worst.iter_rows()]
        lines = ["", f"The calls differ at {count}, most often at:", *format_table(rows)]
    if file:
        lines.append(f"Wrote {count} to {file}.")
    elif len(markers) > _MAX_LISTED_MARKERS:
        lines.append("--discordant FILE lists them all.")
    print_lines(lines)
