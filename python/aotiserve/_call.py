"""Turns a Python call into an InferRequest, and its reply into the call's result."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aotiserve import _text
from aotiserve._messages import message

_InferRequest = message("InferRequest")


class Call:
    """One request, whose results are torch tensors if an argument is, and else numpy arrays."""

    def __init__(
        self,
        model: str,
        version: int,
        outputs: Sequence[str],
        priority: int,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.request = _InferRequest(
            model=model,
            version=version,
            outputs=outputs,
            with_structure=not outputs,
            priority=priority,
        )
        self._torch: Any = None
        for name, value in [*((f"input_{i}", arg) for i, arg in enumerate(args)), *kwargs.items()]:
            for leaf_name, leaf in _leaves(name, value):
                self._add_input(leaf_name, leaf)

    def result(self, response: Any) -> Any:
        """What forward returns, or a dict of the outputs that were asked for."""
        outputs = {tensor.name: self._decode(tensor) for tensor in response.outputs}
        return outputs if self.request.outputs else _rebuild(response.structure, outputs)

    def _add_input(self, name: str, value: Any) -> None:
        if _text.is_text(value):
            dtype, shape, data = _text.encode(name, value)
            self.request.inputs.add(name=name, dtype=dtype, shape=shape, data=data)
            return
        torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
        if torch is not None and isinstance(value, torch.Tensor):
            self._torch = torch
            dtype = str(value.dtype).removeprefix("torch.")
            dense = torch.empty(value.numel(), dtype=value.dtype)
            dense.view(value.shape).copy_(value.detach())
            data = dense.view(torch.uint8).numpy().tobytes()
        elif isinstance(value, np.ndarray | np.generic):
            dtype = value.dtype.name
            data = np.asarray(value, value.dtype.newbyteorder("<")).tobytes()
        else:
            raise TypeError(
                f"{name} is of type {type(value).__name__}, not an array or a tensor. A constant "
                "argument was fixed at export: leave it out, or pass None in its place"
            )
        self.request.inputs.add(name=name, dtype=dtype, shape=value.shape, data=data)

    def _decode(self, tensor: Any) -> Any:
        shape = tuple(tensor.shape)
        if tensor.dtype in _text.DTYPES:
            return _text.decode(tensor.dtype, shape, tensor.data)
        if tensor.dtype != "bfloat16":
            array = np.frombuffer(bytearray(tensor.data), tensor.dtype).reshape(shape)
            return self._torch.from_numpy(array) if self._torch else array
        if not self._torch:  # Numpy has no bfloat16, which is the upper half of a float32.
            widened = np.frombuffer(tensor.data, "<u2").astype(np.uint32) << 16
            return widened.view(np.float32).reshape(shape)
        bits = np.frombuffer(bytearray(tensor.data), np.int16).reshape(shape)
        return self._torch.from_numpy(bits).view(self._torch.bfloat16)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every leaf but None, under the name that the server gives it."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, list | tuple) and not _text.is_text(value):
        if _holds_only_numbers(value):
            raise TypeError(
                f"{name} is a {type(value).__name__} of numbers, which has no dtype. Write "
                "np.array(..., dtype=...) with the dtype in model.signature(), such as np.int64 "
                "or np.float32. If it is a constant that was fixed at export, pass None instead"
            )
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(f"{name}.{key}", child)
    elif value is not None:
        yield name, value


def _holds_only_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_holds_only_numbers, value))
    # A numpy scalar is a 0-d input, though np.float64 is also a float.
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def _rebuild(node: Any, outputs: Mapping[str, Any]) -> Any:
    children = {
        child.text if child.HasField("text") else child.number: _rebuild(child, outputs)
        for child in node.children
    }
    match node.kind:
        case node.KIND_TENSOR:
            return outputs[node.output]
        case node.KIND_TUPLE:
            return tuple(children.values())
        case node.KIND_LIST:
            return list(children.values())
        case node.KIND_DICT:
            return children
    return None
