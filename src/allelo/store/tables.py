"""Write and read a store's sample and marker tables, with the arrays that VCF Zarr requires."""

import numpy as np
import polars as pl

from allelo.genetics.alleles import build_vcf_alleles, convert_to_strand
from allelo.genetics.chromosomes import Karyotype
from allelo.genetics.sex_systems import SexSystem
from allelo.numerics.array_types import Integers
from allelo.store.added_genome import apply_added_genome
from allelo.store.arrays import ArrayReader, ArrayStore
from allelo.store.schema import ARRAY_SPECS, FILTERS
from allelo.store.text_codec import to_text_series

_MISSING_QUALITY = np.array(0x7F800001, np.uint32).view(np.float32)
_MISSING_STRING = "."
_STRAND_FLAGS = ("is_top", "is_forward", "is_design_top")


def write_markers(store: ArrayStore, markers: pl.DataFrame) -> None:
    """Write the table that ``read_markers`` returns. It must be sorted by contig and position."""
    is_aligned = "contig_length" in markers.columns
    if not is_aligned:
        markers = _add_empty_alignment(markers)
    sites = build_vcf_alleles(convert_to_strand(markers))
    vcf_alleles = sites["ref", "alt", "second_alt"][:, : 2 + (sites["index_b"] == 2).any()]
    contigs = markers.filter(pl.col("contig").is_first_distinct())
    loci = markers.select(
        "position",
        contig=pl.col("contig").cast(pl.Enum(contigs["contig"])).to_physical().cast(pl.UInt32),
        chunk=pl.int_range(pl.len()) // store.metadata.block_size,
        length=sites["ref"].str.len_chars(),
    )
    arrays: dict[str, pl.Series | pl.DataFrame] = {
        "contig_id": contigs["contig"],
        "region_index": _build_region_index(loci),
        "variant_id": markers["marker"],
        "variant_contig": loci["contig"],
        "variant_position": markers["position"],
        "variant_length": loci["length"],
        "variant_allele": vcf_alleles,
        "marker_allele": markers["allele_a", "allele_b"],
        "marker_strand": markers["strand"],
        "marker_side": markers.select(pl.col(_STRAND_FLAGS).cast(pl.Int8).fill_null(-1)),
        "marker_input_row": markers["input_row"],
    }
    if is_aligned:
        arrays |= {
            "contig_length": contigs["contig_length"].fill_null(0),
            "marker_chromosome": markers["chromosome"],
            "marker_ref": markers["ref"],
            "variant_ALLELE_A": sites["index_a"],
            "variant_ALLELE_B": sites["index_b"],
            "variant_UNRESOLVED": markers["unresolved"].fill_null(_MISSING_STRING),
        }
    for name, values in arrays.items():
        if ARRAY_SPECS[name].dtype is str:
            store.write_text(name, values)
        else:
            store.write_array(name, values.to_numpy())
    _write_optional_text(store, "marker_rsid", markers, pl.col("rsid"))
    # Alignment complements the alleles of the markers that it resolves, but not their flanks.
    needs_flanks = pl.col("ref").is_null() | pl.col("unresolved").is_not_null()
    _write_optional_text(store, "marker_flanks", markers, pl.when(needs_flanks).then("flanks"))
    store.write_array("filter_id", list(FILTERS))
    store.write_array("filter_description", list(FILTERS.values()))
    store.write_array("variant_quality", np.full(len(markers), _MISSING_QUALITY))


def _write_optional_text(store: ArrayStore, name: str, rows: pl.DataFrame, column: pl.Expr) -> None:
    """Write ``column`` unless it is absent or all null."""
    if not set(column.meta.root_names()) <= set(rows.columns):
        return
    if (values := rows.select(column).to_series()).count():
        store.write_text(name, values)


def read_markers(arrays: ArrayReader) -> pl.DataFrame:
    """Return ``read_stored_markers``, aligned to the genome that an export added, if any."""
    return apply_added_genome(arrays.directory, read_stored_markers(arrays))


def read_marker_flanks(arrays: ArrayReader) -> pl.Series:
    """Return the column ``flanks``, which is null at markers that were resolved to a genome."""
    return _read_optional_text(arrays, "marker_flanks").alias("flanks")


def _read_optional_text(arrays: ArrayReader, name: str) -> pl.Series:
    if not arrays.has_array(name):
        return pl.repeat(None, arrays.get_shape("variant_id")[0], dtype=pl.String, eager=True)
    return arrays.read_text(name)


