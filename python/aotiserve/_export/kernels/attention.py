"""Gives attention to our kernel."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from aotiserve._export.kernels.operators import ATTEND, OWN
from aotiserve._export.layers import Replacement, arguments_of

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def use_attention(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=_ATTENTION):
        call, result = arguments_of(node), node.meta["val"]
        tensors = [call[name] for name in ("query", "key", "value")]
        if result.dtype != torch.float32 or call["dropout_p"] or not _suit(result, *tensors):
            continue
        scale = call["scale"]
        if scale is None:
            scale = 1 / math.sqrt(tensors[0].meta["val"].shape[3])
        if not isinstance(scale, float | int) or not isinstance(call["is_causal"], bool):
            continue
        name = f"{node.name}_replaced"
        module.add_submodule(name, _Attention(float(scale), call["is_causal"], result))
        with module.graph.inserting_before(node):
            ours = module.graph.call_module(name, (*tensors, call["attn_mask"]))
        node.replace_all_uses_with(ours, propagate_meta=True)
        module.graph.erase_node(node)
    module.recompile()


def _suit(result: Tensor, *nodes: Any) -> bool:
    """Whether they are [batch, head, token, feature], with fixed heads and features."""
    query, key, value = shapes = [node.meta["val"].shape for node in nodes]
    if not all(len(x) == 4 and isinstance(x[1], int) and isinstance(x[3], int) for x in shapes):
        return False
    return bool(key[1] == value[1] and result.shape[1] == query[1] and min(query[3], value[3]) > 0)


class _Attention(Replacement):
    def __init__(self, scale: float, causal: bool, like: Tensor) -> None:
        super().__init__(f"{OWN}attention")
        self.scale, self.causal = scale, causal
        # The graph may view the result, so it must lie in memory as the original did.
        self.order = like.dim_order()

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        (batch,) = torch.broadcast_shapes(*(x.shape[:1] for x in (query, key, value)))  # type: ignore[no-untyped-call]
        dense = (x if x.stride(3) == 1 else x.contiguous() for x in (query, key, value))
        query, key, value = (x.expand(batch, -1, -1, -1) for x in dense)
        if mask is not None:
            if mask.dtype == torch.bool:
                mask = torch.where(mask, 0.0, -math.inf)
            mask = mask.expand(*mask.shape[:-1], key.shape[2]).contiguous()
            mask = mask.expand(*query.shape[:3], -1)
        y: Tensor = ATTEND(query, key, value, mask, self.scale, self.causal).transpose(1, 2)
        return y.permute(self.order).contiguous().permute([self.order.index(i) for i in range(4)])
