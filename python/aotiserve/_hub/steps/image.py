"""Steps that turn image files into pixels."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from aotiserve._hub.steps.requests import Arrays, read_settings, unwrapped

MOST_IMAGES = 256  # In a request.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]
# A file of a few kilobytes can claim any size, and each pixel takes four bytes to decode.
MAX_PIXELS = 80_000_000
# Other requests wait while this many are decoded, for several seconds.
MAX_PIXELS_IN_ALL = 500_000_000


class Decode:
    """Decodes image files, turns them upright, resizes them and crops them.

    In steps.json, a size is [width, height]:

        resize       a size, or the length of the shorter side
        resample     Pillow's filter for resizing
        crop         the size of the centre that is then cut out
        round_crop   whether half a pixel of margin rounds to even, and not down
    """

    def __init__(self) -> None:
        self._settings = read_settings()

    def __call__(self, image: Sequence[bytes]) -> Arrays:
        width, height = self._settings["crop"]
        pixels: NDArray[Any] = np.empty((len(image), height, width, 3), dtype=np.uint8)
        total = 0
        for row, data in enumerate(image):
            with blaming_image(row):
                resized = self._resize(opened := open_image(data))
                total += max(math.prod(opened.size), math.prod(resized.size))
                if total > MAX_PIXELS_IN_ALL:
                    raise ValueError(f"with it, the request has over {MAX_PIXELS_IN_ALL:,} pixels")
                pixels[row] = np.asarray(self._crop(resized))
        return {"pixels": pixels}

    def _resize(self, image: Image.Image) -> Image.Image:
        size = self._settings["resize"]
        if isinstance(size, int):
            size = [int(size * side / min(image.size)) for side in image.size]
        if math.prod(size) > MAX_PIXELS:
            raise ValueError(f"at {image.width} by {image.height} pixels it is too narrow")
        return image.resize(size, Image.Resampling[self._settings["resample"]])

    def _crop(self, image: Image.Image) -> Image.Image:
        width, height = self._settings["crop"]
        margins = (image.width - width) / 2, (image.height - height) / 2
        left, top = (round(x) if self._settings["round_crop"] else math.floor(x) for x in margins)
        return image.crop((left, top, left + width, top + height))


@contextlib.contextmanager
def blaming_image(position: int) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError(
            f"image {position} is not a JPEG, PNG, WebP, GIF, BMP or TIFF file, or one in base64"
        ) from None
    except Exception as error:  # Pillow raises many kinds for a damaged file.
        raise ValueError(f"image {position} cannot be used: {error}") from None


def open_image(data: bytes) -> Image.Image:
    """The image in RGB, and upright if the camera recorded that it was turned."""
    too_large = ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(unwrapped(data)), formats=FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    ImageOps.exif_transpose(image, in_place=True)
    return _as_it_looks(image)


def _as_it_looks(image: Image.Image) -> Image.Image:
    """In RGB on a white page. Pillow alone would clip deep values, and drop transparency."""
    if image.mode in ("I", "F"):
        raise ValueError("its values have 32 bits or a sign, and so no known white")
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [16])[0]
        grey = (values >> (bits - 8)).astype(np.uint8)
        grey[values == image.info.get("transparency", -1)] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        page, image = Image.new("RGB", image.size, "white"), image.convert("RGBA")
        page.paste(image, mask=image)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")
