"""The review log: an append-only file with one line of JSON for each action of the reviewer."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from allelo.core.errors import InputError

DECISION_LOG_FILE = Path("review", "decisions.jsonl")
LOG_FORMAT_VERSION = 2
GRADES = "pass", "fail"
# From field to key in the released format. Fields may be renamed; keys may not.
_DECISION_KEYS = {"marker": "marker", "plate": "plate", "grade": "grade", "wells": "wells"}
_GENOTYPE_NAME = re.compile(r"(?=..)A*B*")


@dataclass(frozen=True)
class Decision:
    """A grade for a plot, calls for some of its observations, or the exclusion of a sample.

    Names and intensities identify a measurement after the cohort is called again.

    Attributes
    ----------
    marker, plate
        The plot. ``plate`` is None on arrays, and both are None for an exclusion.
    wells
        Each has ``sample``, ``well``, ``x``, ``y`` and the new ``call``, which is None for a no
        call. A call from a refit also has its ``quality`` and ``posterior``, as they are stored.
    exclusion
        A ``sample``, whether it ``is_excluded``, and some of its ``points`` as [marker, x, y].
    key
        Identifies the decision in the log.
    """

    marker: str | None
    plate: str | None
    grade: str | None = None
    wells: list[dict[str, Any]] = field(default_factory=list)
    exclusion: dict[str, Any] | None = None
    key: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        calls = {well["call"] for well in self.wells} - {None}
        if self.grade not in (*GRADES, None) or not all(map(_GENOTYPE_NAME.fullmatch, calls)):
            raise ValueError(f"unknown grade or call: grade={self.grade!r}, calls={calls!r}")
        if self.exclusion and not self.exclusion.keys() >= {"sample", "is_excluded", "points"}:
            raise ValueError(f"incomplete exclusion: {self.exclusion!r}")


type Transaction = tuple[Decision, ...]
"""The decisions of one action, which are written and undone together."""


class DecisionLog:
    """The log of a result directory. ``transactions`` are those not undone, oldest first."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / DECISION_LOG_FILE
        self.transactions: list[Transaction] = []
        self._valid_size = 0
        if self.path.exists():
            for number, line in enumerate(self.path.read_bytes().splitlines(keepends=True), 1):
                self._replay_line(number, line)

    @property
    def decisions(self) -> list[Decision]:
        """The decisions of ``transactions``, oldest first."""
        return [decision for transaction in self.transactions for decision in transaction]

    def append_decision(self, *decisions: Decision) -> None:
        """Write decisions durably, as one transaction.

        A single grade or edit is written in format 1, which earlier releases can read.
        """
        records = list(map(_serialise_decision, decisions))
        if len(decisions) == 1 and not decisions[0].exclusion:
            self._append_entry(1, {"action": "decide"} | records[0])
        else:
            self._append_entry(2, {"action": "batch", "decisions": records})
        self.transactions.append(decisions)

    def undo_transaction(self) -> Transaction:
        """Cancel the last of ``transactions``, and return it."""
        self._append_entry(1, {"action": "undo"})
        return self.transactions.pop()

    def _append_entry(self, version: int, entry: dict[str, Any]) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        text = json.dumps({"format": version, "time": timestamp} | entry)
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(self._valid_size - 1, 0))
            last_byte, remainder = file.read(min(self._valid_size, 1)), file.read()
            if size < self._valid_size or b"\n" in remainder.lstrip():
                cause = "another program has changed it since this review started"
                raise InputError(self.path, cause, "Restart allelo review")
            file.truncate(self._valid_size)  # drops a line that a crash or a full disk truncated
            separator = b"" if last_byte in (b"", b"\n") else b"\n"
            line = separator + text.encode() + b"\n"
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._valid_size += len(line)

    def _replay_line(self, number: int, line: bytes) -> None:
        try:
            if line.strip():
                self._apply_entry(json.loads(line), number)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            if isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n"):
                return  # truncated, so the page never showed it as saved
            cause = "this is not a review decision"
            raise InputError(self.path, cause, "Restore or delete the line", line=number) from None
        self._valid_size += len(line)

    def _apply_entry(self, entry: dict[str, Any], number: int) -> None:
        if (version := entry["format"]) > LOG_FORMAT_VERSION:
            cause = f"it has format {version}, and this allelo reads up to {LOG_FORMAT_VERSION}"
            raise InputError(self.path, cause, "Upgrade allelo", line=number)
        if entry["action"] == "undo":
            self.transactions.pop()
            return
        key = hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]
        if entry["action"] == "batch":
            records = enumerate(entry["decisions"])
            decisions = [_parse_decision(record, f"{key}-{index}") for index, record in records]
        else:
            decisions = [_parse_decision(entry, key)]
        self.transactions.append(tuple(decisions))


def _serialise_decision(decision: Decision) -> dict[str, Any]:
    record = {key: getattr(decision, name) for name, key in _DECISION_KEYS.items()}
    return record | ({"exclusion": decision.exclusion} if decision.exclusion else {})


def _parse_decision(record: dict[str, Any], decision_key: str) -> Decision:
    fields = {name: record[key] for name, key in _DECISION_KEYS.items()}
    return Decision(**fields, exclusion=record.get("exclusion"), key=decision_key)
