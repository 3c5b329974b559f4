"""The main figures and findings of a run."""

from dataclasses import dataclass

from allelo.core.diagnostics import Diagnostic


@dataclass(frozen=True)
class Summary:
    """The main figures and findings of a run.

    Attributes
    ----------
    n_samples, n_called_samples
        The number of samples in the input, and of those that have at least one call.
    call_rate
        The fraction of attempted calls that were made; None if there were none. It leaves out
        failed samples, Y in females and markers without signal.
    diagnostics
        The findings by descending severity, each with its code and subjects.
    set_aside
        The reason for each sample that failed quality control, by name.
    strands
        A sentence naming the strands of the exported alleles.
    """

    n_samples: int
    n_called_samples: int
    n_markers: int
    call_rate: float | None
    diagnostics: list[Diagnostic]
    set_aside: dict[str, str]
    strands: str

    @property
    def alarms(self) -> list[str]:
        """The messages of severity ``error``, which make the whole run unreliable."""
        return [item.message for item in self.diagnostics if item.severity == "error"]

    @property
    def notes(self) -> list[str]:
        """The messages of all diagnostics, starting with ``alarms``."""
        return [item.message for item in self.diagnostics]
