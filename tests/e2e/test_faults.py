"""One bad request fails alone, whatever it does to the model."""

import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import tritonclient.grpc as triton

from tests.e2e.harness import (
    Server,
    assert_same,
    entry,
    inspect,
    refusal,
    wait_until,
    write_manifest,
)
from tests.models.basic import Mlp
from tests.models.case import Call, eager, expected, operator_library, package
from tests.models.faults import Divide, Fault, FloatLookup, Fragile, FragileCounter, Lookup

EIGHT_AT_ONCE = {"max_batch_size": 8, "max_delay": "1h"}


def fragile(case=Fragile, **settings):
    library = operator_library("misbehave.cc")
    return entry(case, **{"op_libraries": [library], "isolation": "process", **settings})


def wild_ids():
    (ids,) = eager(Lookup).call(1).args
    ids[0, 7] = 100
    return Call((ids,))


@pytest.mark.parametrize(
    ("case", "isolated", "reason"),
    [
        (Mlp, False, "no integer input"),
        (Lookup, True, 'input "input_0" holds integers'),
        (FloatLookup, True, "check an index"),
    ],
)
def test_a_model_that_a_value_could_kill_is_isolated(case, isolated, reason):
    isolation = inspect(package(case))["isolation"]
    assert isolation["process"] == isolated
    assert reason in isolation["reason"]


def test_only_the_manifest_gives_up_the_worker(serve):
    assert serve(entry(Lookup, inputs={"input_0": {"range": [0, 99]}})).workers()
    assert not serve(entry(Lookup, isolation="none")).workers()


@pytest.mark.sanitized
def test_a_wild_index_costs_two_restarts_and_the_log_suggests_a_range(serve):
    server = serve(entry(Lookup, batching=EIGHT_AT_ONCE), entry(Mlp))
    error = server.refusal_among_others(Lookup, wild_ids())
    assert error.startswith(
        "INVALID_ARGUMENT: Lookup: the model failed: its process died (Aborted)"
    )
    assert "index out of bounds" in error
    server.assert_matches_eager(Mlp)
    server.wait_for_metric(2, "worker_restarts_total", Lookup)
    assert server.metric("worker_crashes_total", Lookup) == 2
    assert server.metric("retries_total", Lookup) == 2
    assert 'add `inputs: {"input_0": {range: [0, 99]}}`' in server.log
    assert server.health() == (True, True)


def test_a_range_spares_the_worker(serve):
    server = serve(entry(Lookup, inputs={"input_0": {"range": [0, 99]}}))
    error = refusal(server.model(Lookup), *wild_ids().args)
    assert 'input "input_0" holds 100 at [0, 7], but its range is 0..99' in error
    assert server.metric("worker_crashes_total", Lookup) == 0


def test_a_division_by_zero_fails_alone(serve):
    server = serve(entry(Divide, batching=EIGHT_AT_ONCE))
    call = Call((torch.tensor([[1, 2, 3, 4]]), torch.tensor([[1, 0, 1, 1]])))
    assert server.refusal_among_others(Divide, call).startswith("INVALID_ARGUMENT")
    assert '{"input_1": {range: [1, ' in server.log


def test_a_worker_recovers_from_each_way_to_die(serve):
    server = serve(fragile(batching=EIGHT_AT_ONCE, max_run_time="2s"))
    for fault, text in {
        Fault.ABORT: "(Aborted)",
        Fault.SEGFAULT: "(Segmentation fault)",
        Fault.DIVISION: "an integer division by zero",
        Fault.EXIT: "exited with 3",
        Fault.HANG: "past its time limit of 2s",
        Fault.BROKEN_CONTEXT: "device-side assert",
    }.items():
        server.reconnect()  # A connection that keeps crashing the model shares no more batches.
        before = server.metric("worker_crashes_total", Fragile)
        error = server.refusal_among_others(Fragile, fault.call())
        assert error.startswith("INVALID_ARGUMENT")
        assert text in error
        assert server.metric("worker_crashes_total", Fragile) == before + 2
    assert server.health() == (True, True)


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_an_exception_costs_no_restart_and_shows_no_path(serve, isolation):
    server = serve(fragile(isolation=isolation, batching=EIGHT_AT_ONCE))
    error = server.refusal_among_others(Fragile, Fault.EXCEPTION.call())
    assert error == "INVALID_ARGUMENT: Fragile: the model failed: no 107 in table.bin"
    assert server.metric("worker_crashes_total", Fragile) == 0


