"""Records what a stock package loses. docs/exporting.md has the format."""

import inspect
import json
import shutil
import sys
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from aotiserve._export.conditions import describe_conditions
from aotiserve._export.examples import symbols, traced_leaves
from aotiserve._export.index_ranges import index_ranges

FORMAT = 1


class Dims:
    """The dynamic sizes of `program`, which was exported from `model` with `dynamic_shapes`."""

    def __init__(
        self, model: torch.nn.Module, program: ExportedProgram, dynamic_shapes: Any
    ) -> None:
        leaves = traced_leaves(program)
        self.tensors = {
            leaf: node.meta["val"]
            for leaf, node in enumerate(leaves)
            if isinstance(node.meta.get("val"), torch.Tensor)
        }
        args, kwargs = program.example_inputs
        call = inspect.signature(model.forward).bind(*args, **kwargs)
        self.arguments = _positional_names(call)[: len(args)]
        specs = list(_specs_of_call(call, kwargs, dynamic_shapes))
        # For each tensor, what `dynamic_shapes` says of its axes.
        self.specs = {leaf: _by_axis(specs[leaf]) for leaf in self.tensors}
        self.declared = {
            symbol: getattr(dim, "root", dim)
            for leaf, tensor in self.tensors.items()
            for axis, dim in self.specs[leaf].items()
            if isinstance(dim, torch.export.Dim)
            for symbol in symbols(tensor.shape[axis])
        }
        self.names = {symbol: dim.__name__ for symbol, dim in self.declared.items()}
        for leaf, tensor in self.tensors.items():  # Dim.AUTO and Dim.DYNAMIC name nothing.
            for axis, size in enumerate(tensor.shape):
                for symbol in symbols(size) - self.names.keys():
                    is_first = (leaf, axis) == (min(self.tensors), 0)
                    is_batch = is_first and "batch" not in self.names.values()
                    self.names[symbol] = "batch" if is_batch else f"{leaves[leaf].name}_{axis}"


def describe(
    model: torch.nn.Module, program: ExportedProgram, dynamic_shapes: Any
) -> dict[str, Any]:
    """The metadata for `program`, which was exported from `model` with `dynamic_shapes`."""
    dims = Dims(model, program, dynamic_shapes)
    ranges = index_ranges(program)
    inputs = []
    for leaf, tensor in dims.tensors.items():
        described = {"leaf": leaf, "shape": [_formula(size, dims.names) for size in tensor.shape]}
        inputs.append(described | ({"range": ranges[leaf]} if leaf in ranges else {}))
    bounds = {
        dim.__name__: [max(int(dim.min), 1), int(dim.max) if dim.max < sys.maxsize - 1 else None]
        for dim in dims.declared.values()
    }
    metadata = {"format": FORMAT, "arguments": dims.arguments, "inputs": inputs, "dims": bounds}
    conditions = describe_conditions(list(dims.tensors.values()))
    return metadata | ({"conditions": conditions} if conditions else {})


def amend(package: Path, from_two: Collection[str], needless: Collection[list[str]] = ()) -> None:
    """Raises the least size of the dims `from_two`, and drops the `needless` conditions."""

    def amended(text: str) -> str:
        ours = json.loads(text)
        ours["dims"] |= {name: [2, ours["dims"].get(name, [1, None])[1]] for name in from_two}
        ours["conditions"] = [each for each in ours.get("conditions", []) if each not in needless]
        return json.dumps(ours)

    draft = package.with_name(f"amended-{package.name}")
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(draft, "w") as new:
        for entry in old.infolist():
            if PurePosixPath(entry.filename).match("aotinductor/model/*metadata.json"):
                whole = json.loads(old.read(entry))
                whole["aotiserve"] = amended(whole["aotiserve"])
                new.writestr(entry.filename, json.dumps(whole))
                continue
            copy = zipfile.ZipInfo(entry.filename)
            copy.file_size = entry.file_size  # It decides whether the entry needs ZIP64.
            with old.open(entry) as source, new.open(copy, "w") as target:
                shutil.copyfileobj(source, target)
    draft.replace(package)


def _positional_names(call: inspect.BoundArguments) -> list[str]:
    parameters = call.signature.parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _specs_of_call(
    call: inspect.BoundArguments, kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> Iterator[Any]:
    """The entry of `dynamic_shapes` for each leaf of the call, in flattened order."""
    specs = dynamic_shapes or {}
    if not isinstance(specs, Mapping):
        specs = dict(zip(call.arguments, specs, strict=False))
    rest: Any = None
    for name, value in call.arguments.items():
        if call.signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD:
            rest = specs.get(name)
        elif name not in kwargs:
            yield from _specs_of(value, specs.get(name))
    for name, value in kwargs.items():
        yield from _specs_of(value, specs.get(name, (rest or {}).get(name)))


def _specs_of(value: Any, spec: Any) -> Iterator[Any]:
    children = pytree.tree_leaves(value, is_leaf=lambda node: node is not value)
    if len(children) == 1 and children[0] is value:
        yield spec
        return
    if isinstance(spec, Mapping):
        spec = [spec[key] for key in value]
    for child, child_spec in zip(children, spec or [None] * len(children), strict=True):
        yield from _specs_of(child, child_spec)


def _by_axis(spec: Any) -> dict[int, Any]:
    return dict(spec if isinstance(spec, Mapping) else enumerate(spec or ()))


def _formula(size: Any, names: Mapping[Any, str]) -> str:
    if not isinstance(size, torch.SymInt):
        return str(size)
    return str(size.node.expr.xreplace({s: type(s)(names[s]) for s in symbols(size)}))
