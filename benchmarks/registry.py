"""Every script, with its suite and the page of the manual that holds its figures."""

from typing import NamedTuple


class Script(NamedTuple):
    """A module of this package that prints Markdown when it is run.

    Attributes
    ----------
    page
        Relative to ``docs``.
    arguments
        Those with which it prints the page's figures.
    """

    name: str
    suite: str | None
    page: str
    arguments: tuple[str, ...] = ()


SUITES = {
    "accuracy": "calls on real data, against keys, relatives and other callers",
    "simulated": "calls and checks on simulated data, against the truth",
    "published": "the tables of the published methods' papers",
    "speed": "whole commands",
    "components": "single readers, writers and kernels, against other programs",
    "scale": "time and memory as studies grow",
}

# A script without a suite changes the package or needs arguments, and is only run by name.
SCRIPTS = (
    Script("accuracy", "accuracy", "validation/accuracy.md"),
    Script("linkage", "accuracy", "validation/linkage.md"),
    Script("ablation", "accuracy", "validation/ablation.md"),
    Script("probe_level", "accuracy", "validation/accuracy.md"),
    Script("plate_agreement", "accuracy", "validation/accuracy.md"),
    Script("validator", "accuracy", "validation/grading.md"),
    Script("batch_checks", "accuracy", "methods/plate-and-cohort-checks.md"),
    Script("real_warnings", "accuracy", "validation/warnings.md"),
    Script("dosage", "accuracy", "validation/polyploids.md"),
    Script("batches", "accuracy", "validation/batches.md"),
    Script("refit", "accuracy", "guides/review.md"),
    Script("single_carriers", "simulated", "validation/simulated.md"),
    Script("contamination", "simulated", "validation/simulated.md", ("--runs", "3")),
    Script("rare_alleles", "published", "validation/simulated.md"),
    Script("case_control", "published", "validation/simulated.md"),
    Script("repair_accuracy", "published", "validation/simulated.md"),
    Script("picr", "published", "validation/simulated.md"),
    Script("apex", "published", "validation/simulated.md"),
    Script("speed", "speed", "validation/speed.md"),
    Script("array_batch", "speed", "validation/speed.md"),
    Script("check_cost", "speed", "methods/sample-checks.md"),
    Script("small_run", "speed", "validation/speed.md"),
    Script("interface", "speed", "validation/speed.md"),
    Script("review_speed", "speed", "validation/speed.md"),
    Script("reading", "components", "validation/speed.md"),
    Script("layouts", "components", "validation/speed.md"),
    Script("cel_speed", "components", "validation/speed.md"),
    Script("idat_speed", "components", "validation/speed.md"),
    Script("repair_speed", "components", "validation/speed.md"),
    Script("exports", "components", "validation/speed.md"),
    Script("sniper_speed", "components", "validation/speed.md"),
    Script("dirichlet_speed", "components", "validation/speed.md"),
    Script("mixed_model", "components", "validation/speed.md"),
    Script("genetic_speed", "components", "validation/speed.md"),
    Script("memory_limit", "scale", "validation/speed.md"),
    Script("scale", "scale", "validation/speed.md"),
    Script("plate_scaling", "scale", "validation/speed.md"),
    Script("realism", None, "methods/simulation.md"),
    Script("train_chemistries", None, "methods/default-caller.md"),
    Script("train_error_model", None, "methods/default-caller.md"),
    Script("train_validator", None, "methods/grading.md"),
)
