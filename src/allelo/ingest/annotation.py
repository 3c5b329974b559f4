"""Join marker files and sample sheets to the marker and sample names in the intensities."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.errors import InputError
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.core.names import deduplicate_names, has_repeated_names
from allelo.formats.controls import CONTROL_NAME_PATTERN
from allelo.formats.delimited.table import normalise_column_name
from allelo.formats.io.source import Source
from allelo.formats.marker_table import (
    ALLELE_COLUMNS,
    ANNOTATION_KEYS,
    LOCUS_COLUMNS,
    MARKER_ROLE_WORDS,
)
from allelo.formats.name_lists import NameFilter, make_match_keys
from allelo.formats.sample_sheet import (
    SAMPLE_ALIAS_COLUMNS,
    SAMPLE_COLUMN_KEYS,
    SAMPLE_DETAIL_COLUMNS,
    SAMPLE_ROLE_WORDS,
)
from allelo.genetics import chromosomes
from allelo.genetics.alleles import find_reversed_alleles
from allelo.genetics.chromosomes import UNPLACED_CONTIG, Sex
from allelo.genetics.phenotypes import find_unrecognised_phenotypes

_ANNOTATION_COLUMNS = (*LOCUS_COLUMNS, *ALLELE_COLUMNS, "rsid")
_KNOWN_KEYS = {key for keys in (ANNOTATION_KEYS | SAMPLE_COLUMN_KEYS).values() for key in keys}


class AnnotationTable(NamedTuple):
    """The rows of a marker file, sample sheet or plate layout.

    Attributes
    ----------
    is_explicit
        Whether an option named the file, which must then match the intensities. A file that was
        found among the inputs is skipped if it does not.
    header
        The file's column headings, if it is text.
    source
        The file, for reading sections other than the rows; None for a table in memory.
    """

    name: str
    rows: pl.DataFrame
    is_explicit: bool
    header: Sequence[str] = ()
    source: Source | None = None


def annotate_markers(
    markers: pl.DataFrame,
    tables: Sequence[AnnotationTable],
    model_markers: pl.DataFrame | None,
    diagnostics: list[Diagnostic],
) -> pl.DataFrame:
    """Fill in positions and alleles, make names unique, add ``input_row``, and sort by position.

    The precedence is ``tables`` in their order, then the columns of ``markers``, then
    ``model_markers``. A table matches if it shares half of the shorter list of names.
    """
    is_annotated = pl.repeat(False, len(markers), eager=True)
    for table in reversed(tables):
        rows = _look_up_markers(markers["marker"], table.rows)
        is_listed = rows["marker"].is_not_null()
        n_shared = int(is_listed.sum())
        if 2 * n_shared < min(len(markers), len(table.rows)):
            diagnostics.append(_report_mismatch(table, markers["marker"], n_shared))
            continue
        if (n_absent := len(table.rows) - n_shared) > 0:
            message = f"{table.name} lists {format_count(n_absent, 'marker')} without intensities."
            diagnostics.append(make_diagnostic("absent_markers", message, severity="info"))
        diagnostics += _report_unread_columns(table, MARKER_ROLE_WORDS)
        is_annotated |= is_listed
        if not all(markers[name].equals(rows[name]) for name in _ANNOTATION_COLUMNS):
            check_allele_order(markers, rows, table.name)
            markers = _merge_annotations(markers, rows, overwrite=True)
    if is_annotated.any() and len(unlisted := markers["marker"].filter(~is_annotated)):
        message = f"No marker file describes {format_name_list(unlisted, 'marker')}."
        diagnostics.append(make_diagnostic("unlisted_markers", message, markers=unlisted))
    if has_repeated_names(names := markers["marker"]):
        markers = markers.with_columns(marker=pl.Series(deduplicate_names(names.to_list())))
        diagnostics += _report_renamed(names, markers["marker"])
    if model_markers is not None:
        rows = _look_up_markers(markers["marker"], model_markers)
        markers = _merge_annotations(markers, rows, overwrite=False)
    return _sort_markers(markers)


def _look_up_markers(names: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the marker's name and annotation in ``rows`` for each of ``names``, or nulls."""
    rows = rows.select("marker", *_ANNOTATION_COLUMNS)
    if names.equals(rows["marker"]):
        return rows
    keys, row_keys = _compose_accents(names, rows["marker"])
    rows = rows.with_columns(key=row_keys)
    return keys.to_frame("key").join(rows, on="key", how="left", maintain_order="left").drop("key")


