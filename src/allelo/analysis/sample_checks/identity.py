"""Hold the samples' genotypes against each other, the sample sheet and the known genotypes."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import polars as pl

from allelo.analysis.sample_checks import markers
from allelo.analysis.sample_checks.pairs import (
    PackedCalls,
    compare_pairs,
    get_pair_counts,
    read_packed_calls,
)
from allelo.core.diagnostics import Diagnostic, Severity, make_diagnostic
from allelo.core.formatting import format_count, truncate_list
from allelo.curation.call_sets import CallSetPair
from allelo.execution.executor import Executor
from allelo.numerics.array_types import Integers
from allelo.quality import identity
from allelo.quality.identity import RandomPairRates, Relationship
from allelo.quality.relatedness import PairCounts
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort

_MAX_DESCRIBED_SAMPLES = 4
_N_RUNS = 256  # many, since kinship varies along the genome
_KNOWN_MARKER_REDUCTION = 4
_MAX_INBRED_HETEROZYGOSITY = 0.25  # relative to the discordance of random pairs; outbred is 0.7
_MIN_INBRED_FRACTION = 0.2
_MIN_CLONE_SIZE = 3
_IS_DUPLICATE = pl.col("inferred") == Relationship.SAME_INDIVIDUAL.value
_IS_REPLICATE = pl.col("declared") == Relationship.SAME_INDIVIDUAL.value
_IS_DECLARED = pl.col("declared") != Relationship.NONE.value
_IS_CONTRADICTED = pl.col("is_contradicted") == 1


def check_identity(
    store: ArrayStore,
    cohort: Cohort,
    eligible_rows: Integers,
    known: CallSetPair | None,
    executor: Executor,
) -> Iterator[Diagnostic]:
    """Store the related pairs, and report mismatches, undeclared duplicates and relatives."""
    is_suspect = np.zeros(cohort.n_samples, bool)
    names = cohort.samples["sample"]
    if known:
        mismatched, sentences = _compare_with_known(cohort, known, executor)
        is_suspect[mismatched] = True
        if len(mismatched):
            yield _describe_mismatches(names.gather(mismatched), "known genotypes", sentences)
    rows = markers.select_markers(eligible_rows, cohort.n_samples, n_runs=_N_RUNS)
    calls = read_packed_calls(cohort, rows, executor)
    if not len(pairs := compare_pairs(cohort, rows, calls, executor)):
        return
    store.write_array("related_pair", pairs.to_numpy())
    culprits = _select_culprits(pairs, is_suspect)
    if len(culprits):
        sentences = (_describe_culprit(pairs, names, index) for index in culprits.tolist())
        yield _describe_mismatches(names.gather(culprits), "sample sheet", sentences)
    is_suspect[culprits] = True
    others = pairs.filter(~is_suspect[_get_members(pairs)].any(axis=1))
    if len(duplicates := _get_members(others.filter(_IS_DUPLICATE, ~_IS_REPLICATE))):
        yield _describe_duplicates(names, duplicates, calls)
    elif len(relatives := others.filter(~_IS_DECLARED)):
        message = (
            f"related.tsv lists {format_count(len(relatives), 'pair')} of close relatives besides "
            "any declared parents and children. That is normal in families and crosses."
        )
        yield make_diagnostic("related_samples", message, severity="info")


def _get_members(pairs: pl.DataFrame) -> Integers:
    return pairs["first", "second"].to_numpy()


def _compare_with_known(
    cohort: Cohort, known: CallSetPair, executor: Executor
) -> tuple[Integers, Iterator[str]]:
    """Return the samples that contradict their known genotypes, and a sentence about each."""
    n_samples, names = cohort.n_samples, cohort.samples["sample"]
    rows = known.matched_rows[~cohort.is_filtered[known.matched_rows]]
    rows = markers.select_markers(
        rows, n_samples, n_runs=_N_RUNS, reduction=_KNOWN_MARKER_REDUCTION
    )
    calls = read_packed_calls(cohort, rows, executor)
    parts = (
        known.read_matched_genotypes(part)[0] for part in markers.split_into_tasks(cohort, rows)
    )
    expected = PackedCalls.from_parts(map(PackedCalls.from_genotypes, parts), len(rows), n_samples)
    rates, samples = RandomPairRates.from_counts(calls.counts), np.arange(n_samples)

    def compare_samples(indices: Integers) -> PairCounts:
        pairs = np.column_stack([indices, samples])
        return PairCounts.from_pairs(calls.packed, expected.packed, pairs)

    def describe_sample(index: int) -> str:
        counts = compare_samples(np.full(n_samples, index))
        discordance = counts.n_different / counts.n_compared.clip(1)
        text = f"{names[index]} differs at {discordance[index]:.0%} of "
        text += format_count(counts.n_compared[index], "marker")
        inferred = identity.infer_relationships(counts, rates, n_samples)
        if len(matches := names.filter(inferred == Relationship.SAME_INDIVIDUAL)):
            text += f", and matches those of {truncate_list(matches)}"
        return f"{text}."

    mismatched = np.flatnonzero(identity.contradicts_identity(compare_samples(samples), rates))
    return mismatched, map(describe_sample, mismatched.tolist())


def _select_culprits(pairs: pl.DataFrame, contradicts_known: Integers) -> Integers:
    """Weigh each sample's declared pairs, its known genotypes, and any match to another name."""
    suspicion = 2 * contradicts_known
    suspicion[_get_members(pairs.filter(_IS_DUPLICATE, ~_IS_REPLICATE))] += 1
    contradicted = _get_members(pairs.filter(_IS_CONTRADICTED))
    is_supported = _IS_REPLICATE | pl.Series(identity.supports_parentage(get_pair_counts(pairs)))
    confirmed = _get_members(pairs.filter(_IS_DECLARED, ~_IS_CONTRADICTED, is_supported))
    return identity.select_culprits(contradicted, confirmed, suspicion)


