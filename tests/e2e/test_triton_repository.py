"""A model repository as Triton's users have it, and the RPCs that describe it."""

import hashlib
import shutil

import pytest
import torch
import tritonclient.grpc as triton

from tests.e2e.harness import Server, assert_same, run
from tests.e2e.tritonclient_input import floats
from tests.models.basic import Mlp, Retrained
from tests.models.case import eager, expected, package
from tests.models.merging import SumAcross

# Its `reshape` and its output's dims contradict the package.
CONTRADICTING = """
platform: "torch_aoti"
max_batch_size: 64
input [{ name: "input__0" data_type: TYPE_FP32 dims: [500] reshape { shape: [1, 500] } }]
output [{ name: "output__0" data_type: TYPE_FP32 dims: [-1, 128] }]
"""
RESHAPING = """
max_batch_size: 8
input { name: "image__0" data_type: TYPE_FP32 dims: [20, 25] reshape { shape: [500] } }
output { name: "grid" data_type: TYPE_FP32 dims: [8, 16] reshape { shape: [128] } }
instance_group { count: 2 kind: KIND_CPU }
dynamic_batching { max_queue_delay_microseconds: 100 default_queue_policy { max_queue_size: 7 } }
version_policy { all {} }
optimization { cuda { graphs: true } }
"""
CHECKSUM = """
model_repository_agents {{ agents {{
  name: "checksum"
  parameters {{ key: "MD5:{version}/model.pt2" value: "{md5}" }}
}} }}
"""


def add_model(repository, name, config, versions):
    for version, case in versions.items():
        (repository / name / str(version)).mkdir(parents=True)
        shutil.copy(package(case), repository / name / str(version) / "model.pt2")
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    checksum = CHECKSUM.format(version=10, md5=hashlib.md5(package(Mlp).read_bytes()).hexdigest())
    add_model(repository, "norm", CONTRADICTING + checksum, {2: Retrained, 10: Mlp})
    add_model(repository, "grid", RESHAPING, {0: Mlp, 2: Retrained})
    add_model(repository, "plain", None, {1: SumAcross})
    add_model(repository, "onnx", 'backend: "onnxruntime"', {1: Mlp})
    (repository / "notes").mkdir()
    with Server(repository, "--skip-failed") as up:
        yield up


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def test_a_config_that_contradicts_the_package_gets_warnings_and_serves(server, client):
    call = eager(Mlp).call(3)
    reply = client.infer("norm", [floats("input__0", *call.args)])
    assert reply.get_response().model_version == "10"
    assert_same(torch.tensor(reply.as_numpy("output__0")), expected(Mlp, call))
    assert "is reshaped to [-1, 1, 500], but the package has [-1, 500]" in server.log
    assert "has shape [-1, -1, 128], but the package has [-1, 128]" in server.log


@pytest.mark.parametrize(("version", "case"), [("0", Mlp), ("", Retrained)])
def test_a_reshape_that_fits_the_package_is_applied(client, version, case):
    call = eager(case).call(3)
    reply = client.infer("grid", [floats("image__0", call.args[0].view(3, 20, 25))], version)
    assert_same(torch.tensor(reply.as_numpy("grid")), expected(case, call).view(3, 8, 16))
    assert client.get_model_metadata("grid").inputs[0].shape == [-1, 20, 25]


def test_the_config_that_is_reported_is_what_is_served(server, client):
    assert client.get_model_config("grid", as_json=True)["config"] == {
        "name": "grid",
        "platform": "torch_aoti",
        "backend": "pytorch",
        "max_batch_size": 8,
        "input": [{"name": "image__0", "data_type": "TYPE_FP32", "dims": ["20", "25"]}],
        "output": [{"name": "grid", "data_type": "TYPE_FP32", "dims": ["8", "16"]}],
        "instance_group": [{"count": 2, "kind": "KIND_CPU"}],
        "dynamic_batching": {
            "max_queue_delay_microseconds": "100",
            "default_queue_policy": {"max_queue_size": 7},
        },
    }
    unmerged = client.get_model_config("plain").config
    assert (unmerged.max_batch_size, unmerged.input[0].dims) == (0, [-1, 4])
    assert server.log.count("`optimization` is ignored") == 2  # Once for each version.


def test_the_index_lists_what_was_skipped(client):
    assert [(m.name, m.version, m.state) for m in client.get_model_repository_index().models] == [
        ("grid", "0", "READY"),
        ("grid", "2", "READY"),
        ("norm", "10", "READY"),
        ("onnx", "1", "UNAVAILABLE"),
        ("plain", "1", "READY"),
    ]
    assert client.get_model_metadata("grid").versions == ["0", "2"]


def test_version_0_is_the_highest_only_in_the_native_api(server, client):
    assert client.get_model_metadata("grid", "0").versions == ["0"]
    assert not client.is_model_ready("norm", "0")
    call = eager(Retrained).call(3)
    assert_same(server.model("grid", version=0)(*call.args), expected(Retrained, call))


def test_a_model_that_was_skipped_does_not_fail_a_reload(server):
    assert server.reload()
    assert server.metric("model_loads_total", "norm", result="ok") == 1


def test_statistics_count_rows_runs_and_requests(client):
    for rows in (3, 3, 5):
        client.infer("plain", [floats("input_0", torch.ones(rows, 4))])
    with pytest.raises(triton.InferenceServerException):
        client.infer("plain", [])
    (totals,) = client.get_inference_statistics("plain").model_stats
    assert (totals.version, totals.inference_count, totals.execution_count) == ("1", 11, 3)
    timings = totals.inference_stats
    assert [t.count for t in (timings.success, timings.fail, timings.queue)] == [3, 1, 3]
    assert 0 < timings.compute_infer.ns < timings.success.ns
    assert {b.batch_size: b.compute_infer.count for b in totals.batch_stats} == {3: 2, 5: 1}
    assert len(client.get_inference_statistics().model_stats) == 4
    assert "statistics" in client.get_server_metadata().extensions


def test_a_new_version_folder_takes_over(tmp_path):
    add_model(tmp_path, "norm", CONTRADICTING, {1: Mlp})
    with Server(tmp_path) as server:
        (tmp_path / "norm/2").mkdir()
        assert not server.reload()
        assert server.listed() == {("norm", 1): "READY", ("norm", 2): "FAILED"}
        shutil.copy(package(Retrained), tmp_path / "norm/2/model.pt2")
        (tmp_path / "stray.pt2").touch()
        assert server.reload()
        assert server.listed() == {("norm", 2): "READY"}


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ('backend: "onnxruntime"', 'it is for "onnxruntime"'),
        ('input { name: "x" data_type: TYPE_FP16 dims: [500] }', "nothing is ever cast"),
        ('input { name: "INPUT__1" }', 'there is no input "INPUT__1"'),
        pytest.param(CHECKSUM.format(version=1, md5="0" * 32), "1/model.pt2: its MD5 is", id="md5"),
    ],
)
def test_a_config_that_cannot_be_followed_stops_the_start(tmp_path, config, complaint):
    add_model(tmp_path, "m", config, {1: Mlp})
    done = run("serve", tmp_path, "--grpc-port=0", "--metrics-port=0")
    assert done.returncode == 1
    assert complaint in done.stderr
    assert str(tmp_path / "m") in done.stderr
    assert "config.pbtxt" in done.stderr
    assert "manifest" not in done.stderr
