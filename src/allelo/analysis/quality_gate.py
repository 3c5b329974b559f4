"""The conditions that ``--fail-on`` and ``--min-call-rate`` put on a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from allelo.core.diagnostic_codes import DIAGNOSTIC_CODES
from allelo.core.diagnostics import SEVERITIES, Diagnostic
from allelo.core.errors import AlleloError
from allelo.core.summary import Summary


@dataclass(frozen=True)
class QualityGate:
    """Validated on construction, since a misspelt code would let every run pass.

    Attributes
    ----------
    fail_on
        Diagnostic codes and severities. A severity also selects the more severe ones.
    min_call_rate
        The lowest acceptable ``Summary.call_rate``.
    """

    fail_on: Sequence[str] = ()
    min_call_rate: float | None = None

    def __post_init__(self) -> None:
        choices = *SEVERITIES, *DIAGNOSTIC_CODES
        for name in self.fail_on:
            if name not in choices:
                similar = get_close_matches(name, choices) or choices
                raise AlleloError(
                    f"fail_on {name!r} is neither a severity nor a diagnostic code. "
                    f"Choose from {', '.join(similar)}."
                )
        if self.min_call_rate is not None and not 0 <= self.min_call_rate <= 1:
            raise AlleloError(
                f"min_call_rate must be a fraction from 0 to 1; got {self.min_call_rate}."
            )

    def list_violations(self, summary: Summary) -> list[str]:
        """Return a clause for each condition that the run does not meet."""
        violations = []
        if codes := dict.fromkeys(
            item.code for item in summary.diagnostics if self._is_matching_diagnostic(item)
        ):
            violations.append(f"fail_on matches {', '.join(codes)}")
        call_rate = summary.call_rate or 0
        if self.min_call_rate is not None and call_rate < self.min_call_rate:
            violations.append(
                f"the call rate {call_rate:.6g} is below min_call_rate {self.min_call_rate}"
            )
        return violations

    def _is_matching_diagnostic(self, diagnostic: Diagnostic) -> bool:
        severities = SEVERITIES[SEVERITIES.index(diagnostic.severity) :]
        return not {diagnostic.code, *severities}.isdisjoint(self.fail_on)
