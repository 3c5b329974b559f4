"""Find the full-sib family, two parents and their offspring, that a mapping program is given."""

from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.core.errors import AlleloError
from allelo.core.formatting import truncate_list
from allelo.export.context import ExportOptions, select_listed_names
from allelo.numerics.array_types import Booleans, Integers
from allelo.store.cohort import Cohort
from allelo.store.text_codec import to_text_series


class MappingFamily(NamedTuple):
    """The indices of the samples of each parent, which may have replicates, and the offspring."""

    parents: list[Integers]
    is_offspring: Booleans


def find_mapping_family(cohort: Cohort, options: ExportOptions) -> MappingFamily | None:
    """Return the family of ``options.parents``, or else the only one among the selected samples.

    The offspring are those that the sheet gives these parents or, if it gives none, all the other
    samples. The result is None unless there is exactly one family with both parents genotyped.
    """
    pedigree = _read_pedigree(cohort)
    if not (names := list(options.parents or ())):
        selected = select_listed_names(
            pedigree["sample"], options.keep_samples, options.exclude_samples
        )
        genotyped = pl.concat([pedigree["sample"], pedigree["individual"]]).implode()
        children = pedigree.filter(selected, pl.col("mother").is_in(genotyped))
        crosses = children.filter(pl.col("father").is_in(genotyped))["mother", "father"].rows()
        if len(set(map(frozenset, crosses))) != 1:  # reciprocal crosses are one family
            return None
        names = list(crosses[0])
    if len(names) != 2:
        raise AlleloError(f"--parents needs 2 names, and was given {len(names)}.")
    masks = [_find_replicates(pedigree, name) for name in names]
    first, second = (
        pl.concat([rows["sample"], rows["individual"]]).implode()
        for rows in map(pedigree.filter, masks)
    )
    mother, father = pl.col("mother"), pl.col("father")
    is_child = (mother.is_in(first) & father.is_in(second)) | (
        mother.is_in(second) & father.is_in(first)
    )
    is_offspring = pedigree.select(is_child.fill_null(False)).to_series().to_numpy()
    if not is_offspring.any():
        is_offspring = ~(masks[0] | masks[1])
    return MappingFamily(list(map(np.flatnonzero, masks)), is_offspring)


def check_named_parents(cohort: Cohort, options: ExportOptions) -> None:
    """Raise ``AlleloError`` if ``options.parents`` is given and does not name two samples."""
    find_mapping_family(cohort, options)


def check_single_family(cohort: Cohort, options: ExportOptions) -> None:
    """Raise ``AlleloError`` unless the options or the sample sheet determine one family."""
    if find_mapping_family(cohort, options) is None:
        raise AlleloError(
            "The mappoly export holds one family with both parents genotyped, and the sample sheet "
            "declares none or several. Name the parents with allelo export --parents NAME NAME."
        )


def _read_pedigree(cohort: Cohort) -> pl.DataFrame:
    """Return the sheet's columns, which unlike ``Cohort.samples`` exist before the fit."""
    details = dict(zip(cohort.read("detail_id"), cohort.read("sample_detail").T, strict=True))
    columns = {name: to_text_series(details[name]) for name in ("individual", "mother", "father")}
    return pl.DataFrame({"sample": cohort.arrays.read_text("sample_id"), **columns})


def _find_replicates(pedigree: pl.DataFrame, name: str) -> Booleans:
    """Return the mask of the samples of the individual that ``name``, or its sample, denotes."""
    individual = pedigree["individual"].fill_null(pedigree["sample"])
    is_named = (pedigree["sample"] == name) | (individual == name)
    if not is_named.any():
        others = truncate_list(pedigree["sample"])
        raise AlleloError(f"The parent {name!r} is not among the samples ({others}).")
    return individual.is_in(individual.filter(is_named).implode()).to_numpy()
