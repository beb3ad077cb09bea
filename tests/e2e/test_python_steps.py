"""A user's Python function as a model."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.harness import Server, load_error, refusal, run, traffic, wait_until, write_manifest
from tests.e2e.steps import MISBEHAVE, step, tensor
from tests.models import steps

pytestmark = pytest.mark.sanitized

MIXED = {
    "flags": tensor("bool", "n", 2),
    "halves": tensor("float16", -1),
    "large": tensor("uint64"),
    "raw": tensor("bytes", "n"),
    "text": tensor("string", 2, "k"),
}


def models():
    inputs = MIXED | {"large": tensor("uint64", default=7)}
    return [MISBEHAVE | {"max_run_time": "3s"}, step("echo", inputs, MIXED, dims={"n": [0, 9]})]


@pytest.mark.parametrize("rows", [0, 2])
def test_tensors_of_every_kind_reach_the_function_and_come_back(server, rows):
    sent = {
        "flags": np.array([[True, False], [False, False]])[:rows],
        "halves": np.array([0.5, -2, np.inf], np.float16),
        "raw": np.array([b"\xff\0", b""], object)[:rows],
        "text": np.array([["née 東京 🙂", ""], ["nul\0", "x" * 100_000]], object),
    }
    got = server.model("echo")(**sent)
    assert got.pop("large") == 7
    for name, value in sent.items():
        np.testing.assert_array_equal(got[name], value, strict=True)
    assert server.model("echo")(**sent, large=np.array(2**63, np.uint64))["large"] == 2**63


@pytest.mark.parametrize(
    ("word", "error"),
    [
        ("raise", r"INVALID_ARGUMENT: misbehave: ValueError: no such\nword"),
        ("exit", "the server's log has the cause"),
        ("die", "misbehave: the model failed: its process exited with 3"),
        ("fork", "its process exited with 5"),
        ("segfault", "Segmentation fault"),
        ("hang", "it ran past its time limit of 3s"),
        ("list", "INTERNAL: misbehave: it returned a list, not a dict"),
        ("missing", "it returned ['lengths'], but its outputs are ['lengths', 'words']"),
        ("dtype", 'output "lengths" is float32, but is declared as int64'),
        ("rows", 'output "lengths" has shape [2], but is declared as [n], where n is 1'),
        ("ragged", 'output "lengths" is no array of int64'),
        ("number", 'output "words" is no array of string: it holds int'),
    ],
)
def test_a_fault_fails_only_its_own_request(server, word, error):
    model = server.model("misbehave")

    def good():
        assert model(words=["good", "é"])["lengths"].tolist() == [4, 1]

    with traffic(good, callers=2):
        assert error in refusal(model, words=[word])
    good()


def test_a_step_s_own_fault_is_told_only_to_the_log_under_the_request_s_id(server):
    for _ in range(30):  # More than a throttle would let through.
        error = refusal(server.model("misbehave"), words=["fault"])
    assert error.startswith("INTERNAL: misbehave: ")
    assert "s3cret" not in error
    server.wait_for_log(f"id={error.split()[-1]} .*ConnectionError: s3cret")
    route, header = "/v2/models/misbehave/call", {"X-Request-Id": "mine"}
    status, reply = server.fetch(route, {"words": ["fault"]}, header)
    assert (status, reply["error"].split()[-1]) == (500, '"mine"')


def test_an_import_that_hangs_gives_way_to_the_next_reload(serve, tmp_path):
    (file := tmp_path / "mine.py").write_text("def count(): return {'n': 1}")
    server = serve(step("count", {}, {"n": tensor("int64")}, file))
    file.write_text(f"import time; open('{tmp_path}/hangs', 'w'); time.sleep(3600)")
    server.process.send_signal(signal.SIGHUP)
    wait_until((tmp_path / "hangs").exists)
    file.write_text("def count(): return {'n': 2}")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.model("count")()["n"] == 2)


def test_all_that_a_step_prints_or_logs_is_in_the_log_under_its_name(serve):
    server = serve(MISBEHAVE)
    for _ in range(30):
        server.model("misbehave")(words=["print"])
    for line in ("one", r"\033[2Jtwo", "INFO: three"):
        wait_until(lambda line=line: server.log.count(f"] misbehave: | {line}\n") == 30)
    assert steps.__file__ not in refusal(server.model("misbehave"), words=["raise"])


def test_a_step_gets_the_library_path_that_the_launcher_was_given(serve):
    server = serve(MISBEHAVE, env={"LD_LIBRARY_PATH": "/a:/b", "AOTISERVE_USER_LIBRARY_PATH": "/b"})
    assert server.model("misbehave")(words=["path"])["words"] == ["/b"]


def test_a_reload_takes_changed_files_but_a_restart_does_not(serve, tmp_path):
    file, start = Path(shutil.copy(steps.__file__, tmp_path)), tmp_path / "start.txt"
    start.write_text("10")
    server = serve(step("Counter", {}, {"count": tensor("int64")}, "steps.py", files=[start.name]))

    def count():
        return int(server.model("Counter")()["count"])

    assert (count(), server.reload(), count()) == (11, True, 12)
    start.write_text("20")
    assert (server.reload(), count()) == (True, 21)
    file.write_text(file.read_text().replace("+= 1", "+= 5"))
    server.kill_workers()
    assert count() == 21
    assert (server.reload(), count()) == (True, 25)
    start.write_text("40")
    server.kill_workers()
    assert count() == 25
    assert (server.reload(), count()) == (True, 45)
    file.write_text("def broken(:")
    assert (server.reload(), count()) == (False, 50)
    server.wait_for_log("SyntaxError")
    start.unlink()
    server.kill_workers()
    assert count() == 45


def test_instances_are_processes_that_run_at_once_and_finish_in_a_shutdown(serve, tmp_path):
    gates = [tmp_path / "a", tmp_path / "b"]
    for gate in gates:
        os.mkfifo(gate)
    inputs, outputs = {"x": tensor("string")}, {"pid": tensor("int64")}
    server = serve(step("wait_at_gate", inputs, outputs, instances=2))
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(server.model("wait_at_gate"), x=str(gate)) for gate in gates]
        server.wait_for_metric(2, "busy_instances", "wait_at_gate")
        workers = server.workers()
        server.process.terminate()
        server.wait_for_log("stopping")
        for gate in gates:
            gate.write_text("")
    assert sorted(int(call.result()["pid"]) for call in calls) == sorted(workers)
    assert server.process.wait() == 0


def test_a_step_that_hangs_does_not_outlive_a_killed_server(tmp_path):
    with Server(write_manifest(tmp_path, MISBEHAVE)) as server, ThreadPoolExecutor(1) as pool:
        (worker,) = (Path(f"/proc/{pid}") for pid in server.workers())
        pool.submit(server.model("misbehave"), words=["hang"])
        wait_until(lambda: "hanging" in (worker / "fd/1").read_text())
        server.exit_status = -signal.SIGKILL
        server.process.kill()
        wait_until(lambda: not (worker / "fd/1").exists())


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("\nimport absent", "line 2: ModuleNotFoundError: No module named 'absent'"),
        ("def other(): pass", "the file has no function or class misbehave"),
        ("def misbehave(word): pass", "misbehave cannot be called with its inputs ['words']"),
        ("import os; os._exit(4)", "its process exited with 4"),
        (None, "mine.py: No such file or directory"),
    ],
)
def test_a_file_that_cannot_serve_fails_the_load(tmp_path, source, error):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    assert error in load_error(tmp_path, MISBEHAVE | {"python": "mine.py:misbehave"})


def test_the_python_is_the_flags_or_else_the_manifests_or_else_the_environments(tmp_path):
    def error(*flags, **server):
        manifest = write_manifest(tmp_path, MISBEHAVE, server=server)
        return run("check", manifest, *flags, env=os.environ | {"AOTISERVE_PYTHON": "a"}).stderr

    assert 'No such file or directory (Python is "a"; --python chooses' in error()
    assert 'Python is "b"' in error(python="b")
    assert 'Python is "c"' in error("--python=c", python="b")


def test_a_step_imports_its_neighbours_but_nothing_from_the_working_folder(tmp_path):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    (home / "mine.py").write_text("\ufefffrom beside import misbehave\r\n")
    shutil.copy(steps.__file__, home / "beside.py")
    manifest = write_manifest(home, MISBEHAVE | {"python": "mine.py:misbehave"})
    assert run("check", manifest, cwd=tmp_path).stdout.startswith("ok: misbehave")
