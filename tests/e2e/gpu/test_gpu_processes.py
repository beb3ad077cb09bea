"""Several processes on one GPU: the exclusive mode, MIG slices, and the memory of contexts."""

import pytest

from tests import stand_in
from tests.e2e.harness import entry, load_error, write_manifest
from tests.models import cuda

pytestmark = [pytest.mark.gpu, stand_in.only]

MIB = 2**20
IDS = {"input_0": {"range": [0, 99]}}


@pytest.fixture
def machine(tmp_path):
    (folder := tmp_path / "machine").mkdir()
    return folder


@pytest.fixture
def exclusive(serve, machine, record):
    yield lambda *models: serve(*models, machine=machine, exclusive=1)
    assert record.calls("refused_context") == []


def test_the_probes_leave_an_exclusive_gpu_before_the_model_takes_it(exclusive, isolation):
    server = exclusive(entry(cuda.Dense, "cuda", isolation=isolation))
    server.kill_workers()
    server.assert_matches_eager(cuda.Dense)


@pytest.mark.sanitized
def test_models_in_the_server_share_it_and_reload(exclusive, tmp_path):
    dense = entry(cuda.Dense, "cuda")
    table = entry(cuda.Table, "cuda", isolation="none", inputs=IDS)
    server = exclusive(dense, table)
    write_manifest(tmp_path, dense | {"cuda_graphs": True}, table)
    assert server.reload(), server.log
    assert "with 12 CUDA graphs" in server.log
    server.assert_matches_eager(cuda.Dense)
    server.assert_matches_eager(cuda.Table)


@pytest.mark.parametrize(
    ("serving", "newcomer", "holder"),
    [
        ("process", {"inputs": IDS, "isolation": "none"}, "a model's worker"),
        ("none", {"inputs": IDS}, "the server's own process"),
        ("none", {"isolation": "none"}, "the server's own process"),  # A probe could break the GPU.
    ],
)
def test_a_second_process_is_refused_and_harms_nothing(
    exclusive, tmp_path, serving, newcomer, holder
):
    dense = entry(cuda.Dense, "cuda", isolation=serving)
    server = exclusive(dense)
    write_manifest(tmp_path, dense, entry(cuda.Table, "cuda", **newcomer))
    assert not server.reload()
    assert f"(compute mode EXCLUSIVE_PROCESS), and {holder} has it" in server.log
    server.assert_matches_eager(cuda.Dense)


def test_each_exclusive_gpu_takes_a_worker(exclusive):
    server = exclusive(entry(cuda.Table, "cuda") | {"device": ["cuda:0", "cuda:1"]})
    server.assert_matches_eager(cuda.Table)


def test_another_program_that_has_it_is_explained(serve, machine, tmp_path):
    serve(entry(cuda.Dense, "cuda"), machine=machine, exclusive=1)
    env = stand_in.environment(machine=machine, exclusive=1)
    assert "another program has it" in load_error(tmp_path, entry(cuda.Sinh, "cuda"), env)


@pytest.mark.parametrize("mig", [0, 1])
def test_the_gpus_memory_counts_each_workers_context(serve, machine, mig):
    models = (entry(case, "cuda", isolation="process") for case in (cuda.Sinh, cuda.Table))
    server = serve(*models, machine=machine, context_mib=500, mig=mig)
    assert 1000 * MIB < server.metric("device_memory_used_bytes", device="cuda:0") < 1500 * MIB


def test_a_slice_with_room_for_one_context_serves_one_worker(serve, machine, tmp_path):
    settings = {"machine": machine, "context_mib": 500, "mib": 900, "mig": 1}
    table = entry(cuda.Table, "cuda")
    server = serve(table, **settings)
    write_manifest(tmp_path, table, entry(cuda.Sinh, "cuda"))
    assert not server.reload()
    assert "out of memory" in server.log
    server.assert_matches_eager(cuda.Table)
