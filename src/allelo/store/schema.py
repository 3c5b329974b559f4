"""Every stored array, declared once. Names, dimensions and descriptions are the released format."""

from typing import Any, NamedTuple

import numpy as np
from numcodecs import Blosc, blosc

from allelo.numerics.array_types import Array

FORMAT_VERSION = 2
VCF_ZARR_VERSION = "0.4"

FILTERS = {"PASS": "All filters passed", "FailedPlot": "The cluster plot was graded fail"}

CHUNKED_DIMENSIONS = ("variants", "layouts")
"""Only these dimensions are chunked, so each chunk is written by the one task for its markers."""
SCANS = "scans"
"""The observations of arrays that are written one scan at a time, with a chunk for each."""

SPARSE_ARRAYS = ("call_genotype_phased", "blemish_mask", "blemish_picture")
"""Tasks skip the chunks of these that are all zero. A checkpoint then writes them."""

# Blosc's own threads write a chunk's blocks in the order in which they finish, so files would vary.
blosc.use_threads = False
# Shuffling would save at most a seventh of the space of arbitrary floats, at five times the cost
# of reading them.
_FAST = Blosc("lz4", clevel=1, shuffle=Blosc.NOSHUFFLE, blocksize=1 << 15)  # fits the L1 cache
_BITS = Blosc("lz4", clevel=1, shuffle=Blosc.BITSHUFFLE, blocksize=1 << 15)
_SMALL = Blosc("zstd", clevel=1, shuffle=Blosc.NOSHUFFLE)
_PAIRS = Blosc("lz4", clevel=1, shuffle=Blosc.BITSHUFFLE, typesize=2)  # single bytes shuffle slowly
_SAMPLE_SIZE, _MAX_SHUFFLED_FRACTION = 1 << 12, 0.6


class _SignalCodec(Blosc):  # type: ignore[misc]
    """Shuffles a chunk's bits if that shrinks its first values, as it does whole numbers.

    They then take half the space and a quarter of the time. Each chunk's header names its shuffle.
    """

    def encode(self, buf: Array) -> bytes:
        sample = buf.ravel()[:_SAMPLE_SIZE]
        is_shuffled = len(_BITS.encode(sample)) < _MAX_SHUFFLED_FRACTION * sample.nbytes
        encoded: bytes = (_BITS if is_shuffled else _FAST).encode(buf)
        return encoded


_SIGNAL = _SignalCodec(_FAST.cname, _FAST.clevel, _FAST.shuffle, _FAST.blocksize)


class ArraySpec(NamedTuple):
    """How one array is stored. ``fill`` pads its last chunk, and ``dtype`` is str for text."""

    dimensions: tuple[str, ...]
    dtype: Any
    description: str
    fill: Any = None
    compressor: Any = _SMALL


_MARKER, _SAMPLE = ("variants",), ("samples",)
_CALL = ("variants", "samples")
_LAYOUT = ("layouts", "observations")
_WELL = ("variants", "observations")
_PLOT = ("variants", "plots")
_PROBE = ("variants", "probes")
_SPOT = (*_WELL, "spot_probes", "replicates", "spot_channels")
_READING = ("variants", "genotypes", "readings")
_LDA = ("variants", "classifiers")
_LABELLING = ("variants", "labellings")
_CLUSTER = (*_LABELLING, "genotypes")