def _compose_accents(*columns: pl.Series) -> Sequence[pl.Series]:
    """Return all ``columns`` in Unicode's composed form, or none if two names would coincide."""
    if all(names.str.len_bytes().equals(names.str.len_chars()) for names in columns):
        return columns
    composed = [names.str.normalize("NFC") for names in columns]
    is_distinct = all(a.n_unique() == b.n_unique() for a, b in zip(columns, composed, strict=True))
    return composed if is_distinct else columns


def check_allele_order(markers: pl.DataFrame, rows: pl.DataFrame, file_name: str) -> None:
    """Raise ``InputError`` if ``rows`` exchanges alleles A and B of a marker that has them.

    The channels would stay as they are, so every homozygote would get the other base.
    """
    if not markers["allele_a"].count():
        return
    if len(names := markers["marker"].filter(find_reversed_alleles(markers, rows))):
        subject = (
            f"alleles A and B of {format_name_list(names.unique(maintain_order=True), 'marker')}"
        )
        remedy = "Give the alleles in the order of channels X and Y, and name their strand"
        raise InputError(file_name, f"{subject} are reversed in another row or input", remedy)


def _merge_annotations(
    markers: pl.DataFrame, rows: pl.DataFrame, *, overwrite: bool
) -> pl.DataFrame:
    """Copy the locus, alleles and rsID from the same ``rows``, each as a whole group of columns."""
    joined = markers.hstack(rows.rename(lambda name: f"{name}_new"))
    # A binary manifest has no flanks, which the array's CSV manifest may give for the same alleles.
    is_equal = [pl.col(column) == pl.col(f"{column}_new") for column in ALLELE_COLUMNS[:3]]
    flanks = pl.when(*is_equal).then(pl.coalesce("flanks_new", "flanks")).otherwise("flanks_new")
    # A file that repeats the locus without its REF, such as a SNP_Map, does not erase the REF.
    is_same_locus = [pl.col(column) == pl.col(f"{column}_new") for column in LOCUS_COLUMNS[:2]]
    stated_ref = pl.coalesce("stated_ref_new", pl.when(*is_same_locus).then("stated_ref"))
    joined = joined.with_columns(
        flanks_new=flanks,
        stated_ref_new=stated_ref,
        stated_ref=pl.coalesce("stated_ref", pl.when(*is_same_locus).then("stated_ref_new")),
    )
    for group in LOCUS_COLUMNS, ALLELE_COLUMNS, ("rsid",):
        old, new = pl.col(group[0]), pl.col(f"{group[0]}_new")
        is_copied = new.is_not_null() & (old.is_null() | overwrite)
        joined = joined.with_columns(
            pl.when(is_copied).then(f"{column}_new").otherwise(column).alias(column)
            for column in group
        )
    return joined.select(markers.columns)


def _sort_markers(markers: pl.DataFrame) -> pl.DataFrame:
    """Sort by position. Spellings of one chromosome, such as 1 and chr1, become the first seen."""
    names = markers["chromosome"].fill_null(UNPLACED_CONTIG)
    first_spellings = {UNPLACED_CONTIG: UNPLACED_CONTIG}
    replacements = {
        name: first_spellings.setdefault(chromosomes.normalise_chromosome_name(name), name)
        for name in names.unique(maintain_order=True)
    }
    order = pl.Enum(sorted(first_spellings.values(), key=chromosomes.make_chromosome_sort_key))
    position = pl.when(pl.col("chromosome") != UNPLACED_CONTIG).then("position").fill_null(0)
    return (
        markers.with_row_index("input_row")
        .with_columns(chromosome=names.replace(replacements))
        .with_columns(position=position)
        .sort(pl.col("chromosome").cast(order), "position", "input_row")
    )


