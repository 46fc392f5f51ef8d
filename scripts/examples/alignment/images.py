"""Image files, as people have them, turned into two arrays of one size."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

WORKING_PIXELS = 100_000  # every pair is resized to about this, so it trains in the same time
SIDE_LIMITS = (32, 1024)
MAX_FILE_PIXELS = 250_000_000
PREVIEW = (1024, 1024)


class UnreadableImage(Exception):
    """Its message is the one line that the user sees."""


def read_image(path: Path) -> Image.Image:
    """The file's first frame as it would be shown: upright, 8-bit RGB, of a modest size."""
    Image.MAX_IMAGE_PIXELS = MAX_FILE_PIXELS
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about damaged metadata
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path) as file:
                file.draft(None, PREVIEW)  # a JPEG can be decoded at a fraction of its size
                return _to_rgb(ImageOps.exif_transpose(file))
    except Image.UnidentifiedImageError:
        reason = "not an image in a known format, such as PNG, JPEG or TIFF"
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        reason = f"over {MAX_FILE_PIXELS // 10**6} megapixels; shrink it first"
    except (OSError, ValueError, SyntaxError) as error:  # Pillow's decoders raise all three
        reason = getattr(error, "strerror", None) or f"the image is damaged ({error})"
    raise UnreadableImage(f"cannot read {str(path)!r}: {reason}")


def to_working_size(fixed: Image.Image, moving: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Both as `(1, 3, H, W)` in 0..1, in the proportions of `fixed`."""
    scale = math.sqrt(WORKING_PIXELS / math.prod(fixed.size))
    size = tuple(int(np.clip(round(side * scale), *SIDE_LIMITS)) for side in fixed.size)
    resized = (np.asarray(image.resize(size), np.float32) / 255 for image in (fixed, moving))
    return tuple(np.ascontiguousarray(each.transpose(2, 0, 1)[None]) for each in resized)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Grey of 16 or 32 bits. Pillow would clip it at 255, and it seldom fills its range.
        values = np.asarray(image)[:: _stride(image), :: _stride(image)].astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        shades = np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1)
        image = Image.fromarray(np.round(255 * shades).astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image = image.reduce(_stride(image))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _stride(image: Image.Image) -> int:
    """A whole factor by which the image can shrink and keep all the detail that training sees."""
    return max(1, math.isqrt(math.prod(image.size) // math.prod(PREVIEW)))
