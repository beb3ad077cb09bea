"""Models whose shapes allow merging, and whose behaviour may not."""

import torch

from tests.models.case import BATCH, Call, Case


class Rows(Case):
    dynamic_shapes = (BATCH,)

    def call(self, rows):
        return Call((torch.randn(rows, 4),))


class SumAcross(Rows):
    """Its rows affect each other by less than any tolerance."""

    def forward(self, x):
        return x + x.sum(0) * 1e-12


class MaxAcross(Rows):
    """A floor below the batch's peak, which ordinary neighbours never reach."""

    def forward(self, x):
        return torch.maximum(x, x.max() - 80)


class SoftmaxAcross(Rows):
    def forward(self, x):
        return x.softmax(0)


class GatherAcross(Case):
    dynamic_shapes = (BATCH, BATCH)

    def forward(self, x, index):
        return torch.gather(x, 0, index)

    def call(self, rows):
        return Call((torch.randn(rows, 4), torch.randint(rows, (rows, 4))))


class IntegerMaxAcross(Case):
    """Its kernel checks an index, and another input's largest value scales every row."""

    dynamic_shapes = (BATCH, BATCH)

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 4)

    def forward(self, ids, counts):
        return self.table(ids) + counts / counts.max()

    def call(self, rows):
        return Call((torch.randint(10, (rows,)), torch.randint(1, 256, (rows, 4))))


class ByPosition(Rows):
    def forward(self, x):
        return x + torch.arange(x.shape[0], device=x.device).unsqueeze(1)


class WithTable(Rows):
    """One output has no batch dim, though its dim 0 equals a likely probe's."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(3, 4))

    def forward(self, x):
        return x + 1, self.table * 2


class Counter(Rows):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


class Noise(Rows):
    def forward(self, x):
        return x + torch.rand_like(x)


class OffsetIds(Case):
    """Its ids start at 1000, so made-up ones fail. Its kernel is parallel, so they abort."""

    dynamic_shapes = (BATCH,)
    inductor_configs = {"cpp.threads": 2, "cpp.min_chunk_size": 1}

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 64)

    def forward(self, ids):
        return self.table(ids - 1000)

    def call(self, rows):
        return Call((torch.randint(1000, 1100, (rows, 32)),))