def _describe_culprit(pairs: pl.DataFrame, names: pl.Series, index: int) -> str:
    """Return a sentence on a sample's closest contradicted pair, and on whom it matches instead."""
    own = pairs.filter(pl.any_horizontal(pl.col("first", "second") == index))
    own = own.with_columns(other=names.gather(own["first"] + own["second"] - index))
    pair = own.filter(_IS_CONTRADICTED).sort("declared", maintain_order=True).row(-1, named=True)
    if pair["declared"] == Relationship.SAME_INDIVIDUAL:
        claim, count = "differs from its replicate", pair["n_different"]
    else:
        claim, count = "shares no allele with its parent or child", pair["n_opposite"]
    text = f"{names[index]} {claim} {pair['other']} at {count:,} of {pair['n_compared']:,} markers"
    is_first_degree = pl.col("inferred") == Relationship.FIRST_DEGREE.value
    if len(matches := own.filter(_IS_DUPLICATE, ~_IS_REPLICATE)["other"]):
        text += f", and matches {truncate_list(matches)}"
    elif len(matches := own.filter(is_first_degree, ~_IS_DECLARED).sort("n_opposite")["other"]):
        text += f", and is a first-degree relative of {truncate_list(matches)}"
    return f"{text}."


def _describe_mismatches(names: pl.Series, source: str, sentences: Iterable[str]) -> Diagnostic:
    details = " ".join(islice(sentences, _MAX_DESCRIBED_SAMPLES))
    message = (
        f"The calls of {format_count(len(names), 'sample')} contradict the {source}. {details} "
        "Check for swapped or mislabelled samples, and correct the names."
    )
    return make_diagnostic("identity_mismatch", message, samples=names)


def _describe_duplicates(names: pl.Series, pairs: Integers, calls: PackedCalls) -> Diagnostic:
    """Warn about duplicates, unless many samples are inbred lines or clones."""
    members, n_matches = np.unique(pairs, return_counts=True)
    discordance = RandomPairRates.from_counts(calls.counts).discordance
    n_calls = np.bitwise_count(calls.packed.view(np.uint64)).sum(axis=2)
    max_heterozygous = _MAX_INBRED_HETEROZYGOSITY * discordance * n_calls.sum(axis=0)
    is_inbred = np.mean(n_calls[1] < max_heterozygous) >= _MIN_INBRED_FRACTION
    is_clonal = 2 * np.count_nonzero(n_matches + 1 >= _MIN_CLONE_SIZE) >= len(names)
    examples = truncate_list(
        f"{names[int(first)]} = {names[int(second)]}" for first, second in pairs
    )
    advice = (
        "If they are replicates, name their individual in the sample sheet; if not, check them."
    )
    severity: Severity = "warning"
    if is_inbred or is_clonal:
        advice, severity = "That is normal among clones, inbred lines and their F1s.", "info"
    message = (
        f"{len(members):,} samples have the same genotypes as another ({examples}); see "
        f"related.tsv. {advice}"
    )
    samples = names.gather(members)
    return make_diagnostic("duplicate_samples", message, severity=severity, samples=samples)
