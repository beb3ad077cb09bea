"""Changing what is served, while it is served."""

import hashlib
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
import tritonclient.grpc as triton

from tests.e2e.harness import PATIENCE, Server, entry, refusal, traffic, write_manifest
from tests.models.basic import Mlp, Retrained, SinCos
from tests.models.case import eager, expected, package
from tests.models.merging import Counter

CALL = eager(Mlp).call(2)
ANSWERS = {case: expected(case, CALL) for case in (Mlp, Retrained)}


def weights(server, **options):
    """Whose answer the model named "m" gives."""
    result = server.model("m", **options)(*CALL.args)
    (case,) = (c for c, answer in ANSWERS.items() if torch.allclose(result, answer, atol=1e-4))
    return case


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(package(Mlp), tmp_path / "m.pt2"))


@pytest.mark.sanitized
@pytest.mark.parametrize("isolation", ["none", "process"])
def test_swaps_under_load_lose_no_request_and_leave_nothing_behind(serve, path, isolation):
    model = {"name": "m", "path": str(path), "isolation": isolation}
    server = serve(model, env={"TMPDIR": str(path.parent)})
    with traffic(lambda: weights(server)):
        for case in (Retrained, Mlp, Retrained):
            shutil.copy(package(case), path)
            assert server.reload()
            assert weights(server) is case
    assert server.metric("model_loads_total", "m", result="ok") == 4
    assert len(list(path.parent.glob("aotiserve-*"))) == 1
    assert len(server.workers()) == (isolation == "process")
    # The first library defines C++'s unique symbols for all, so the system never unmaps it.
    mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert len(set(re.findall(r"\S+\.so \(deleted\)", mapped))) <= 1


@pytest.mark.sanitized
def test_a_replaced_model_first_answers_what_it_has_queued_unless_that_is_cancelled(busy, tmp_path):
    held = busy()
    queued, abandoned = held.send(), held.send()
    held.wait_for(2, "queue_depth")
    manifest = tmp_path / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace('"batching": {}', '"instances": 2'))
    held.server.process.send_signal(signal.SIGHUP)
    held.wait_for(2, "instances")
    assert held.send().result().outputs
    abandoned.cancel()
    held.wait_for(1, "requests_total", code="CANCELLED")
    assert not queued.done()
    held.release()
    assert queued.result().outputs


