"""Compiles a model, and embeds what a stock package loses. docs/exporting.md has the format."""

import contextlib
import inspect
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from aotiserve._check import check_package
from aotiserve._examples import copy_tensors
from aotiserve._index_ranges import index_ranges

FORMAT = 1


def export(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    inductor_configs: Mapping[str, Any] | None = None,
    check: bool = True,
) -> Path:
    """Runs torch.export.export and aoti_compile_and_package, and writes an ordinary .pt2 to `path`.

    The server then knows the names of positional arguments and of each Dim, the declared bounds,
    and which values an input that indexes an embedding may hold.

    With `check`, it compares the package with `model`, on the example and at a second size. It
    raises RuntimeError if they disagree, and warns if it cannot tell. An export that fails leaves
    `path` as it was.
    """
    kwargs = dict(kwargs or {})
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)  # type: ignore[no-untyped-call]
    # Torch compiles arguments that share a tensor as one input. The copies come after the step
    # above, which knows tensors by their identity.
    args, kwargs = copy_tensors((args, kwargs))
    # The machine that serves rarely has as many cores as the one that exports.
    configs: dict[str, Any] = {"cpp.dynamic_threads": True, **(inductor_configs or {})}
    with torch.no_grad():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        configs["aot_inductor.metadata"] = {
            **configs.get("aot_inductor.metadata", {}),
            "aotiserve": json.dumps(describe(model, program, dynamic_shapes)),
        }
    with torch.no_grad(), _draft_of(Path(path)) as draft:
        torch._inductor.aoti_compile_and_package(
            program, package_path=os.fspath(draft), inductor_configs=dict(configs)
        )
        if check:
            result = check_package(draft, model, program, (args, kwargs), configs)
            if result.mismatch:
                raise RuntimeError(
                    f"{path} was not written, because the compiled model is wrong: "
                    f"{result.mismatch}. If you expect that difference, pass check=False"
                )
            for gap in result.gaps:
                warnings.warn(f"{path} is not fully checked: {gap}", stacklevel=2)
    return Path(path)


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file that replaces `path` in one step, unless the block raises."""
    target = path.resolve()  # A link keeps pointing at the package.
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aotiserve-", dir=target.parent) as folder:
        draft = Path(folder, path.name)  # Torch names the archive's top folder after the file.
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def describe(
    model: torch.nn.Module, program: ExportedProgram, dynamic_shapes: Any
) -> dict[str, Any]:
    """The metadata for `program`, which was exported from `model` with `dynamic_shapes`."""
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    leaves = [
        placeholders[spec.arg.name]
        for spec in program.graph_signature.input_specs
        if spec.kind == InputKind.USER_INPUT
    ]
    tensors = {
        leaf: node.meta["val"]
        for leaf, node in enumerate(leaves)
        if isinstance(node.meta.get("val"), torch.Tensor)
    }
    args, kwargs = program.example_inputs
    call = inspect.signature(model.forward).bind(*args, **kwargs)
    arguments = _positional_names(call)[: len(args)]
    dims = _declared_dims(tensors, list(_specs_of_call(call, kwargs, dynamic_shapes)))

    names = {symbol: dim.__name__ for symbol, dim in dims.items()}
    for leaf, tensor in tensors.items():  # Dim.AUTO and Dim.DYNAMIC name nothing.
        for axis, size in enumerate(tensor.shape):
            for symbol in _symbols(size) - names.keys():
                is_batch = (leaf, axis) == (min(tensors), 0) and "batch" not in names.values()
                names[symbol] = "batch" if is_batch else f"{leaves[leaf].name}_{axis}"

    ranges = index_ranges(program)
    inputs = []
    for leaf, tensor in tensors.items():
        described = {"leaf": leaf, "shape": [_formula(size, names) for size in tensor.shape]}
        inputs.append(described | ({"range": ranges[leaf]} if leaf in ranges else {}))
    bounds = {
        dim.__name__: [max(int(dim.min), 1), int(dim.max) if dim.max < sys.maxsize - 1 else None]
        for dim in dims.values()
    }
    return {"format": FORMAT, "arguments": arguments, "inputs": inputs, "dims": bounds}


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


def _declared_dims(tensors: Mapping[int, torch.Tensor], specs: list[Any]) -> dict[Any, Any]:
    """The Dim that each symbol stands for."""
    dims = {}
    for leaf, tensor in tensors.items():
        spec = specs[leaf] or {}
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            if isinstance(dim, torch.export.Dim):
                for symbol in _symbols(tensor.shape[axis]):
                    dims[symbol] = getattr(dim, "root", dim)
    return dims


def _symbols(size: Any) -> set[Any]:
    return size.node.expr.free_symbols if isinstance(size, torch.SymInt) else set()


def _formula(size: Any, names: Mapping[Any, str]) -> str:
    if not isinstance(size, torch.SymInt):
        return str(size)
    return str(size.node.expr.xreplace({s: type(s)(names[s]) for s in _symbols(size)}))
