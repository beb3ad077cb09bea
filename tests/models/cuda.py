"""Models for the CUDA path. tests/stand_in/kernels.cc has their kernels, found by name."""

import torch
from torch.export import Dim

from aotiserve._export import known_answers
from tests.models.case import BATCH, Call, Case

LENGTH = Dim("length", min=2, max=64)


class Sinh(Case):
    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x.sinh()

    def call(self, rows):
        return Call((torch.randn(rows, 8),))


class Unbounded(Sinh):
    """A request may be far larger than any that it was warmed up for."""

    dynamic_shapes = ({0: torch.export.Dim("rows")},)


class Dense(Case):
    """Weights, both of cuBLAS's APIs, and a kernel of its own."""

    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(16, 32, bias=False)
        self.second = torch.nn.Linear(32, 16)

    def forward(self, x):
        return self.second(self.first(x).atan())

    def call(self, rows):
        return Call((torch.randn(rows, 16),))


class Step(Case):
    """At a length of 1 it reads past its input. It has one row, so no other row shows that."""

    dynamic_shapes = ({1: LENGTH},)
    example_rows = 1

    def forward(self, x):
        return x[:, 1] - x[:, 0]

    def call(self, rows, length=8):
        return Call((torch.randn(rows, length),))


class LastTwo(Step):
    """At a length of 1 it reads before its input."""

    def forward(self, x):
        return x[:, -1] + x[:, -2]


class InnerStep(Step):
    """It reads past a buffer of its own."""

    def forward(self, x):
        y = x.t() @ x[:, :1]
        return super().forward(y.t())


class ToCpu(Sinh):
    def forward(self, x):
        return x.sinh().to("cpu", non_blocking=True)


class UnusedDerived(Case):
    dynamic_shapes = ({0: LENGTH}, {0: LENGTH + 1})

    def forward(self, x, y):
        return x.sinh()

    def call(self, rows):
        return Call((torch.randn(rows), torch.randn(rows + 1)))


class Lengths(Case):
    """It may be padded, and its largest shape needs more than the allocator's small blocks."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", max=128)},)

    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(2, 256, bias=False)
        self.down = torch.nn.Linear(256, 2, bias=False)

    def forward(self, x):
        return self.down(self.up(x).atan())

    def call(self, rows, length=16):
        return Call((torch.randn(rows, length, 2),))


class Known(Lengths):
    """It has known answers, which the helper cannot confirm on the stand-in and so leaves out."""

    sources = (known_answers.__file__,)

    def export(self, path, device):
        examiner = known_answers.Examiner(self, None, torch.float32)
        answers = [examiner.ask(self.call(*size)) for size in known_answers.SIZES]
        super().export(path, device)
        known_answers.write(path, answers, margins={0: 0.01})


class Hungry(Case):
    """Each row needs 4 MiB of device memory on its way."""

    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.up = torch.nn.Parameter(torch.rand(2, 2**20) / 2**10)
        self.down = torch.nn.Parameter(torch.rand(2**20, 2) / 2**10)

    def forward(self, x):
        return x @ self.up @ self.down

    def call(self, rows):
        return Call((torch.randn(rows, 2),))


class Table(Case):
    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 4)

    def forward(self, ids):
        return self.table(ids)

    def call(self, rows):
        return Call((torch.randint(100, (rows, 32)),))


class Layouts(Case):
    """Its input is compiled channels-last, and its outputs are that input, a view and None."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return x, x.sinh().transpose(1, 3), None

    def call(self, rows):
        return Call((torch.randn(rows, 3, 4, 5).contiguous(memory_format=torch.channels_last),))


class Tally(Sinh):
    """It keeps state."""

    dynamic_shapes = None
    example_rows = 1

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 8))

    def forward(self, x):
        self.total += x
        return self.total.cosh()


class Journal(Sinh):
    """Its state has room for 8 runs, and the next one fails an assert."""

    def __init__(self):
        super().__init__()
        self.register_buffer("runs", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("pages", torch.arange(8.0))

    def forward(self, x):
        page = self.pages[self.runs]
        self.runs += 1
        return x.sinh(), page


class Spread(Case):
    """Its input decides the size of its output, which takes no device memory until it is dense."""

    def forward(self, x, n):
        size = n.item()
        torch._check(size >= 0)
        return x.sinh().expand(size, 8)

    def call(self, rows):
        return Call((torch.randn(1, 8), torch.tensor(rows)))


@torch.library.custom_op("tests::copy_to", mutates_args=())
def copy_to(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    return x.to(device, copy=True)


@torch.library.custom_op("tests::copy_after_waiting", mutates_args=())
def copy_after_waiting(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("tests::copy_unless_captured", mutates_args=())
def copy_unless_captured(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


for copy in (copy_to, copy_after_waiting, copy_unless_captured):
    copy.register_fake(lambda x, *_: torch.empty_like(x))


class NamesItsGpu(Sinh):
    """The exporting GPU's number is compiled in. copies.cc has the operators of these three."""

    def forward(self, x):
        return copy_to(x.sinh(), x.device)


class Uncapturable(Sinh):
    def forward(self, x):
        return copy_after_waiting(x.sinh())


class Unreplayable(Sinh):
    def forward(self, x):
        return copy_unless_captured(x.sinh())


class Pickled(Dense):
    """Its weights are files, and one is folded at load."""

    inductor_configs = {
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "pickle_weights",
        "aot_inductor.use_runtime_constant_folding": True,
    }

    def forward(self, x):
        return x @ self.first.weight.sinh().t()


class PickledMixed(Pickled):
    """Another stays on the CPU."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.randn(4))

    def to(self, device):
        super().to(device)
        self.scale = self.scale.cpu()
        return self

    def forward(self, x):
        return super().forward(x), self.scale * 2


class OwnGraphs(Dense):
    inductor_configs = {"aot_inductor.cudagraphs": True}


class Embedded(Sinh):
    inductor_configs = {"aot_inductor.embed_kernel_binary": True}


ALL = [
    *(Sinh, Dense, Step, InnerStep, ToCpu, UnusedDerived, Lengths, Hungry, Table, Layouts, Tally),
    *(Spread, NamesItsGpu, Uncapturable, Unreplayable, PickledMixed, Embedded, LastTwo, Journal),
    *(Unbounded, Known),
]
# Torch 2.11 has no graphs of its own, and cannot load pickled weights for two devices.
NEW_TORCH = torch.__version__ >= "2.16"
ALL.append(OwnGraphs if NEW_TORCH else Pickled)
PICKLED = PickledMixed if NEW_TORCH else Pickled
