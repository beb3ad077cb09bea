"""Models for the export helper's optimisations, and archives with variants."""

import torch
import torch._inductor.package
from torch.export import Dim

from tests.models.case import BATCH, Call, Case, HelperCase


class Convolutions(HelperCase):
    """Its first layer suits Winograd's method, at a size that is no multiple of a tile."""

    dynamic_shapes = (BATCH,)
    options = {"variants": [{"batch": 1}]}

    def __init__(self):
        super().__init__()
        self.first = torch.nn.Conv2d(64, 64, 3, padding=1)
        self.second = torch.nn.Conv2d(64, 256, 3, stride=4)

    def forward(self, images):
        return self.second(self.first(images).relu()).mean((2, 3))

    def call(self, rows):
        return Call((torch.randn(rows, 64, 14, 17),))


class Quick(HelperCase):
    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 32)

    def forward(self, x):
        return self.linear(x)

    def call(self, rows):
        return Call((torch.randn(rows, 32),))


class Int8Tokens(HelperCase):
    """One feature is far larger than the others, as in real transformers."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", max=32)},)
    options = {"precision": "int8"}

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (torch.nn.Linear(64, 64) for _ in range(3))
        self.register_buffer("outlier", 300 * torch.eye(64)[0])
        self.gate.weight.data[:, 0] = self.up.weight.data[:, 0] = 0

    def forward(self, x):
        x = x + self.outlier
        return self.down(self.gate(x).sigmoid() * self.up(x))

    def call(self, rows, length=5):
        return Call((torch.randn(rows, length, 64),))


class WideVariant(HelperCase):
    """Its variant leaves a dim dynamic."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", max=32)},)
    options = {"variants": [{"batch": 1}], "optimize": False}

    def forward(self, x):
        return x + 1

    def call(self, rows, length=5):
        return Call((torch.randn(rows, length),))


class TellingVariant(Case):
    """Its variant for one row adds `mark`, so that a reply tells which of the two has run."""

    dynamic_shapes = (BATCH,)
    mark = 2**-16

    def forward(self, x):
        return x + (0 if isinstance(x.shape[0], torch.SymInt) else self.mark)

    def call(self, rows):
        return Call((torch.ones(rows, 2),))

    def export(self, path, device):
        programs = {
            "model": self.program(device),
            "aotiserve-variant-1": torch.export.export(self, *self.call(1)),
        }
        options = {"aot_inductor.package": True}
        files = {
            name: torch._inductor.aot_compile(one.module(), *one.example_inputs, options=options)
            for name, one in programs.items()
        }
        torch._inductor.package.package_aoti(path, files)
