"""Downsample residual images and masks to indices into a small palette.

Each pixel of a thumbnail covers a square of ``step`` by ``step`` cells.
"""

import math

import numpy as np

from allelo.numerics.array_types import Booleans, Floats, Integers
from allelo.preprocess.artifacts.filters import dilate_mask

N_THUMBNAIL_SHADES = 15
"""Shades from half to twice the expected intensity. Few shades keep a noisy image's file small."""
MASK_PALETTE_INDEX = N_THUMBNAIL_SHADES


def render_residual_thumbnail(residual: Floats, step: int) -> Integers:
    """Return the uint8 shade of each square's mean log2 residual. NaN is treated as 0."""
    mean = _downsample_image(np.where(np.isnan(residual), 0, residual).clip(-2, 2), step)
    return np.asarray(((mean.clip(-1, 1) + 1) * (N_THUMBNAIL_SHADES // 2)).round(), np.uint8)


def render_mask_thumbnail(mask: Booleans, step: int) -> Booleans:
    """Return whether any cell of each square is masked, so that thin scratches stay visible."""
    return _downsample_image(mask.astype(np.float32), step) > 0


def render_outlined_thumbnail(residual: Floats, mask: Booleans, step: int) -> Integers:
    """Return the residual thumbnail with the outline of ``mask`` set to ``MASK_PALETTE_INDEX``."""
    pixels, is_masked = render_residual_thumbnail(residual, step), render_mask_thumbnail(mask, step)
    pixels[dilate_mask(is_masked, 1) & ~is_masked] = MASK_PALETTE_INDEX
    return pixels


def compute_thumbnail_step(shape: tuple[int, ...], max_pixels: int) -> int:
    """Return the smallest ``step`` that keeps both sides of a thumbnail within ``max_pixels``."""
    return math.ceil(max(shape) / max_pixels)


def _downsample_image(image: Floats, step: int) -> Floats:
    padded = np.pad(image, [(0, -size % step) for size in image.shape], "edge")
    rows = padded.reshape(-1, step, padded.shape[1]).sum(axis=1)
    return np.asarray(sum(rows[:, start::step] for start in range(step)) / step**2)
