"""SNP genotypes from raw intensities, with no vendor software or cluster file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from allelo.core.allocator import pause_garbage_collection
from allelo.core.diagnostics import Diagnostic
from allelo.core.errors import AlleloError, InputError
from allelo.core.progress import Progress
from allelo.core.summary import Summary
from allelo.version import __version__

if TYPE_CHECKING:
    from allelo.api.calling import ArrayCalls, call, call_arrays
    from allelo.api.cel_repair import Repairs, repair
    from allelo.api.comparison import compare
    from allelo.api.inspection import inspect
    from allelo.api.merging import merge
    from allelo.api.result import QualityGateError, Result, open_result
    from allelo.api.review_server import review
    from allelo.api.validator_training import TrainedValidator, train_validator
    from allelo.curation.concordance import Comparison
    from allelo.pipeline.cel_repair import RepairedArray
    from allelo.simulate.cohort import SimulatedCohort, simulate_cohort


__all__ = [
    "AlleloError",
    "ArrayCalls",
    "Comparison",
    "Diagnostic",
    "InputError",
    "Progress",
    "QualityGateError",
    "RepairedArray",
    "Repairs",
    "Result",
    "SimulatedCohort",
    "Summary",
    "TrainedValidator",
    "__version__",
    "call",
    "call_arrays",
    "compare",
    "inspect",
    "merge",
    "open_result",
    "repair",
    "review",
    "simulate_cohort",
    "train_validator",
]

# Imported on first use, so that the command line starts without the numerical libraries.
_MODULES = {
    "api.calling": ("ArrayCalls", "call", "call_arrays"),
    "api.comparison": ("compare",),
    "curation.concordance": ("Comparison",),
    "api.inspection": ("inspect",),
    "api.merging": ("merge",),
    "api.cel_repair": ("Repairs", "repair"),
    "pipeline.cel_repair": ("RepairedArray",),
    "api.result": ("QualityGateError", "Result", "open_result"),
    "api.review_server": ("review",),
    "simulate.cohort": ("SimulatedCohort", "simulate_cohort"),
    "api.validator_training": ("TrainedValidator", "train_validator"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            with pause_garbage_collection():
                return getattr(import_module(f"allelo.{module}"), name)
    raise AttributeError(f"module 'allelo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
