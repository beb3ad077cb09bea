"""Lowers a model's precision, and measures what that costs and gains."""

import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from aotiserve._export.examples import Arguments, copy_tensors, tensors_of
from aotiserve._export.layers import (
    CONVOLUTION,
    Layer,
    Replacement,
    find_layers,
    find_linears,
    replace,
)
from aotiserve._export.loading import load

_SECONDS_OF_TIMING = 1
_LEAST_TIMINGS = 3


def why_not_bfloat16(module: GraphModule) -> str | None:
    return None if _products(module) else "it has no linear layer or convolution in float32"


def use_bfloat16(module: GraphModule) -> None:
    """Only for products. Sums, norms and the model's inputs and outputs stay in float32."""
    replace(module, ([layer] for layer in _products(module)), _InBFloat16)


def _products(module: GraphModule) -> list[Layer]:
    return [*find_linears(module), *find_layers(module, CONVOLUTION)]


class _InBFloat16(Replacement):
    def __init__(self, layer: Layer) -> None:
        super().__init__("bfloat16")
        self.operator: Any = layer.node.target
        self.options = layer.options
        self.weight = torch.nn.Buffer(layer.weight.bfloat16())
        self.bias = None if layer.bias is None else torch.nn.Buffer(layer.bias.bfloat16())

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
        # `Tensor.to` leaves an assertion behind, on which freezing fails if the result is unused.
        convert = torch.ops.aten._to_copy
        y = self.operator(convert(x, dtype=torch.bfloat16), self.weight, self.bias, **self.options)
        return (convert(y, dtype=torch.float32),)


@dataclasses.dataclass(frozen=True)
class Comparison:
    loss: float  # Of the worst row of any output.
    speed: float  # As a multiple of that in float32.


def compare(lowered: Path, original: Path, calls: Sequence[Arguments]) -> Comparison:
    """Both packages must take `calls`. They are timed on all of them."""
    packages = [load(path).loader for path in (lowered, original)]

    def run(package: Any) -> list[torch.Tensor]:
        results = [package.boxed_run(tensors_of(copy_tensors(call))) for call in calls]
        return [output.cpu() for output in tensors_of(results)]

    loss = max(map(_loss, *map(run, packages)), default=0.0)
    times: tuple[list[float], ...] = ([], [])
    while len(times[0]) < _LEAST_TIMINGS or sum(map(sum, times)) < _SECONDS_OF_TIMING:
        for package, own in zip(packages, times, strict=True):
            start = time.perf_counter()
            run(package)
            own.append(time.perf_counter() - start)
    return Comparison(loss, min(times[1]) / min(times[0]))


def _loss(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """The furthest that a row has moved, as a share of the longest row's length."""
    if got.shape != wanted.shape:
        return math.inf
    if wanted.numel() == 0:
        return 0
    if not wanted.is_floating_point():
        return float((got != wanted).double().mean())
    got, wanted = (x.double().reshape(len(x) if x.dim() else 1, -1) for x in (got, wanted))
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    moved = (got - wanted).masked_fill(same, 0).norm(dim=1).nan_to_num(math.inf, math.inf).max()
    # A mask, such as -1e9 for a forbidden token, is large and exact. It would hide any loss.
    computed = wanted.nan_to_num(0, 0, 0).masked_fill(same & (wanted.abs() > 1), 0)
    return float(moved / computed.norm(dim=1).max().clamp(min=1e-30))
