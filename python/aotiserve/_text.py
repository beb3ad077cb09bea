"""Tensors of text. Each element travels as its length, in 4 bytes, and then its bytes."""

from typing import Any

import numpy as np

DTYPES = ("string", "bytes")


def is_text(value: Any) -> bool:
    """Whether `value` is text, an array of text, or lists of text."""
    if isinstance(value, list | tuple):
        return bool(value) and all(not isinstance(x, np.ndarray) and is_text(x) for x in value)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OSTU"
    return isinstance(value, str | bytes)


def encode(name: str, value: Any) -> tuple[str, tuple[int, ...], bytes]:
    """The dtype, the shape and the data."""
    array = np.array(value, dtype=object)
    parts = []
    for element in array.flat:
        if not isinstance(element, str | bytes):
            raise TypeError(
                f"{name} holds a {type(element).__name__}. A tensor of text holds only str and "
                "bytes, in lists of equal length"
            )
        data = element.encode() if isinstance(element, str) else element
        parts += [len(data).to_bytes(4, "little"), data]
    dtype = "bytes" if any(isinstance(element, bytes) for element in array.flat) else "string"
    return dtype, array.shape, b"".join(parts)


def decode(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    """An array of objects: str for the dtype "string", and else bytes."""
    array = np.empty(shape, dtype=object)
    end = 0
    for index in np.ndindex(shape):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        array[index] = data[start:end].decode() if dtype == "string" else data[start:end]
    return array
