"""Copies and resizes the example call, and reads what the export made of it."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

_Tree = TypeVar("_Tree")

# Positional and keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def copy_tensors(tree: _Tree) -> _Tree:
    """`tree` with dense tensors that share no memory. Layouts such as channels-last are kept."""
    copied: _Tree = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)
    return copied


def copy_model(model: torch.nn.Module) -> torch.nn.Module:
    # deepcopy refuses a tensor that autograd computed, such as the one that weight_norm keeps.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def traced_leaves(program: ExportedProgram) -> list[torch.fx.Node]:
    """The graph's node for each leaf of the call."""
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [
        placeholders[spec.arg.name]
        for spec in program.graph_signature.input_specs
        if spec.kind == InputKind.USER_INPUT
    ]


def traced_inputs(program: ExportedProgram) -> list[Any]:
    """What stood for each leaf of the call while it was traced. Tensors have symbolic sizes."""
    return [node.meta.get("val") for node in traced_leaves(program)]


def traced_tensors(program: ExportedProgram) -> Iterator[torch.Tensor]:
    """Every tensor that the model reads or makes."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from tensors_of([node.meta.get("val") for node in module.graph.nodes])


def symbols(size: Any) -> set[Any]:
    return size.node.expr.free_symbols if isinstance(size, torch.SymInt) else set()


def is_compiled_for(size: Any, value: int) -> bool:
    """Whether a size from `traced_inputs` may have `value`, now that the model is compiled."""
    if not isinstance(size, torch.SymInt):
        return bool(size == value)
    node: Any = size.node
    return max(value, 2) in node.shape_env.bound_sympy(node.expr)


def conform(program: ExportedProgram, example: Arguments, sample: Arguments) -> Arguments:
    """A copy of `sample` with the order of keywords and the layouts of `example`."""
    if sample[1].keys() != example[1].keys():
        raise ValueError(f"a sample has the keywords {list(sample[1])}, not {list(example[1])}")
    leaves, structure = pytree.tree_flatten((sample[0], {k: sample[1][k] for k in example[1]}))
    if structure != pytree.tree_structure(example):
        raise ValueError("a sample has other arguments than the example")
    for i, (model, traced) in enumerate(
        zip(pytree.tree_leaves(example), traced_inputs(program), strict=True)
    ):
        if not isinstance(model, torch.Tensor):
            continue
        shape = list(leaves[i].shape)
        is_alike = (leaves[i].dtype, len(shape)) == (model.dtype, model.dim())
        if not is_alike or not all(map(is_compiled_for, traced.shape, shape)):
            raise ValueError(
                f"a sample holds {leaves[i].dtype} {shape}, which the compiled model does not "
                f"take; the example has {model.dtype} {list(model.shape)}"
            )
        leaves[i] = _empty_like(model, shape).copy_(leaves[i])
    conformed: Arguments = pytree.tree_unflatten(leaves, structure)
    return conformed


def resize(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Cuts each dim short or repeats its last entry, so ids stay valid and offsets stay sorted."""
    result = _empty_like(tensor, shape)
    for axis, size in enumerate(shape):
        kept = tensor.narrow(axis, 0, min(size, tensor.shape[axis]))
        repeats = [kept.narrow(axis, -1, 1) for _ in range(size - kept.shape[axis])]
        tensor = torch.cat([kept, *repeats], axis)
    return result.copy_(tensor)


def _empty_like(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    layout = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return torch.empty_permuted(shape, layout, dtype=tensor.dtype, device=tensor.device)