def test_what_cannot_load_leaves_the_old_model_serving_and_shows(serve, path, tmp_path):
    server = serve({"name": "m", "path": str(path)})
    manifest = tmp_path / "manifest.yaml"
    good = manifest.read_text()

    def outgrow_memory():
        os.truncate(path, 2 * int(server.metric("device_memory_total_bytes", device="cpu")))

    spoilers = {
        "m.pt2: ": lambda: os.truncate(path, path.stat().st_size // 2),
        "there is no room for its": outgrow_memory,
        "No such file": path.unlink,
        'input "input_1" is new': lambda: shutil.copy(package(SinCos), path),
        'unknown key "modles"': lambda: manifest.write_text("modles: []"),
    }
    with traffic(lambda: weights(server), callers=1):
        for complaint, spoil in spoilers.items():
            spoil()
            assert not server.reload()
            assert complaint in server.log
            assert server.health() == (True, True)
    assert server.metric("reloads_total", result="failed") == 5
    assert server.metric("model_loads_total", "m", result="failed") == 4

    manifest.write_text(good)
    shutil.copy(package(Retrained), path)
    assert server.reload()
    assert weights(server) is Retrained
    assert f"{path}, with SHA-256 {hashlib.sha256(path.read_bytes()).hexdigest()}\n" in server.log


def test_the_manifest_may_narrow_and_rename_what_is_served(serve, tmp_path):
    server = serve(entry(Mlp, name="m"))
    edits = {"dims": {"batch": [2, 8]}, "outputs": {"output_0": {"name": "y"}}}
    write_manifest(tmp_path, entry(Retrained, name="m", **edits))
    assert server.reload()
    assert weights(server) is Retrained


def test_a_model_stays_if_the_one_that_replaces_it_cannot_load(serve, tmp_path):
    server = serve(entry(Mlp), flags=["--skip-failed"])
    write_manifest(tmp_path, {"name": "next", "path": "gone.pt2"})
    assert not server.reload()
    assert server.listed() == {("Mlp", 1): "READY", ("next", 1): "FAILED"}


def test_a_version_skipped_at_the_start_fails_no_reload_until_it_has_left(serve, tmp_path):
    good, broken = entry(Mlp), entry(Mlp, version=2, path="gone.pt2")
    server = serve(good, broken, entry(SinCos), flags=["--skip-failed"])
    write_manifest(tmp_path, good, broken)
    assert server.reload()
    assert server.listed() == {("Mlp", 1): "READY", ("Mlp", 2): "FAILED"}

    write_manifest(tmp_path, good)
    assert server.reload()
    write_manifest(tmp_path, good, broken)
    assert not server.reload()


def test_a_model_is_untouched_if_its_entry_only_moves_and_its_bytes_stay(serve, tmp_path):
    path = shutil.copy(package(Counter), tmp_path / "counter.pt2")
    counter = entry(Counter, path=str(path), inputs={"input_0": {"name": "x"}})
    server = serve(counter, entry(SinCos))
    assert server.model(Counter)(x=torch.zeros(1, 4))[0, 0] == 1

    shutil.copy(package(Counter), path)
    write_manifest(tmp_path, entry(Mlp), counter, server={"max_rank": 9})
    assert server.reload()
    assert server.model(Counter)(x=torch.zeros(1, 4))[0, 0] == 2
    assert server.listed() == {("Counter", 1): "READY", ("Mlp", 1): "READY"}
    assert "SinCos" not in server.metrics()
    assert "those take a restart" in server.log


def test_versions_serve_side_by_side_and_one_stays_until_its_successor_does(serve, tmp_path):
    first, second = entry(Mlp, name="m"), entry(Retrained, name="m", version=2)
    server = serve(first)
    with traffic(lambda: weights(server), callers=1):
        write_manifest(tmp_path, second | {"path": "gone.pt2"})
        assert not server.reload()
        assert server.listed() == {("m", 1): "READY", ("m", 2): "FAILED"}

        write_manifest(tmp_path, first, second)
        assert server.reload()
        assert [weights(server, version=v) for v in (0, 1, 2)] == [Retrained, Mlp, Retrained]

        write_manifest(tmp_path, first)
        assert server.reload()
    assert refusal(server.model("m", version=2)).startswith("NOT_FOUND")


def test_watch_follows_a_config_map_s_swap_and_waits_for_a_copy_to_end(tmp_path, path):
    def publish(name, *models):
        (tmp_path / name).mkdir()
        write_manifest(tmp_path / name, *models)
        (tmp_path / "..next").symlink_to(name)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..1", entry(Retrained, name="m"))
    (tmp_path / "manifest.yaml").symlink_to("..data/manifest.yaml")
    with Server(tmp_path, "--watch") as server:
        publish("..2", {"name": "m", "path": path.name})
        server.wait_for_metric(1, "reloads_total", result="ok")
        assert weights(server) is Mlp

        whole = package(Retrained).read_bytes()
        with path.open("wb", buffering=0) as file:
            for start in range(0, len(whole), step := len(whole) // 30):
                file.write(whole[start : start + step])
                time.sleep(0.1)  # A slow download.
        server.wait_for_metric(2, "reloads_total", result="ok")
        assert weights(server) is Retrained
        assert server.metric("reloads_total", result="failed") == 0


def control_error(action, *args, **kwargs):
    with pytest.raises(triton.InferenceServerException) as error:
        action(*args, **kwargs, client_timeout=PATIENCE)
    return str(error.value)


def test_clients_may_not_load_or_unload_by_default(serve):
    with triton.InferenceServerClient(serve(entry(Mlp)).address) as client:
        for action in (client.load_model, client.unload_model):
            assert "PERMISSION_DENIED" in control_error(action, "Mlp")
        assert client.is_model_ready("Mlp")


@pytest.mark.sanitized
def test_with_model_control_clients_name_only_what_the_folder_holds(tmp_path, path):
    with (
        Server(tmp_path, "--model-control") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        client.unload_model("m")
        assert server.reload()
        assert refusal(server.model("m")) == "UNAVAILABLE: m: the model is unloaded"
        assert (server.listed(), server.health()) == ({("m", 1): "UNLOADED"}, (True, True))

        shutil.copy(package(Retrained), path)
        client.load_model("m")
        assert weights(server) is Retrained

        for name in ("new", str(path), f"../{tmp_path.name}/m", ""):
            assert "NOT_FOUND" in control_error(client.load_model, name)
        assert "NOT_FOUND" in control_error(client.unload_model, "new")
        assert '"config" is not supported' in control_error(client.load_model, "m", config="{}")
        (tmp_path / "new.pt2").write_text("half")
        assert "new.pt2" in control_error(client.load_model, "new")
        shutil.copy(package(Mlp), tmp_path / "new.pt2")
        client.load_model("new")
        assert client.is_model_ready("new")
