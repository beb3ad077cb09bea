"""Gives linear layers to our kernels."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule

from aotiserve._export.kernels.operators import OWN, PRODUCTS, pack, pad_columns
from aotiserve._export.layers import Layer, Replacement, find_linears, replace


class Products(Replacement):
    """Multiplies by each of `weights`, which are [group, column, feature] in any of our dtypes."""

    def __init__(
        self, weights: Tensor, bias: Tensor, gelu: bool = False, levels: Sequence[Tensor] = ()
    ) -> None:
        """For int8, `levels` are the centre, shrink, scale and sums of kernels.h."""
        super().__init__(f"{OWN}{str(weights.dtype).removeprefix('torch.')} products")
        self.columns, self.gelu = weights.shape[1], gelu
        self.weights = torch.nn.Buffer(pack(weights))
        self.bias = torch.nn.Buffer(pad_columns(bias))
        self.levels = [f"levels_{i}" for i in range(len(levels))]
        for name, values in zip(self.levels, levels, strict=True):
            self.register_buffer(name, values)

    def multiply(self, x: Tensor) -> Tensor:
        """From [group or 1, row, feature] to [group, row, column]."""
        operator, levels = PRODUCTS[self.weights.dtype], map(self.get_buffer, self.levels)
        y: Tensor = operator(x, self.weights, self.bias, self.columns, self.gelu, *levels)
        return y

    def forward(self, x: Tensor) -> list[Tensor]:
        *rows, features = x.shape
        y = self.multiply(x.reshape(1, math.prod(rows), features))
        return [y[group].view(*rows, self.columns) for group in range(len(self.weights))]


def use_products(module: GraphModule, dtype: torch.dtype = torch.float32) -> None:
    def make(group: Sequence[Layer], gelu: bool) -> Products:
        return Products(*stacked(group, dtype), gelu)

    replace_groups(module, groups_of(module), make)


def groups_of(module: GraphModule) -> list[list[Layer]]:
    """Layers of one shape that share an input, as the three of an attention do, run as one.

    A write in place ends every group, since it may change that input through a view.
    """
    layers = {layer.node: layer for layer in find_linears(module)}
    groups, writes = collections.defaultdict(list), 0
    for node in module.graph.nodes:
        writes += isinstance(node.target, OpOverload) and node.target._schema.is_mutable
        if layer := layers.get(node):
            groups[layer.input, layer.weight.shape, writes].append(layer)
    return list(groups.values())


def stacked(group: Sequence[Layer], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The weights in `dtype`, and the biases."""
    biases = [torch.zeros(len(x.weight)) if x.bias is None else x.bias for x in group]
    return torch.stack([x.weight.to(dtype) for x in group]), torch.stack(biases)


def replace_groups(
    module: GraphModule,
    groups: Iterable[Sequence[Layer]],
    make: Callable[[Sequence[Layer], bool], Products],
) -> None:
    """`make` is told whether its products must apply the GELU that followed them."""

    def with_gelu(group: Sequence[Layer]) -> Sequence[Layer]:
        users = [user for layer in group for user in layer.node.users]
        if len(group) > 1 or [x.target for x in users] != [torch.ops.aten.gelu.default]:
            return group
        if users[0].kwargs.get("approximate", "none") != "none":
            return group
        users[0].replace_all_uses_with(group[0].node)
        module.graph.erase_node(users[0])
        return [dataclasses.replace(group[0], options={"gelu": True})]

    replace(module, map(with_gelu, groups), lambda *group: make(group, "gelu" in group[0].options))
