"""Read sample annotations: Illumina sample sheets and maps, PLINK .fam files and generic tables."""

import re
from dataclasses import replace

import polars as pl

from allelo.core.errors import InputError
from allelo.core.names import MISSING_VALUE_TOKENS
from allelo.formats.controls import CONTROL_LABEL_PATTERN
from allelo.formats.delimited.numbers import normalise_integer_text
from allelo.formats.delimited.table import DelimitedTable
from allelo.genetics.chromosomes import Sex
from allelo.genetics.phenotypes import has_cases_and_controls

SAMPLE_DETAIL_COLUMNS = (
    "plate", "well", "family", "individual", "father", "mother", "population", "phenotype",
    "ploidy",
)  # fmt: skip
"""The columns that are kept as text."""
SAMPLE_ALIAS_COLUMNS = ("sample", "alias", "scan")
"""The columns by which a row may identify a sample, in order of preference."""

SAMPLE_COLUMN_KEYS = {
    "sample": ("sample", "sampleid", "samplefilename", "celfiles", "iid", "id", "samplename"),
    "alias": ("samplename", "name"),
    "barcode": ("sentrixbarcodea", "sentrixid", "sentrixbarcode"),
    "scan": ("sentrixpositiona", "sentrixposition"),
    "sex": ("sex", "gender", "reportedsex", "statedsex", "sexmf", "gendermf"),
    "plate": ("plate", "sampleplate", "plateid", "platename", "plateno", "platenumber"),
    "well": ("well", "samplewell", "wellid", "wellposition"),
    "family": ("family", "fid", "familyid"),
    "individual": ("individual", "individualid"),
    "father": ("father", "pat", "dad", "sire", "fatherid", "sireid", "paternalid", "maleparent"),
    "mother": ("mother", "mat", "mom", "dam", "motherid", "damid", "maternalid", "femaleparent"),
    "parent_1": ("parent1",),
    "parent_2": ("parent2",),
    "population": ("population", "pop"),
    "phenotype": ("phenotype", "pheno", "affection", "affectionstatus", "affected", "casecontrol"),
    "control": ("control",),
    "ploidy": ("ploidy", "ploidylevel"),
}
SAMPLE_ROLE_WORDS = {
    "sex": "sex|gender",
    "father": "father|sire|paternal",
    "mother": "mother|dam|maternal",
    "phenotype": "pheno|phenotype|affection|case|disease",
    "plate": "plate",
    "ploidy": "ploidy",
}
"""For each column that matters to a result, the words that a heading for it would contain."""
_STATUS_KEYS = ("status", "diseasestatus", "diagnosis", "condition", "group", "samplegroup")
"""Headings that mean the phenotype only if their column names both cases and controls."""
_PARENT_COLUMNS = "father", "mother", "parent_1", "parent_2"
_FAM_HEADER = ["FID", "IID", "PAT", "MAT", "sex", "phenotype"]
_UNKNOWN_TOKENS = [*MISSING_VALUE_TOKENS, "U", "UNKNOWN", "UNK", "?", "0", "-9"]
_NO_NAME_TOKENS = [*MISSING_VALUE_TOKENS, "UNKNOWN", "?", "-9"]
_SEX_CODES = (
    dict.fromkeys(["M", "MALE", "MAN", "1"], Sex.MALE.value)
    | dict.fromkeys(["F", "FEMALE", "WOMAN", "2", "FALSE"], Sex.FEMALE.value)  # R reads F as FALSE
    | dict.fromkeys(_UNKNOWN_TOKENS, Sex.UNKNOWN.value)
)
_PLOIDY_PREFIXES = ("DI", "TRI", "TETRA", "PENTA", "HEXA", "HEPTA", "OCTO")
_PLOIDIES = {
    spelling: str(ploidy)
    for ploidy, prefix in enumerate(_PLOIDY_PREFIXES, start=2)
    for spelling in (f"{ploidy}", f"{ploidy}X", f"{ploidy}N", f"{prefix}PLOID")
}
_NOT_CONTROL = [*MISSING_VALUE_TOKENS, "NO", "N", "FALSE", "0", "SAMPLE", "POSITIVE", "POS"]


