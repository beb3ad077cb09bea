"""A model that knows how it is exported and called."""

import ast
import fcntl
import functools
import hashlib
import inspect
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

import aotiserve
from tests import stand_in

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotiserve" / "models"
BATCH = {0: torch.export.Dim("batch", min=1, max=64)}
HELPER = sorted(x for x in ROOT.glob("python/aotiserve/_export/**/*.*") if x.suffix != ".pyc")
SEEDING = threading.Lock()  # All threads draw from one generator.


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


class HelperCase(Case):
    """It is exported by aotiserve.export."""

    sources = HELPER
    options = {}

    def export(self, path, device):
        example = self.call(self.example_rows)
        samples = [call.kwargs or call.args for call in map(self.call, (2, 3, 5))]
        shapes = self.dynamic_shapes
        aotiserve.export(
            self, path, *example, dynamic_shapes=shapes, samples=samples, **self.options
        )


def has_bfloat16():
    return "avx512_bf16" in _cpu_flags() or "amx_bf16" in _cpu_flags()


def build(case):
    with SEEDING, torch.random.fork_rng(devices=[]):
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
    path = _cached_path(case, device, torch_version)
    if not path.exists():
        if torch_version is None and (device == "cpu" or not stand_in.NEEDED):
            _export_to_cache(case, path, device)
        else:
            _export_in_child([case], device, torch_version)
    return path


def export_all(cases, device):
    """Fills the cache on every core. Test processes that call it at once take turns."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock, ThreadPoolExecutor(len(cases)) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        missing = [case for case in cases if not _cached_path(case, device).exists()]
        shares = min(len(os.sched_getaffinity(0)), len(missing))
        list(pool.map(lambda i: _export_in_child(missing[i::shares], device), range(shares)))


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
        draft = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", source, *flags, "-o", draft], check=True)
        draft.rename(path)
    return str(path)


def _cpu_flags():
    return next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "flags" in line)


def _cached_path(case, device, torch_version=None):
    classes = [c for c in case.__mro__ if c not in torch.nn.Module.__mro__]
    classes = [c for c in classes if "seed" not in vars(c)]  # Its name holds all that it adds.
    definition = [ast.dump(ast.parse(inspect.getsource(c))) for c in classes]
    definition += [(ROOT / file).read_text() for file in case.sources]
    hardware = _cpu_flags()
    if device != "cpu":
        hardware += device + (stand_in.NAME if stand_in.NEEDED else torch.cuda.get_device_name())
    key = repr([definition, torch_version or torch.__version__, hardware])
    return CACHE / f"{case.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:12]}{case.suffix}"


def _export_to_cache(case, path, device):
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        export(case, draft := Path(folder, Path(path).name), device)
        draft.rename(path)


def _export_in_child(cases, device, torch_version=None):
    python = sys.executable
    if torch_version is not None:
        install = [ROOT / "scripts/environment.sh", "python", torch_version]
        python = subprocess.check_output(install, text=True).strip() + "/bin/python"
    script = [f"import {__name__} as case"]
    for case in cases:
        path = str(_cached_path(case, device, torch_version))
        script.append(f"from {case.__module__} import {case.__name__} as model")
        script.append(f"case._export_to_cache(model, {path!r}, {device!r})")
    env = {"PYTHONPATH": f"{ROOT}:{Path(aotiserve.__file__).parents[1]}"}
    if device != "cpu":
        env |= stand_in.export_environment() | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    subprocess.run([python, "-c", "\n".join(script)], env=os.environ | env, check=True)
