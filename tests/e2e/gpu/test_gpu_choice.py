"""Which GPU a package runs on, and which it cannot."""

from pathlib import Path

import pytest

from tests import stand_in
from tests.e2e.harness import entry, load_error
from tests.models import cuda
from tests.models.case import operator_library

pytestmark = pytest.mark.gpu


def gpus_used(record):
    return {call.detail[0] for call in record.calls("malloc")}


def names_its_gpu(**settings):
    return entry(cuda.NamesItsGpu, "cuda", op_libraries=[operator_library("copies.cc")]) | settings


@stand_in.only
def test_it_uses_the_gpus_that_the_manifest_names(serve, record, isolation):
    model = entry(cuda.Dense, "cuda", isolation=isolation) | {"device": ["cuda:2", "cuda:1"]}
    serve(model, gpus=3).assert_matches_eager(cuda.Dense, rows=(1, 64) * 20)
    assert gpus_used(record) == {"1", "2"}


@stand_in.only
def test_code_that_names_the_exporting_gpu_runs_on_the_chosen_one(serve, record):
    server = serve(names_its_gpu(device="cuda:1"), gpus=4, env={"CUDA_VISIBLE_DEVICES": "3,2"})
    server.assert_matches_eager(cuda.NamesItsGpu)
    assert gpus_used(record) == {"2"}


def test_such_code_needs_a_worker_for_that(tmp_path):
    model = names_its_gpu(device="cuda:1", isolation="none")
    assert "remove `isolation: none`" in load_error(tmp_path, model, stand_in.environment())


def test_a_gpu_that_does_not_exist_is_explained(tmp_path):
    model = entry(cuda.Sinh, "cuda") | {"device": "cuda:99"}
    assert "there is no cuda:99" in load_error(tmp_path, model, stand_in.environment())


def test_a_machine_with_no_gpu_is_explained(tmp_path):
    error = load_error(tmp_path, entry(cuda.Sinh, "cuda"), {"CUDA_VISIBLE_DEVICES": ""})
    assert "it needs a CUDA GPU, and this machine has none that works" in error


@stand_in.only
@pytest.mark.parametrize("case", [cuda.Sinh, cuda.Embedded])
@pytest.mark.parametrize("capability", [89, 91])
def test_kernels_for_another_architecture_are_refused(tmp_path, case, capability):
    error = load_error(tmp_path, entry(case, "cuda"), stand_in.environment(capability=capability))
    assert f"architecture sm_90a, but this GPU is sm_{capability}" in error


@pytest.mark.skipif(cuda.NEW_TORCH, reason="this torch loads them")
def test_weights_for_two_devices_that_torch_cannot_load_are_explained(tmp_path):
    error = load_error(tmp_path, entry(cuda.PickledMixed, "cuda"), stand_in.environment())
    assert 'its weight "scale" is on the CPU' in error


def test_a_server_whose_models_are_in_workers_loads_no_cuda_runtime(serve):
    server = serve(entry(cuda.Sinh, "cuda", isolation="process"))
    pids = (server.process.pid, *server.workers())
    assert ["libcudart" in Path(f"/proc/{pid}/maps").read_text() for pid in pids] == [False, True]
