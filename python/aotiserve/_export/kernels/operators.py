"""The operators that stand for the kernels in a graph. operators.cc has their C functions.

Their Python forms serve the compiler, which needs their shapes and folds those of constants.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

OWN = "own "  # It starts the name of each optimisation that calls one of these.
PANEL = 16
_ROTATED = 128

_LIBRARY = torch.library.Library("aotiserve", "FRAGMENT")  # type: ignore[no-untyped-call]
_C_TYPES = {
    "Tensor": "AtenTensorHandle",
    "Tensor?": "const AtenTensorHandle*",
    "int": "int64_t",
    "bool": "int32_t",
    "float": "double",
}
C_FUNCTIONS: dict[Any, list[str]] = {}


def pack(weights: Tensor) -> Tensor:
    """From [group, column, feature] to [group, panel, word, column, feature]."""
    per_word = 4 // weights.element_size()
    padded = functional.pad(
        weights, (0, -weights.shape[2] % per_word, 0, -weights.shape[1] % PANEL)
    )
    panels = padded.reshape(len(padded), padded.shape[1] // PANEL, PANEL, -1, per_word)
    return panels.transpose(2, 3).contiguous()


def pad_columns(values: Tensor) -> Tensor:
    return functional.pad(values, (0, -values.shape[-1] % PANEL)).float().contiguous()


def rotate(x: Tensor) -> Tensor:
    """Multiplies each whole block of features by Hadamard's matrix, which keeps every product."""
    step = torch.tensor([[1, 1], [1, -1]], dtype=x.dtype) / 2**0.5
    matrix = functools.reduce(torch.kron, [step] * (_ROTATED.bit_length() - 1))
    blocks = x.shape[-1] // _ROTATED
    whole = x[..., : blocks * _ROTATED].reshape(*x.shape[:-1], blocks, _ROTATED)
    return torch.cat([(whole @ matrix).flatten(-2), x[..., blocks * _ROTATED :]], -1)


def _product(
    x: Tensor, weights: Tensor, bias: Tensor, columns: int, gelu: bool, *levels: Tensor
) -> Tensor:
    matrices = weights.permute(0, 2, 4, 1, 3).flatten(3).flatten(1, 2)[:, : x.shape[2]].float()
    if levels:
        centre, shrink, scale, _ = levels
        x, matrices = rotate((x - centre) * shrink), matrices * scale[:, None]
    y = (x @ matrices + bias[:, None])[..., :columns]
    return (functional.gelu(y) if gelu else y).contiguous()


def _empty_product(x: Tensor, weights: Tensor, _: Tensor, columns: int, *rest: Any) -> Tensor:
    return x.new_empty(len(weights), x.shape[1], columns)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> Tensor:
    y = functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
    )
    return y.transpose(1, 2).contiguous()


def _empty_attention(query: Tensor, _: Tensor, value: Tensor, *rest: Any) -> Tensor:
    batch, heads, tokens, _features = query.shape
    return query.new_empty(batch, tokens, heads, value.shape[3])


def _define(name: str, parameters: str, compute: Any, empty: Any, strides: torch.Tag) -> Any:
    _LIBRARY.define(f"{name}({parameters}) -> Tensor", tags=[strides])  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, compute, "CPU")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"aotiserve::{name}", empty, lib=_LIBRARY)
    operator = getattr(torch.ops.aotiserve, name).default
    types = ", ".join(_C_TYPES[each.split()[0]] for each in parameters.split(","))
    C_FUNCTIONS[operator] = [f"AOTITorchError aoti_torch_cpu_{name}({types}, AtenTensorHandle*)"]
    return operator


def _define_product(precision: str, more: str = "") -> Any:
    """`x` is [group or 1, row, feature]. The server reads the precision in the function's name."""
    parameters = f"Tensor x, Tensor weights, Tensor bias, int columns, bool gelu{more}"
    dense = torch.Tag.needs_contiguous_strides
    return _define(f"product_{precision}", parameters, _product, _empty_product, dense)


PRODUCTS = {  # By the dtype of the weights.
    torch.float32: _define_product("float32"),
    torch.bfloat16: _define_product("bfloat16"),
    torch.int8: _define_product(
        "int8", ", Tensor centre, Tensor shrink, Tensor scale, Tensor sums"
    ),
}
ATTEND = _define(
    "attend",
    "Tensor query, Tensor key, Tensor value, Tensor? mask, float scale, bool causal",
    _attend,
    _empty_attention,
    torch.Tag.needs_exact_strides,
)
