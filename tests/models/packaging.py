"""One small model, packaged in each of the ways that torch allows."""

import shutil

import torch
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2

import aotiserve
from tests.models.case import BATCH, HELPER, Call, Case


class Plain(Case):
    dynamic_shapes = {"x": BATCH, "scale": None, "shift": BATCH}

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("view", torch.randn(4, 8)[:, ::2])

    def forward(self, x, scale, *, shift):
        return self.linear(x) @ self.view * scale + shift

    def call(self, rows):
        return Call((torch.randn(rows, 4), 2), {"shift": torch.randn(rows, 4)})

    def compile(self, device, **options):
        program = self.program(device)
        return torch._inductor.aot_compile(
            program.module(), *program.example_inputs, options=options
        )


class NoWeights(Plain):
    inductor_configs = {"aot_inductor.package_constants_in_so": False}


class PickledWeights(Plain):
    inductor_configs = {
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "pickle_weights",
    }


class WeightsBlob(Plain):
    inductor_configs = {
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "binary_blob",
    }


class TwoModels(Plain):
    """Holds "net" with its exported program, and "net2" with other weights."""

    def export(self, path, device):
        program = self.program(device)
        files = {}
        for name in ("net", "net2"):
            output = {"aot_inductor.output_path": f"{path}.{name}/{name}.so"}
            files[name] = self.compile(device, **{"aot_inductor.package": True}, **output)
            self.linear.bias.data += 1
        package_pt2(path, exported_programs={"net": program}, aoti_files=files)


class BareLibrary(Plain):
    suffix = ".so"

    def export(self, path, device):
        shutil.copy(self.compile(device), path)


@torch.library.custom_op("tests::add_one", mutates_args=())
def add_one(x: torch.Tensor) -> torch.Tensor:
    return x + 1


add_one.register_fake(lambda x: torch.empty_like(x))


class CustomOperator(Case):
    """add_one.cc defines its operator for the server."""

    dynamic_shapes = (BATCH,)

    def forward(self, x):
        return add_one(x * 2)

    def call(self, rows):
        return Call((torch.randn(rows, 4),))


class WithHelper(Case):
    dims = {0: Dim("rows", max=32), 1: Dim("length", min=2, max=50)}
    dynamic_shapes = (None, dims, dims)
    sources = HELPER

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 8)

    def forward(self, scale, ids, weights):
        return (self.table(ids) * weights.unsqueeze(2)).sum(1) * scale

    def call(self, rows):
        return Call((2, torch.randint(100, (rows, 6)), torch.randn(rows, 6)))

    def export(self, path, device):
        aotiserve.export(self, path, *self.call(4), dynamic_shapes=self.dynamic_shapes)