ARRAY_SPECS = {
    "contig_id": ArraySpec(("contigs",), str, "Chromosome; 0 holds the unplaced markers"),
    "contig_length": ArraySpec(("contigs",), "i8", "In the reference genome; 0 if it is not there"),
    "filter_id": ArraySpec(("filters",), str, "Filter name"),
    "filter_description": ArraySpec(("filters",), str, "Filter description"),
    "region_index": ArraySpec(
        ("region_index_values", "region_index_fields"), "i4", "Index of chunks"
    ),
    "variant_id": ArraySpec(_MARKER, str, "Marker name"),
    "variant_contig": ArraySpec(_MARKER, "i4", "Index into contig_id"),
    "variant_position": ArraySpec(_MARKER, "i4", "Position; 0 if unknown"),
    "variant_length": ArraySpec(_MARKER, "i4", "Length of REF"),
    "variant_allele": ArraySpec((*_MARKER, "alleles"), str, "REF and ALT"),
    "variant_quality": ArraySpec(_MARKER, "f4", "Always missing"),
    "variant_filter": ArraySpec((*_MARKER, "filters"), bool, "Filters that apply", False),
    "variant_ALLELE_A": ArraySpec(_MARKER, "i1", "Allele A of the assay: 0 for REF, 1 for ALT"),
    "variant_ALLELE_B": ArraySpec(
        _MARKER, "i1", "Allele B of the assay: 0 for REF, 1 or 2 for an ALT"
    ),
    "variant_UNRESOLVED": ArraySpec(_MARKER, str, "Why the alleles were not found in the genome"),
    "marker_chromosome": ArraySpec(_MARKER, str, "Chromosome as the marker file names it"),
    "marker_rsid": ArraySpec(_MARKER, str, "dbSNP identifier; empty if unknown"),
    "marker_flanks": ArraySpec(_MARKER, str, "Flanks, for aligning the marker to a genome later"),
    "marker_ref": ArraySpec(_MARKER, str, "The genome's allele; empty if it has none"),
    "marker_side": ArraySpec(
        (*_MARKER, "conventions"), "i1", "On TOP, on forward, designed on TOP: 1, 0; -1 unknown"
    ),
    "marker_allele": ArraySpec((*_MARKER, "ab"), str, "Alleles A and B; empty if unknown"),
    "marker_strand": ArraySpec(_MARKER, str, "Strand of the alleles"),
    "marker_region": ArraySpec(_MARKER, "i1", "0 autosome, 1 X or Z, 2 Y or W, 3 PAR, 4 MT"),
    "marker_input_row": ArraySpec(_MARKER, "i4", "Place of the marker in the input"),
    "marker_is_withheld": ArraySpec(
        _MARKER, bool, "Intensity-only or zeroed, and so not called", False
    ),
    "marker_has_signal": ArraySpec(_MARKER, bool, "Whether any observation has a signal", False),
    "marker_in_panel": ArraySpec((*_MARKER, "panels"), bool, "Whether the panel has the marker"),
    "sample_panel": ArraySpec(
        _SAMPLE, "i4", "Its set of markers, if merged batches differ in that"
    ),
    "marker_has_two_copies": ArraySpec(_MARKER, bool, "Whether both gene copies segregate", False),
    "marker_is_curated": ArraySpec(
        _MARKER, bool, "Whether the clusters follow a model's review, and so never adapt", False
    ),
    "marker_quality_index": ArraySpec(
        _MARKER, "f4", "Least median silhouette of a cluster", np.nan
    ),
    "marker_plate_effect": ArraySpec(
        (*_MARKER, "plates"), bool, "Whether the plate's calls are an artefact", False
    ),
    "marker_linkage_score": ArraySpec(
        _MARKER, "f4", "Slope of the calls on their neighbours' prediction", np.nan
    ),
    "marker_linkage_discordance": ArraySpec(
        _MARKER, "f4", "Fraction of the calls that neighbours and intensity contradict", np.nan
    ),
    "marker_linkage_changes": ArraySpec(
        (*_MARKER, "changes"), "i4", "Calls that linkage added, withheld and replaced", 0
    ),
    "plot_pass_probability": ArraySpec(
        _PLOT, "f4", "The validator's; NaN where there is no plot", np.nan
    ),
    "plot_frame": ArraySpec((*_PLOT, "frame_terms"), "f4", "Origin in A and B, and reach", np.nan),
    "plot_flaws": ArraySpec(_PLOT, "u4", "A bit for each reason to doubt the plot", 0),
    "sample_id": ArraySpec(_SAMPLE, str, "Sample name"),
    "sample_detail": ArraySpec((*_SAMPLE, "details"), str, "Text from the sample sheet"),
    "detail_id": ArraySpec(("details",), str, "Column of sample_detail"),
    "sample_ploidy": ArraySpec(_SAMPLE, "i1", "Copies of each autosome; 2 if absent", 2),
    "sample_estimated_ploidy": ArraySpec(_SAMPLE, "i1", "From allele ratios; 0 if unclear", 0),
    "sample_stated_sex": ArraySpec(_SAMPLE, "i1", "From the sheet: 0 unknown, 1 male, 2 female"),
    "sample_inferred_sex": ArraySpec(_SAMPLE, "i1", "From X and Y: 0 unknown, 1 male, 2 female"),
    "sample_karyotype": ArraySpec(_SAMPLE, "i1", "0 unknown, 1 XY, 2 XX, 3 X0, 4 XXY; or ZW's"),
    "sample_sex_evidence": ArraySpec(
        (*_SAMPLE, "sex_statistics"),
        "f8",
        "Calls on X, X and autosomal heterozygosity, X and Y log2 intensity",
    ),
    "sample_failure": ArraySpec(_SAMPLE, str, "Why the sample was set aside; empty if it was not"),
    "sample_channel_state": ArraySpec(
        _SAMPLE, "i1", "A and B: 0 in order; swapped, and 1 corrected or 2 excluded; 3 background"
    ),
    "sample_fault": ArraySpec(_SAMPLE, str, "Why its scan could not be used; empty if it could"),
    "sample_gq_p10": ArraySpec(_SAMPLE, "i1", "10th percentile of call_GQ; -1 without calls"),
    "sample_lrr_sd": ArraySpec(_SAMPLE, "f8", "Standard deviation of the log R ratio"),
    "sample_contamination": ArraySpec(_SAMPLE, "f8", "Estimated fraction of foreign DNA"),
    "sample_contamination_se": ArraySpec(_SAMPLE, "f8", "Standard error of that fraction"),
    "sample_contamination_source": ArraySpec(_SAMPLE, "i4", "Index of its source; -1 unknown"),
    "control_id": ArraySpec(("controls",), str, "Name of an Illumina control probe"),
    "control_signal": ArraySpec(
        ("observations", "colours", "controls"), "f4", "Its raw red and green intensities"
    ),
    "related_pair": ArraySpec(
        ("pairs", "pair_fields"), "i4", "Two samples, marker counts and relationship codes"
    ),
    "effect_quantile": ArraySpec(
        (*_SAMPLE, "quantiles"), "f8", "Of its probes' scaled log2 signals"
    ),
    "reference_quantile": ArraySpec(("quantiles",), "f8", "What those are normalised to"),
    "channel_quantile": ArraySpec(
        ("channels", "quantiles"), "f8", "Of log2 signal; each CEL channel is normalised to these"
    ),
    "effect_brightness": ArraySpec(_SAMPLE, "f8", "Total signal relative to the cohort"),
    "effect_warp": ArraySpec((*_SAMPLE, "warp_terms", "axes"), "f8", "Displacement of its points"),
    "effect_noise": ArraySpec(_SAMPLE, "f8", "Standard deviation relative to the cohort"),
    "effect_heterozygosity": ArraySpec(_SAMPLE, "f8", "Odds of AB relative to Hardy-Weinberg"),
    "effect_factor": ArraySpec((*_SAMPLE, "factors"), "f8", "Scores on hidden batch effects"),
    "effect_channel_gain": ArraySpec(_SAMPLE, "f8", "Gain of B over A, relative to the cohort"),
    "effect_group": ArraySpec(_SAMPLE, "i4", "Polyploids of a group share dosage frequencies", 0),
    "effect_batch": ArraySpec(_SAMPLE, "i4", "Polyploids of a batch share cluster shifts", 0),
    "sample_family": ArraySpec(_SAMPLE, "i4", "Full-sib family of polyploids; -1 for none", -1),
    "effect_weight": ArraySpec(_SAMPLE, "f8", "1 over the number of near-identical samples"),
    "effect_fit_rate": ArraySpec(_SAMPLE, "f8", "Share of points clearly in a cluster"),
    "plate_id": ArraySpec(("plates",), str, "Plate name; empty if unknown"),
    "well_id": ArraySpec(("wells",), str, "Well position; empty if unknown"),
    "observation_sample": ArraySpec(_LAYOUT, "i4", "Sample; -1 none, -2 no-template control", -1),
    "observation_plate": ArraySpec(_LAYOUT, "i4", "Index into plate_id", 0),
    "observation_well": ArraySpec(_LAYOUT, "i4", "Index into well_id", 0),
    "observation_genotype": ArraySpec(_WELL, "i1", "Each well's own call, for plate assays", -1),
    "observation_quality": ArraySpec(_WELL, "i1", "Each well's own quality, for plate assays", -1),
    "observation_flag": ArraySpec(
        _WELL, "i1", "1 missing, 2 no signal, 3 bad spots, 4 amplified", 0
    ),
    "observation_instrument": ArraySpec(
        _WELL, "i1", "The call in the input; never used to call", -1
    ),
    "observation_known": ArraySpec(_WELL, "i1", "The known genotype of the well's sample", -1),
    "signal": ArraySpec(
        (*_WELL, "probes", "ab"), "f4", "Intensities, normalised if Illumina's", np.nan, _SIGNAL
    ),
    "cluster_probability": ArraySpec(_LABELLING, "f4", "Probability of the labelling", 0, _FAST),
    "cluster_weight": ArraySpec(
        (*_LABELLING, "classes"), "f4", "AA, AB, BB, null, outlier", 0, _FAST
    ),
    "cluster_tail": ArraySpec(
        (*_CLUSTER, "channels"), "f4", "Share that strays along A, B", 0, _FAST
    ),
    "cluster_sensitivity": ArraySpec(_LABELLING, "f4", "To batches, as a log variance", 0, _FAST),
    "cluster_count": ArraySpec(_CLUSTER, "f4", "Expected members", 0, _FAST),
    "cluster_centre": ArraySpec((*_CLUSTER, "axes"), "f4", "Contrast and strength", 0, _FAST),
    "cluster_centre_variance": ArraySpec(
        (*_CLUSTER, "moments"), "f4", "Doubt in the centre", 0, _FAST
    ),
    "cluster_covariance": ArraySpec((*_CLUSTER, "moments"), "f4", "Shape: xx, xy, yy", 0, _FAST),
    "cluster_hemizygous_shift": ArraySpec((*_CLUSTER, "axes"), "f4", "Of males on X", 0, _FAST),
    "cluster_loading": ArraySpec(
        (*_MARKER, "stored_factors", "genotypes", "axes"), "f4", "Shift per unit score", 0, _FAST
    ),
    "linkage_switch_rate": ArraySpec(("rates",), "f8", "Between haplotypes, per map distance"),
    "marker_linkage_fit": ArraySpec(
        (*_MARKER, "linkage_terms"), "f4", "How the neighbours' priors apply; 0 if unused", 0, _FAST
    ),
    "marker_haplotype_frequency": ArraySpec(
        (*_MARKER, "haplotype_clusters"), "u1", "Of allele B in a model's clusters, times 15", 0
    ),
    "probe_id": ArraySpec(_PROBE, str, "Probe name, where a table gave one"),
    "probe_weight": ArraySpec(_PROBE, "f4", "Share of the probe in its marker's signal", 0, _FAST),
    "probe_slope": ArraySpec(_PROBE, "f4", "Its contrast's response to genotype", 0, _FAST),
    "probe_variance": ArraySpec(_PROBE, "f4", "Its contrast's noise", 0, _FAST),
    "probe_contrast": ArraySpec(_PROBE, "f4", "Its mean contrast", 0, _FAST),
    "probe_strength": ArraySpec(_PROBE, "f4", "Its mean strength", 0, _FAST),
    "sniper_weight": ArraySpec(
        (*_MARKER, "genotypes"), "f8", "SNiPer-HD's class weights", 0, _FAST
    ),
    "sniper_centre": ArraySpec((*_MARKER, "genotypes", "probes"), "f8", "Its centres", 0, _FAST),
    "sniper_variance": ArraySpec(_MARKER, "f8", "Its shared variance", 0, _FAST),
    "spot_signal": ArraySpec(_SPOT, "f4", "APEX spots in channels A, C, G and T", np.nan, _FAST),
    "spot_channel": ArraySpec((*_PROBE, "ab"), "i1", "Where each allele is expected; -1 unknown"),
    "level_centre": ArraySpec(
        _READING, "f4", "The default's mean ln signal on APEX slides", 0, _FAST
    ),
    "level_doubt": ArraySpec(_READING, "f4", "The variance of that mean", 0, _FAST),
    "level_noise": ArraySpec(_READING, "f4", "The variance of points about it", 0, _FAST),
    "level_share": ArraySpec(
        (*_MARKER, "genotypes"), "f4", "Frequency; 0 if nothing shone", 0, _FAST
    ),
    "ray_parameters": ArraySpec(
        (*_MARKER, "genotypes", "ray_terms"),
        "f4",
        "On plates: proportion, angle, its variance, squared scale, ln radius, slope, its variance",
        0,
        _FAST,
    ),
    "ray_label_probability": ArraySpec(
        (*_MARKER, "genotypes", "ray_labels"), "f4", "Each ray's genotype probabilities", 0, _FAST
    ),
    "dosage_probability": ArraySpec(_LABELLING, "f4", "Of each labelling with dosages", 0, _FAST),
    "dosage_curve": ArraySpec(
        (*_LABELLING, "curve_terms"), "f4", "Background, signal, saturation; of A and B", 0, _FAST
    ),
    "dosage_cluster": ArraySpec(
        (*_LABELLING, "dosage_classes", "cluster_terms"),
        "f4",
        "Count, contrast, strength, slope, two variances, and two of the centre",
        0,
        _FAST,
    ),
    "dosage_fraction": ArraySpec(
        (*_MARKER, "genotypes"), "f4", "Fitted B / (A + B) of each dosage", np.nan, _FAST
    ),
    "observation_weight": ArraySpec((*_WELL, "probes"), "f4", "Share in each call", 0, _FAST),
    "lda_size": ArraySpec((*_LDA, "classes"), "f8", "Training points: AA, AB, BB, NN", 0, _FAST),
    "lda_centre": ArraySpec((*_LDA, "classes", "variables"), "f8", "Mean ln signal", 0, _FAST),
    "lda_covariance": ArraySpec((*_LDA, "variables", "covariables"), "f8", "Pooled", 0, _FAST),
    "lda_validation": ArraySpec((*_MARKER, "outcomes"), "i4", "Left out in turn, called, wrong", 0),
    "md_route": ArraySpec(
        (*_MARKER, "route"), "i4", "M-D's group, model and reference row (or -1)", 0
    ),
    "md_apr": ArraySpec(_MARKER, "f4", "M-D's average posterior rate", np.nan),
    "dm_genotype": ArraySpec(_WELL, "i1", "DM's winning model; -1 for the null model", -1),
    "dm_p_value": ArraySpec(_WELL, "f4", "DM's confidence; smaller is better", 1),
    "dm_call_rate": ArraySpec(("observations",), "f8", "Share of markers that DM calls"),
    "affinity": ArraySpec((*_MARKER, "cells", "ab"), "f4", "PICR's; 0 if unknown", 0, _FAST),
    "copy_number": ArraySpec(
        (*_WELL, "stages", "ab"), "f2", "PICR's: as read, masked, repaired", np.nan, _FAST
    ),
    "blemish_share": ArraySpec(
        ("observations",), "f8", "Share of the array's cells that are masked"
    ),
    "blemish_mask": ArraySpec((SCANS, "cell_rows", "cell_bytes"), "u1", "A bit for each cell", 0),
    "blemish_picture": ArraySpec((SCANS, "pixel_rows", "pixel_columns"), "u1", "For the report", 0),
    "imputed_signal": ArraySpec((*_WELL, "probes", "ab"), "f4", "Of masked cells", np.nan, _FAST),
    "posterior": ArraySpec((*_CALL, "genotypes"), "u2", "By count of B, times 10,000", 0, _FAST),
    "call_genotype": ArraySpec((*_CALL, "ploidy"), "i1", "Genotype", -1, _PAIRS),
    "call_genotype_phased": ArraySpec(_CALL, bool, "Never; vcztools needs it said", False),
    "call_GQ": ArraySpec(_CALL, "i1", "Phred-scaled probability that the call is wrong", -1, _BITS),
}
