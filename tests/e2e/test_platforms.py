"""The contracts by which SageMaker and Vertex AI start and call a container."""

import os
import socket

import pytest
import torch

from tests.e2e.harness import Server, entry, run, write_manifest
from tests.e2e.steps import embedder, embedding_of, measure_texts, step
from tests.models.basic import Mlp
from tests.models.case import Call, expected

pytestmark = pytest.mark.sanitized

HEALTH = "/v1/endpoints/12/deployedModels/34"
PREDICT = HEALTH + ":predict"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_vertex(folder, *models):
    env = {
        "AIP_HTTP_PORT": str(free_port()),
        "AIP_HEALTH_ROUTE": HEALTH,
        "AIP_PREDICT_ROUTE": PREDICT,
    }
    server = Server(write_manifest(folder, *models), env=env, http=False)
    assert server.http_address.endswith(":" + env["AIP_HTTP_PORT"])
    return server


def test_sagemaker_runs_serve_alone(tmp_path):
    (tmp_path / "model").mkdir()
    write_manifest(tmp_path / "model", measure_texts(), server={"http_port": 8000})
    env = {"SAGEMAKER_BASE_DIR": str(tmp_path), "SAGEMAKER_BIND_TO_PORT": str(free_port())}
    with Server(None, env=env, http=False) as server:
        assert server.http_address.endswith(":" + env["SAGEMAKER_BIND_TO_PORT"])
        assert server.fetch("/ping")[0] == 200
        assert server.fetch("/invocations", {"text": ["ab"]}) == (
            200,
            {"length": [2], "reversed": ["ba"]},
        )
    assert (
        "which is no port"
        in run("serve", env=os.environ | env | {"SAGEMAKER_BIND_TO_PORT": "x"}).stderr
    )
    assert (
        "targets is required"
        in run("serve", env=os.environ | {"SAGEMAKER_BASE_DIR": "/nowhere"}).stderr
    )


def test_vertex_sends_rows_of_numbers(tmp_path):
    x = torch.randn(3, 500)
    with on_vertex(tmp_path, entry(Mlp)) as server:
        assert server.fetch(HEALTH) == (200, {"ready": True})
        for instances in (x.tolist(), [{"input_0": row} for row in x.tolist()]):
            predictions = server.fetch(PREDICT, {"instances": instances})[1]["predictions"]
            torch.testing.assert_close(
                torch.tensor(predictions), expected(Mlp, Call((x,))), atol=1e-4, rtol=0
            )


def test_vertex_gets_an_object_for_each_row_of_several_outputs(tmp_path):
    with on_vertex(tmp_path, measure_texts()) as server:
        reply = server.fetch(PREDICT, {"instances": ['é"b', {"text": "c"}], "parameters": {}})[1]
        assert reply == {
            "predictions": [{"length": 3, "reversed": 'b"é'}, {"length": 1, "reversed": "c"}]
        }
        for body, problem in [
            ({}, "needs `instances`"),
            ({"instances": []}, "is empty"),
            ({"instances": [{"txet": "a"}]}, "txet"),
            ({"instances": ["a", {}]}, 'every instance must have "text"'),
            ({"instances": ["a"], "parameters": [1]}, "must be an object"),
            (b'{"instances": ["a", tru]}', ""),
        ]:
            status, reply = server.fetch(PREDICT, body)
            assert (status, problem in reply["error"]) == (400, True), reply


def test_vertex_parameters_are_inputs_that_all_rows_share(tmp_path):
    with on_vertex(tmp_path, *embedder()) as server:
        body = {"instances": ["a ferry"], "parameters": {"prompt_name": ""}}
        (prediction,) = server.fetch(PREDICT, body)[1]["predictions"]
        assert prediction["embedding"] == pytest.approx(embedding_of("a ferry"), abs=1e-5)
        assert server.fetch(PREDICT, body | {"parameters": {"prompt_name": 1}})[0] == 400


def test_vertex_gives_a_model_that_takes_json_the_hubs_form(tmp_path):
    with on_vertex(
        tmp_path, step("describe", {"body": {"dtype": "json"}}, {"reply": {"dtype": "json"}})
    ) as server:
        (prediction,) = server.fetch(PREDICT, {"instances": ["a"], "parameters": {"k": 1}})[1][
            "predictions"
        ]
        assert prediction["same"] == {"inputs": ["a"], "parameters": {"k": 1}}
