"""The CUDA executor. This file needs only torch, pytest and the pip package's dependencies."""

import pytest
import torch

from tests.e2e.harness import entry, load_error, refusal, wait_until
from tests.models import basic, faults, lengths, merging, packaging, signatures
from tests.models.case import Call

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA GPU"),
]
TF32 = 1e-2


@pytest.mark.parametrize(
    "case",
    [
        *basic.ALL,
        signatures.EveryDtype,
        signatures.Positives,
        signatures.Strided,
        signatures.WritesToInput,
        packaging.PickledWeights,
    ],
)
def test_equals_eager(serve, case):
    server = serve(entry(case, "cuda"))
    assert "on cuda:0" in server.log
    server.assert_matches_eager(case, rows=(1, 2, 3, 8) * 4, tolerance=TF32)


def test_padding_is_verified_and_trimmed(serve):
    inputs = {"ids": {"pad": 0}, "mask": {"pad": 0}}
    server = serve(entry(lengths.Masked, "cuda", inputs=inputs))
    server.assert_matches_eager(
        lengths.Masked, rows=((1, 9), (2, 10), (70, 12)) * 4, tolerance=TF32
    )


def test_streams_that_overlap_keep_their_own_rows(serve):
    server = serve(entry(basic.Mlp, "cuda", instances=4, batching={"max_batch_size": 8}))
    assert "requests are merged" in server.log
    server.assert_matches_eager(basic.Mlp, rows=(1, 2, 3, 5) * 500, tolerance=TF32)


@pytest.mark.parametrize("case", [merging.MaxAcross, merging.GatherAcross, merging.Counter])
def test_probes_veto_merging(serve, case):
    assert "requests are not merged" in serve(entry(case, "cuda")).log


def test_a_device_side_assert_fails_one_request(serve):
    server = serve(entry(faults.Lookup, "cuda", batching={"max_batch_size": 8, "max_delay": "1h"}))
    offender = Call((torch.full((1, 32), 100),))
    for _ in range(2):
        error = server.refusal_among_others(faults.Lookup, offender, tolerance=TF32)
        assert error.startswith("INVALID_ARGUMENT")
    assert server.health() == (True, True)


def test_a_device_side_assert_in_the_server_fails_liveness(serve):
    server = serve(entry(faults.Lookup, "cuda", isolation="none"))
    assert refusal(server.model(faults.Lookup), torch.full((1, 32), 100)).startswith("INTERNAL")
    wait_until(lambda: server.health() == (False, False))


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_running_out_of_device_memory_harms_nothing(serve, isolation):
    server = serve(entry(faults.Count, "cuda", isolation=isolation))
    assert refusal(server.model(faults.Count), torch.tensor(2**37)).startswith("RESOURCE_EXHAUSTED")
    server.assert_matches_eager(faults.Count)
    assert server.metric("worker_crashes_total", faults.Count) == 0


def test_without_tf32_it_equals_eager_closely(serve):
    serve(entry(basic.Mlp, "cuda", tf32=False)).assert_matches_eager(basic.Mlp, rows=(64,))


def test_a_steady_load_takes_no_more_device_memory(serve):
    server = serve(entry(basic.Mlp, "cuda"))
    used = []
    for _ in range(2):
        server.assert_matches_eager(basic.Mlp, rows=(1, 7, 64) * 100, tolerance=TF32)
        used.append(server.metric("device_memory_used_bytes", device="cuda:0"))
    assert 0 < used[0] == used[1]


def test_a_gpu_that_does_not_exist_is_explained(tmp_path):
    model = entry(basic.Mlp, "cuda") | {"device": "cuda:99"}
    assert "there is no cuda:99" in load_error(tmp_path, model)
