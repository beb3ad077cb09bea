"""Small models, put together at random from pieces that do and do not mix rows or see padding."""

import functools
import random

import torch
from torch import nn
from torch.export import Dim

from tests.models.case import Call, Case

IDS, WIDTH, LONGEST = 300, 4, 40
RARE = 1e12  # No probe has a value this large.


def hide(x, mask, value):
    return x.masked_fill(mask[..., None] == 0, value)


def count(x, axis):
    return torch.arange(x.shape[axis], dtype=x.dtype)


# Each piece is harmless, or else it may change an answer in a batch.
# From [rows, length, width] and the mask to the same shape:
ALONG_LENGTH = {
    "tanh": (True, lambda x, mask: x.tanh()),
    "running sum": (True, lambda x, mask: x.cumsum(1)),
    "positions": (True, lambda x, mask: x + count(x, 1)[:, None] / 10),
    "masked softmax": (True, lambda x, mask: hide(x, mask, -torch.inf).softmax(1)),
    "softmax": (False, lambda x, mask: x.softmax(1)),
    "reversed sum": (False, lambda x, mask: x.flip(1).cumsum(1).flip(1)),
    "centred": (False, lambda x, mask: x - x.mean(1, keepdim=True)),
}
# To [rows, width]:
POOLINGS = {
    "first": (True, lambda x, mask: x[:, 0]),
    "masked sum": (True, lambda x, mask: hide(x, mask, 0).sum(1)),
    "masked mean": (True, lambda x, mask: hide(x, mask, 0).sum(1) / mask.sum(1, keepdim=True)),
    "masked max": (True, lambda x, mask: hide(x, mask, -torch.inf).amax(1)),
    "masked top": (True, lambda x, mask: hide(x, mask, -torch.inf).topk(1, 1).values[:, 0]),
    "last": (False, lambda x, mask: x[:, -1]),
    "mean": (False, lambda x, mask: x.mean(1)),
    "max over zeros": (False, lambda x, mask: hide(x, mask, 0).amax(1)),
    "max that a pad rarely wins": (False, lambda x, mask: hide(x + 3, mask, 0).amax(1)),
    "top that a pad rarely wins": (
        False,
        lambda x, mask: hide(x, mask, -3).topk(1, 1).values[:, 0],
    ),
    "sort that a pad rarely wins": (False, lambda x, mask: hide(x, mask, 3).sort(1).values[:, 0]),
}
# From [rows, width] to the same shape:
ACROSS_ROWS = {
    "nothing": (True, lambda x: x),
    "softmax of a row": (True, lambda x: x.softmax(1)),
    "scaled": (True, lambda x: x * 1000),
    "rare in a row": (True, lambda x: x + (x > RARE).any(1, keepdim=True)),
    "relu": (True, lambda x: x.relu()),
    "batch mean": (False, lambda x: x - x.mean(0) / 1000),
    "next row": (False, lambda x: x + x.roll(1, 0)),
    "position": (False, lambda x: x + count(x, 0)[:, None] / 10),
    "late position": (False, lambda x: x + (count(x, 0)[:, None] > 5)),
    "batch size": (False, lambda x: x / x.shape[0]),
    "floor below the peak": (False, lambda x: torch.maximum(x, x.max() - 30)),
    "rare sum": (False, lambda x: x + (x > RARE).sum()),
    "rare column": (False, lambda x: torch.where((x > RARE).any(0), -x, x)),
    "rare peak": (False, lambda x: x / x.max().clamp(min=RARE) * RARE),
    "rare branch": (False, lambda x: torch.cond((x > RARE).any(), torch.neg, torch.clone, (x,))),
}


class RandomModel(Case):
    """A subclass gives the `seed`."""

    inductor_configs = {"aot_inductor.compile_wrapper_opt_level": "O0"}
    sources = ("tests/models/random_models.py",)

    def __init__(self):
        super().__init__()
        chance = random.Random(self.seed)

        def pick(pieces):
            harmless = chance.random() < 0.7
            return chance.choice([name for name in pieces if pieces[name][0] == harmless])

        self.along, self.pooling, self.across = map(pick, (ALONG_LENGTH, POOLINGS, ACROSS_ROWS))
        self.takes_ids, self.declares_range = chance.random() < 0.5, chance.random() < 0.5
        self.time_major = chance.random() < 0.25
        self.banned = chance.choice([0, 0, 1, 3])  # Scores of -1e9.
        self.dtype = chance.choice([torch.float32] * 4 + [torch.float64])
        dims = [Dim("batch", max=16), Dim("length", max=LONGEST)]
        if chance.random() < 0.3:
            dims = [Dim.AUTO] * 2
        dims = dict(enumerate(dims[:: -1 if self.time_major else 1]))
        self.dynamic_shapes = {"x": dims, "mask": dims}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            self.table = nn.Embedding(IDS, WIDTH, padding_idx=0, dtype=self.dtype)

    def extra_repr(self):
        return repr({key: value for key, value in vars(self).items() if not key.startswith("_")})

    @property
    def rows_are_independent(self):
        return ACROSS_ROWS[self.across][0]

    @property
    def ignores_padding(self):
        return ALONG_LENGTH[self.along][0] and POOLINGS[self.pooling][0]

    def forward(self, *, x, mask):
        if self.time_major:
            x, mask = x.transpose(0, 1), mask.transpose(0, 1)
        x = ALONG_LENGTH[self.along][1](self.table(x) if self.takes_ids else x, mask)
        scores = ACROSS_ROWS[self.across][1](POOLINGS[self.pooling][1](x, mask))
        return scores.masked_fill(torch.arange(WIDTH) < self.banned, -1e9)

    def call(self, rows, length=7, scale=1):
        shape = (length, rows) if self.time_major else (rows, length)
        if self.takes_ids:
            x = torch.randint(1, IDS, shape)
        else:
            x = torch.randn(*shape, WIDTH, dtype=self.dtype) * scale
        return Call((), {"x": x, "mask": torch.ones(shape, dtype=torch.bool)})


@functools.cache
def random_model(seed):
    return type(f"Random{seed}", (RandomModel,), {"seed": seed})