def is_sample_table(table: DelimitedTable) -> bool:
    """Return whether the header has a sample name and an annotation, or starts with "sample"."""
    columns = table.find_columns(SAMPLE_COLUMN_KEYS)
    if "sample" not in columns:
        return False
    if table.keys[columns["sample"]] == "id":
        columns.pop("alias", None)  # unrelated tables often have the columns ID and Name
    is_phrase = table.separator == " " and len(table.header) > 1  # such as "Sample Vol,20"
    return len(set(columns.values())) > 1 or (table.keys[0] == "sample" and not is_phrase)


def is_illumina_sheet(table: DelimitedTable) -> bool:
    """Return whether the header is that of a sample table with a Sentrix position."""
    return is_sample_table(table) and table.find_column(*SAMPLE_COLUMN_KEYS["scan"]) is not None


def is_fam(table: DelimitedTable) -> bool:
    """Return whether the candidate header is the first row of a .fam file, which has no header."""
    has_width = len(table.header) == len(_FAM_HEADER) and table.separator in " \t"
    is_first = not "".join(table.preamble_lines).strip()
    return has_width and is_first and bool(re.fullmatch(r"([012]|-9)(\.0+)?|NA", table.header[4]))


def read_fam(table: DelimitedTable) -> pl.DataFrame:
    """Read a PLINK .fam file into the columns of ``parse_sample_annotations``."""
    table = replace(table, header=_FAM_HEADER, header_line=table.header_line - 1)
    rows = read_sample_table(table, min_cells=len(_FAM_HEADER))
    # In a .fam file 0 means unknown, but among only 0 and 1 it would later be read as a control.
    code = normalise_integer_text(pl.col("phenotype").str.to_uppercase())
    is_status = code.is_in(["0", "1", "-9", *MISSING_VALUE_TOKENS]).all()
    phenotype = pl.when(is_status & (code == "0")).then(pl.lit("-9")).otherwise("phenotype")
    return rows.with_columns(phenotype=phenotype)


def read_sample_table(table: DelimitedTable, min_cells: int = 0) -> pl.DataFrame:
    """Read a sample table into the columns of ``parse_sample_annotations``."""
    columns = table.find_columns(SAMPLE_COLUMN_KEYS)
    status_keys = () if "phenotype" in columns else _STATUS_KEYS
    candidates = table.find_columns(
        {key: [key] for key in status_keys if table.keys.count(key) == 1}
    )
    copies = {
        (role, f"{role}_copy_{index}"): index
        for role, first in columns.items()
        for index, key in enumerate(table.keys)
        if key == table.keys[first] and index != first
    }
    selection = columns | candidates | {name: index for (_, name), index in copies.items()}
    text = table.read_text(selection, required=["sample"], min_cells=min_cells)
    for (role, name), index in copies.items():
        if len(lines := text["line"].filter(text[name].ne_missing(text[role]))):
            cause = f"the two columns named {table.header[index]} differ"
            raise table.make_error(cause, "Rename or delete one", line=lines[0])
    if key := next((key for key in candidates if has_cases_and_controls(text[key])), None):
        text = text.rename({key: "phenotype"})
    return parse_sample_annotations(table.source, text)