def read_stored_markers(arrays: ArrayReader) -> pl.DataFrame:
    """Return a row for each marker.

    ``chromosome`` is the marker file's name, and ``contig`` the genome's (X for a
    pseudo-autosomal marker). ``ref`` and ``unresolved`` are null without a genome, and
    ``contig_length`` is absent.
    """
    alleles = arrays.read_text("marker_allele")
    sides = arrays.read("marker_side")  # format 1 lacks the last flag
    sides = np.pad(sides, [(0, 0), (0, len(_STRAND_FLAGS) - sides.shape[1])], constant_values=-1)
    strand_flags = pl.DataFrame(sides, _STRAND_FLAGS, orient="row")
    markers = _add_empty_alignment(
        pl.DataFrame(
            {
                "marker": arrays.read_text("variant_id"),
                "chromosome": arrays.read_text("contig_id").gather(arrays.read("variant_contig")),
                "position": arrays.read("variant_position"),
                "allele_a": alleles.gather_every(2),
                "allele_b": alleles.gather_every(2, offset=1),
                "strand": arrays.read_text("marker_strand"),
                "input_row": arrays.read("marker_input_row"),
                "rsid": _read_optional_text(arrays, "marker_rsid"),
            }
        ).hstack(strand_flags.select(pl.all().replace(-1, None).cast(pl.Boolean)))
    )
    if not arrays.has_array("marker_ref"):
        return markers
    return markers.with_columns(
        chromosome=arrays.read_text("marker_chromosome"),
        contig_length=arrays.read("contig_length")[arrays.read("variant_contig")],
        ref=arrays.read_text("marker_ref"),
        unresolved=arrays.read_text("variant_UNRESOLVED").replace(_MISSING_STRING, None),
    )


def _add_empty_alignment(markers: pl.DataFrame) -> pl.DataFrame:
    null = pl.lit(None, pl.String)
    return markers.with_columns(contig="chromosome", ref=null, unresolved=null)


def _build_region_index(loci: pl.DataFrame) -> pl.DataFrame:
    """Return VCF Zarr's index: the range of positions of each contig in each chunk."""
    return loci.group_by("chunk", "contig", maintain_order=True).agg(
        first=pl.min("position"),
        last=pl.max("position"),
        end=(pl.col("position") + pl.col("length") - 1).max(),
        size=pl.len(),
    )


def write_samples(store: ArrayStore, samples: pl.DataFrame) -> None:
    """Write the columns ``sample`` and ``stated_sex``, and all other columns as text."""
    details = samples.drop("sample", "stated_sex").fill_null("")
    store.write_array("sample_id", samples["sample"].to_numpy())
    store.write_array("sample_stated_sex", samples["stated_sex"].to_numpy())
    store.write_array("sample_detail", details.to_numpy())
    store.write_array("detail_id", details.columns)


def read_samples(arrays: ArrayReader) -> pl.DataFrame:
    """Return the table of ``write_samples``, with ``sex``, ``inferred_sex`` and ``failure``."""
    details = zip(arrays.read("detail_id"), arrays.read("sample_detail").T, strict=True)
    columns = {
        "sample": arrays.read_text("sample_id"),
        "sex": read_sex(arrays),
        "stated_sex": arrays.read("sample_stated_sex"),
        "inferred_sex": arrays.read("sample_inferred_sex"),
        "failure": arrays.read_text("sample_failure"),
    }
    return pl.DataFrame(columns | {name: to_text_series(values) for name, values in details})


def write_karyotypes(store: ArrayStore, karyotype: Integers, inferred: Integers) -> None:
    """Write the karyotypes that set the ploidy, and the sexes of the normal ``inferred`` ones."""
    is_normal = np.isin(inferred, [Karyotype.XY, Karyotype.XX])
    store.write_array("sample_karyotype", karyotype)
    store.write_array("sample_inferred_sex", get_sex_system(store).get_sexes(inferred * is_normal))


def get_sex_system(arrays: ArrayReader) -> SexSystem:
    """Return the recorded sex system, or else XY."""
    return arrays.metadata.sex_system or SexSystem()


def read_sex(arrays: ArrayReader) -> Integers:
    """Return each sample's ``Sex``: the inferred one, the stated one, or else its karyotype's."""
    stated, inferred = arrays.read("sample_stated_sex"), arrays.read("sample_inferred_sex")
    if not arrays.has_array("sample_karyotype"):  # such a result was called with the stated sex
        return np.where(stated, stated, inferred)
    by_karyotype = get_sex_system(arrays).get_sexes(arrays.read("sample_karyotype"))
    return np.where(inferred, inferred, np.where(stated, stated, by_karyotype))
