"""KServe's clients, LangChain, LlamaIndex, Ray Data and perf_analyzer, as PyPI has them."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.e2e.harness import PATIENCE, assert_same, entry
from tests.e2e.steps import embedder, embedding_of, step, tensor
from tests.models.basic import Mlp
from tests.models.case import ROOT, eager, expected
from tests.models.lengths import Masked
from tests.models.merging import SumAcross
from tests.models.sequences import Listener

pytestmark = [pytest.mark.slow, pytest.mark.clients]
CLIENTS = Path(__file__).with_name("clients")
JSON = "--input-tensor-format json --output-tensor-format json"
SEQUENCES = "-m Listener --shape x:1,3 --sequence-length 5 --concurrency-range 4"


def models():
    with_state = entry(Listener, state={"state.0": "h", "state.1": "c"})
    return [entry(Mlp), entry(Masked), entry(SumAcross), with_state]


def environment(kind, file):
    install = [ROOT / "scripts/environment.sh", kind, CLIENTS / file]
    return Path(subprocess.check_output(install, text=True).strip())


@pytest.fixture(scope="module")
def perf_analyzer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perf_analyzer")
    platform = "--python-platform=x86_64-manylinux_2_39"
    install = ["uv", "pip", "install", "--no-deps", platform, f"--target={folder}"]
    subprocess.run([*install, "perf-analyzer==2.60.0"], check=True)
    glibc = environment("conda", "glibc.yml") / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{ROOT}/build/tools/lib"]
    return [*loader, folder / "perf_analyzer/bin/perf_analyzer"]


def failed_requests(server):
    models = server.fetch("/v2/models/stats")[1]["model_stats"]
    return sum(model["inference_stats"]["fail"]["count"] for model in models)


def ended_sequences(server):
    return server.metric("sequences_ended_total", Listener, reason="ended")


def kserve_report(transport, where):
    """What one of KServe's clients saw, once its health checks and replies are found right."""
    call = eager(Mlp).call(3)
    python = environment("pip", "requirements.txt") / "bin/python"
    output = subprocess.check_output(
        [python, CLIENTS / "kserve_client.py", transport, where],
        input=json.dumps(call.args[0].tolist()),
        text=True,
        timeout=PATIENCE,
    )
    report = json.loads(output.splitlines()[-1])
    assert report["health"] == [True] * 3
    for reply in report["replies"]:
        assert (reply.get("id"), reply.get("model")) == ("r1", "Mlp"), reply
        assert_same(torch.tensor(reply["result"]), expected(Mlp, call))
    return report


def test_kserve_s_grpc_client_checks_health_and_sends_raw_and_typed_contents(server):
    assert len(kserve_report("grpc", server.address)["replies"]) == 2


def test_kserve_s_rest_client_checks_health_and_exchanges_json_and_binary_data(server):
    report = kserve_report("rest", server.http_url)
    assert [reply["binary"] for reply in report["replies"]] == [False, False, True, True]
    assert report["unknown_is_ready"] is False
    assert report["refusal"]["status"] == 400
    # The client shows the server's reason only if the content type is exactly application/json.
    assert 'input "input_0" has shape [3, 499]' in report["refusal"]["error"]


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("grpc", "-m Mlp -b 4 --concurrency-range 4"),
        ("grpc", "-m Mlp --async --streaming --concurrency-range 16"),
        ("grpc", "-m Masked --shape ids:16 --shape mask:16 --input-data zero"),
        ("grpc", "-m SumAcross --shape input_0:3,4"),
        ("grpc", f"{SEQUENCES} --async --streaming"),
        ("http", "-m Mlp -b 4 --concurrency-range 4"),
        ("http", "-m Mlp --async --concurrency-range 16"),
        ("http", f"-m Mlp {JSON}"),
        ("http", "-m Masked --shape ids:16 --shape mask:16 --input-data zero"),
        ("http", f"{SEQUENCES} --sync"),
    ],
)
def test_perf_analyzer_measures_a_model_and_reads_its_statistics(
    server, perf_analyzer, tmp_path, protocol, flags
):
    quick = ["--measurement-interval=300", "--stability-percentage=999"]
    address = server.address if protocol == "grpc" else server.http_address
    where = ["-i", protocol, "-u", address, "-f", tmp_path / "report.csv"]
    failures, ended = failed_requests(server), ended_sequences(server)
    subprocess.run([*perf_analyzer, *where, *quick, *flags.split()], check=True, timeout=PATIENCE)
    assert failed_requests(server) == failures
    assert (ended_sequences(server) > ended) == (SEQUENCES in flags)
    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(report["Inferences/Second"]) > 0
    assert float(report["Server Queue"]) + float(report["Server Compute Infer"]) > 0


def test_langchain_and_llama_index_embed_and_rerank(serve):
    inputs = {"query": tensor("string"), "documents": tensor("string", "n")}
    outputs = {"score": tensor("float32", "n"), "token_count": tensor("int64", "n")}
    server, texts = (
        serve(*embedder(), step("shared_letters", inputs, outputs)),
        ["a ferry", "née 東京"],
    )
    command = [
        environment("pip", "adapters.txt") / "bin/python",
        CLIENTS / "adapters.py",
        server.http_url,
    ]
    found = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
    for name in ("langchain", "langchain_openai", "llama_index"):
        assert found[name] == [pytest.approx(embedding_of(text), abs=1e-5) for text in texts]
    assert found["best"] == texts[-1]


def test_ray_data_spreads_a_table_over_replicas(serve, tmp_path):
    replicas = [serve(*embedder()) for _ in range(2)]
    texts = [f"ferry {n}" for n in range(1500)]
    (source := tmp_path / "in").mkdir()
    for part in range(3):
        pq.write_table(pa.table({"text": texts[part::3]}), source / f"{part}.parquet")
    python = environment("pip", "ray.txt") / "bin/python"
    command = [python, ROOT / "examples/ray_data.py", "embed", source, tmp_path / "out"]
    env = {
        "PYTHONPATH": str(ROOT / "build/python"),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    subprocess.run(
        [*command, *(one.address for one in replicas)],
        env=os.environ | env,
        check=True,
        timeout=300,
    )
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(texts)
    for row in rows[::100]:
        assert row["embedding"] == pytest.approx(embedding_of(row["text"]), abs=1e-5)
    assert all(one.metric("requests_total", "embed", code="OK") for one in replicas)