def annotate_samples(
    samples: pl.DataFrame,
    tables: Sequence[AnnotationTable],
    name_filter: NameFilter,
    diagnostics: list[Diagnostic],
) -> pl.DataFrame:
    """Return the selected rows, with unique names and their annotations.

    The added columns are ``SAMPLE_DETAIL_COLUMNS``, ``stated_sex``, ``is_blank``, which marks
    no-template controls, and ``input_row``. Existing values and earlier tables take precedence.
    No diagnostic names a sample that ``name_filter`` rejects.
    """
    missing_columns = [name for name in SAMPLE_DETAIL_COLUMNS if name not in samples.columns]
    names = samples["sample"]
    samples = samples.with_row_index("input_row").with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in missing_columns),
        sample=pl.Series(deduplicate_names(names.to_list())),
        stated_sex=pl.lit(Sex.UNKNOWN.value, pl.Int8),
        is_blank=pl.col("sample").str.contains(CONTROL_NAME_PATTERN),
    )
    matches = []
    for table in tables:
        if not (indices := _match_sample_rows(names, table)).count():
            diagnostics.append(_report_mismatch(table, names, 0))
            continue
        matches.append((table, indices))
        rows = _rename_parents(table.rows.select(pl.all().gather(indices)), samples["sample"])
        existing_sex = pl.when(pl.col("stated_sex") > 0).then("stated_sex")
        samples = samples.with_columns(
            *(pl.col(column).fill_null(rows[column]) for column in SAMPLE_DETAIL_COLUMNS),
            stated_sex=existing_sex.otherwise(rows["sex"].fill_null(0)),
            is_blank=pl.col("is_blank") | rows["is_blank"].fill_null(False),
        )
    is_blank = samples["is_blank"].to_numpy()
    is_selected = pl.Series(name_filter.select_names(samples["sample"], diagnostics, is_blank))
    samples, names = samples.filter(is_selected), names.filter(is_selected)
    for table, indices in matches:
        if name_filter.keep is None:  # otherwise the list, not the sheet, says who is expected
            diagnostics += _report_absent_samples(table, indices)
        diagnostics += _report_sheet_gaps(table, indices.filter(is_selected), samples)
    diagnostics += _report_renamed(names, samples["sample"])
    return samples


def _rename_parents(rows: pl.DataFrame, names: pl.Series) -> pl.DataFrame:
    """Spell each parent that is a sample of the sheet as in ``names``, which has a name by row."""
    if not (rows["father"].count() or rows["mother"].count()):
        return rows
    pairs = pl.DataFrame({"key": make_match_keys(rows["sample"]), "name": names})
    pairs = pairs.drop_nulls().unique("key", keep="first")
    return rows.with_columns(
        pl.when(parent.is_in(rows["individual"].implode()))
        .then(parent)
        .otherwise(make_match_keys(parent).replace_strict(*pairs, default=parent))
        for parent in rows["father", "mother"]
    )


def _report_absent_samples(table: AnnotationTable, indices: pl.Series) -> Iterator[Diagnostic]:
    """Report the samples of a sheet that none of the matched rows ``indices`` names."""
    listed = table.rows["sample"]
    if len(absent := listed.filter(~listed.is_in(listed.gather(indices).implode()))):
        count = format_count(len(absent), "sample")
        message = f"{table.name} lists {count} without intensities ({truncate_list(absent)})."
        yield make_diagnostic("absent_samples", message, samples=absent)


def _report_sheet_gaps(
    table: AnnotationTable, indices: pl.Series, samples: pl.DataFrame
) -> Iterator[Diagnostic]:
    """Report ``samples`` whose row in ``indices`` is null, and what was not read of the others."""
    if len(unlisted := samples["sample"].filter(indices.is_null() & ~samples["is_blank"])):
        message = f"{table.name} has no row for {format_name_list(unlisted, 'sample')}."
        yield make_diagnostic("unlisted_samples", message, samples=unlisted)
    yield from _report_unread_columns(table, SAMPLE_ROLE_WORDS)
    yield from _report_unread_values(table.name, table.rows.select(pl.all().gather(indices)))


