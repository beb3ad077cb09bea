"""The wheel with the server, in fresh environments that see neither the checkout nor its cache."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.e2e.harness import Server, write_manifest
from tests.e2e.outside import assert_serves, call, hiding
from tests.models.case import CACHE, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.install]
HIDDEN = hiding(ROOT, CACHE.parent)
PINNED = torch.__version__.split("+")[0]
OTHERS = [version for version in os.environ.get("WHEEL_TORCH", "").split() if version != PINNED]

EXPORT = """
import json, sys, torch, aotiserve

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(50, 8), torch.nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.table(ids).mean(1))

net, ids = Net().eval(), torch.tensor([[1, 2, 3], [47, 48, 49], [7, 7, 7]])
batch = {"ids": {0: torch.export.Dim("batch", min=1, max=8)}}
aotiserve.export(net, sys.argv[1], (ids,), dynamic_shapes=batch)
print(json.dumps([ids.tolist(), net(ids).tolist()]))
"""
STEP = """
import sys, numpy

def where(x):
    return {"prefix": numpy.array([sys.prefix], dtype=object)}
"""


class Environment:
    """A virtual environment of the system's Python, since the Makefile's is in the cache."""

    def __init__(self, folder, *packages):
        self.folder, self.python = folder, folder / "bin/python"
        self.aotiserve = [*HIDDEN, folder / "bin/aotiserve"]
        call("uv", "venv", "--seed", "--python", shutil.which("python3", path=os.defpath), folder)
        if packages:
            call("uv", "pip", "install", "--python", self.python, *packages)

    def pip_install(self, wanted, **env):
        """The error, if it fails."""
        command = [self.python, "-m", "pip", "install", "--no-compile", wanted]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    def remove_cuda(self):
        """Gives torch the libraries and the version of a +cpu build, which PyPI does not have."""
        (root,) = self.folder.glob("lib/python3.*/site-packages/torch")
        # These are links to uv's cache, so they are replaced and not changed.
        library, version = root / "lib/libtorch.so", root / "version.py"
        call("patchelf", "--remove-needed", "libtorch_cuda.so", "--output", root / "new", library)
        (root / "new").replace(library)
        release = version.read_text().split("'\n")[0].split("= '")[-1].split("+")[0]
        for file in (version, *root.glob("lib/*cuda*")):
            file.unlink()
        version.write_text(f"__version__ = '{release}+cpu'\ncuda: Optional[str] = None\n")


@pytest.fixture(scope="module")
def wheel():
    (file,) = ROOT.glob("build/dist/*.whl")
    return file


@pytest.fixture
def environment(tmp_path):
    yield lambda *packages: Environment(tmp_path / "venv", *packages)
    shutil.rmtree(tmp_path / "venv")  # Torch takes gigabytes.


def backends(server):
    maps = (
        Path(f"/proc/{pid}/maps").read_text() for pid in (server.process.pid, *server.workers())
    )
    files = {Path(line).name for text in maps for line in text.splitlines()}
    return {file for file in files if file.startswith("torch-")}


@pytest.mark.parametrize("version", [PINNED, *OTHERS])
def test_the_wheel_serves_what_the_users_torch_exports(wheel, environment, tmp_path, version):
    user = environment(f"torch=={version}")
    assert user.pip_install(f"{wheel}[export]") is None
    assert f"for torch {version}+" in call(*user.aotiserve, "--version")
    printed = call(*HIDDEN, user.python, "-c", EXPORT, tmp_path / "net.pt2")
    ids, wanted = json.loads(printed.splitlines()[-1])

    def backends_that_answer():
        with Server(tmp_path / "net.pt2", program=user.aotiserve) as server:
            np.testing.assert_allclose(server.model("net")(np.array(ids)), wanted, atol=1e-5)
            return backends(server)

    release = version.rpartition(".")[0]
    assert backends_that_answer() == {f"torch-{release}-cuda.so"}
    user.remove_cuda()
    assert backends_that_answer() == {f"torch-{release}-cpu.so"}


def test_the_wheel_serves_a_newer_compilers_package_and_runs_steps(wheel, environment, tmp_path):
    user = environment(f"torch=={PINNED}")
    assert user.pip_install(wheel) is None
    assert_serves(user.aotiserve, tmp_path)

    (tmp_path / "steps.py").write_text(STEP)
    step = {
        "name": "where",
        "python": "steps.py:where",
        "inputs": {"x": {"dtype": "int64", "shape": [1]}},
        "outputs": {"prefix": {"dtype": "string", "shape": [1]}},
    }
    with Server(write_manifest(tmp_path, step), program=user.aotiserve) as server:
        assert list(server.model("where")(x=np.ones(1, "i8"))["prefix"]) == [str(user.folder)]


def test_the_wheel_brings_no_torch_and_says_what_to_install(wheel, environment):
    user = environment()
    assert user.pip_install(wheel) is None
    assert "inspect" in call(*user.aotiserve, "--help")
    done = subprocess.run([*user.aotiserve, "serve", "m.pt2"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "found no torch" in done.stderr
    assert f"pip install 'torch=={PINNED.rpartition('.')[0]}.*'" in done.stderr


def test_pip_builds_the_server_from_git_for_the_torch_that_it_finds(
    environment, tmp_path, monkeypatch
):
    version = (*OTHERS, PINNED)[0]
    for variable in ("WHEEL_TORCH", "MAKEFLAGS"):
        monkeypatch.delenv(variable, raising=False)
    user = environment(f"torch=={version}")
    assert user.pip_install(f"git+{ROOT.as_uri()}") is None
    assert f"for torch {version}+" in call(*user.aotiserve, "--version")
    call("uv", "pip", "install", "--python", user.python, f"torch=={PINNED}")
    assert_serves(user.aotiserve, tmp_path)


def test_pip_names_all_that_a_build_from_git_lacks(environment, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for program in ("bash", "flock", "git"):
        (programs / program).symlink_to(shutil.which(program))
    error = environment().pip_install(f"git+{ROOT.as_uri()}", PATH=str(programs))
    assert "make, from" in error
    assert "micromamba, from" in error
    assert "flock" not in error
    assert "#subdirectory=python" in error
