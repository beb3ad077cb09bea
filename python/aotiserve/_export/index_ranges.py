"""Finds the inputs whose every value indexes an embedding table."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

_aten = torch.ops.aten
# Their arguments start with the table and the indices.
_LOOKUPS = {_aten.embedding, _aten.embedding_bag}
# Their result holds every value of their first argument. A slice does not, so it proves nothing.
_REARRANGEMENTS = {
    _aten._unsafe_view, _aten.alias, _aten.clone, _aten.contiguous, _aten.detach, _aten.expand,
    _aten.flatten, _aten.permute, _aten.reshape, _aten.squeeze, _aten.t, _aten.transpose,
    _aten.unsqueeze, _aten.view,
}  # fmt: skip
_CASTS = {_aten.to, _aten._to_copy}


def index_ranges(program: ExportedProgram) -> dict[int, list[int]]:
    """[0, last row] under the position of each such input among the call's leaves."""
    if not any(_operator(node) in _LOOKUPS for node in program.graph.nodes):
        return {}
    program = program.run_decompositions({})  # Shows writes to an input as new values.
    specs = program.graph_signature.input_specs
    leaves = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
    ranges: dict[int, list[int]] = {}
    for node in program.graph.nodes:
        if _operator(node) not in _LOOKUPS:
            continue
        rows = node.args[0].meta["val"].shape[0]
        source = _origin(node.args[1])
        if source.name in leaves and isinstance(rows, int):
            bounds = ranges.setdefault(leaves.index(source.name), [0, rows - 1])
            bounds[1] = min(bounds[1], rows - 1)
    return ranges


def _operator(node: Any) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _origin(node: Any) -> Any:
    while _operator(node) in _REARRANGEMENTS or _widens_integers(node):
        node = node.args[0]
    return node


def _widens_integers(node: Any) -> bool:
    if _operator(node) not in _CASTS:
        return False
    before, after = node.args[0].meta["val"].dtype, node.meta["val"].dtype
    return not before.is_floating_point and after == torch.int64
