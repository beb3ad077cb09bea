"""Each way to install, used where the checkout cannot be seen."""

import contextlib
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.e2e.harness import BINARY, Server, entry, write_manifest
from tests.e2e.outside import assert_serves, call, hiding
from tests.models.case import ROOT, package
from tests.models.faults import Lookup

pytestmark = [pytest.mark.slow, pytest.mark.install]
HIDDEN = hiding(ROOT)
COMPILERS = ("cc", "*gcc", "*g++", "nvcc")
STEP_INPUTS = {"image": "bytes", "text": "string"}
STEP = """
import io, numpy, PIL.Image, tokenizers

def measure(image, text):
    pixels = PIL.Image.open(io.BytesIO(image[0])).convert("L")
    words = tokenizers.pre_tokenizers.Whitespace().pre_tokenize_str(text[0])
    return {"sizes": numpy.array([*pixels.size, len(words)])}
"""


def test_cmake_installs_a_working_program(tmp_path):
    call("cmake", "--install", Path(BINARY).resolve().parent, "--prefix", tmp_path)
    assert_serves([*HIDDEN, tmp_path / "bin/aotiserve"], tmp_path)


def test_the_archive_needs_only_torch(tmp_path):
    archive = call(sys.executable, ROOT / "scripts/package.py", "test", BINARY).split(":")[0]
    shutil.unpack_archive(ROOT / archive, tmp_path, filter="tar")
    (ROOT / archive).unlink()
    env = {"TORCH_ROOT": str(Path(torch.__file__).resolve().parent)}
    assert_serves([*HIDDEN, tmp_path / "aotiserve/bin/aotiserve"], tmp_path, env=env)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_a_working_client(serve, tmp_path, source):
    call(Path(sys.executable).resolve(), "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    wanted = f"git+{ROOT.as_uri()}#subdirectory=python"
    if source == "wheel":
        call("uv", "build", "--python", python, "--out-dir", tmp_path, ROOT / "python")
        (wanted,) = tmp_path.glob("*.whl")
    call(python, "-m", "pip", "install", wanted)
    script = (
        "import sys, aotiserve, numpy\n"
        "print(aotiserve.Client(sys.argv[1]).model('Lookup')(numpy.ones((3, 32), 'i8')).shape[0])"
    )
    assert call(*HIDDEN, python, "-c", script, serve(entry(Lookup)).address) == "3\n"
    assert not (tmp_path / "venv/bin/aotiserve").exists()  # It would hide an installed server.


def images(variable):
    unset = pytest.mark.skip(reason=f"{variable} names no image of buildah's")
    return os.environ.get(variable, "").split() or [pytest.param(None, marks=unset)]


@contextlib.contextmanager
def container_of(image):
    """Its root folder, and the command that runs its entry point there with that root read-only."""
    config = json.loads(call("buildah", "inspect", "--type=image", image))["OCIv1"]["config"]
    container = call("buildah", "from", "--pull-never", image).strip()
    try:
        root = Path(call("buildah", "mount", container).strip())
        (root / "models").mkdir()
        enter = (
            'mount --bind -o ro "$0" "$0" && mount -t proc none "$0/proc" && '
            'mount --rbind /dev "$0/dev" && mount -t tmpfs none "$0/var/cache/aotiserve" && '
            f'exec chroot --userspec={config["User"]} "$0" "$@"'
        )
        program = ["unshare", "--mount", "sh", "-c", enter, root, "env", "-i", *config["Env"]]
        yield root, program + config["Entrypoint"]
    finally:
        call("buildah", "rm", container)


def programs(root, *patterns):
    return [file for pattern in patterns for file in root.glob(f"**/bin/{pattern}")]


def assert_confined(server):
    process = Path(f"/proc/{server.process.pid}")
    assert "Uid:\t65532\t" in (process / "status").read_text()
    assert os.statvfs(process / "root").f_flag & os.ST_RDONLY


@pytest.mark.parametrize("image", images("IMAGES"))
def test_the_image_serves_as_its_own_user_with_a_read_only_root_and_no_compiler(image):
    with container_of(image) as (root, program):
        assert not programs(root, *COMPILERS, "python*")
        shutil.copy(package(Lookup), root / "models/Lookup.pt2")
        with Server("/models", "--host=127.0.0.1", program=program) as server:
            server.assert_matches_eager(Lookup)
            assert_confined(server)
            assert server.reload()


@pytest.mark.parametrize("image", images("PYTHON_IMAGES"))
def test_the_image_with_python_runs_a_step_that_decodes_and_tokenizes(image):
    step = {
        "name": "measure",
        "python": "steps.py:measure",
        "inputs": {name: {"dtype": dtype, "shape": [1]} for name, dtype in STEP_INPUTS.items()},
        "outputs": {"sizes": {"dtype": "int64", "shape": [3]}},
    }
    Image.new("RGB", (5, 7)).save(jpeg := io.BytesIO(), "JPEG")
    with container_of(image) as (root, program):
        assert not programs(root, *COMPILERS)
        shutil.copy(package(Lookup), root / "models/Lookup.pt2")
        (root / "models/steps.py").write_text(STEP)
        write_manifest(root / "models", step, {"name": "Lookup", "path": "Lookup.pt2"})
        with Server("/models/manifest.yaml", "--host=127.0.0.1", program=program) as server:
            server.assert_matches_eager(Lookup)
            reply = server.model("measure")(
                image=np.array([jpeg.getvalue()], object), text=np.array(["two words"], object)
            )
            assert reply["sizes"].tolist() == [5, 7, 2]
            assert_confined(server)
