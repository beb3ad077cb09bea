"""Steps and packages under one name."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import tritonclient.grpc as triton

from tests.e2e.harness import Server, assert_same, entry, refusal, run, traffic, write_manifest
from tests.e2e.steps import MISBEHAVE, TOKENIZE, embedder, embedding_of, step, tensor
from tests.e2e.test_triton_repository import add_model
from tests.e2e.tritonclient_input import floats
from tests.models.basic import Mlp, Retrained
from tests.models.case import Call, eager, expected
from tests.models.lengths import Masked

pytestmark = pytest.mark.sanitized


def assert_embeds(server, lines):
    got = server.model("embed")(text=lines)["embedding"]
    np.testing.assert_allclose(got, [embedding_of(line) for line in lines], atol=1e-5)


def test_callers_of_a_pipeline_share_its_packages_batches(serve):
    server = serve(*embedder(batching={"max_batch_size": 3, "max_delay": "1h"}))
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda line: assert_embeds(server, [line]), ["a ferry", "née 東京 🙂", "nul\0 byte"]
            )
        )
    assert server.metric("batch_size_count", Masked) == 1
    for model in ("embed", "tokenize", "Masked", "normalise"):
        assert server.metric("requests_total", model, code="OK") == 3
    signature = server.model("embed").signature()
    assert [list(spec.formulas) for spec in signature.outputs] == [["n", "16"], ["n"]]
    config = triton.InferenceServerClient(server.address).get_model_config("embed").config
    assert [one.model_name for one in config.ensemble_scheduling.step][1] == "Masked"


def test_one_long_text_does_not_pad_the_rest_and_no_batch_passes_its_tokens(serve):
    server = serve(*embedder(batching={"max_batch_tokens": 128}))
    draw = random.Random(0)
    lines = ["".join(draw.choices("abcdefgh", k=draw.randint(1, 20))) for _ in range(2047)]
    lines.insert(700, "long" * 32)
    assert_embeds(server, lines)
    tokens = sum(map(len, lines))
    staged = server.metric("input_bytes_total", Masked) + server.metric(
        "padding_bytes_total", Masked
    )
    assert staged / 16 < 1.25 * tokens
    assert server.metric("batch_size_count", Masked) >= tokens / 128


def test_an_error_names_its_step_and_later_steps_do_not_run(serve):
    server = serve(*embedder())
    model = server.model("embed")
    assert 'embed: step "tokenize": it has failed' in refusal(model, text=["a"], prompt_name="x")
    assert 'step "Masked": input "ids" has shape [1, 129]' in refusal(model, text=["a" * 129])
    assert server.metric("batch_size_count", "normalise") == 0
    assert_embeds(server, ["fine"])


def test_a_pipeline_takes_its_new_steps_all_at_once_or_not_at_all(serve, tmp_path):
    def write(name, change):
        (tmp_path / f"{name}.py").write_text(f"def {name}(x): return {{'x': x {change}}}")

    number = {"x": tensor("int64")}
    up, down = (step(name, number, number, f"{name}.py") for name in ("up", "down"))
    pipelines = [{"name": "p", "steps": ["inner", "down"]}, {"name": "inner", "steps": ["up"]}]
    write("up", "+ 1")
    write("down", "- 1")
    server = serve(*pipelines, up, down)

    def call(name="p"):
        return server.model(name)(x=np.array(0))["x"]

    def the_steps_agree():
        assert call() == 0

    with traffic(the_steps_agree):
        write("up", "+ 100")
        write("down", "is broken(")
        assert (server.reload(), call("up"), len(server.workers())) == (False, 100, 3)
        write("down", "- 100")
        assert (server.reload(), len(server.workers())) == (True, 2)
        narrow = {"outputs": {"x": tensor("int32")}, "version": 2}
        write_manifest(tmp_path, *pipelines, up | narrow, down)
        assert not server.reload()
    server.wait_for_log("inner: version 1 is not replaced.*int32")


def test_loading_a_pipeline_loads_its_steps_and_unloading_a_step_unloads_it(serve):
    server = serve({"name": "p", "steps": ["misbehave"]}, MISBEHAVE, flags=["--model-control"])
    assert server.fetch("/v2/repository/models/misbehave/unload", b"")[0] == 200
    assert (set(server.listed().values()), server.workers()) == ({"UNLOADED"}, [])
    assert server.fetch("/v2/repository/models/p/load", b"")[0] == 200
    assert server.model("p")(words=["a"])["lengths"] == 1


def test_check_reports_each_pipeline_that_cannot_work(tmp_path):
    manifest = write_manifest(
        tmp_path,
        TOKENIZE,
        entry(Masked),
        {"name": "fine", "steps": ["tokenize", "Masked"]},
        {"name": "backwards", "steps": ["Masked", "tokenize"]},
        {"name": "typo", "steps": ["tokenise"]},
        {"name": "hen", "steps": ["egg"]},
        {"name": "egg", "steps": ["hen"]},
    )
    done = run("check", manifest)
    assert done.returncode == 1
    assert "ok: fine: the steps tokenize, Masked; it takes text," in done.stdout
    assert 'backwards: step "Masked": none of its outputs is used; it takes "ids"' in done.stderr
    assert 'its step "tokenise" is not among the models; did you mean "tokenize"?' in done.stderr
    assert "hen: its steps form a cycle: hen -> egg -> hen" in done.stderr


ENSEMBLE = """
platform: "ensemble"
max_batch_size: 8
input { name: "X" data_type: TYPE_FP32 dims: [500] }
output { name: "A" data_type: TYPE_FP32 dims: [128] }
output { name: "B" data_type: TYPE_FP32 dims: [128] }
ensemble_scheduling { step [
  { model_name: "mlp" model_version: 1
    input_map { key: "INPUT__0" value: "X" } output_map { key: "OUTPUT__0" value: "A" } },
  { model_name: "mlp" model_version: -1
    input_map { key: "INPUT__0" value: "X" } output_map { key: "OUTPUT__0" value: "B" } }
] }
"""


def test_a_triton_ensemble_is_a_pipeline(tmp_path):
    add_model(
        tmp_path, "mlp", "max_batch_size: 8 version_policy { all {} }", {1: Mlp, 2: Retrained}
    )
    (tmp_path / "both/1").mkdir(parents=True)
    (tmp_path / "both/config.pbtxt").write_text(ENSEMBLE)
    (x,) = eager(Mlp).call(3).args
    with Server(tmp_path) as server:
        reply = triton.InferenceServerClient(server.address).infer("both", [floats("X", x)])
    for name, case in (("A", Mlp), ("B", Retrained)):
        assert_same(torch.tensor(reply.as_numpy(name)), expected(case, Call((x,))))


def scale(function, version):
    x = tensor("float32", "n")
    return step(function, {"x": x}, {"y": x}, name="scale", version=version)


def test_each_version_of_a_pipeline_calls_that_version_of_its_step(serve):
    pipelines = [{"name": "whole", "version": v, "steps": ["scale"]} for v in (1, 2, 3)]
    server = serve(scale("once", 1), scale("twice", 2), *pipelines)
    replies = [server.fetch(f"/v2/models/whole/versions/{v}/call", {"x": [1]}) for v in (1, 2, 3)]
    assert [reply["y"] for _, reply in replies] == [[1], [2], [2]]


def test_model_name_renames_the_one_model_that_is_no_step(serve):
    pipeline = {"name": "whole", "steps": ["scale"]}
    server = serve(scale("twice", 1), pipeline, flags=["--model-name=service"])
    assert server.fetch("/v2/models/service/call", {"x": [1]}) == (200, {"y": [2]})
