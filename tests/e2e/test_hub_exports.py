"""Each task's tiny model is compiled, and served by the real server on the CPU and on a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sentence_transformers import SentenceTransformer

from aotiserve._hub.tasks import TASKS
from aotiserve._hub.trial import _differences
from tests import stand_in
from tests.e2e import hub_models as tiny
from tests.e2e.harness import Server, write_manifest
from tests.e2e.local_hub import LocalHub
from tests.e2e.uncompiled import Uncompiled, assert_close

pytestmark = [pytest.mark.slow, pytest.mark.compiles]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    return LocalHub(tmp_path_factory.mktemp("hub"))


def serve_export(hub, model, *flags, env=None):
    done = hub.run("export", model, model.with_name("exported"), *flags, env=env)
    assert done.returncode == 0, done.stderr
    entry = {"name": "tiny", "path": "exported", "batching": {"max_delay": "200ms"}}
    return Server(
        write_manifest(model.parent, entry), env=None if env is None else stand_in.environment()
    )


def ask(server, pipeline, sample):
    """The tensors that a client can get."""
    if "request" in sample:
        status, reply = server.fetch(f"/models/tiny{pipeline.routes[0]}", sample["request"])
        assert status == 200, reply
        return {"reply": reply}
    if pipeline.role:
        return {"embedding": server.fetch("/embed", {"inputs": list(sample["text"])})[1]}
    return server.model("tiny")(**sample)


def assert_batches(server, recipe):
    main = recipe.pipelines[0]
    for network in recipe.networks:
        server.wait_for_log(f"tiny-{network.role}: .*requests are merged")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ask(server, main, main.samples[-1]), range(4)))
    name = f"tiny-{recipe.networks[-1].role}"
    assert server.metric("batch_size_count", name) < server.metric(
        "requests_total", name, code="OK"
    )


@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_known_answers_batches_and_answers_as_before_it_was_compiled(
    hub, tmp_path, task
):
    model = tiny.OF_TASK[task](tmp_path / "model")
    with serve_export(hub, model, "--device=cpu") as server:
        made = Uncompiled(model)
        assert server.log.count("known answers: 2 of 2 pass") == len(made.recipe.networks)
        assert "gave up faster settings" not in server.log
        assert_batches(server, made.recipe)
        for pipeline in made.recipe.pipelines:
            for sample in pipeline.samples:
                with torch.no_grad():
                    wanted = pipeline.original(sample)
                if task == "sparse-embedding" and not pipeline.role:
                    rows = made.trial.run(pipeline, sample)["reply"]
                    wanted = {"reply": [row[:3] for row in rows]}
                    got = {"reply": [row[:3] for row in ask(server, pipeline, sample)["reply"]]}
                else:
                    got = ask(server, pipeline, sample)
                (name,) = got.keys() & wanted.keys()
                assert list(_differences(got[name], wanted[name])) == []
        facts = json.loads((tmp_path / "exported/info.json").read_text())
        assert server.fetch("/info")[1].items() >= facts.items()


def test_a_decoder_embeds_32_000_tokens_in_little_memory(hub, tmp_path):
    model = tiny.decoder_embedder(tmp_path / "model", length=32768)
    texts = ["a b c d " * 4000 + end for end in "xy"] + ["short"]
    with serve_export(hub, model, "--device=cpu") as server:
        got = server.model("tiny")(text=texts)
        assert server.usage("VmHWM") < 2_000_000  # One mask would take 4 GB.
    assert got["token_count"].tolist() == [32001, 32001, 5]
    assert_close(got["embedding"], SentenceTransformer(str(model)).encode(texts, batch_size=1))


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_a_task_compiles_for_cuda_and_loads(hub, tmp_path, task):
    """The stand-in skips the kernels, so its answers are not compared."""
    model = tiny.OF_TASK[task](tmp_path / "model")
    flags = ["--device=cuda", "--dtype=float16", *["--max-loss=inf"] * stand_in.NEEDED]
    with serve_export(hub, model, *flags, env=stand_in.driver_only()) as server:
        assert "on cuda:0" in server.log
        main = Uncompiled(model).recipe.pipelines[0]
        if stand_in.NEEDED and task == "object-detection":  # Skipped kernels may leave NaN.
            status, reply = server.fetch("/", main.samples[0]["request"])
            assert status == 200 or "NaN" in reply["error"]
        else:
            assert ask(server, main, main.samples[0])
