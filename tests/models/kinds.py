"""Small forms of what search, recommendation, speech and graph teams export."""

import torch
from torch import nn, randint, randn
from torch.export import Dim

from tests.models.case import BATCH, Call, Case


class Quick(Case):
    inductor_configs = {"aot_inductor.compile_wrapper_opt_level": "O0"}


class Ranker(Quick):
    """A pad scores 0. That beats only item 777, whose score alone is negative."""

    dynamic_shapes = {"items": {**BATCH, 1: Dim("length", min=2, max=64)}}

    def __init__(self):
        super().__init__()
        self.scores = nn.Embedding(1000, 1, padding_idx=0)
        with torch.no_grad():
            self.scores.weight.abs_()[777] = -1

    def forward(self, *, items):
        return self.scores(items).squeeze(2).topk(2, 1).values

    def call(self, rows, length=8):
        return Call((), {"items": randint(1, 1000, (rows, length))})


class TwoTowers(Quick):
    """Under Dim.AUTO nothing says that its inputs have the same rows, or the same length."""

    dims = {0: Dim.AUTO, 1: Dim.AUTO}
    dynamic_shapes = {"query": dims, "weights": dims, "item": {0: Dim.AUTO}}

    def forward(self, *, query, weights, item):
        rows, length = (torch.arange(size) for size in query.shape)
        return (query * weights[rows[:, None], length]).sum(1), item * 2

    def call(self, rows, length=6, items=None):
        query, weights = randn(2, rows, length)
        return Call(
            (),
            {"query": query.clone(), "weights": weights.clone(), "item": randn(items or rows, 3)},
        )


class Decoder(Quick):
    """Its cache is [layers, batch, past, width], and starts empty."""

    past = Dim("past", max=63)
    dynamic_shapes = {"cache": {1: BATCH[0], 2: past}, "x": BATCH}

    def forward(self, *, cache, x):
        grown = torch.cat([cache, x[None, :, None].expand(2, -1, 1, -1)], 2)
        return {"y": x + cache.sum((0, 2)), "cache": grown}

    def call(self, rows, past=5):
        return Call((), {"cache": randn(2, rows, past, 3), "x": randn(rows, 3)})


class Bags(Quick):
    """Two jagged features: one with weights, and one whose last offset ends its last row."""

    clicks = {0: Dim("clicks", max=40)}
    dynamic_shapes = {
        "clicks": clicks,
        "weights": clicks,
        "click_starts": BATCH,
        "tags": {0: Dim("tags", max=4096)},
        "tag_starts": {0: BATCH[0] + 1},
    }

    def __init__(self):
        super().__init__()
        self.clicked = nn.EmbeddingBag(100, 4, mode="sum")
        self.tagged = nn.EmbeddingBag(100, 4, mode="mean", include_last_offset=True)

    def forward(self, *, clicks, weights, click_starts, tags, tag_starts):
        return self.clicked(clicks, click_starts, weights) + self.tagged(tags, tag_starts)

    def call(self, rows, most_tags=3):
        clicks, tags = randint(1, 6, (rows,)), randint(min(most_tags, 1), most_tags + 1, (rows,))
        return Call((), {
            "clicks": randint(100, (int(clicks.sum()),)),
            "weights": randn(int(clicks.sum())),
            "click_starts": clicks.cumsum(0) - clicks,
            "tags": randint(100, (int(tags.sum()),)),
            "tag_starts": nn.functional.pad(tags.cumsum(0), (1, 0)),
        })  # fmt: skip


class OneBag(Quick):
    """EmbeddingBag's own call, with the ids first."""

    dynamic_shapes = ({0: Dim("ids", max=4096)}, BATCH)

    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(100, 4, mode="sum")

    def forward(self, ids, offsets):
        return self.bag(ids, offsets)

    def call(self, rows):
        return Call((randint(100, (3 * rows,)), torch.arange(rows) * 3))


class Candidates(Quick):
    """One user against many items."""

    dynamic_shapes = {"user": None, "items": BATCH}

    def forward(self, *, user, items):
        return (items * user).sum(1).sigmoid()

    def call(self, rows):
        return Call((), {"user": randn(8), "items": randn(rows, 8)})


class RareLeak(Quick):
    """A row that starts with 42 raises the next. No probe tries that, and no value lacks rows."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x + (x[:, :1] == 42).cumsum(0)

    def call(self, rows):
        return Call((randn(rows, 4),))


class RareSum(RareLeak):
    def forward(self, x):
        return x + (x[:, 0] == 42).sum()


class RareBranch(RareLeak):
    def forward(self, x):
        return torch.cond((x == 42).any(), torch.neg, torch.clone, (x,))
