"""Assign the rectangles of a user's mask table to arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from allelo.core.errors import InputError
from allelo.core.formatting import truncate_list
from allelo.formats.affymetrix.cdf import Cdf
from allelo.formats.affymetrix.cel import get_array_name
from allelo.formats.affymetrix.mask_regions import MaskRectangle
from allelo.formats.detection import RECTANGLES, detect_files_of_kind
from allelo.formats.io.source import Source
from allelo.numerics.array_types import Booleans


class MaskRegions:
    """The rectangles in ``path``, by array.

    A rectangle names one of ``names`` or one of ``files``. Without a name it applies to all arrays.
    ``selected`` gives the index in ``files`` of each array that is used; by default, all are.
    """

    def __init__(
        self,
        path: Path | None,
        cdf: Cdf,
        files: Sequence[Source],
        names: Sequence[str],
        selected: Sequence[int] = (),
    ) -> None:
        self._selected = selected or range(len(files))
        self._shape = cdf.n_rows, cdf.n_columns
        self._rectangles: dict[int | None, list[MaskRectangle]] = {}
        for table in detect_files_of_kind(path, RECTANGLES) if path else ():
            for rectangle in table.read_content():
                _check_bounds(rectangle, cdf)
                index = _find_array(rectangle, files, names)
                self._rectangles.setdefault(index, []).append(rectangle)

    def build_mask(self, index: int) -> Booleans:
        """Return whether each cell of array ``index`` is in a rectangle: shape (rows, columns)."""
        mask = np.zeros(self._shape, bool)
        for key in None, self._selected[index]:
            for region in self._rectangles.get(key, []):
                mask[region.y_min : region.y_max + 1, region.x_min : region.x_max + 1] = True
        return mask


def _check_bounds(rectangle: MaskRectangle, cdf: Cdf) -> None:
    if rectangle.x_max >= cdf.n_columns or rectangle.y_max >= cdf.n_rows:
        cause = f"the corner ({rectangle.x_max}, {rectangle.y_max}) lies outside the array"
        remedy = f"Keep x within 0 to {cdf.n_columns - 1}, and y within 0 to {cdf.n_rows - 1}"
        raise InputError(rectangle.file, cause, remedy, line=rectangle.line)


def _find_array(
    rectangle: MaskRectangle, files: Sequence[Source], names: Sequence[str]
) -> int | None:
    if (name := rectangle.sample) is None:
        return None
    if name in names:
        return names.index(name)
    stem = get_array_name(Source(Path(name), 0))
    matches = [index for index, file in enumerate(files) if get_array_name(file) == stem]
    if len(matches) != 1:
        cause = f"{'several arrays are' if matches else 'no array is'} named {name!r}"
        remedy = f"Use one of {truncate_list([names[index] for index in matches] or names)}"
        raise InputError(rectangle.file, cause, remedy, line=rectangle.line)
    return matches[0]
