"""Models whose state goes from one step to the next."""

import torch
from torch import nn, randint, randn

from tests.models.case import BATCH, Call
from tests.models.faults import misbehave
from tests.models.kinds import Quick
from tests.models.lengths import wait_at_gate


class Listener(Quick):
    """Its state is a pair of [layers, batch, width], as an LSTM has it."""

    dynamic_shapes = {"x": BATCH, "state": ({1: BATCH[0]}, {1: BATCH[0]})}

    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(3, 5)

    def forward(self, *, x, state):
        h, c = self.cell(x, (state[0][0], state[1][0]))
        return {"h": h[None], "y": h * 2, "c": c[None]}

    def call(self, rows):
        return Call((), {"x": randn(rows, 3), "state": (randn(1, rows, 5), randn(1, rows, 5))})


class FragileSum(Quick):
    """It adds up its steps. Their values can make it fail, or wait at the gate."""

    dynamic_shapes = (BATCH, BATCH)

    def forward(self, x, total):
        total = total + wait_at_gate(misbehave(x))
        return total * 1, total

    def call(self, rows):
        return Call((randn(rows, 4), randn(rows, 4)))


class Controlled(Quick):
    """It takes Triton's control inputs, and gives them back beside a sum."""

    dynamic_shapes = (BATCH,) * 6

    def forward(self, x, start, end, ready, number, total):
        controls = torch.cat([start.long(), end.long(), ready.long(), number], 1)
        return total + x, controls, total + x

    def call(self, rows):
        start, end, ready = (torch.ones(rows, 1, dtype=t) for t in (torch.int32, torch.bool, None))
        return Call((randn(rows, 2), start, end, ready, randint(9, (rows, 1)), randn(rows, 2)))
