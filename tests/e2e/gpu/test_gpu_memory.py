"""What a model takes from the GPU and when: all of it before it is ready, and none for good."""

import random

import pytest
import torch

from tests import stand_in
from tests.e2e.harness import entry, refusal, wait_until, write_manifest
from tests.models import basic, cuda

pytestmark = pytest.mark.gpu

SHAPES = [(1, 1), (64, 128), (1, 128), (64, 1)]
SHAPES += [(random.Random(i).randint(1, 64), random.Random(-i).randint(1, 128)) for i in range(60)]


@stand_in.only
@pytest.mark.parametrize(
    ("case", "sizes"),
    [(cuda.Lengths, SHAPES), (cuda.Layouts, range(1, 65)), (cuda.PICKLED, range(1, 65))],
)
def test_once_ready_no_request_pays_for_a_first_time(serve, record, isolation, case, sizes):
    server = serve(entry(case, "cuda", isolation=isolation, instances=3))
    ready = record.mark()
    server.assert_matches_eager(case, rows=sizes)
    assert record.calls(*stand_in.SLOW_CALLS, since=ready) == []
    assert "warmed up" not in server.log


@stand_in.only
def test_the_warm_up_covers_what_max_batch_tokens_allows_and_no_more(serve, record):
    model = entry(cuda.Lengths, "cuda", inputs={"input_0": {"pad": 0}})
    server = serve(model | {"batching": {"max_batch_tokens": 1500}})
    # The inputs of the largest shape would take this much.
    assert max(int(call.detail[-1]) for call in record.calls("pin")) < 64 * 128 * 2 * 4
    ready = record.mark()
    server.assert_matches_eager(cuda.Lengths, rows=SHAPES)
    assert record.calls(*stand_in.SLOW_CALLS, since=ready) == []


@stand_in.only
def test_a_worker_that_restarts_is_warm_too(serve, record):
    server = serve(entry(cuda.Dense, "cuda", isolation="process"))
    server.kill_workers()
    server.wait_for_log("a worker restarted")
    ready = record.mark()
    server.assert_matches_eager(cuda.Dense, rows=range(1, 65))
    assert record.calls(*stand_in.SLOW_CALLS, since=ready) == []


def test_a_shape_too_big_to_warm_is_logged_and_served(serve):
    # The stand-in's GPU is this small, so the share is the limit. A real one runs out of memory.
    limit = stand_in.memory_limit(mib=512 if stand_in.NEEDED else 256)
    server = serve(entry(cuda.Hungry, "cuda"), env=limit)
    assert "its largest shape is too big. Nothing larger than batch" in server.log
    server.assert_matches_eager(cuda.Hungry, rows=(20,), tolerance=1e-2)


def test_an_output_over_the_limit_is_refused_before_memory_is_taken(serve, record, isolation):
    server = serve(
        entry(cuda.Spread, "cuda", isolation=isolation), server={"max_output_size": "1MiB"}
    )
    ready = record.mark()
    error = refusal(server.model(cuda.Spread), torch.ones(1, 8), torch.tensor(2**22))
    assert "over max_output_size" in error
    assert record.calls("malloc", "pin", since=ready) == []
    server.assert_matches_eager(cuda.Spread)


@stand_in.only
def test_the_pinned_memory_of_a_large_request_is_given_back(serve, record, isolation):
    server = serve(entry(cuda.Unbounded, "cuda", isolation=isolation, instances=1, batching=False))
    (pid,) = server.workers() or [server.process.pid]
    before = record.held(pid)[1]
    for _ in range(2):
        start = record.mark()
        server.assert_matches_eager(cuda.Unbounded, rows=(600_000,))
        assert sum(int(call.detail[-1]) for call in record.calls("pin", since=start)) > 38e6
        wait_until(lambda: record.held(pid)[1] <= before)
        server.assert_matches_eager(cuda.Unbounded)


@pytest.mark.alone
@pytest.mark.parametrize("graphs", [False, True])
def test_a_reload_takes_no_more_device_memory(serve, tmp_path, graphs):
    model = entry(cuda.Dense, "cuda", cuda_graphs=graphs)
    server = serve(model)
    used = []
    for queue in range(100, 104):
        write_manifest(tmp_path, model | {"batching": {"max_queue": queue}})
        assert server.reload()
        server.assert_matches_eager(cuda.Dense)
        used.append(server.metric("device_memory_used_bytes", device="cuda:0"))
    assert 0 < used[-1] <= used[0]


@stand_in.only
@pytest.mark.parametrize("case", [cuda.Dense, cuda.ToCpu, cuda.PICKLED])
def test_unloading_returns_device_and_pinned_memory(serve, record, tmp_path, case):
    server = serve(entry(case, "cuda", isolation="none"))
    server.assert_matches_eager(case)
    assert min(record.held(server.process.pid)) > 0
    write_manifest(tmp_path, entry(basic.Mlp))
    assert server.reload()
    assert record.held(server.process.pid) == (0, 0)


@stand_in.only
@pytest.mark.sanitized
def test_unloading_one_model_leaves_the_others_warm(serve, record, tmp_path):
    kept = entry(cuda.Lengths, "cuda")
    server = serve(kept, entry(cuda.Dense, "cuda"))
    write_manifest(tmp_path, kept)
    assert server.reload()
    assert record.calls("free")
    unloaded = record.mark()
    server.assert_matches_eager(cuda.Lengths, rows=SHAPES)
    assert record.calls(*stand_in.SLOW_CALLS, since=unloaded) == []


@stand_in.only
def test_a_full_gpu_evicts_the_longest_idle_model_with_its_process(serve, tmp_path):
    (machine := tmp_path / "machine").mkdir()
    models = [entry(cuda.Dense, "cuda", name=name, load="on_demand") for name in "abc"]
    server = serve(*models, machine=machine, mib=1100, context_mib=400)  # Two contexts fit.
    for name in "abac":
        server.assert_matches_eager(cuda.Dense, served_as=name)
    assert [server.metric("model_evictions_total", name) for name in "abc"] == [0, 1, 0]
    assert len(server.workers()) == 2
