"""From an image file of any kind to square uint8 pixels."""

from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Pixels = NDArray[np.uint8]

VERSION = 1
"""Part of each cached file's name. Raise it with any change to the pixels that come out."""

ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")
"""The last bytes of a whole JPEG and of a whole PNG."""


class UnreadableImage(OSError):
    """A file that is named like an image and does not decode."""


def decode(path: str | Path, size: int, channels: int, truncated: bool = False) -> Pixels:
    """With `truncated`, a JPEG that is cut short is read as far as it goes."""
    try:
        # Pillow's own switch for this appends the same marker, but holds for the whole process.
        source = BytesIO(Path(path).read_bytes() + ENDINGS[0]) if truncated else path
        with Image.open(source) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return scale(image, size, channels)
    # Pillow's plug-ins report damage in all of these ways.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"cannot read the image {path}: {error}") from error


def scale(image: Image.Image, size: int, channels: int) -> Pixels:
    """[channels, size, size]. What is transparent becomes white, as paper under a sketch."""
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which turns a 16-bit scan white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
