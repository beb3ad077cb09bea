"""Computes linear layers in 8-bit integers.

Each token, or row, is scaled by its own range as it arrives. No value is ever clipped, and no row
depends on another, so the server can still merge requests.
"""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from aotiserve._export.cpu import has_avx2
from aotiserve._export.examples import Arguments, copy_tensors
from aotiserve._export.kernels.linear import Products, groups_of, replace_groups, stacked
from aotiserve._export.kernels.operators import pad_columns, rotate
from aotiserve._export.layers import Layer

# Without VNNI, a CPU adds two products in 16 bits, which 8-bit weights could overflow.
_LARGEST_WEIGHT = 63
_SMOOTHING = 0.4  # Less than the usual half, since rounding the weights does the most harm.
_ROWS_KEPT = 2048  # Of each layer's inputs, from all samples.
_LEAST_FEATURES = 32  # A smaller layer costs little, and its rounding does not average out.


def why_not_int8(module: GraphModule) -> str | None:
    if not has_avx2():
        return "it needs a CPU with AVX2"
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

    def __call__(self, module: GraphModule) -> None:
        inputs = self._inputs
        groups = (group for group in _groups(module) if group[0].name in inputs)
        replace_groups(module, groups, lambda x, gelu: _quantise(x, inputs[x[0].name], gelu))


def _groups(module: GraphModule) -> list[list[Layer]]:
    return [group for group in groups_of(module) if min(group[0].weight.shape) >= _LEAST_FEATURES]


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


def _quantise(group: Sequence[Layer], inputs: Sequence[torch.Tensor], gelu: bool) -> Products:
    weights, bias = stacked(group, torch.float64)
    # A few features are far larger than the rest, and would take up the whole range. Their mean
    # moves into the bias, and part of their size into the weights, as in SmoothQuant.
    centre, deviations = _centre_and_deviations(inputs)
    variance = deviations.square().sum(0)
    # A feature that these few samples left still may well move for others.
    spread = (variance + 0.1 * variance.mean() + 1e-30).sqrt()
    sizes = weights.square().mean((0, 1)).sqrt()
    shrink = (sizes + 0.01 * sizes.mean() + 1e-30) ** (1 - _SMOOTHING) / spread**_SMOOTHING
    # Others are large only for some tokens. A rotation shares them out, as in QuaRot.
    bias, weights = bias + weights @ centre, rotate(weights / shrink)
    scale = weights.abs().amax(2, keepdim=True).clamp(min=1e-30) / _LARGEST_WEIGHT
    rounded = _round((weights / scale).flatten(0, 1), rotate(deviations * shrink)).view_as(weights)
    scales, sums = (pad_columns(x.sum(2)) for x in (scale, rounded * scale))
    levels = centre.float(), shrink.float(), scales, sums
    return Products(rounded.to(torch.int8), bias, gelu, levels)
