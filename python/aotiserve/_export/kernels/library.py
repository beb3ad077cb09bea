"""Compiles the kernels, and has Inductor link them into a package."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor.cpp_builder import get_cpp_compiler
from torch._inductor.runtime.cache_dir_utils import cache_dir

from aotiserve._export.kernels.operators import C_FUNCTIONS

_HERE = Path(__file__).parent
_FLAGS = ["-std=c++20", "-O3", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-fvisibility=hidden"]
_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512vl"]
# The linker keeps the first copy of an inline function, so the plainest code comes first.
_OBJECTS = [
    ("operators.cc", [f"-I{Path(torch.__file__).with_name('include')}"]),
    *((file, isa) for isa in (_AVX2, _AVX512) for file in ("product.cc", "attention.cc")),
]


@contextlib.contextmanager
def linking(configs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Surrounds a call of the compiler, and gives the settings for it."""
    library = _build()
    shims, libraries = "aot_inductor.custom_ops_to_c_shims", "aot_inductor.custom_op_libs"
    path = ":".join(filter(None, [os.environ.get("LIBRARY_PATH"), str(library.parent)]))
    with mock.patch.dict(os.environ, {"LIBRARY_PATH": path}):
        yield configs | {
            shims: {**configs.get(shims, {}), **C_FUNCTIONS},
            libraries: [*(configs.get(libraries) or ()), f":{library.name}"],
        }


def _build() -> Path:
    """One object file, which stays in Inductor's cache."""
    compiler = get_cpp_compiler()
    texts = [x.read_text() for x in sorted(_HERE.iterdir()) if x.suffix in (".cc", ".h")]
    key = repr([texts, _FLAGS, _OBJECTS, torch.__version__, _run(compiler, "--version")])
    name = f"aotiserve-kernels-{hashlib.sha256(key.encode()).hexdigest()[:16]}.o"
    library = Path(cache_dir(), "aotiserve", name)
    if library.exists():
        return library
    library.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder, ThreadPoolExecutor() as pool:
        objects = [Path(folder, f"{i}.o") for i in range(len(_OBJECTS))]
        runs = [
            pool.submit(_run, compiler, *_FLAGS, *flags, "-c", _HERE / file, "-o", target)
            for (file, flags), target in zip(_OBJECTS, objects, strict=True)
        ]
        for run in runs:
            run.result()
        _run(compiler, "-r", "-nostdlib", *objects, "-o", Path(folder, name))
        Path(folder, name).replace(library)
    return library


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        first = next((x for x in done.stderr.splitlines() if "error" in x), "")
        raise RuntimeError(f"{command[0]} cannot compile our kernels: {first}\n{done.stderr}")
    return done.stdout
