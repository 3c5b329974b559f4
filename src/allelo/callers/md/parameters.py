"""The user-adjustable parameters of M-D."""

import math
from dataclasses import dataclass

from allelo.core.parameters import check_ranges


@dataclass(frozen=True)
class MdParameters:
    """The parameters of M-D, of which the first six are the paper's.

    The manual describes them. The field names are the names that ``--parameter`` accepts.
    """

    common_maf: float = 0.05
    b1: int = 3
    b2: int = 10
    cut: float = 0.5
    reference_maf: float = 0.15
    reference_share: float = 0.1
    candidates: int = 200
    mixture_only: bool = False
    keep_full_mixtures: bool = False
    sweeps: int = 100
    burn_in: int = 30
    max_clusters: int = 20
    null_signal: float = 0.2
    fixed_hyperparameters: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_ranges(
            self,
            common_maf=(0, 0.5),
            b1=(1, math.inf),
            b2=(self.b1, math.inf),
            cut=(0.01, 0.99),
            reference_maf=(0, 0.5),
            reference_share=(0, 0.33),
            candidates=(1, 1_000_000),
            sweeps=(1, 1_000_000),
            burn_in=(0, self.sweeps - 1),
            max_clusters=(3, 100),
            null_signal=(0, 1),
            seed=(0, 2**32 - 1),
        )
