"""Makes the example and the dynamic shapes of a variant, which is a model with some dims fixed."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from aotiserve._export.examples import Arguments, is_compiled_for, resize, symbols
from aotiserve._export.metadata import Dims


def archive_name(number: int) -> str:
    """The server knows variants by this."""
    return f"aotiserve-variant-{number}"


def check_sizes(dims: Dims, sizes: Mapping[str, int]) -> None:
    """Raises ValueError unless the model takes them. Compiling it may narrow what it takes."""
    if not sizes or not sizes.keys() <= set(dims.names.values()):
        raise ValueError(
            f"the variant {dict(sizes)} must fix some of the dims {sorted(dims.names.values())}"
        )
    if not all(isinstance(size, int) and size > 0 for size in sizes.values()):
        raise ValueError(f"the sizes of the variant {dict(sizes)} must be whole and above 0")
    for tensor in dims.tensors.values():
        for size in tensor.shape:
            if (value := _fixed(dims, size, sizes)) and not is_compiled_for(size, value):
                raise ValueError(
                    f"the variant {dict(sizes)} is outside the sizes that the model is compiled "
                    "for; widen its bounds, or export with an example nearer to that size"
                )


def fix_dims(
    model: torch.nn.Module, dims: Dims, example: Arguments, sizes: Mapping[str, int]
) -> tuple[Arguments, Any]:
    leaves, structure = pytree.tree_flatten(example)
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for leaf, traced in dims.tensors.items():
        fixed = [_fixed(dims, size, sizes) for size in traced.shape]
        shape = [new or old for new, old in zip(fixed, leaves[leaf].shape, strict=True)]
        leaves[leaf] = resize(leaves[leaf], shape)
        shapes[leaves[leaf]] = {
            axis: dim for axis, dim in dims.specs[leaf].items() if not fixed[axis]
        }
    args, kwargs = pytree.tree_unflatten(leaves, structure)
    return (args, kwargs), shapes.dynamic_shapes(model, args, kwargs)  # type: ignore[no-untyped-call]


def _fixed(dims: Dims, size: Any, sizes: Mapping[str, int]) -> int | None:
    """The value that `sizes` give to a dynamic size, if any."""
    values = {symbol: sizes.get(dims.names[symbol]) for symbol in symbols(size)}
    if not values or None in values.values():
        return None
    return int(size.node.expr.xreplace(values))
