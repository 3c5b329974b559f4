"""The column names in each plate reader's export format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from allelo.formats.delimited.table import DelimitedTable

_MAX_COLUMNS = 500
"""A wider table has columns for each sample, and would take long to search."""


@dataclass(frozen=True, eq=False)
class InstrumentFormat:
    """The export format of one instrument.

    Attributes
    ----------
    columns
        For each role, space-separated regular expressions for ``DelimitedTable.keys``, in order of
        preference. ``x`` and ``y`` are the signals of alleles A and B, and ``reference`` is that of
        the passive dye by which they are divided. ``well`` may be a row, which ``column``
        completes. ``kind`` identifies no-template controls, and ``omit`` and ``include`` flag wells
        that the operator excluded. ``run`` distinguishes repeated reads of one plate. ``run`` and
        ``assay_id`` stand in for an empty ``plate`` and ``marker``.
    required
        The roles that a header must have in addition to ``x`` and ``y``.
    end_pattern
        A regular expression for the start of a line that ends the table. Another table may follow.
    end_heading
        A regular expression for a heading, in any column, of another table that ends this one.
    allele_table
        The column keys of a table in the preamble that gives each marker's alleles A and B.
    is_b_first
        Whether a heterozygous call lists allele B before allele A.
    """

    name: str
    columns: Mapping[str, str]
    required: tuple[str, ...] = ("well",)
    end_pattern: str | None = None
    end_heading: str | None = None
    allele_table: tuple[str, str, str] | None = None
    is_b_first: bool = False

    def is_header(self, table: DelimitedTable) -> bool:
        """Return whether the header has every column that this format requires."""
        is_narrow = len(table.header) <= _MAX_COLUMNS
        return is_narrow and self.find_columns(table).keys() >= {"x", "y", *self.required}

    def find_columns(self, table: DelimitedTable) -> dict[str, int]:
        """Return the column index of each role that the table has."""
        return dict(_match_columns(self, tuple(table.keys)))


@lru_cache(256)  # the files of a study share their header
def _match_columns(instrument: InstrumentFormat, keys: tuple[str, ...]) -> Mapping[str, int]:
    """Among duplicate names the signal is the last: Fluidigm's first "Allele X" holds a base."""
    indices: dict[str, int] = {}
    for role in sorted(instrument.columns, key=lambda role: (role != "y", role != "x")):
        matches = [
            index
            for pattern in instrument.columns[role].split()
            for index, key in enumerate(keys)
            if re.fullmatch(pattern, key) and index not in (indices.get("x"), indices.get("y"))
        ]
        if matches:
            indices[role] = matches[-1 if role in ("x", "y") else 0]
        elif role in ("x", "y"):
            break
    return indices


_APPLIED_BIOSYSTEMS = {
    "well": "wellposition well",
    "sample": "samplename sample sampleid",
    "marker": "snpassayname snpassay markername assayname assayid",
    "kind": "task",
    "call": "call",
    "omit": "omit",
}
_NEXT_SECTION = r"\* |\["

INSTRUMENT_FORMATS = (
    InstrumentFormat(
        "Fluidigm detailed table",
        {
            "x": "allelex1?",
            "y": "alleley1?",
            "well": "id",
            "sample": "name",
            "marker": "assay",
            "kind": "type",
            "call": "final auto",
            "allele_a": "allelex",
            "allele_b": "alleley",
        },
        required=("well", "sample", "marker"),
        end_pattern="Chip Run Info|Dose Meter|(Raw|Bkgd) Data for",
    ),
    InstrumentFormat(
        "LGC genotyping report",
        {
            "x": "x",
            "y": "y",
            "plate": "masterplate",
            "well": "masterwell",
            "run": "daughterplate",
            "sample": "subjectid",
            "marker": "snpid",
            "kind": "call",
            "call": "call",
        },
        required=("well", "marker"),
        end_pattern="KBiosciences",
        allele_table=("snpid", "allelex", "alleley"),
        is_b_first=True,
    ),
    InstrumentFormat(
        "Applied Biosystems SDS results",
        _APPLIED_BIOSYSTEMS | {"x": "allelex(delta)?rn", "y": "alleley(delta)?rn"},
        end_pattern=r"SDS \d",
    ),
    InstrumentFormat(
        "Applied Biosystems StepOne or QuantStudio results",
        _APPLIED_BIOSYSTEMS | {"x": "allele1(.*rn|(delta)?r)", "y": "allele2(.*rn|(delta)?r)"},
        end_pattern=_NEXT_SECTION,
    ),
    InstrumentFormat(
        "QuantStudio Design and Analysis results",
        _APPLIED_BIOSYSTEMS | {"x": "allele1", "y": "allele2"},
        required=("well", "marker", "kind"),
        end_pattern=_NEXT_SECTION,
    ),
    InstrumentFormat(
        "TaqMan Genotyper results",
        {
            "x": "vicrn",
            "y": "famrn",
            "well": "well",
            "sample": "sampleid samplename",
            "marker": "assayname",
            "assay_id": "assayid",
            "plate": "platebarcode",
            "run": "experimentname",
            "kind": "task",
            "call": "call",
            "omit": "omit",
            "chromosome": "chromosome",
            "position": "position",
            "rsid": "ncbisnpreference",
        },
        required=("sample",),
        end_heading="Allele.1.Freq",
        end_pattern=r"(?i:(Assay|Sample).(ID|Name)|Population|Experiment.Name|Plate.Barcode)"
        r' *[\t,;|"]',
    ),
    InstrumentFormat(
        "Breedbase KASP results",
        {
            "x": "xvalue",
            "y": "yvalue",
            "sample": "(facility)?samplename",
            "marker": "(facility)?markername",
            "call": "snpcall",
        },
        required=("sample", "marker", "call"),
    ),
    InstrumentFormat(
        "LightCycler endpoint results",
        {
            "x": r"\d{6}",  # the filters' wavelengths, such as 483-533
            "y": r"\d{6}",
            "well": "pos",
            "sample": "name",
            "call": "call",
            "include": "include",
        },
        end_pattern="Experiment: ",
    ),
    InstrumentFormat(
        "LightCycler table of experiments",
        {
            "x": "xfluor",
            "y": "yfluor",
            "plate": "experimentname",
            "well": "position",
            "sample": "samplename",
            "call": "call",
            "include": "included",
        },
    ),
)
