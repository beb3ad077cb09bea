"""Starting, health and limits."""

import os
import shutil
import signal

import pytest
import torch

from tests.e2e.harness import Server, entry, refusal, run, write_manifest
from tests.models.basic import Mlp, SinCos
from tests.models.case import package
from tests.models.signatures import Derived


@pytest.fixture
def stalled(tmp_path):
    """A server whose load never ends, since its operator library is a pipe with no writer."""
    os.mkfifo(tmp_path / "pipe.so")
    server = Server(write_manifest(tmp_path, entry(Mlp, op_libraries=["pipe.so"])))
    yield server
    server.stop()


def test_while_models_load_it_is_alive_and_not_ready(stalled):
    assert stalled.health() == (True, False)
    assert refusal(stalled.model(Mlp)) == "UNAVAILABLE: Mlp: the model is still loading"
    assert stalled.metric("model_ready", Mlp) == 0


def test_a_signal_ends_a_load(stalled):
    assert stalled.stop() == 0


def test_once_models_have_loaded_it_is_ready(serve):
    server = serve(entry(Mlp))
    assert server.health() == (True, True)


def test_unpacked_files_go_with_the_server_or_with_the_next_one(tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    killed = Server(package(Mlp), env=env)
    killed.wait_for_log("ready")
    killed.stop(signal.SIGKILL)
    (left_behind,) = tmp_path.iterdir()
    with Server(package(Mlp), env=env):
        assert not left_behind.exists()
    assert not list(tmp_path.iterdir())


def test_a_package_is_served_under_its_file_name(tmp_path):
    with Server(shutil.copy(package(Mlp), tmp_path / "Mlp.pt2")) as server:
        server.assert_matches_eager(Mlp)


def test_a_lone_package_can_be_given_a_name(tmp_path):
    shutil.copy(package(Mlp), tmp_path / "model.pt2")
    with Server(tmp_path, "--model-name=Mlp") as server:
        server.assert_matches_eager(Mlp)


def test_a_folder_is_served_with_each_of_its_packages(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    for case in (Mlp, SinCos):
        (folder / f"{case.__name__}.pt2").symlink_to(package(case))
    with Server(folder) as server:
        assert [model.name for model in server.client.models()] == ["Mlp", "SinCos"]
        server.assert_matches_eager(SinCos)


def test_a_model_that_cannot_load_ends_the_server_unless_it_is_skipped(serve, tmp_path):
    models = [{"name": "gone", "path": "gone.pt2"}, entry(Mlp)]
    done = run("serve", write_manifest(tmp_path, *models), "--grpc-port=0", "--metrics-port=0")
    assert done.returncode == 1
    assert f"gone: {tmp_path}/gone.pt2: No such file" in done.stderr

    server = serve(*models, flags=["--skip-failed"])
    server.assert_matches_eager(Mlp)
    assert refusal(server.model("gone")).startswith("UNAVAILABLE")


def test_a_port_in_use_is_an_error(serve):
    port = serve(entry(Mlp)).address.split(":")[1]
    done = run("serve", package(Mlp), "--grpc-port", port, "--metrics-port=0")
    assert done.returncode == 1
    assert "pick a free port with --grpc-port" in done.stderr


@pytest.mark.parametrize(
    ("flags", "limit"), [([], 64 << 20), (["--max-message-size=1MiB"], 1 << 20)]
)
def test_messages_are_limited_in_size(serve, flags, limit):
    model = serve(entry(Derived), flags=flags).model(Derived)
    small = [torch.ones(1, 4), torch.ones(1, 1), torch.ones(1, 2)]
    assert model(*small, torch.zeros(1, limit // 4 - 100))[2] == 0
    assert refusal(model, *small, torch.zeros(1, limit // 4)).startswith("RESOURCE_EXHAUSTED")


def test_check_reports_every_problem_in_one_run(tmp_path):
    manifest = tmp_path / "manifest.yaml"
    manifest.write_text(
        "models:\n"
        f"  - {{name: good, path: {package(Mlp)}}}\n"
        "  - {name: typo, path: x.pt2, instance: 2}\n"
        "  - {name: gone, path: gone.pt2}\n"
    )
    done = run("check", manifest)
    assert done.returncode == 1
    assert done.stdout.startswith("ok: good: 1 instance on cpu")
    typo, gone = done.stderr.splitlines()
    assert typo == f'error: {manifest}:3: unknown key "instance"; did you mean "instances"?'
    assert gone.startswith("error: gone: ")
