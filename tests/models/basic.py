"""Small models that other servers have tripped over."""

import torch
from torch.export import Dim

from examples.mlp import MLP
from tests.models.case import BATCH, Call, Case


class Mlp(MLP, Case):
    """Six parameters and one input."""

    dynamic_shapes = (BATCH,)

    def call(self, rows):
        return Call((torch.randn(rows, 500),))


class Retrained(Mlp):
    """The same call, with other answers."""

    def __init__(self):
        super().__init__()
        torch.nn.init.ones_(self.out.bias)


class SinCos(Case):
    """Two inputs of a static shape."""

    example_rows = 32

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 10)

    def forward(self, x, y):
        return self.linear(torch.sin(x) + torch.cos(y))

    def call(self, rows):
        return Call((torch.randn(rows, 64), torch.randn(rows, 64)))


class Gather(Case):
    """Its values are integers that a double cannot hold."""

    dynamic_shapes = (BATCH, BATCH)

    def forward(self, values, index):
        return torch.gather(values, 1, index)

    def call(self, rows):
        return Call((2**62 + torch.randint(1000, (rows, 8)), torch.randint(8, (rows, 3))))


class Expand(Case):
    """Expands to sizes that are known only at run time, and returns one of them."""

    dynamic_shapes = (BATCH, {**BATCH, 1: Dim("width", max=100)})

    def forward(self, column, like):
        return column.expand(like.shape), like.shape[1]

    def call(self, rows):
        return Call((torch.randn(rows, 1), torch.randn(rows, rows + 3)))


class Aliases(Case):
    """Its outputs share memory with each other and with its input."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        doubled = x * 2
        return doubled, doubled, x, doubled.transpose(1, 2), x.transpose(1, 2)

    def call(self, rows):
        return Call((torch.randn(rows, 3, 5),))


ALL = [Mlp, SinCos, Gather, Expand, Aliases]
