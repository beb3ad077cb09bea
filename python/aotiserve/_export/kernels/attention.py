"""Gives attention to our kernel, whether a model calls torch's or writes it out."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from aotiserve._export.kernels.operators import ATTEND, OWN
from aotiserve._export.layers import Replacement, arguments_of

_aten = torch.ops.aten


@dataclasses.dataclass
class _Found:
    nodes: list[Node]  # Those that the kernel replaces, the last one first.
    inputs: list[Node]  # The query, the key and the value.
    masks: list[Node]
    scale: Any  # By default one over the root of the features.
    causal: Any = False
    key_is_transposed: bool = False


def use_attention(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        found = _as_called(node) or _as_written_out(node)
        if not found or not _suits(found):
            continue
        name, last = f"{node.name}_replaced", found.nodes[0]
        module.add_submodule(name, _Attention(found))
        with module.graph.inserting_before(last):
            ours = module.graph.call_module(name, (*found.inputs, found.masks))
        last.replace_all_uses_with(ours, propagate_meta=True)
        for old in found.nodes:
            for each in [*old.users, old]:  # Only assertions are left to use it.
                module.graph.erase_node(each)
    module.recompile()


def _as_called(node: Node) -> _Found | None:
    if node.target is not _aten.scaled_dot_product_attention.default:
        return None
    call = arguments_of(node)
    inputs = [call[name] for name in ("query", "key", "value")]
    masks = [call["attn_mask"]] if call["attn_mask"] else []
    return (
        None
        if call["dropout_p"]
        else _Found([node], inputs, masks, call["scale"], call["is_causal"])
    )


def _as_written_out(node: Node) -> _Found | None:
    """From its last product: softmax(query @ key * scale + masks) @ value."""
    if node.target is not _aten.matmul.default:
        return None
    chain: list[Any] = [node]
    masks, scale = [], 1.0

    def takes(*targets: Any) -> bool:
        """Moves to the last node's first argument, if it is one of these and has no other use."""
        before = chain[-1].args[0]
        uses = [x for x in before.users if x.target is not _aten._assert_tensor_metadata.default]
        if before.target not in targets or before.kwargs or len(uses) > 1:
            return False
        chain.append(before)
        return True

    while takes(_aten.dropout.default, _aten.to.dtype):
        if chain[-1].target is _aten.dropout.default and all(chain[-1].args[1:]):
            return None
    if not takes(_aten.softmax.int) or chain[-1].args[1] not in (-1, 3):
        return None
    while takes(_aten.add.Tensor, _aten.add_.Tensor):
        masks.append(chain[-1].args[1])
    while takes(_aten.mul.Tensor, _aten.div.Tensor):
        if not isinstance(factor := chain[-1].args[1], float | int) or factor == 0:
            return None
        scale *= factor if chain[-1].target is _aten.mul.Tensor else 1 / factor
    if not takes(_aten.matmul.default) or not all(map(_is_float32, [*chain, *masks])):
        return None
    if str(chain[1].meta["val"].shape) != str(chain[-1].meta["val"].shape):
        return None  # A mask has widened the scores.
    return _Found(chain, [*chain[-1].args, chain[0].args[1]], masks, scale, key_is_transposed=True)


def _is_float32(node: Any) -> bool:
    return isinstance(node, Node) and getattr(node.meta.get("val"), "dtype", None) == torch.float32


def _suits(found: _Found) -> bool:
    """Whether all is [batch, head, token, feature] in float32, with fixed heads and features."""
    nodes = [*found.inputs, found.nodes[0]]
    if not all(_is_float32(x) and x.meta["val"].dim() == 4 for x in nodes):
        return False
    query, key, value, result = (x.meta["val"].shape for x in nodes)
    sizes = query[1], key[1], value[1], query[3], value[3]
    return (
        all(isinstance(size, int) and size > 0 for size in sizes)
        and (key[1], result[1]) == (value[1], query[1])
        and not isinstance(found.scale, Node)
        and not isinstance(found.causal, Node)
    )


class _Attention(Replacement):
    def __init__(self, found: _Found) -> None:
        super().__init__(f"{OWN}attention")
        features = found.inputs[0].meta["val"].shape[3]
        self.scale = float(1 / math.sqrt(features) if found.scale is None else found.scale)
        self.causal, self.key_is_transposed = found.causal, found.key_is_transposed
        # The graph may view the result, so it must lie in memory as the original did.
        self.order = found.nodes[0].meta["val"].dim_order()

    def forward(self, query: Tensor, key: Tensor, value: Tensor, masks: Sequence[Tensor]) -> Tensor:
        key = key.mT if self.key_is_transposed else key
        (batch,) = torch.broadcast_shapes(*(x.shape[:1] for x in (query, key, value)))  # type: ignore[no-untyped-call]
        dense = (x if x.stride(3) == 1 else x.contiguous() for x in (query, key, value))
        query, key, value = (x.expand(batch, -1, -1, -1) for x in dense)
        mask = functools.reduce(torch.add, masks) if masks else None
        if mask is not None:
            if mask.dtype == torch.bool:
                mask = torch.where(mask, 0.0, -math.inf)
            mask = mask.expand(*mask.shape[:-1], key.shape[2]).contiguous()
            mask = mask.expand(*query.shape[:3], -1)
        y: Tensor = ATTEND(query, key, value, mask, self.scale, self.causal).transpose(1, 2)
        return y.permute(self.order).contiguous().permute([self.order.index(i) for i in range(4)])
