"""The command `aotiserve`, with a script for the server and folders for torch."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import aotiserve
from tests.models.case import ROOT

RELEASES = ("2.9", "2.11", "2.16")
SERVER = f"""#!/bin/sh
export IGNORED=$(grep SigIgn /proc/$$/status | cut -f2)
exec {sys.executable} -S -c 'import json, os, sys
print(json.dumps({{"argv": sys.argv[1:], **os.environ}}))' "$@"
"""


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def install_torch(site, version, cuda=None):
    write(site / "torch/__init__.py", "raise AssertionError('torch was imported')")
    write(site / "torch/version.py", f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n")
    if cuda:
        write(site / "torch/lib/libtorch_cuda.so")
        write(site / "nvidia/cudnn/lib/libcudnn.so.9")


@pytest.fixture
def site(tmp_path):
    """A site-packages with our wheel in it."""
    folder = tmp_path / "site packages"
    server = shutil.copytree(Path(aotiserve.__file__).parent, folder / "aotiserve") / "_server"
    write(server / "libexec/aotiserve", SERVER).chmod(0o755)
    write(server / "lib/libstdc++.so.6", "GLIBCXX_3.4.9 GLIBCXX_3.4.999")
    for release in RELEASES:
        write(server / f"libexec/torch-{release}-cpu.so")
        write(server / f"libexec/torch-{release}-cuda.so")
    return folder


def launch(site, *argv, **env):
    """With -S, neither gRPC nor numpy can be imported."""
    script = "import sys; from aotiserve._launcher import main; sys.exit(main())"
    return subprocess.run(
        [sys.executable, "-S", "-c", script, *argv],
        env={"PYTHONPATH": str(site), "PATH": os.defpath, **env},
        cwd=site,
        capture_output=True,
        text=True,
    )


def served(done):
    """The arguments and the environment that the server got."""
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("version", "cuda", "backend"),
    [
        ("2.16.0+cu132", "13.2", "torch-2.16-cuda.so"),
        ("2.11.0+cu126", "12.6", "torch-2.11-cuda.so"),
        ("2.11.0+cpu", None, "torch-2.11-cpu.so"),
        ("2.16.1", None, "torch-2.16-cpu.so"),
        ("2.16.0+rocm7.2", None, "torch-2.16-cpu.so"),
        ("2.16.0+cu140", "14.0", "torch-2.16-cpu.so"),
    ],
)
def test_the_backend_fits_the_release_and_the_build_of_torch(site, version, cuda, backend):
    install_torch(site, version, cuda)
    server = served(launch(site, "serve", "my model.pt2"))
    assert server["argv"] == ["serve", "my model.pt2"]
    assert server["AOTISERVE_BACKEND"] == str(site / "aotiserve/_server/libexec" / backend)
    assert server["AOTISERVE_TORCH_VERSION"] == version


def test_a_wheel_without_cuda_serves_on_the_cpu_with_any_build(site):
    install_torch(site, "2.16.0+cu132", "13.2")
    (site / "aotiserve/_server/libexec/torch-2.16-cuda.so").unlink()
    assert served(launch(site, "serve"))["AOTISERVE_BACKEND"].endswith("torch-2.16-cpu.so")


@pytest.mark.parametrize("version", [None, "2.12.1+cu130", "2.1.0", "2.16.0.dev20261001+cpu"])
def test_any_other_torch_is_told_what_to_install(site, version):
    if version:
        install_torch(site, version)
    done = launch(site, "serve", "hf:org/name")
    found = f"torch {version}" if version else "no torch"
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"error: this aotiserve needs torch 2.9, 2.11 or 2.16, and found {found}. "
        f"Run `{sys.executable} -m pip install 'torch==2.16.*'`\n"
    )


@pytest.mark.parametrize("argv", [[], ["--version"], ["serve", "--help"]])
def test_help_needs_no_torch(site, argv):
    assert served(launch(site, *argv))["argv"] == argv


def test_the_client_alone_says_that_it_has_no_server(site):
    shutil.rmtree(site / "aotiserve/_server")
    done = launch(site, "serve", "model.pt2")
    assert done.returncode == 1
    assert "client, without the server" in done.stderr


def test_torchs_libraries_come_before_the_users(site):
    install_torch(site, "2.16.0+cu132", "13.2")
    ours = f"{site}/torch/lib:{site}/nvidia/cudnn/lib"
    assert served(launch(site, "serve"))["LD_LIBRARY_PATH"] == ours
    assert served(launch(site, "serve", LD_LIBRARY_PATH="/x"))["LD_LIBRARY_PATH"] == f"{ours}:/x"


def test_the_users_cxx_library_is_loaded_only_if_it_is_newer(site):
    install_torch(site, "2.16.0")
    assert "LD_PRELOAD" not in served(launch(site, "serve"))
    write(site / "aotiserve/_server/lib/libstdc++.so.6", "GLIBCXX_3.4.9")
    assert Path(served(launch(site, "serve"))["LD_PRELOAD"]).name.startswith("libstdc++.so.6")


def test_steps_run_in_this_python_unless_another_is_named(site):
    install_torch(site, "2.16.0")
    assert served(launch(site, "serve"))["AOTISERVE_PYTHON"] == sys.executable
    assert served(launch(site, "serve", AOTISERVE_PYTHON="mine"))["AOTISERVE_PYTHON"] == "mine"


def test_the_server_does_not_inherit_the_signals_that_python_ignores(site):
    install_torch(site, "2.16.0")
    ignored = int(served(launch(site, "serve"))["IGNORED"], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_export_goes_to_the_hubs_command_and_gives_its_status(site):
    write(site / "aotiserve/_hub/__init__.py")
    write(site / "aotiserve/_hub/command.py", "def main(argv): print(argv); return 3")
    done = launch(site, "export", "org/name", "out")
    assert (done.returncode, done.stdout) == (3, "['org/name', 'out']\n")


@pytest.mark.parametrize(("cuda", "backend"), [("13.2", None), (None, "torch_cpu_backend.so")])
def test_the_archives_launcher_leaves_cuda_out_if_torch_does(tmp_path, cuda, backend):
    install_torch(tmp_path, "2.16.0+local", cuda)
    write(tmp_path / "torch_version", "2.16.0")
    write(tmp_path / "libexec/aotiserve", SERVER).chmod(0o755)
    launcher = write(tmp_path / "bin/aotiserve", (ROOT / "scripts/launcher.sh").read_text())
    env = {"TORCH_ROOT": str(tmp_path / "torch"), "PATH": os.defpath}
    server = served(subprocess.run(["sh", launcher], env=env, capture_output=True, text=True))
    assert server.get("AOTISERVE_BACKEND") == (backend and f"{tmp_path}/libexec/{backend}")
