"""Computes 3x3 convolutions by Winograd's method, which saves up to 3 in 4 multiplications.

Lavin and Gray describe it in "Fast Algorithms for Convolutional Neural Networks" (2015). Each patch
of the input is transformed, multiplied with the transformed weights, and transformed back into a
tile of the output.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import torch
from torch.fx import GraphModule

from aotiserve._export.kernels.linear import Products
from aotiserve._export.layers import CONVOLUTION, Layer, Replacement, find_layers, replace

_Matrix = Sequence[Sequence[float]]


@dataclasses.dataclass(frozen=True)
class _Transforms:
    of_input: _Matrix
    of_weights: _Matrix
    of_products: _Matrix

    @property
    def tile(self) -> int:
        return len(self.of_products)

    @property
    def patch(self) -> int:
        return len(self.of_input)

    def count_tiles(self, size: int) -> int:
        return math.ceil(size / self.tile)


_FOR_TILES_OF_4 = _Transforms(
    of_input=(
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ),
    of_weights=(
        (1 / 4, 0, 0),
        (-1 / 6, -1 / 6, -1 / 6),
        (-1 / 6, 1 / 6, -1 / 6),
        (1 / 24, 1 / 12, 1 / 6),
        (1 / 24, -1 / 12, 1 / 6),
        (0, 0, 1),
    ),
    of_products=(
        (1, 1, 1, 1, 1, 0),
        (0, 1, -1, 2, -2, 0),
        (0, 1, 1, 4, 4, 0),
        (0, 1, -1, 8, -8, 1),
    ),
)
_FOR_TILES_OF_2 = _Transforms(
    of_input=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
    of_weights=((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
    of_products=((1, 1, 1, 0), (0, 1, -1, -1)),
)

# With fewer channels the transforms cost more than they save. With fewer tiles, reading the larger
# weights does.
_LEAST_CHANNELS = 64
_LEAST_TILES = 16
_MOST_GROWTH = 2.5  # Of the model's weights.


def use_winograd(module: GraphModule) -> None:
    room = (_MOST_GROWTH - 1) * sum(x.numel() for x in module.parameters())
    for layer in sorted(find_layers(module, CONVOLUTION), key=lambda layer: layer.weight.numel()):
        if transforms := _choose(layer):
            room -= (transforms.patch**2 / 9 - 1) * layer.weight.numel()
            if room >= 0:
                replace(module, [[layer]], functools.partial(_Convolution, transforms=transforms))


def _choose(layer: Layer) -> _Transforms | None:
    shape, options = layer.node.meta["val"].shape, layer.options
    steps = {*options["stride"], *options["dilation"], *options["padding"], options["groups"]}
    if steps != {1} or layer.weight.shape[2:] != (3, 3):
        return None
    is_static = len(shape) == 4 and all(isinstance(size, int) for size in shape[2:])
    if not is_static or min(layer.weight.shape[:2]) < _LEAST_CHANNELS:
        return None
    for transforms in (_FOR_TILES_OF_4, _FOR_TILES_OF_2):
        if math.prod(map(transforms.count_tiles, shape[2:])) >= _LEAST_TILES:
            return transforms
    return None


class _Convolution(Replacement):
    def __init__(self, layer: Layer, transforms: _Transforms) -> None:
        super().__init__("Winograd")
        self.transforms = transforms
        matrix = torch.tensor(transforms.of_weights, dtype=torch.float64)
        weights = torch.einsum("ia,ocab,jb->ijoc", matrix, layer.weight.double(), matrix)
        weights = weights.flatten(0, 1).float()
        self.products = Products(weights, torch.zeros(weights.shape[:2]))
        self.bias = None if layer.bias is None else torch.nn.Buffer(layer.bias.clone())

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor]:
        of_input, _, of_products = dataclasses.astuple(self.transforms)
        tile, patch = self.transforms.tile, self.transforms.patch
        batch, channels, height, width = images.shape
        down, across = map(self.transforms.count_tiles, (height, width))
        margins = (1, across * tile + 1 - width, 1, down * tile + 1 - height)
        # Inductor lays out any tensor of four dims as if dim 1 were channels, so ours have more.
        x = torch.nn.functional.pad(images, margins)[None].permute(0, 1, 3, 4, 2)
        x = _mix(of_input, [x[:, :, :, i::tile][:, :, :, :across] for i in range(patch)], dim=1)
        x = _mix(of_input, [x[:, :, :, i::tile][:, :, :, :down] for i in range(patch)], dim=1)
        x = x.reshape(patch**2, batch * down * across, channels)
        y = self.products.multiply(x).reshape(patch, patch, 1, batch, down, across, -1)
        y = _mix(of_products, y.unbind(), dim=4)
        y = _mix(of_products, y.unbind(), dim=5)  # [1, batch, down, tile, across, tile, channels]
        y = y.reshape(1, batch, down * tile, across * tile, -1)[:, :, :height, :width]
        return ((y if self.bias is None else y + self.bias).permute(0, 1, 4, 2, 3)[0],)


def _mix(matrix: _Matrix, parts: Sequence[torch.Tensor], dim: int) -> torch.Tensor:
    """The product of `matrix` and `parts`, written out so that it compiles into one loop."""
    rows = ([w * part for w, part in zip(row, parts, strict=True) if w] for row in matrix)
    return torch.stack([functools.reduce(torch.add, terms) for terms in rows], dim)
