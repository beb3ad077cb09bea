"""Models that a request can make fail."""

import enum

import torch

from tests.models.case import BATCH, Call, Case


class Lookup(Case):
    """On a CPU its kernel is parallel, so an id that is too large aborts the process."""

    dynamic_shapes = (BATCH,)
    inductor_configs = {"cpp.dynamic_threads": True}

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 256)

    def forward(self, ids):
        return self.table(ids).tanh().sum(1)

    def call(self, rows):
        return Call((torch.randint(100, (rows, 32)),))


class FloatLookup(Lookup):
    """Only its kernels show that it indexes."""

    def forward(self, x):
        return super().forward(x.long())

    def call(self, rows):
        return Call((torch.rand(rows, 32) * 99,))


class TwoTables(Lookup):
    """As in BERT, most words are past the end of the table of kinds."""

    dynamic_shapes = (BATCH, BATCH)

    def __init__(self):
        super().__init__()
        self.kinds = torch.nn.Embedding(2, 256)

    def forward(self, words, kinds):
        return (self.table(words) + self.kinds(kinds)).tanh().sum(1)

    def call(self, rows):
        return Call((torch.randint(100, (rows, 32)), torch.randint(2, (rows, 32))))


class Divide(Case):
    dynamic_shapes = (BATCH, BATCH)

    def forward(self, a, b):
        return torch.div(a, b, rounding_mode="trunc")

    def call(self, rows):
        return Call((torch.randint(1000, (rows, 4)), torch.randint(1, 9, (rows, 4))))


class Count(Case):
    """Its input decides how much memory it takes."""

    def forward(self, n):
        size = n.item()
        torch._check(size >= 0)
        return torch.arange(size, device=n.device)

    def call(self, rows):
        return Call((torch.tensor(rows),))


class Fault(enum.IntEnum):
    """What each value does to misbehave.cc."""

    ABORT = 101
    SEGFAULT = 102
    DIVISION = 103
    KILL = 104
    EXIT = 105
    HANG = 106
    EXCEPTION = 107
    BROKEN_CONTEXT = 108
    NO_MEMORY = 109
    NO_MEMORY_FOR_THREE_ROWS = 110

    def call(self, rows=1):
        return Call((torch.full((rows, 4), float(self)),))


@torch.library.custom_op("tests::misbehave", mutates_args=())
def misbehave(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


misbehave.register_fake(lambda x: torch.empty_like(x))


class Fragile(Case):
    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return misbehave(x) * 2

    def call(self, rows):
        return Call((torch.randn(rows, 4),))


class FragileCounter(Fragile):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        return misbehave(x) + self.calls