def parse_sample_annotations(file: object, text: pl.DataFrame) -> pl.DataFrame:
    """Convert text columns to sample annotations. Errors name ``file``.

    Returns
    -------
    ``SAMPLE_ALIAS_COLUMNS`` and ``SAMPLE_DETAIL_COLUMNS`` (null if unknown), ``sex`` (Int8 codes
    of ``Sex``), ``is_blank`` (whether the row is a no-template control), ``control`` (as
    written, if it was not understood) and ``line``.
    """
    absent = [name for name in SAMPLE_COLUMN_KEYS if name not in text.columns]
    text = text.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    # Spreadsheets treat a barcode as a number, and may group its digits.
    barcode = normalise_integer_text(pl.col("barcode").str.replace_all(r"[ ,.](\d{3})\b", "$1"))
    control = pl.col("control").str.to_uppercase()
    is_blank = control.str.contains(CONTROL_LABEL_PATTERN)
    text = text.with_columns(
        ploidy=_parse_ploidies(file, text),
        sex=_parse_sexes(file, text),
        is_blank=is_blank.fill_null(False),
        control=pl.when(~is_blank, ~control.is_in(_NOT_CONTROL)).then("control"),
        scan=pl.concat_str(barcode, "scan", separator="_", ignore_nulls=True).replace("", None),
        individual=_drop_missing_names(pl.col("individual")),
    )
    text = text.with_columns(
        _parse_parents(text, name) for name in _PARENT_COLUMNS if text[name].count()
    )
    columns = *SAMPLE_ALIAS_COLUMNS, *SAMPLE_DETAIL_COLUMNS, "sex", "is_blank", "control", "line"
    return _assign_parents(text).select(columns)


def _drop_missing_names(names: pl.Expr) -> pl.Expr:
    return pl.when(~names.str.to_uppercase().is_in(_NO_NAME_TOKENS)).then(names)


def _parse_parents(text: pl.DataFrame, column: str) -> pl.Expr:
    """Return null for an unknown parent, and 101 for 101.0, as pandas writes a column with gaps."""
    parent, names = pl.col(column), pl.concat([text["sample"], text["individual"]]).implode()
    integer = normalise_integer_text(parent)
    is_renamed = integer.is_in(names) & ~parent.is_in(names)
    name = _drop_missing_names(pl.when(is_renamed).then(integer).otherwise(parent))
    return pl.when(integer != "0").then(name).alias(column)


def _parse_sexes(file: object, text: pl.DataFrame) -> pl.Series:
    tokens = text.select(normalise_integer_text(pl.col("sex")).fill_null("")).to_series()
    codes = tokens.str.to_uppercase().replace_strict(_SEX_CODES, default=None, return_dtype=pl.Int8)
    if codes.has_nulls():
        row = codes.is_null().arg_true()[0]
        cause, remedy = f"{text['sex'][row]!r} is not a sex", "Use M, F, 1 or 2, or leave it empty"
        raise InputError(file, cause, remedy, line=text["line"][row])
    return codes


def _parse_ploidies(file: object, text: pl.DataFrame) -> pl.Series:
    """Return each ploidy as a digit, or null if it is not stated."""
    if not text["ploidy"].count():
        return text["ploidy"]
    tokens = text.select(normalise_integer_text(pl.col("ploidy")).str.to_uppercase()).to_series()
    ploidies = tokens.replace_strict(_PLOIDIES, default=None, return_dtype=pl.String)
    if (is_invalid := ploidies.is_null() & ~tokens.is_in(_UNKNOWN_TOKENS)).any():
        row = is_invalid.arg_true()[0]
        cause, remedy = f"{text['ploidy'][row]!r} is not a ploidy", "Use 2 to 8, or leave it empty"
        raise InputError(file, cause, remedy, line=text["line"][row])
    return ploidies


def _assign_parents(text: pl.DataFrame) -> pl.DataFrame:
    """Assign Illumina's unordered Parent1 and Parent2 to father and mother by their sex."""
    if not (text["parent_1"].count() or text["parent_2"].count()):
        return text
    sex_by_sample = dict(text["sample", "sex"].iter_rows())
    first, second = (
        pl.col(name).replace_strict(sex_by_sample, default=Sex.UNKNOWN.value)
        for name in ("parent_1", "parent_2")
    )
    is_swapped = (first == Sex.FEMALE.value) | (second == Sex.MALE.value)
    return text.with_columns(
        father=pl.coalesce("father", pl.when(is_swapped).then("parent_2").otherwise("parent_1")),
        mother=pl.coalesce("mother", pl.when(is_swapped).then("parent_1").otherwise("parent_2")),
    )
