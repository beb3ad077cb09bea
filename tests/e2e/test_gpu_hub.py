"""`hf:` on a GPU that has only a driver. The stand-in skips its kernels, and so answers wrongly."""

import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from tests import stand_in
from tests.e2e import hub_models as tiny
from tests.e2e.harness import Server
from tests.e2e.local_hub import LocalHub

pytestmark = [pytest.mark.gpu, pytest.mark.compiles, pytest.mark.slow]

TEXTS = [f"the ferry {'a b ' * number}" for number in range(24)]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = LocalHub(tmp_path_factory.mktemp("hub"))
    sizes = {"hidden_size": 64, "initializer_range": 0.05}
    hub.files = tiny.embedder(hub.folder_for("acme/tiny"), length=160, sizes=sizes)
    return hub


def embed(server, texts):
    status, reply = server.fetch("/v1/embeddings", {"model": "tiny", "input": texts})
    assert status == 200, reply
    return [each["embedding"] for each in reply["data"]]


def assert_embeds_as_the_library(hub, server, tolerance):
    wanted = SentenceTransformer(str(hub.files), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(embed(server, TEXTS), wanted, atol=tolerance)


@stand_in.never
def test_it_serves_float16_from_the_gpu(hub):
    with hub.serve("hf:acme/tiny", "--device=cuda") as server:
        assert "It is compiled in float16" in server.log
        assert "known answers: 2 of 2 pass (alone, padded, from a CUDA graph, merged)" in server.log
        assert_embeds_as_the_library(hub, server, 1e-2)


@stand_in.only
def test_a_gpu_that_computes_wrongly_gives_way_to_the_cpu(hub):
    wrong = "Using the CPU and not the GPU, since the model gives wrong answers on it"
    with hub.serve("hf:acme/tiny", env=stand_in.driver_only()) as server:
        tried = re.findall(r"Compiling it for (\w+) in (\w+)", server.log)
        assert tried == [
            ("cuda", "float16"),
            ("cuda", "bfloat16"),
            ("cuda", "float32"),
            ("cuda", "float32"),  # Without optimisations.
            ("cpu", "float32"),
        ]
        assert server.log.count(wrong) == 1
        assert_embeds_as_the_library(hub, server, 1e-4)
    with hub.serve("hf:acme/tiny", env=stand_in.driver_only()) as server:
        assert wrong in server.log
        assert "Compiling" not in server.log


@stand_in.only
def test_a_gpu_with_no_room_is_named_and_tried_again_next_time(hub):
    env = stand_in.driver_only(mib=1, capability=80)
    done = hub.run("serve", "hf:acme/tiny", "--device=cuda", env=env)
    assert done.returncode == 1
    assert "the GPU cannot be used, since it has no room for the model" in done.stderr
    with hub.serve("hf:acme/tiny", env=env) as server:
        assert "Using the CPU and not the GPU, since it has no room for the model\n" in server.log


@pytest.fixture(scope="module")
def in_float16(hub):
    """On the stand-in it has no known answers, since the package gives none of them."""
    flags = ["--device=cuda", "--dtype=float16", *["--max-loss=inf"] * stand_in.NEEDED]
    done = hub.run("export", "acme/tiny", hub.home / "float16", *flags, env=stand_in.driver_only())
    assert done.returncode == 0, done.stderr
    return hub.home / "float16"


def test_the_package_is_frozen_has_no_cudnn_and_runs_on_any_cpu(in_float16):
    with zipfile.ZipFile(in_float16 / "model.pt2") as archive:
        source, metadata = (
            archive.read(next(name for name in archive.namelist() if name.endswith(end))).decode()
            for end in (".wrapper.cpp", ".wrapper_metadata.json")
        )
    assert "aoti_torch_cuda__scaled_dot_product_efficient_attention" in source
    assert "cudnn_attention" not in source
    assert "_frozen_param" in source
    assert "-march=x86-64 " in source
    assert "-march=native" not in source
    assert json.loads(metadata)["AOTI_CPU_ISA"] == "INVALID_VEC_ISA"


def test_a_float16_package_warms_up_batches_and_replays(in_float16, tmp_path):
    record = stand_in.Record(tmp_path / "record")
    with Server(in_float16, env=stand_in.environment(record=record.path)) as server:
        assert "with 56 CUDA graphs" in server.log
        assert '"length" is padded' in server.log
        assert "warmed up" not in server.log
        ready = record.mark()
        assert np.shape(embed(server, TEXTS)) == (24, 12)
        assert server.metric("batch_size_count", "tiny-model") < len(TEXTS)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: embed(server, ["a " * (n * 7 % 170)] * n), range(1, 65)))
        assert record.calls(*stand_in.SLOW_CALLS, since=ready) == []
        assert bool(record.calls("replay", since=ready)) == stand_in.NEEDED
