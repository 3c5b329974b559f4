"""Read tables of wells of no particular instrument, by their usual headings or by ``--column``."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from allelo.core.choices import COLUMN_ROLES
from allelo.core.errors import AlleloError, check_choice
from allelo.formats import column_names
from allelo.formats.column_names import WELL_NAME, ChannelColumns, iter_channel_columns
from allelo.formats.delimited.table import DelimitedTable, normalise_column_name
from allelo.formats.intensities import IntensityStream
from allelo.formats.marker_table import ANNOTATION_KEYS
from allelo.formats.plates.instruments import InstrumentFormat
from allelo.formats.plates.reader import iter_raw_wells
from allelo.formats.plates.wells import build_well_stream
from allelo.formats.suggestions import is_other_measurement

_KEYS = {
    "sample": (*column_names.SAMPLE_KEYS, "name"),
    "marker": column_names.MARKER_KEYS,
    "plate": column_names.PLATE_KEYS,
    "well": column_names.WELL_KEYS,
    "call": column_names.CALL_KEYS,
    "kind": column_names.ROLE_KEYS,
    "omit": ("omit",),
    "reference": ("rox", "roxraw", "rawrox", "roxvalue", "roxsignal", "roxrfu"),
    **{
        role: ANNOTATION_KEYS[role]
        for role in ("chromosome", "position", "rsid", "allele_a", "allele_b")
    },
}
_LONG_TABLE_KEYS = (
    "probe",
    *ANNOTATION_KEYS["plus_minus"],
    *ANNOTATION_KEYS["flanks"],
    *ANNOTATION_KEYS["stated_ref"],
)
"""Only the long table's reader uses these."""
_POSITION_KEYS = ("position", "pos", "cell", "location")
"""These name the well only if their cells do."""
_ROW_KEYS = {"well": ("wellrow", "row"), "column": ("wellcol", "wellcolumn", "column", "col")}


@dataclass(frozen=True, eq=False)
class WellTableFormat(InstrumentFormat):
    """A table of wells. ``names`` gives the heading of each role that the user named."""

    columns: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_names(cls, names: Mapping[str, str]) -> WellTableFormat:
        """Return the format that ``--column`` describes."""
        for role in names:
            check_choice("column role", role, COLUMN_ROLES)
        x, y = names.get("x", "x"), names.get("y", "y")
        if normalise_column_name(x) == normalise_column_name(y):
            raise AlleloError(f"Column {x!r} is given as both x and y. Name one for each allele.")
        label = f"table with named columns ({', '.join(map('='.join, names.items()))})"
        return cls(label, required=tuple(names), names=names)

    def is_header(self, table: DelimitedTable) -> bool:
        """Return whether the header has two signals and the named columns, or else names wells.

        A table with samples and markers is left to the long table's reader, unless it names dyes
        or has calls or flags of wells, which that reader would ignore.
        """
        if not self.names and not (channels := _find_channels(table)):
            return False
        roles = self.find_columns(table).keys()
        if self.names:
            return roles >= {"x", "y", *self.names}
        if channels and channels.has_dye_names:
            return bool(roles & {"sample", "well"})
        is_long = all(
            table.find_column(*keys) is not None
            for keys in (column_names.SAMPLE_KEYS, column_names.MARKER_KEYS)
        )
        has_flags = bool(roles & {"call", "kind", "omit"})
        return "well" in roles and (
            not is_long or (has_flags and table.find_column(*_LONG_TABLE_KEYS) is None)
        )

    def find_columns(self, table: DelimitedTable) -> dict[str, int]:
        """Return each role's column index. A column has at most one role."""
        named = table.find_columns(
            {role: [normalise_column_name(name)] for role, name in self.names.items()}
        )
        named |= {
            role: table.header.index(name)
            for role, name in self.names.items()
            if name in table.header
        }
        channels = _find_channels(table)
        signals = (
            dict(zip("xy", channels.get_indices(table), strict=True))
            if channels
            else table.find_columns({"x": "x", "y": "y"})
        )
        columns: dict[str, int] = {}
        for candidates in named, signals, _find_well_columns(table), table.find_columns(_KEYS):
            taken = set(columns.values())
            columns |= {
                role: index
                for role, index in candidates.items()
                if role not in columns
                and role not in self.names.keys() - named
                and index not in taken
            }
        if "chromosome" not in columns:
            columns.pop("position", None)
        return columns

    def read_table(self, table: DelimitedTable) -> IntensityStream:
        """Read the rows as wells."""
        columns, messages = self.find_columns(table), []
        if not columns.keys() & {"sample", "well"}:
            remedy = "Add --column sample=NAME or --column well=NAME"
            raise table.make_error("there is no sample or well column", remedy)
        x, y = table.header[columns["x"]], table.header[columns["y"]]
        for name in x, y:
            if table.header.count(name) > 1:
                raise table.make_error(f"two columns are named {name}", "Rename one")
            if is_other_measurement(name):
                messages.append(
                    f"{name!r} is not the usual name of an allele's signal; check --column"
                )
        if "vic" in y.lower() and "y" not in self.names:
            messages.append(
                f"took {x} as allele A, as KASP does; for TaqMan's order, give "
                f"--column x={y} --column y={x}"
            )
        is_endpoint = "fam" in (x + y).lower()
        return build_well_stream(
            iter_raw_wells(table, self), is_endpoint=is_endpoint, messages=messages
        )


WELL_TABLE_FORMAT = WellTableFormat("table of wells", required=())


def _find_channels(table: DelimitedTable) -> ChannelColumns | None:
    return next(
        (pair for pair in iter_channel_columns(table) if pair.coordinates == "cartesian"), None
    )


def _find_well_columns(table: DelimitedTable) -> dict[str, int]:
    """Return ``well`` if a column holds positions, or else ``well`` and ``column`` if two do."""
    for key in *column_names.WELL_KEYS, *_POSITION_KEYS:
        index = table.find_column(key)
        if index is not None and any(map(WELL_NAME.fullmatch, table.get_first_cells(index))):
            return {"well": index}
    columns = table.find_columns(_ROW_KEYS)
    is_lettered = len(columns) == 2 and any(
        map(str.isalpha, table.get_first_cells(columns["well"]))
    )
    return columns if is_lettered else {}