def _match_sample_rows(names: pl.Series, table: AnnotationTable) -> pl.Series:
    """Return the index of each name's row in a sample sheet, or null.

    A repeated name takes the row of its suffixed form, such as S1_2. Failing that, the k-th scan
    of a name takes its k-th row.
    """
    rows_by_key: dict[str, list[int]] = {}
    for alias in SAMPLE_ALIAS_COLUMNS:
        alias_rows: dict[str, list[int]] = {}
        for row, key in enumerate(make_match_keys(table.rows[alias])):
            if key is not None:
                alias_rows.setdefault(key, []).append(row)
        rows_by_key = alias_rows | rows_by_key
    scans_by_key: dict[str, list[int]] = {}
    keys = map(make_match_keys, (names, pl.Series(deduplicate_names(names.to_list()))))
    for scan, (key, suffixed) in enumerate(zip(*keys, strict=True)):
        scans_by_key.setdefault(suffixed if suffixed in rows_by_key else key, []).append(scan)
    matches: list[int | None] = [None] * len(names)
    for key, scans in scans_by_key.items():
        rows = rows_by_key.get(key, [])
        if len(rows) > len(scans):
            _check_repeated_rows(table, key, rows)
        for repeat, scan in enumerate(scans if rows else []):
            matches[scan] = rows[min(repeat, len(rows) - 1)]
    return pl.Series(matches, dtype=pl.UInt32)


def _check_repeated_rows(table: AnnotationTable, key: str, rows: list[int]) -> None:
    """Raise ``InputError`` if the ``rows`` of one sample contradict one another."""
    repeats = table.rows[rows]
    conflicts = [
        f"twice, with a different {column}"
        for column in ("phenotype", "father", "mother", "ploidy")
        if repeats[column].drop_nulls().n_unique() > 1
    ]
    if {Sex.MALE, Sex.FEMALE} <= set(repeats["sex"]):
        conflicts.insert(0, "as both male and female")
    if conflicts:
        cause = f"sample {key!r} is listed {conflicts[0]}"
        raise InputError(table.name, cause, "Correct one of its rows", line=repeats["line"][-1])


def _report_renamed(names: pl.Series, unique_names: pl.Series) -> Iterator[Diagnostic]:
    """Report the suffixes that were added in the column ``marker`` or ``sample``."""
    if len(renamed := unique_names.filter(unique_names != names)):
        count = format_count(len(renamed), names.name)
        message = f"Added a suffix to {count} with a repeated name ({truncate_list(renamed)})."
        samples, markers = (renamed, ()) if names.name == "sample" else ((), renamed)
        yield make_diagnostic("repeated_names", message, samples=samples, markers=markers)


def _report_mismatch(table: AnnotationTable, names: pl.Series, n_shared: int) -> Diagnostic:
    """Raise ``InputError`` for an explicit table that lists other ``names``; warn of any other."""
    noun, listed = names.name, table.rows[names.name]
    if not table.is_explicit:
        return make_diagnostic("table_skipped", f"Skipped {table.name}: it lists other {noun}s.")
    cause = (
        f"its {format_count(len(listed), noun)} ({truncate_list(listed, 2)}) and the "
        f"{len(names):,} in the intensities ({truncate_list(names, 2)}) have {n_shared:,} in common"
    )
    raise InputError(table.name, cause, f"Give the file that describes these {noun}s")


def _report_unread_columns(
    table: AnnotationTable, roles: Mapping[str, str]
) -> Iterator[Diagnostic]:
    """Warn of a heading that has the words of a role, if no column supplied that role."""
    for role, pattern in roles.items():
        if (table.rows[role].cast(pl.String) != "0").any():  # 0 is the unknown sex
            continue
        for heading in table.header:
            words = re.findall(r"[a-z]+1?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
            is_known = normalise_column_name(heading) in _KNOWN_KEYS
            if not is_known and any(re.fullmatch(pattern, word) for word in words):
                message = (
                    f"The column {heading!r} of {table.name} was not read. "
                    f"If it holds the {role}, rename it {role}."
                )
                yield make_diagnostic("unread_column", message)
                break


def _report_unread_values(name: str, rows: pl.DataFrame) -> Iterator[Diagnostic]:
    """Warn of the values of ``phenotype`` and ``control`` that have no meaning."""
    for values, consequence in [
        (find_unrecognised_phenotypes(rows["phenotype"]), "unknown. Use case, control or a number"),
        (rows["control"].drop_nulls().unique(maintain_order=True), "samples. Use NTC or no value"),
    ]:
        if len(values):
            message = (
                f"{name} has {format_name_list(values, f'unrecognised {values.name} value')}, "
                f"whose rows were taken as {consequence}."
            )
            yield make_diagnostic("unread_value", message)
