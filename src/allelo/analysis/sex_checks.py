"""Report the sex system, and the samples whose sex chromosomes are unexpected."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from allelo.core.diagnostics import Diagnostic, make_diagnostic
from allelo.core.formatting import format_count, format_name_list, truncate_list
from allelo.genetics.chromosomes import Karyotype, Region
from allelo.genetics.sex_systems import PLINK_REGIONS
from allelo.quality.sex import SexEvidence
from allelo.store.cohort import Cohort

_EVIDENCE_COLUMNS = {
    "x_heterozygosity": "{x} heterozygosity {value:.3f}",
    "x_intensity": "{x} log2 intensity {value:.2f}",
    "y_intensity": "{y} log2 intensity {value:.2f}",
}
_SOURCES = {
    "names": "the chromosome names",
    "data": "the intensities",
    "options": "the options",
    "model": "the model",
}
_MAX_DESCRIBED_SAMPLES = 3


def build_sex_columns(cohort: Cohort) -> list[pl.Series]:
    """Return the karyotype and its evidence for ``samples.tsv``; nothing without X or Y."""
    if not cohort.has_array("sample_sex_evidence"):
        return []
    evidence = SexEvidence(*cohort.read("sample_sex_evidence").T)
    names = {item.value: cohort.sex_system.format_role(item) for item in Karyotype if item}
    return [
        pl.Series("karyotype", cohort.karyotype).replace_strict(names, default=None),
        *(pl.Series(name, getattr(evidence, name), nan_to_null=True) for name in _EVIDENCE_COLUMNS),
    ]


def build_region_columns(cohort: Cohort) -> list[pl.Series]:
    """Return ``region`` for ``markers.tsv``, null on autosomes; nothing without X or Y."""
    names = {region.value: cohort.sex_system.format_role(region) for region in PLINK_REGIONS}
    column = pl.Series("region", cohort.regions).replace_strict(names, default=None)
    return [column] if cohort.has_sex_chromosomes else []


def diagnose_sex(cohort: Cohort, samples: pl.DataFrame) -> Iterator[Diagnostic]:
    """Check ``samples``, the passing rows of ``samples.tsv``, and describe the sex system."""
    system = cohort.sex_system
    x, y = system.name
    if len(flagged := samples.filter(pl.col("stated_sex") != pl.col("inferred_sex"))):
        source = "inferred" if cohort.has_array("sample_karyotype") else "stated"
        message = (
            f"{x} and {y} contradict the stated sex of {_describe_samples(cohort, flagged)}. "
            f"The {source} sex was used. Check the sheet, and check for swapped samples."
        )
        is_y_unmeasured = pl.col("y_intensity").is_null() & (pl.col("karyotype") == system.name)
        if "karyotype" in flagged.columns and len(flagged.filter(is_y_unmeasured)):
            message += f" Without a signal from {y}, {x}0 cannot be told from {x}{y}."
        if 2 * len(flagged) > max(samples["stated_sex"].count(), 4):
            message += (
                " Most samples are affected: check the sheet's sex codes, or set the other sex "
                "system with --sex-chromosomes."
            )
        yield make_diagnostic("sex_mismatch", message, samples=flagged["sample"])
    is_aneuploid = np.isin(cohort.karyotype[~cohort.is_failed], [Karyotype.X0, Karyotype.XXY])
    if len(flagged := samples.filter(is_aneuploid)):
        message = (
            f"The sex chromosomes fit neither sex in {_describe_samples(cohort, flagged)}. Their "
            "calls have the ploidy of that karyotype. Rule out a mixture, and confirm the "
            f"karyotype before analysing {x} or {y}."
        )
        yield make_diagnostic("sex_aneuploidy", message, samples=flagged["sample"])
    if cohort.has_sex_chromosomes and len(
        names := samples.filter(pl.col("sex").is_null())["sample"]
    ):
        message = (
            f"The sex of {format_name_list(names, 'sample')} is unknown, so {x} was called as "
            f"diploid and {y} was not called. State it in the sample sheet."
        )
        yield make_diagnostic("unknown_sex", message, samples=names)
    if cohort.metadata.sex_system:
        yield from _describe_sex_system(cohort, has_stated_sex=samples["stated_sex"].count() > 0)


def _describe_samples(cohort: Cohort, samples: pl.DataFrame) -> str:
    """Return the count, and the first few samples with their karyotypes and evidence."""
    if "karyotype" not in samples.columns:
        return format_name_list(samples["sample"], "sample")
    x, y = cohort.sex_system.name
    descriptions = []
    for row in samples.head(_MAX_DESCRIBED_SAMPLES).iter_rows(named=True):
        figures = [
            template.format(x=x, y=y, value=row[name])
            for name, template in _EVIDENCE_COLUMNS.items()
            if row[name] is not None
        ]
        descriptions.append(f"{row['sample']}: {', '.join([row['karyotype'], *figures])}")
    descriptions += ["..."] * (len(samples) > _MAX_DESCRIBED_SAMPLES)
    return f"{format_count(len(samples), 'sample')} ({'; '.join(descriptions)})"


def _describe_sex_system(cohort: Cohort, *, has_stated_sex: bool) -> Iterator[Diagnostic]:
    """Say what was decided, unless it is that X and Y are what their names say."""
    system, chromosomes = cohort.sex_system, cohort.markers["chromosome"]
    roles = {name: system.get_region(name) for name in chromosomes.unique(maintain_order=True)}
    x, _ = system.name
    if not cohort.has_sex_chromosomes:
        if has_stated_sex and len(roles) > 22 and system.source == "names":
            message = (
                f"No sex chromosome was found among {len(roles)} chromosomes, by name or in the "
                "data, so both sexes were called as diploid. --sex-chromosomes overrides this."
            )
            yield make_diagnostic("sex_chromosomes", message, severity="info")
        return
    is_renamed = any(name.isdecimal() or "_" in name for name in system.regions)
    if system.name == "ZW" or system.source in ("data", "options") or is_renamed:
        assignments = "; ".join(
            f"{system.format_role(region)} is {truncate_list(names)}"
            for region in PLINK_REGIONS
            if (names := [name for name, role in roles.items() if role == region])
            and names != [system.format_role(region)]
        )
        message = (
            f"The sex system is {system.name}, according to {_SOURCES[system.source]}"
            f"{assignments and f': {assignments}'}. "
            f"{system.heterogametic_sex.name.title()}s are haploid on {x}."
        )
        if system.source == "data" and not has_stated_sex:
            message += " No sex was stated; if females are the heterogametic sex, state some."
        yield make_diagnostic("sex_chromosomes", message, severity="info")
    is_on_x = chromosomes.is_in([name for name, role in roles.items() if role == Region.X])
    is_pseudoautosomal = is_on_x & pl.Series(cohort.regions == Region.PAR)
    if len(markers := cohort.markers["marker"].filter(is_pseudoautosomal)):
        message = (
            f"On {x}, both sexes showed two copies at {format_name_list(markers, 'marker')}. Such "
            "markers are called as pseudo-autosomal, and so diploid."
        )
        yield make_diagnostic("pseudoautosomal_markers", message, severity="info", markers=markers)
