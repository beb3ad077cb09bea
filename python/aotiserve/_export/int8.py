"""Computes linear layers in 8-bit integers.

Each token, or row, is scaled by its own range as it arrives. No value is ever clipped, and no row
depends on another, so the server can still merge requests.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from aotiserve._export.examples import Arguments, copy_tensors
from aotiserve._export.kernels.linear import Products, groups_of, replace_groups, stacked
from aotiserve._export.kernels.operators import pad_columns
from aotiserve._export.layers import Layer, Replacement, find_linears, replace

# Without VNNI, a CPU adds two products in 16 bits, which 8-bit weights could overflow.
_LARGEST_WEIGHT = 63
_LEVELS = 255
_SMOOTHING = 0.4  # Less than the usual half, since rounding the weights does the most harm.
_ROWS_KEPT = 2048  # Of each layer's inputs, from all samples.
_LEAST_FEATURES = 32  # A smaller layer costs little, and its rounding does not average out.


def why_not_int8(module: GraphModule) -> str | None:
    if _groups(module):
        return None
    return f"it has no linear layers in float32 of {_LEAST_FEATURES} features or more"


class Int8:
    """A rewrite, for `module` and for any other export of the same model."""

    def __init__(self, module: GraphModule, calls: Sequence[Arguments]) -> None:
        self._inputs: dict[str, list[torch.Tensor]] = collections.defaultdict(list)
        watched = {group[0].node: self._inputs[group[0].name] for group in _groups(module)}

        class Watcher(torch.fx.Interpreter):
            def run_node(self, node: Node) -> Any:
                if node in watched:
                    x: Any = self.fetch_args_kwargs_from_env(node)[0][0]
                    rows = x.reshape(-1, x.shape[-1])
                    stride = 1 + len(rows) * len(calls) // _ROWS_KEPT
                    watched[node].append(rows[::stride].nan_to_num(0, 0, 0))
                return super().run_node(node)

        for call in calls:
            leaves = torch.utils._pytree.tree_leaves(copy_tensors(call))
            Watcher(module).run(*leaves, enable_io_processing=False)

    def __call__(self, module: GraphModule, with_kernels: bool) -> None:
        groups = (group for group in _groups(module) if group[0].name in self._inputs)
        if with_kernels:
            replace_groups(module, groups, lambda group, gelu: self._quantise(group).ours(gelu))
        else:
            replace(module, groups, lambda *group: _InOneDnn(self._quantise(group)))

    def _quantise(self, group: Sequence[Layer]) -> "_Quantised":
        return _Quantised.of(*stacked(group, torch.float64), self._inputs[group[0].name])


def _groups(module: GraphModule) -> list[list[Layer]]:
    return groups_of(x for x in find_linears(module) if min(x.weight.shape) >= _LEAST_FEATURES)


def _centre_and_deviations(inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Weighted, so that a long sample counts no more than a short one."""
    rows = torch.cat([*inputs]).double()
    shares = torch.cat([torch.ones(len(x), 1) / len(x) / len(inputs) for x in inputs])
    centre = (rows * shares).sum(0)
    return centre, (rows - centre) * shares.sqrt()


def _round(weight: torch.Tensor, deviations: torch.Tensor) -> torch.Tensor:
    """Feature by feature. Later ones that move with it make up for its error, as in GPTQ."""
    covariance = deviations.T @ deviations
    covariance /= covariance.diagonal().mean().clamp(min=1e-30)
    covariance.diagonal().add_(1)  # A few samples show only the strongest relations.
    factor = torch.linalg.cholesky(torch.linalg.inv(covariance))
    carried = (factor / factor.diagonal()).float().contiguous()
    features = weight.T.float().contiguous()
    errors = torch.zeros_like(features)
    for i, feature in enumerate(features):
        wanted = feature - carried[i, :i] @ errors[:i]
        feature.copy_(wanted.round().clamp(-_LARGEST_WEIGHT, _LARGEST_WEIGHT))
        errors[i] = wanted - feature
    return features.T.double().contiguous()


@dataclasses.dataclass(frozen=True)
class _Quantised:
    """Layers that share an input. kernels/kernels.h says what the fields mean."""

    weights: torch.Tensor  # [layer, column, feature]
    bias: torch.Tensor  # [layer, column], as `scale` is.
    scale: torch.Tensor
    centre: torch.Tensor
    shrink: torch.Tensor

    @classmethod
    def of(
        cls, weights: torch.Tensor, bias: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> "_Quantised":
        # A few features are far larger than the rest, and would take up the whole range. Their
        # mean moves into the bias, and part of their size into the weights, as in SmoothQuant.
        centre, deviations = _centre_and_deviations(inputs)
        variance = deviations.square().sum(0)
        # A feature that these few samples left still may well move for others.
        spread = (variance + 0.1 * variance.mean() + 1e-30).sqrt()
        sizes = weights.square().mean((0, 1)).sqrt()
        shrink = (sizes + 0.01 * sizes.mean() + 1e-30) ** (1 - _SMOOTHING) / spread**_SMOOTHING
        bias, weights = bias + weights @ centre, weights / shrink
        scale = weights.abs().amax(2).clamp(min=1e-30) / _LARGEST_WEIGHT
        rounded = _round((weights / scale[..., None]).flatten(0, 1), deviations * shrink)
        floats = (x.float() for x in (bias, scale, centre, shrink))
        return cls(rounded.view_as(weights).to(torch.int8), *floats)

    @property
    def sums(self) -> torch.Tensor:
        return self.weights.sum(2) * self.scale

    def ours(self, gelu: bool) -> Products:
        levels = self.centre, self.shrink, pad_columns(self.scale), pad_columns(self.sums)
        return Products(self.weights, self.bias, gelu, levels)


class _InOneDnn(Replacement):
    def __init__(self, layers: _Quantised) -> None:
        super().__init__("int8")
        self.width = layers.weights.shape[1]
        self.weight = torch.nn.Buffer(layers.weights.flatten(0, 1))
        self.zeros = torch.nn.Buffer(torch.zeros(len(self.weight), dtype=torch.int32))
        self.centre = torch.nn.Buffer(layers.centre)
        self.shrink = torch.nn.Buffer(layers.shrink)
        self.scale = torch.nn.Buffer(layers.scale.flatten())
        self.sums = torch.nn.Buffer(layers.sums.flatten())
        self.bias = torch.nn.Buffer(layers.bias.flatten())

    def forward(self, x: torch.Tensor) -> Sequence[torch.Tensor]:
        x = ((x - self.centre) * self.shrink).contiguous()
        x = x.as_strided(x.shape, x.stride())  # Or Inductor computes it twice, with any GELU.
        low = x.amin(-1, keepdim=True)
        step = ((x.amax(-1, keepdim=True) - low) / _LEVELS).clamp(min=1e-30)
        levels = ((x - low) * step.reciprocal() + 0.5).to(torch.uint8)
        packed = torch.ops.onednn.qlinear_prepack(self.weight, None)
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, packed, self.scale, self.zeros, None, 1.0, 0, x.dtype, "none", [], ""
        )
        parts = (z.split(self.width, -1) for z in (y, self.sums, self.bias))
        return [y * step + low * sums + bias for y, sums, bias in zip(*parts, strict=True)]
