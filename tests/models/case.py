"""A model that knows how it is exported and called."""

import ast
import functools
import hashlib
import inspect
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotiserve" / "models"
BATCH = {0: torch.export.Dim("batch", min=1, max=64)}


class Call(NamedTuple):
    args: tuple = ()
    kwargs: dict = {}


class Case(torch.nn.Module):
    """Subclasses define `forward`, and `call(rows)` for random arguments."""

    dynamic_shapes = None
    example_rows = 4
    inductor_configs = {}
    suffix = ".pt2"
    sources = ()  # Files that the package depends on, beside its classes.

    def program(self, device):
        example = pytree.tree_map_only(
            torch.Tensor, lambda x: x.to(device), self.call(self.example_rows)
        )
        return torch.export.export(self.to(device), *example, dynamic_shapes=self.dynamic_shapes)

    def export(self, path, device):
        torch._inductor.aoti_compile_and_package(
            self.program(device), package_path=path, inductor_configs=dict(self.inductor_configs)
        )


def build(case):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return case().eval()


eager = functools.cache(build)


def expected(case, call):
    """What eager PyTorch gives. The arguments stay as they are, whatever the model does."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, call)
    with torch.no_grad():
        return eager(case)(*args, **kwargs)


def export(case, path, device):
    with torch.no_grad():
        build(case).export(str(path), device)


@functools.cache
def package(case, device="cpu", torch_version=None):
    """The package of `case`, exported unless it is cached. `torch_version` picks another torch."""
    classes = [c for c in case.__mro__ if c not in torch.nn.Module.__mro__]
    definition = [ast.dump(ast.parse(inspect.getsource(c))) for c in classes]
    definition += [(ROOT / file).read_text() for file in case.sources]
    hardware = torch.cuda.get_device_name() if device == "cuda" else _cpu_flags()
    key = repr([definition, torch_version or torch.__version__, hardware])
    path = CACHE / f"{case.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:12]}{case.suffix}"
    if path.exists():
        return path

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        draft = Path(folder, path.name)
        if torch_version is None:
            export(case, draft, device)
        else:
            _export_with(torch_version, case, draft)
        draft.rename(path)
    return path


@functools.cache
def operator_library(source):
    """Compiles a file of this folder into a library for `op_libraries`, unless it is cached."""
    source = Path(__file__).with_name(source)
    key = hashlib.sha256(source.read_bytes() + torch.__version__.encode()).hexdigest()[:12]
    path = CACHE / f"{source.stem} {key}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        include = Path(torch.__file__).with_name("include")
        flags = [
            f"-I{include}",
            f"-I{include}/torch/csrc/api/include",
            "-std=c++20",
            "-shared",
            "-fPIC",
        ]
        subprocess.run(["g++", source, *flags, "-o", f"{path}.draft"], check=True)
        Path(f"{path}.draft").rename(path)
    return str(path)


def _cpu_flags():
    return next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "flags" in line)


def _export_with(torch_version, case, path):
    install = [ROOT / "scripts/environment.sh", "python", torch_version]
    environment = subprocess.check_output(install, text=True).strip()
    script = (
        f"import sys, {case.__module__} as models, {__name__} as case\n"
        f"case.export(models.{case.__name__}, sys.argv[1], 'cpu')"
    )
    subprocess.run(
        [f"{environment}/bin/python", "-c", script, path],
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/build/python"},
        check=True,
    )
