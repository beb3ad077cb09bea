"""Models for filling, splitting, padding and waiting."""

import torch
from torch.export import Dim

from tests.models.case import BATCH, Call, Case


class Masked(Case):
    """Its width equals its example's length, so an axis of that size need not be the length."""

    dims = {**BATCH, 1: Dim("length", max=128)}
    dynamic_shapes = {"ids": dims, "mask": dims}

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 16)

    def forward(self, *, ids, mask):
        states = self.table(ids) * mask.unsqueeze(2)
        return {"states": states, "pooled": states.sum(1) / mask.sum(1, keepdim=True)}

    def call(self, rows, length=16):
        ids = torch.randint(1, 100, (rows, length))
        return Call((), {"ids": ids, "mask": torch.ones_like(ids)})


class StaticMasked(Masked):
    """One row of 16 tokens."""

    dynamic_shapes = None
    example_rows = 1


class BlockMasked(Masked):
    dims = {**BATCH, 1: 4 * Dim("blocks", min=1, max=32)}
    dynamic_shapes = {"ids": dims, "mask": dims}


class Peak(Case):
    """A pad of 0 changes its result only for negative values, and -inf never does."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", max=128)},)

    def forward(self, x):
        return x.amax(1)

    def call(self, rows, length=16):
        return Call((torch.randn(rows, length) - 5,))


class Widening(Case):
    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x.unsqueeze(1).repeat(1, 1000)

    def call(self, rows):
        return Call((torch.randn(rows),))


class Outer(Case):
    """It cannot be split, and its result grows with the square of its input."""

    dynamic_shapes = ({0: torch.export.Dim("length", max=10_000)},)

    def forward(self, x):
        return torch.outer(x, x)

    def call(self, rows):
        return Call((torch.randn(rows),))


class ConvFrom16(Case):
    """Declared for 1..64 rows, and compiled for 16..64."""

    dynamic_shapes = (BATCH,)
    example_rows = 16

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, image):
        return self.conv(image)

    def call(self, rows):
        return Call((torch.randn(rows, 3, 8, 8),))


@torch.library.custom_op("tests::wait_at_gate", mutates_args=())
def wait_at_gate(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


wait_at_gate.register_fake(lambda x: torch.empty_like(x))


class Gated(Case):
    """The identity. In the server, a first value of 42 blocks until the test opens a gate."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return wait_at_gate(x)

    def call(self, rows):
        return Call((torch.randn(rows, 4),))