def test_repeated_failures_do_not_flood_the_log(serve):
    server = serve(fragile(isolation="none"))
    before = server.log.count("\n")
    for _ in range(200):
        refusal(server.model(Fragile), *Fault.EXCEPTION.call().args)
    assert 1 <= server.log.count("\n") - before < 20


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_out_of_memory_is_reported_after_smaller_batches_were_tried(serve, isolation):
    model = serve(fragile(isolation=isolation)).model(Fragile)
    call = Fault.NO_MEMORY_FOR_THREE_ROWS.call(7)
    call.args[0][:, 1] = torch.arange(7)
    assert_same(model(*call.args), expected(Fragile, call))
    assert refusal(model, *Fault.NO_MEMORY.call(4).args).startswith("RESOURCE_EXHAUSTED")


def test_a_request_that_gets_its_worker_killed_twice_is_out_of_memory(serve):
    server = serve(fragile())
    assert refusal(server.model(Fragile), *Fault.KILL.call().args).startswith("RESOURCE_EXHAUSTED")
    assert server.metric("worker_crashes_total", Fragile) == 2


@pytest.mark.sanitized
def test_instances_share_a_worker_and_not_the_blame(serve):
    server = serve(entry(Lookup, instances=3, batching={"max_batch_size": 2}))
    assert len(server.workers()) == 1
    with ThreadPoolExecutor(1) as pool:
        errors = pool.map(lambda c: refusal(server.model(Lookup), *c.args), [wild_ids()] * 3)
        while server.metric("requests_total", Lookup, code="INVALID_ARGUMENT") < 3:
            server.assert_matches_eager(Lookup, rows=(1, 2) * 20)
    assert all("index out of bounds" in error for error in errors)


def test_a_kill_fails_no_request_and_a_restart_ignores_the_user_s_file(serve, tmp_path):
    copy = Path(shutil.copy(package(Lookup), tmp_path))
    server = serve(entry(Lookup, path=str(copy)))
    copy.write_text("overwritten")
    server.kill_workers()
    server.wait_for_metric(1, "worker_restarts_total", Lookup)  # With no request to prompt it.

    server.kill_workers(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        caught = pool.submit(server.assert_matches_eager, Lookup, (1,))
        server.wait_for_metric(1, "busy_instances", Lookup)
        server.kill_workers()
        caught.result()


def test_a_model_with_state_is_never_retried_and_its_loss_is_told(serve):
    server = serve(fragile(FragileCounter))
    model, x = server.model(FragileCounter), torch.zeros(1, 4)
    assert [model(x)[0, 0] for _ in range(2)] == [1, 2]
    assert "never retried" in refusal(model, *Fault.KILL.call().args)
    assert model(x)[0, 0] == 1
    assert server.metric("state_resets_total", FragileCounter) == 1
    assert server.metric("retries_total", FragileCounter) == 0
    assert "the model's state with it" in server.log


def test_readiness_is_lost_only_while_no_worker_can_start(serve, tmp_path):
    library = Path(shutil.copy(operator_library("misbehave.cc"), tmp_path / "ops.so"))
    server = serve(fragile(op_libraries=[str(library)]), entry(Mlp))
    hidden = library.rename(tmp_path / "hidden.so")
    server.kill_workers()
    wait_until(lambda: server.health() == (True, False))
    error = refusal(server.model(Fragile), torch.ones(1, 4))
    assert error == "UNAVAILABLE: Fragile: the model cannot run; see the server's log"
    assert server.metric("model_ready", Fragile) == 0
    server.assert_matches_eager(Mlp)

    hidden.rename(library)
    wait_until(lambda: server.health() == (True, True))
    server.assert_matches_eager(Fragile)


def test_a_context_lost_in_the_server_fails_liveness(serve):
    server = serve(fragile(isolation="none"))
    model = server.model(Fragile)
    assert refusal(model, *Fault.BROKEN_CONTEXT.call().args).startswith("INTERNAL")
    wait_until(lambda: server.health() == (False, False))
    assert refusal(model, torch.ones(1, 4)).startswith("UNAVAILABLE")
    with triton.InferenceServerClient(server.address) as client:
        assert not client.is_server_live()


def test_a_stuck_worker_dies_with_the_server(tmp_path):
    server = Server(write_manifest(tmp_path, fragile()), env={"TMPDIR": str(tmp_path)})
    server.wait_for_log(r"\] ready\n")
    (worker,) = server.workers()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(refusal, server.model(Fragile), *Fault.HANG.call().args)
        server.wait_for_metric(1, "busy_instances", Fragile)
        server.stop(signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{worker}/exe").exists())


@pytest.mark.parametrize("wanted", [False, True])
def test_workers_write_core_files_only_if_asked(serve, wanted):
    (worker,) = serve(entry(Lookup, core_files=wanted)).workers()
    allowed, most = resource.prlimit(worker, resource.RLIMIT_CORE)
    assert allowed == most if wanted else allowed in (0, 1)
