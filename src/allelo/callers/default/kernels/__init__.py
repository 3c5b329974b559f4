"""The compiled core of the default caller: EM for one marker's mixture in each SIMD lane.

``tests/support/reference_caller.py`` states the same mathematics in plain NumPy.

Indices are ``g`` for a genotype, ``b`` for a batch, ``i`` for a slot and ``k`` for a factor or a
prior component. ``x`` is contrast and ``y`` is strength. Each parameter update returns its *prior
term*: the log Occam factor that the parameter contributes to the labelling's log evidence.
"""

from allelo.callers.default.kernels.em import MAX_EFFECTIVE_POINTS, EmOutput, Task, run_em
from allelo.callers.default.kernels.expectation import DEGREES_OF_FREEDOM, OUTLIER_DENSITY
from allelo.callers.default.kernels.ranking import rank_sorted_runs
from allelo.callers.default.kernels.state import NULL, OUTLIER, PLATE

__all__ = [
    "DEGREES_OF_FREEDOM",
    "MAX_EFFECTIVE_POINTS",
    "NULL",
    "OUTLIER",
    "OUTLIER_DENSITY",
    "PLATE",
    "EmOutput",
    "Task",
    "rank_sorted_runs",
    "run_em",
]
