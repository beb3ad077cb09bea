"""KServe's clients and perf_analyzer, as PyPI has them."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
import torch

from tests.e2e.harness import PATIENCE, assert_same, entry
from tests.models.basic import Mlp
from tests.models.case import ROOT, eager, expected
from tests.models.lengths import Masked
from tests.models.merging import SumAcross

pytestmark = [pytest.mark.slow, pytest.mark.clients]
CLIENTS = Path(__file__).with_name("clients")


def models():
    return [entry(Mlp), entry(Masked), entry(SumAcross)]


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
    "flags",
    [
        "-m Mlp -b 4 --concurrency-range 4",
        "-m Mlp --async --streaming --concurrency-range 16",
        "-m Masked --shape ids:16 --shape mask:16 --input-data zero",
        "-m SumAcross --shape input_0:3,4",
    ],
)
def test_perf_analyzer_measures_a_model_and_reads_its_statistics(
    server, perf_analyzer, tmp_path, flags
):
    quick = ["--measurement-interval=300", "--stability-percentage=999"]
    where = ["-i", "grpc", "-u", server.address, "-f", tmp_path / "report.csv"]
    subprocess.run([*perf_analyzer, *where, *quick, *flags.split()], check=True, timeout=PATIENCE)
    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(report["Inferences/Second"]) > 0
    assert float(report["Server Queue"]) + float(report["Server Compute Infer"]) > 0
