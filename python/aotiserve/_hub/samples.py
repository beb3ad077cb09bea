"""The requests on which an export is compared with the model's own library."""

import base64
import io
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

# A longer text could keep a CPU busy for an hour.
_MOST_LINES = 1024


def strings(value: Any) -> NDArray[Any]:
    """As a step gets them. Numpy's own string types would drop trailing zeros."""
    return np.array(value, dtype=object)


def texts(max_length: int) -> list[NDArray[Any]]:
    """Rows of different lengths, lone rows that are too long and very short, and odd rows.

    Long and odd texts drive a model's activations up, and may make float16 overflow.
    """
    mixed = [
        "The ferry leaves at dawn, unless the wind turns and the harbour master keeps it in.",
        "  I LOVED every minute\tof this film!\n",
        "Größe isn't everything: 你好, мир 🙂",
        "Yes [SEP] or </s> no?",
    ]
    too_long = " ".join(f"Line {number}" for number in range(min(max_length, _MOST_LINES)))
    odd = [
        "!?.,;" * 40,
        "the " * 120,
        "0x7fffffff 3.14159e+308 1,000,000,000 " * 5,
        'if (x[i] != "\\n") { return -1; } // https://example.com/?q=%20&a=b',
    ]
    return [strings(rows) for rows in (mixed, [too_long], ["Hello"], odd, ["No."])]


def mixed_texts(count: int) -> list[str]:
    """For measuring speed. They have from 4 to 150 words, and short ones are the most common."""
    words = " ".join(texts(0)[0][:2]).split()
    random = np.random.default_rng(0)
    lengths = np.geomspace(4, 150, count).astype(int)
    return [" ".join(random.choice(words, length)) for length in random.permutation(lengths)]


def images() -> list[NDArray[Any]]:
    """Files of several shapes and colour modes, one of them on its side, and then a lone one."""
    on_its_side = Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    mixed = [
        image_file((403, 300), "RGB", "JPEG"),
        image_file((97, 150), "L", "PNG"),
        image_file((330, 250), "CMYK", "JPEG"),
        image_file((351, 240), "RGB", "JPEG", exif=on_its_side),
    ]
    return [strings(mixed), strings([image_file((256, 256), "RGBA", "PNG")])]


def image_file(size: tuple[int, int], mode: str, file_format: str, **options: Any) -> bytes:
    patches = np.random.default_rng(size).integers(256, size=(9, 12, 3), dtype=np.uint8)
    image = Image.fromarray(patches).resize(size, Image.Resampling.NEAREST).convert(mode)
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def file_request(file: bytes, **parameters: Any) -> bytes:
    """The body in which Hugging Face's client sends a file that has parameters."""
    return json.dumps(
        {"inputs": base64.b64encode(file).decode(), "parameters": parameters}
    ).encode()


def upright(file: bytes) -> Image.Image:
    """As the libraries open the file of an image, or that of a `file_request`."""
    file = base64.b64decode(json.loads(file)["inputs"]) if file.startswith(b"{") else file
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
