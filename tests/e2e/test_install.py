"""Each way to install, used where the checkout cannot be seen."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.e2e.harness import BINARY, Server, entry
from tests.e2e.outside import assert_serves, call, hiding
from tests.models.case import ROOT, package
from tests.models.faults import Lookup

pytestmark = [pytest.mark.slow, pytest.mark.install]
HIDDEN = hiding(ROOT)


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


@pytest.mark.skipif("IMAGES" not in os.environ, reason="IMAGES names no image of buildah's")
@pytest.mark.parametrize("image", os.environ.get("IMAGES", "none").split())
def test_the_image_serves_as_its_own_user_with_a_read_only_root_and_no_compiler(tmp_path, image):
    config = json.loads(call("buildah", "inspect", "--type=image", image))["OCIv1"]["config"]
    container = call("buildah", "from", "--pull-never", image).strip()
    try:
        root = Path(call("buildah", "mount", container).strip())
        tools = [
            f
            for name in ("cc", "*gcc", "*g++", "nvcc", "python*")
            for f in root.glob(f"**/bin/{name}")
        ]
        assert not tools
        (root / "models").mkdir()
        shutil.copy(package(Lookup), root / "models/Lookup.pt2")
        enter = (
            'mount --bind -o ro "$0" "$0" && mount -t proc none "$0/proc" && '
            'mount --rbind /dev "$0/dev" && mount -t tmpfs none "$0/var/cache/aotiserve" && '
            f'exec chroot --userspec={config["User"]} "$0" "$@"'
        )
        program = ["unshare", "--mount", "sh", "-c", enter, root, "env", "-i", *config["Env"]]
        with Server(
            "/models", "--host=127.0.0.1", program=program + config["Entrypoint"]
        ) as server:
            server.assert_matches_eager(Lookup)
            process = Path(f"/proc/{server.process.pid}")
            assert "Uid:\t65532\t" in (process / "status").read_text()
            assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
            assert server.reload()
    finally:
        call("buildah", "rm", container)
