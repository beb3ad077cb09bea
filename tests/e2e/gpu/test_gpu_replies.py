"""Each caller gets its own result from a CUDA package, in the server and in a worker."""

import pytest
import torch

from tests import stand_in
from tests.e2e.harness import entry, refusal, wait_until
from tests.models import cuda
from tests.models.case import Call

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "case",
    [cuda.Dense, cuda.Table, cuda.Layouts, cuda.ToCpu, cuda.PICKLED, cuda.Embedded],
)
def test_equals_eager(serve, case, isolation):
    server = serve(entry(case, "cuda", isolation=isolation))
    assert "on cuda:0" in server.log
    server.assert_matches_eager(case, rows=(1, 2, 3, 8, 64) * 4)


@pytest.mark.sanitized
def test_streams_that_overlap_keep_their_own_rows(serve, isolation):
    batching = {"max_batch_size": 8, "max_delay": "2ms"}
    server = serve(entry(cuda.Dense, "cuda", isolation=isolation, instances=4, batching=batching))
    server.assert_matches_eager(cuda.Dense, rows=(1, 2, 3, 5) * 100)
    assert server.metric("batch_size_count", cuda.Dense) < 400


def test_padding_is_trimmed(serve):
    padded = {"inputs": {"input_0": {"pad": 0}}, "batching": {"max_delay": "50ms"}}
    server = serve(entry(cuda.Lengths, "cuda", **padded))
    server.assert_matches_eager(cuda.Lengths, rows=((1, 9), (2, 10), (70, 12)) * 4)
    assert server.metric("padding_bytes_total", cuda.Lengths) > 0


def test_an_empty_input_is_answered(serve):
    server = serve(entry(cuda.Lengths, "cuda", dims={"input_0.1": [0, 128]}))
    server.assert_matches_eager(cuda.Lengths, rows=((2, 0), (2, 9)))


@pytest.mark.parametrize("case", [cuda.Step, cuda.LastTwo, cuda.InnerStep])
def test_a_size_at_which_it_reads_stale_memory_is_refused(serve, case):
    server = serve(entry(case, "cuda"))
    server.assert_matches_eager(case, rows=((1, 2), (1, 9)))
    assert refusal(server.model(case), torch.ones(1, 1)).startswith("INVALID_ARGUMENT")


def test_an_unused_input_may_have_a_derived_size(serve):
    serve(entry(cuda.UnusedDerived, "cuda")).assert_matches_eager(cuda.UnusedDerived, rows=(2, 9))


def test_the_warm_up_leaves_no_trace_in_a_models_state(serve, isolation):
    server = serve(entry(cuda.Tally, "cuda", isolation=isolation))
    assert "it keeps state" in server.log
    model, x = server.model(cuda.Tally), torch.rand(1, 8)
    for calls in (1, 2, 3):
        torch.testing.assert_close(model(x), (calls * x).cosh())


def test_the_warm_up_does_not_use_up_a_models_state(serve):
    server = serve(entry(cuda.Journal, "cuda"))
    assert "warmed up" not in server.log
    for run in range(3):
        assert server.model(cuda.Journal)(torch.ones(2, 8))[1].tolist() == [run, run]


def test_a_device_side_assert_in_a_worker_fails_one_request(serve):
    server = serve(entry(cuda.Table, "cuda", batching={"max_batch_size": 8, "max_delay": "1h"}))
    for _ in range(2):
        error = server.refusal_among_others(cuda.Table, Call((torch.full((1, 32), 100),)))
        assert error.startswith("INVALID_ARGUMENT")
        assert "index out of bounds" in error
    assert server.health() == (True, True)


def test_a_device_side_assert_in_the_server_fails_liveness(serve):
    server = serve(entry(cuda.Table, "cuda", isolation="none"))
    assert refusal(server.model(cuda.Table), torch.full((1, 32), 100)).startswith("INTERNAL")
    wait_until(lambda: server.health() == (False, False))


def test_a_batch_that_runs_out_of_device_memory_is_split(serve, isolation):
    batching = {"max_batch_size": 64, "max_delay": "1h"}
    model = entry(cuda.Hungry, "cuda", isolation=isolation, instances=1, batching=batching)
    server = serve(model, env=stand_in.memory_limit(mib=256))
    server.assert_matches_eager(cuda.Hungry, rows=(16,) * 4, tolerance=1e-2)
    assert server.metric("retries_total", cuda.Hungry) > 0
    assert server.metric("worker_crashes_total", cuda.Hungry) == 0
