"""Models whose inputs and outputs are hard to read from a package."""

import dataclasses
from typing import NamedTuple

import torch
from torch.export import Dim

from tests.models.case import BATCH, Call, Case


@dataclasses.dataclass
class Features:
    dense: torch.Tensor
    sparse: torch.Tensor


class Pair(NamedTuple):
    left: torch.Tensor
    right: torch.Tensor


torch.export.register_dataclass(Features, serialized_type_name="tests.Features")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")

DTYPES = [
    torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64,
    torch.int8, torch.int16, torch.int32, torch.int64,
    torch.float16, torch.bfloat16, torch.float32, torch.float64,
]  # fmt: skip


class Nested(Case):
    """Every kind of container and of leaf. Its keywords are not in the order of `forward`."""

    dynamic_shapes = {
        "features": [BATCH, BATCH],
        "scale": None,
        "nothing": None,
        "pair": Pair(BATCH, BATCH),
        "unused": BATCH,
        "extras": {"größe": BATCH, "a.b": [BATCH], 'say "hi"': BATCH},
    }

    def forward(self, features, scale, nothing, pair, *, unused, extras):
        total = features.dense * scale + features.sparse
        return {
            "features": Features(total, pair.left - pair.right),
            "none": None,
            "parts": [extras["größe"] + 1, Pair(extras["a.b"][0] * 2, -extras['say "hi"'])],
            "it's ü": total.sum(1),
        }

    def call(self, rows):
        def x():
            return torch.randn(rows, 4)

        extras = {"größe": x(), "a.b": [x()], 'say "hi"': x()}
        return Call(
            (Features(x(), x()), 3, None, Pair(x(), x())), {"extras": extras, "unused": x()}
        )


class LeadingConstant(Case):
    """The package cannot say which of its three leaves is the constant."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, *, scale, x, y):
        return self.linear(x) * scale - y

    def call(self, rows):
        return Call((), {"scale": 2, "x": torch.randn(2, 4), "y": torch.randn(2, 4)})


class EveryDtype(Case):
    """A vector of each dtype, and a 0-d tensor."""

    dynamic_shapes = ([BATCH] * len(DTYPES), None)

    def forward(self, vectors, scalar):
        # Torch cannot add the wide unsigned types.
        doubled = [~x if x.dtype == torch.bool else (x.double() * 2).to(x.dtype) for x in vectors]
        return doubled, scalar * 2

    def call(self, rows):
        vectors = [(torch.randint(3, (rows,)) * 25).to(dtype) for dtype in DTYPES]
        return Call((vectors, torch.randn(())))


class Typed(Case):
    """Reverses a pair of each dtype that the Open Inference Protocol has a typed field for."""

    def forward(self, pairs):
        return [torch.stack([pair[1], pair[0]]) for pair in pairs]

    def call(self, rows):
        return Call(([torch.ones(2, dtype=dtype) for dtype in DTYPES[:9] + DTYPES[11:]],))


class Derived(Case):
    """Dims that are shared, derived and unbounded."""

    k, j = Dim("k", min=1, max=16), Dim("j", min=2, max=30)
    dynamic_shapes = (
        {**BATCH, 1: 4 * k},
        {**BATCH, 1: j},
        {**BATCH, 1: j + 1},
        {**BATCH, 1: Dim("n")},
    )

    def forward(self, quads, short, long, free):
        return quads.unflatten(1, (-1, 4)).sum(2), short + long[:, 1:], free[:, -1] * free.shape[1]

    def call(self, rows):
        return Call(tuple(torch.randn(rows, size) for size in (4 * 5, 6, 7, 9 * rows)))


class TimeMajor(Case):
    """Its batch is dim 1, and its dim 0 is a time along which it accumulates."""

    dynamic_shapes = ({0: Dim("time", max=100), 1: BATCH[0]},)

    def forward(self, x):
        return x.cumsum(0)

    def call(self, rows):
        return Call((torch.randn(7, rows, 3),))


class SizedByValue(Case):
    dynamic_shapes = (BATCH, None)

    def forward(self, x, count):
        width = count.item()
        torch._check(width >= 0)
        return x.new_ones(x.shape[0], width) * x[:, :1]

    def call(self, rows):
        return Call((torch.randn(rows, 2), torch.tensor(rows + 2)))


class Positives(Case):
    """Keeps some rows. On ones it keeps them all, and looks like any batched model."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x[x[:, 0] >= 0]

    def call(self, rows):
        return Call((torch.randn(rows, 4),))


class Strided(Case):
    """Its examples are channels-last and transposed, and the convolution narrows its batch."""

    dynamic_shapes = (BATCH, BATCH)

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, image, matrix):
        return self.conv(image), matrix.cumsum(2)

    def call(self, rows):
        image = torch.randn(rows, 3, 8, 10).contiguous(memory_format=torch.channels_last)
        return Call((image, torch.randn(rows, 5, 6).transpose(1, 2)))


class WritesToInput(Case):
    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x.mul_(2) + 1

    def call(self, rows):
        return Call((torch.randn(rows, 4),))


class Frames(Case):
    """Its output looks static at small lengths."""

    dynamic_shapes = ({**BATCH, 1: Dim("samples", min=320, max=4000)},)

    def forward(self, audio):
        return torch.nn.functional.avg_pool1d(audio.unsqueeze(1), 160, 160)

    def call(self, rows):
        return Call((torch.randn(rows, 400 + 150 * rows),))


class SecondColumn(Case):
    """It assumes a length of 2 or more, as every compiled dim does."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", min=2, max=128)},)

    def forward(self, x):
        return x[:, 1] - x[:, 0]

    def call(self, rows):
        return Call((torch.randn(rows, 5),))


class UnstatedRelation(Case):
    """Nothing in its package says that x must be as long as y."""

    dynamic_shapes = ({0: Dim.AUTO, 1: Dim.AUTO},) * 2

    def forward(self, x, y):
        return x[:, : y.shape[1]] + y

    def call(self, rows):
        return Call((torch.randn(rows, 9), torch.randn(rows, 6)))


ALL = [
    Nested,
    EveryDtype,
    Derived,
    TimeMajor,
    SizedByValue,
    Positives,
    Strided,
    WritesToInput,
    Frames,
    SecondColumn,
]
