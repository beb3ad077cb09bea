"""Copies the example call, and makes calls of other sizes that the compiled model accepts."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

_Tree = TypeVar("_Tree")

# Positional and keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_STEPS = range(1, 65)  # Far enough to reach the next multiple that a model may insist on.


def copy_tensors(tree: _Tree) -> _Tree:
    """`tree` with dense tensors that share no memory. Layouts such as channels-last are kept."""
    copied: _Tree = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)
    return copied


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


def resized_examples(program: ExportedProgram, example: Arguments) -> Iterator[Arguments]:
    """`example` at other sizes, best first, and nothing if the compiled model takes no other.

    Call it after `program` is compiled, since the compiler adds conditions of its own on sizes.
    """
    traced = traced_inputs(program)
    tensors = [x for x in traced if isinstance(x, torch.Tensor)]
    dynamic = [size for x in tensors for size in x.shape if isinstance(size, torch.SymInt)]
    if not dynamic:
        return
    rules = _SizeRules(dynamic)
    leaves, structure = pytree.tree_flatten(example)
    # Growing comes first, because an index into a dynamic dim then stays valid. On a GPU, a bad
    # index would break the caller's CUDA context for good.
    may_shrink = all(x.is_cpu or x.is_floating_point() for x in tensors)
    up, down = list(_STEPS), [-step for step in _STEPS if may_shrink]
    tried = [rules.example]
    for steps in (up + down, down):
        values = rules.moved(steps)
        if values in tried:
            continue
        tried.append(values)
        resized = [
            resize(leaf, [rules.size(size, values) for size in fake.shape])
            if isinstance(leaf, torch.Tensor)
            else leaf
            for leaf, fake in zip(leaves, traced, strict=True)
        ]
        yield pytree.tree_unflatten(resized, structure)


class _SizeRules:
    """What export and the compiler assumed about the symbols that dynamic sizes are made of.

    The compiled model checks none of it, and may read past a buffer at any other size.
    """

    def __init__(self, sizes: list[Any]) -> None:
        env = sizes[0].node.shape_env
        # Torch renamed this attribute.
        hints = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
        self._hints = dict(hints)
        self._ranges = env.var_to_range
        symbols = {symbol for size in sizes for symbol in size.node.expr.free_symbols}
        self.example = {symbol: hints[symbol] for symbol in sorted(symbols, key=str)}
        asserts = [each for group in env.deferred_runtime_asserts.values() for each in group]
        conditions = {env.replace(each.expr) for each in [*env.guards, *asserts]}
        # The others are about sizes that depend on data, which the package does check.
        self._conditions = [c for c in conditions if c.free_symbols <= hints.keys()]

    def moved(self, steps: list[int]) -> dict[Any, Any]:
        """The example's values, each moved by the first of `steps` that the rules allow."""
        values = self.example
        for symbol, value in self.example.items():
            options = [values | {symbol: value + step} for step in steps]
            values = next(filter(self._allow, options), values)
        if values != self.example or max(steps, default=0) <= 0:
            return values
        doubled = {symbol: 2 * value for symbol, value in values.items()}  # Keeps every ratio.
        return doubled if self._allow(doubled) else values

    def size(self, size: Any, values: Mapping[Any, Any]) -> int:
        return int(size.node.expr.xreplace(values) if isinstance(size, torch.SymInt) else size)

    def _allow(self, values: dict[Any, Any]) -> bool:
        return all(
            value == self.example[symbol] or (value >= 2 and value in self._ranges[symbol])
            for symbol, value in values.items()
        ) and all(condition.xreplace(self._hints | values) for condition in self._conditions)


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
