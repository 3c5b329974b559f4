"""Read RDML, the XML format in which real-time PCR instruments exchange amplification curves."""

import math
import re
from collections.abc import Iterator
from string import ascii_uppercase
from xml.etree.ElementTree import Element, ParseError, iterparse

from allelo.core.errors import InputError
from allelo.formats.intensities import IntensityBlock, IntensityStream
from allelo.formats.io.source import RDML_SUFFIXES, Source, make_corruption_error
from allelo.formats.plates.dyes import DyeReading, pair_dye_readings
from allelo.formats.plates.wells import build_well_stream

_SIGNATURE = re.compile(rb"\W*(\?xml[^>]*>\s*<)?(!--.*?-->\s*<)*(\w+:)?rdml\b", re.DOTALL)
_SIGNATURE_BYTES = 1024
_POINT_TAGS = ("adp", "mdp", "cyc", "tmp", "fluor")
_MIN_CURVE_CYCLES, _BASELINE_CYCLES = 15, slice(1, 6)
"""A shorter series is a set of end point reads, whose first ones need not be a baseline."""
_CFX_RUN = re.compile(r"(Amp|Melt) Step (\d+)_.*")
"""Bio-Rad writes a run for each dye and read step, and an experiment for each group of wells."""
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")


def is_rdml(source: Source) -> bool:
    """Return whether the source is XML whose root is ``rdml``."""
    return bool(_SIGNATURE.match(source.read_prefix(_SIGNATURE_BYTES)))


def read_rdml(source: Source) -> IntensityStream:
    """Read each run as a plate. A signal is the rise of a curve from its baseline to its end."""
    messages: list[str] = []

    def iter_blocks() -> Iterator[IntensityBlock]:
        if not (runs := _RdmlParser(source).parse_runs()):
            cause = "it has no amplification curves or end points"
            raise InputError(source, cause, "Export it again with the fluorescence data")
        for index, readings in enumerate(runs):
            yield pair_dye_readings(source, readings, messages, index)

    is_container = source.member and source.path.suffix.lower() in RDML_SUFFIXES
    return build_well_stream(
        iter_blocks(), run_name=source.path.stem if is_container else None, messages=messages
    )


class _RdmlParser:
    """Collects the readings of a file, discarding each reaction's elements once they are read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._samples: dict[str | None, tuple[str | None, str | None]] = {}
        self._targets: dict[str | None, tuple[str | None, str | None]] = {}
        self._n_columns: int | None = None
        self._namespace = ""

    def parse_runs(self) -> list[list[DyeReading]]:
        """Return the readings of each plate."""
        runs: list[list[DyeReading]] = []
        cfx_steps: dict[int, list[DyeReading]] = {}
        readings: list[DyeReading] = []
        for element in self._iter_elements():
            if element.tag == "sample" and len(element):
                self._add_sample(element)
            elif element.tag == "target":
                self._add_target(element)
            elif element.tag == "pcrFormat":
                self._n_columns = self._count_columns(element)
            elif element.tag == "react":
                readings += self._parse_reaction(element)
                element.clear()
            elif element.tag == "run" and readings:
                if match := _CFX_RUN.fullmatch(element.get("id", "")):
                    cfx_steps.setdefault(int(match[2]), []).extend(readings)
                else:
                    runs.append(readings)
                readings, self._n_columns = [], None
        return [*runs, cfx_steps[max(cfx_steps)]] if cfx_steps else runs

    def _iter_elements(self) -> Iterator[Element]:
        """Yield each complete element without its namespace, except those of a curve's points."""
        point_tags: set[str] = set()
        with self._source.open_bytes() as (stream, _):
            try:
                for _, element in iterparse(stream):
                    if element.tag not in point_tags:
                        if (name := element.tag.rpartition("}")[2]) in _POINT_TAGS:
                            self._namespace = element.tag.removesuffix(name)
                            point_tags.add(element.tag)
                        else:
                            element.tag = name
                            yield element
            except (ParseError, LookupError, ValueError) as error:  # the latter two: the encoding
                raise make_corruption_error(self._source, str(error)) from error

    def _add_sample(self, element: Element) -> None:
        """Roche identifies a sample by a UUID, and gives its name as the description."""
        identifier = element.get("id", "")
        name = element.findtext("description") if _UUID.fullmatch(identifier) else identifier
        self._samples[identifier] = name or None, element.findtext("type")

    def _add_target(self, element: Element) -> None:
        """Version 1.0 gives the dye as text, and later ones as a reference."""
        identifier, reference = element.get("id", ""), element.find("dyeId")
        dye = None if reference is None else reference.get("id") or reference.text
        name = identifier.removeprefix(f"{dye}@")
        self._targets[identifier] = dye, None if _UUID.fullmatch(name) else name

    def _count_columns(self, plate_format: Element) -> int | None:
        """Return None unless the rows have letters."""
        if plate_format.findtext("rowLabel") != "ABC":
            return None
        return int(self._parse_numbers([plate_format.findtext("columns") or "0"])[0])

    def _parse_reaction(self, reaction: Element) -> Iterator[DyeReading]:
        well, sample = self._name_well(reaction.get("id", "")), _get_reference(reaction, "sample")
        for data in reaction.iterfind("data"):
            if (target := _get_reference(data, "tar")) not in self._targets:
                raise make_corruption_error(self._source, f"target {target!r} is not declared")
            if (value := self._compute_end_point(data)) is not None:
                is_excluded = data.findtext("excl", "false").lower() != "false"
                names = *self._samples.get(sample, (sample, None)), *self._targets[target]
                yield DyeReading(well, *names, math.nan if is_excluded else value)

    def _name_well(self, identifier: str) -> str:
        """Reactions on a plate are numbered from 1, row by row."""
        if not (identifier.isdecimal() and self._n_columns):
            return identifier
        row, column = divmod(int(identifier) - 1, self._n_columns)
        return f"{ascii_uppercase[row]}{column + 1}" if row < len(ascii_uppercase) else identifier

    def _compute_end_point(self, data: Element) -> float | None:
        if not (points := data.findall(f"{self._namespace}adp")):
            return self._parse_numbers([text])[0] if (text := data.findtext("endPt")) else None
        cycle, value = f"{self._namespace}cyc", f"{self._namespace}fluor"
        cycles = self._parse_numbers([point.findtext(cycle, "") for point in points])
        points = [points[index] for index in sorted(range(len(points)), key=cycles.__getitem__)]
        used = points[-1], *points[_BASELINE_CYCLES]
        end, *baseline = self._parse_numbers([point.findtext(value, "") for point in used])
        median = sorted(baseline)[len(baseline) // 2] if len(points) >= _MIN_CURVE_CYCLES else 0
        return end - median

    def _parse_numbers(self, texts: list[str]) -> list[float]:
        try:
            return [float(text.replace(",", ".")) for text in texts]
        except ValueError as error:
            detail = f"{str(error).partition(': ')[2]} is not a number"
            raise make_corruption_error(self._source, detail) from None


def _get_reference(parent: Element, tag: str) -> str | None:
    child = parent.find(tag)
    return None if child is None else child.get("id")
