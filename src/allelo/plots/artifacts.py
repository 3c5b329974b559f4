"""Render spatial artifacts as PNG images. Pillow is far faster than Matplotlib, and thread-safe."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.plots.axes import compute_tick_values
from allelo.preprocess.artifacts import thumbnails

_MAX_PANEL_SIZE, _MARGIN, _HEADER_HEIGHT = 720, 48, 64  # pixels
_LOW_COLOUR, _NEUTRAL_COLOUR, _HIGH_COLOUR = (5, 60, 140), (247, 247, 247), (170, 20, 35)
_FOREGROUND = (20, 24, 30)
_NEUTRAL_INDEX = thumbnails.N_THUMBNAIL_SHADES // 2
_COLOURS = [
    *np.linspace(_LOW_COLOUR, _NEUTRAL_COLOUR, _NEUTRAL_INDEX, endpoint=False),
    *np.linspace(_NEUTRAL_COLOUR, _HIGH_COLOUR, _NEUTRAL_INDEX + 1),
    _FOREGROUND,
]
_FOREGROUND_INDEX, _BACKGROUND_INDEX = thumbnails.MASK_PALETTE_INDEX, 255
_TEXT_COLOURS = np.linspace(
    _FOREGROUND, (255, 255, 255), _BACKGROUND_INDEX - _FOREGROUND_INDEX + 1
)[1:]
"""The rest of a page's palette. Text is antialiased by blending those two indices."""
_PALETTE = np.array(_COLOURS).astype(np.uint8).tobytes()
_PAGE_PALETTE = _PALETTE + _TEXT_COLOURS.astype(np.uint8).tobytes()
_LEGEND = "Blue is half the expected intensity or less, and red twice it or more."


def render_thumbnail_png(thumbnail: Integers) -> bytes:
    """Encode a two-dimensional uint8 array of palette indices as PNG."""
    return _encode_png(Image.fromarray(thumbnail), _PALETTE, compress_level=9)


def render_repair_png(heading: str, before: Floats, mask: Booleans, after: Floats) -> bytes:
    """Draw an array's log2 residuals before repair, its mask, and the residuals after repair.

    The arrays have shape (rows, columns), and the axes are labelled in cells.
    """
    step = thumbnails.compute_thumbnail_step(mask.shape, _MAX_PANEL_SIZE)
    is_masked = thumbnails.render_mask_thumbnail(mask, step)
    panels = {
        "Before": thumbnails.render_residual_thumbnail(before, step),
        "Mask": np.where(is_masked, thumbnails.MASK_PALETTE_INDEX, _NEUTRAL_INDEX).astype(np.uint8),
        "After": thumbnails.render_residual_thumbnail(after, step),
    }
    zoom, top = _MAX_PANEL_SIZE // max(is_masked.shape), _HEADER_HEIGHT
    height, width = (zoom * size for size in is_masked.shape)
    page = Image.new(
        "L", (3 * (width + _MARGIN) + _MARGIN // 2, top + height + _MARGIN), _BACKGROUND_INDEX
    )
    draw = ImageDraw.Draw(page)
    draw.font = ImageFont.load_default(12)  # of the ticks; ``font_size`` loads a font at each call
    draw.text((_MARGIN, 10), heading, _FOREGROUND_INDEX, font_size=18)
    draw.text((_MARGIN, page.height - 20), _LEGEND, _FOREGROUND_INDEX, font_size=13)
    for index, (title, thumbnail) in enumerate(panels.items()):
        left = _MARGIN + index * (width + _MARGIN)
        page.paste(Image.fromarray(thumbnail.repeat(zoom, 0).repeat(zoom, 1)), (left, top))
        draw.text((left, top - 22), title, _FOREGROUND_INDEX, font_size=15)
        _draw_axes(draw, (left, top, left + width, top + height), mask.shape, zoom / step)
    return _encode_png(page, _PAGE_PALETTE, compress_level=1)


def _draw_axes(
    draw: ImageDraw.ImageDraw, box: tuple[int, int, int, int], shape: tuple[int, ...], scale: float
) -> None:
    """Frame ``box``, and add ticks for an array of ``shape`` cells at ``scale`` pixels per cell."""
    left, top, right, bottom = box
    draw.rectangle((left - 1, top - 1, right, bottom), outline=_FOREGROUND_INDEX)
    for y in compute_tick_values(shape[0] - 1, 8):
        draw.line((left - 5, top + y * scale, left - 1, top + y * scale), _FOREGROUND_INDEX)
        draw.text((left - 8, top + y * scale), f"{y:g}", _FOREGROUND_INDEX, anchor="rm")
    for x in compute_tick_values(shape[1] - 1, 8):
        draw.line((left + x * scale, bottom, left + x * scale, bottom + 4), _FOREGROUND_INDEX)
        draw.text((left + x * scale, bottom + 7), f"{x:g}", _FOREGROUND_INDEX, anchor="mt")


def _encode_png(indices: Image.Image, palette: bytes, *, compress_level: int) -> bytes:
    indices.putpalette(palette)
    file = io.BytesIO()
    indices.save(file, "PNG", compress_level=compress_level)
    return file.getvalue()
