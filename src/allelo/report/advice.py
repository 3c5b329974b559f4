"""A heading for each kind of error and warning, and what the report's reader should do."""

from typing import NamedTuple

from allelo.core.diagnostic_codes import DiagnosticCode
from allelo.report.labels import format_identifier


class Advice(NamedTuple):
    """The heading of a diagnostic, what to do about it, and the anchor of its details."""

    title: str
    action: str
    anchor: str = ""


_RERUNS, _CHECKS, _PLATES = "sample-reruns", "sample-checks", "plate-actions"
_CHECK_INPUT = "Check that the input file is complete and correct, and call again if it is not."
_CHECK_NAMES = "Make the names in the files agree, and call again."
_CHECK_ANNOTATION = "Call the batches with one manifest, and merge them again."
_CHECK_BUILD = "Check that the genome and the marker file are of one build."
_CHECK_PROBES = "Check their probes or primers. They have no genotypes."
_CALL_WITHOUT_MODEL = "If you need these markers, call them without the model."
_CORRECT_TABLE = "If you need that information, correct the table and call again."
_ADD_TRAINING = "Add samples of known genotype, or use the default caller."
_ADVICE: dict[DiagnosticCode, Advice] = {
    "absent_markers": Advice("Listed markers without data", _CHECK_NAMES),
    "absent_samples": Advice("Listed samples without data", _CHECK_NAMES),
    "amplified_controls": Advice(
        "No-template controls amplified",
        "Look for contamination in the reagents. Repeat an assay whose controls lie in a cluster.",
        "marker-table",
    ),
    "batch_allele_mismatch": Advice("Alleles differ between batches", _CHECK_ANNOTATION),
    "batch_position_mismatch": Advice("Positions differ between batches", _CHECK_ANNOTATION),
    "contamination": Advice(
        "Contaminated samples", "Leave them out, or rerun them from a new extraction.", _RERUNS
    ),
    "discordant_controls": Advice(
        "Controls differ from their known genotypes",
        "Check the plate layout, and review the plots of those controls.",
        _PLATES,
    ),
    "duplicate_samples": Advice(
        "Undeclared duplicates", "Confirm who they are, and analyse one of each group.", _CHECKS
    ),
    "duplicated_genome": Advice(
        "Markers with two gene copies", "Leave them out, or call them as tetraploid."
    ),
    "failed_control_spots": Advice("Failed control spots", "Rerun those wells."),
    "failed_plate": Advice("Failed plates", "Rerun each of these plates as a whole.", _PLATES),
    "failed_samples": Advice(
        "Failed samples", "Check their DNA and rerun them, or drop them from the study.", _RERUNS
    ),
    "fewer_markers_than_declared": Advice("Fewer markers than declared", _CHECK_INPUT),
    "fewer_samples_than_declared": Advice("Fewer samples than declared", _CHECK_INPUT),
    "identity_mismatch": Advice(
        "Samples contradict their records", "Do not use them until they are identified.", _CHECKS
    ),
    "instrument_discordance": Advice(
        "Calls differ from the instrument's", "Review those plots, and decide which call is right."
    ),
    "low_call_rate": Advice("Low call rates", "Drop or rerun these samples.", _RERUNS),
    "low_dm_call_rate": Advice("Arrays of low quality", "Consider repeating these arrays."),
    "marker_not_in_model": Advice("Markers missing from the model", _CALL_WITHOUT_MODEL),
    "markers_not_shared": Advice(
        "Markers missing from some batches",
        "Allow for the missing genotypes, or keep only the shared markers.",
    ),
    "markers_without_signal": Advice("Markers without signal", _CHECK_PROBES),
    "missing_bead_pools": Advice(
        "Manifest without bead pools", "Use the array's BPM manifest if you have it."
    ),
    "missing_line_end": Advice("A file may be truncated", _CHECK_INPUT),
    "missing_no_template_controls": Advice(
        "No no-template controls", "Mark them in the layout, or add some to the next plates."
    ),
    "missing_probe_sequences": Advice("Probes without sequences", _CORRECT_TABLE),
    "model_allele_mismatch": Advice("Alleles differ from the model's", _CALL_WITHOUT_MODEL),
    "model_clusters_invalid": Advice("Unusable clusters in the model", _CALL_WITHOUT_MODEL),
    "no_probe_signal": Advice("Markers without signal", _CHECK_PROBES),
    "no_reference_allele": Advice("Alleles differ from the genome's", _CHECK_BUILD),
    "plate_effect": Advice(
        "Plates differ from the others", "Rerun a plate that differs at many markers.", _PLATES
    ),
    "plate_mix_up": Advice(
        "Possible plate mix-up", "Do not use these plates until their layout is confirmed.", _PLATES
    ),
    "ploidy_mismatch": Advice(
        "The data do not fit the ploidy", "Confirm the ploidy of the samples, and call again."
    ),
    "repeated_names": Advice(
        "Repeated names", "Check that they are repeats, and not a naming error."
    ),
    "replicate_conflicts": Advice(
        "Replicate wells conflict", "Review those plots, or rerun the samples.", _RERUNS
    ),
    "review_not_applied": Advice(
        "Review decisions not applied", "Review those plots and samples again."
    ),
    "sex_aneuploidy": Advice(
        "Unusual sex chromosomes", "Leave out their sex chromosomes until confirmed.", _CHECKS
    ),
    "sex_mismatch": Advice(
        "Sex differs from the records", "Do not use them until they are identified.", _CHECKS
    ),
    "swapped_channels": Advice(
        "Exchanged channels", "Confirm the dyes with a sample of known genotype.", _CHECKS
    ),
    "systematic_replicate_conflicts": Advice(
        "Replicate wells conflict throughout", "Correct the plate layout, and call again."
    ),
    "table_irregularity": Advice("Irregular input", _CHECK_INPUT),
    "table_skipped": Advice("A table was skipped", _CHECK_NAMES),
    "too_few_samples": Advice(
        "Few samples", "Call them with a larger batch, or with the clusters of an earlier one."
    ),
    "truncated_table": Advice("A file may be truncated", _CHECK_INPUT),
    "unconfirmed_genome_build": Advice("Unconfirmed genome build", _CHECK_BUILD),
    "unknown_sex": Advice("Samples of unknown sex", "Add their sex, and call again."),
    "unlisted_markers": Advice("Markers without annotation", _CHECK_NAMES),
    "unlisted_samples": Advice("Samples missing from the sheet", _CHECK_NAMES),
    "unlisted_wells": Advice("Wells missing from the layout", _CHECK_NAMES),
    "unnamed_assays": Advice("Assays without names", "Check that each file holds one assay."),
    "unread_column": Advice("A column was not read", _CORRECT_TABLE),
    "unread_value": Advice("Values were not understood", _CORRECT_TABLE),
    "unresolved_markers": Advice(
        "Markers not found in the genome",
        "Leave them out of imputation, and of merging with other data.",
    ),
    "untrained_genotype": Advice("Genotypes missing from training", _ADD_TRAINING),
    "untrained_markers": Advice("Markers without training data", _ADD_TRAINING),
}


def get_advice(code: DiagnosticCode) -> Advice:
    """Return a code's advice. One without any is titled by its words, and has no action."""
    return _ADVICE.get(code) or Advice(format_identifier(code), "")
