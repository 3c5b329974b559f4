"""``allelo call``."""

from typing import Any

import click

import allelo
from allelo.cli import options
from allelo.cli.options import file_option
from allelo.cli.output import open_progress_display, print_result, replace_control_characters
from allelo.core.choices import COLUMN_ROLES, REPAIR_MODES
from allelo.core.export_specs import EXPORT_SPECS
from allelo.core.method_specs import DEFAULT_METHOD, METHOD_SPECS
from allelo.core.species import SPECIES

export_option = click.option(
    "--export",
    type=click.Choice([*EXPORT_SPECS, "none"]),
    multiple=True,
    help="Repeatable. [default: vcf if REF is known, else plink, grid or matrix]",
)
project_option = click.option(
    "--project",
    metavar="NAME",
    help="The name at the top of the report. [default: the output directory's name]",
)


class _QualityGateExit(click.ClickException):
    exit_code = 3  # 1 means bad input, and 2 bad usage


def _parse_pairs(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if invalid := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{invalid[0]!r} is not of the form {option.metavar}.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command(
    epilog="""\b
Examples:
  allelo call FinalReport.txt --markers SNP_Map.txt -o out
  allelo call AxiomGT1.summary.txt --markers annot.csv -o out --export plink
  allelo call cel_files --markers array.CDF --markers annot.csv -o out --method sniper-hd
  allelo call new_sample.txt --model out -o new"""
)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=options.PATH)
@options.output_option
@file_option(
    "--markers",
    multiple=True,
    help="Manifest, SNP_Map, CDF, annotation, probe table or marker table. Repeatable.",
)
@file_option("--samples", help="Sample sheet, .fam or sample table.")
@file_option(
    "--layout",
    "layouts",
    multiple=True,
    help="Plate layout that names each well's sample or assay. Repeatable.",
)
@click.option(
    "--column",
    "columns",
    metavar="ROLE=NAME",
    multiple=True,
    callback=_parse_pairs,
    help=f"A column of an unrecognised table. Roles: {', '.join(COLUMN_ROLES)}. Repeatable.",
)
@options.selection_options
@click.option(
    "--method", type=click.Choice(METHOD_SPECS), default=DEFAULT_METHOD, help="The caller."
)
@click.option(
    "--parameter",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_pairs,
    help="Set a parameter of a published method. Repeatable.",
)
@file_option("--model", metavar="PATH", help="Call from a result, a model file or an EGT file.")
@file_option(
    "--known", help="Known genotypes (matrix or VCF), for checks, plate controls and LDAs."
)
@click.option(
    "--repair",
    type=click.Choice(REPAIR_MODES),
    default=REPAIR_MODES[0],
    help="How to treat blemishes on CEL files.",
)
@options.rectangles_option
@file_option("--reference", metavar="FASTA", help="The genome that REF and ALT follow.")
@click.option(
    "--ploidy",
    type=int,
    metavar="N",
    help="From 2 to 8; a ploidy column in the sheet overrides it. [default: 2]",
)
@click.option(
    "--species",
    type=click.Choice(SPECIES, case_sensitive=False),
    metavar="NAME",
    help=f"Read chromosome numbers as PLINK does for one of: {', '.join(SPECIES)}.",
)
@click.option(
    "--sex-chromosomes",
    metavar="X=30,Y=31",
    help="Chromosomes for X, Y, Z, W, PAR and MT, or none. [default: from the names and the data]",
)
@file_option("--validator", help="Grade plots with a file from train-validator.")
@click.option(
    "--threshold",
    type=float,
    help="Minimum posterior probability of a call. [default: depends on the method]",
)
@options.flag_option(
    "--keep-suspect-calls",
    help="Only report swapped channels, plate effects and a ploidy mismatch; change no call.",
)
@click.option(
    "--linkage/--no-linkage",
    default=True,
    help="Refine uncertain calls from neighbouring markers, where markers have positions.",
)
@project_option
@export_option
@options.export_options
@click.option(
    "--fail-on",
    metavar="CODE_OR_SEVERITY",
    multiple=True,
    help="Exit with status 3 if a diagnostic has this code, or at least this severity. Repeatable.",
)
@click.option(
    "--min-call-rate",
    metavar="P",
    type=float,
    help="Exit with status 3 if the run's call rate is below this fraction.",
)
@options.json_option
@options.executor_options
@options.force_option
@options.progress_option
def call(
    export: tuple[str, ...], show_progress: bool | None, as_json: bool, **arguments: Any
) -> None:
    """Call genotypes from intensity files, directories or zip archives."""
    try:
        with open_progress_display(show_progress) as progress:
            result = allelo.call(export=export or None, progress=progress, **arguments)
    except allelo.QualityGateError as error:
        print_result(error.result, as_json=as_json)
        raise _QualityGateExit(replace_control_characters(str(error))) from None
    except KeyboardInterrupt:
        raise click.ClickException("Interrupted. The same command resumes the run.") from None
    print_result(result, as_json=as_json)
