"""/metrics, as Prometheus reads it."""

import gzip
import http.client
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.e2e.harness import entry, refusal, run
from tests.models.basic import Mlp


def test_series_count_requests_and_no_probes(serve):
    server = serve(entry(Mlp, version=3))
    assert server.metric("batch_size_count", Mlp) == 0
    server.model(Mlp)(torch.ones(5, 500))
    refusal(server.model(Mlp), torch.ones(5))

    assert server.metric("requests_total", Mlp, version=3, code="OK") == 1
    assert server.metric("requests_total", Mlp, code="INVALID_ARGUMENT") == 1
    assert server.metric("request_duration_seconds_count", Mlp) == 2
    assert server.metric("queue_duration_seconds_count", Mlp) == 1
    assert server.metric("execute_duration_seconds_count", Mlp) == 1
    assert server.metric("batch_size_sum", Mlp) == 5
    assert server.metric("queue_depth", Mlp) == 0
    assert server.metric("model_ready", Mlp) == 1


def test_the_memory_of_a_model_s_worker_is_counted_through_a_restart(serve):
    server = serve(entry(Mlp, isolation="process"), entry(Mlp, name="inside"))
    server.kill_workers()
    server.wait_for_metric(1, "worker_restarts_total", Mlp)
    (worker,) = server.workers()
    resident = int(Path(f"/proc/{worker}/statm").read_text().split()[1]) * 4096
    assert server.metric("worker_resident_memory_bytes", Mlp) == pytest.approx(resident, rel=0.1)
    assert server.metric("worker_resident_memory_bytes", "inside") == 0


@pytest.mark.sanitized
def test_the_port_speaks_http(serve):
    address = serve(entry(Mlp)).metrics_url.split("/")[2]

    def ask(verb, path, headers=()):
        connection = http.client.HTTPConnection(address)
        connection.request(verb, path, headers=dict(headers))
        with connection.getresponse() as response:
            return response.status, response.read()

    packed = ask("GET", "/metrics?a=b", {"Accept-Encoding": "zstd, gzip"})[1]
    assert b"aotiserve_model_ready" in gzip.decompress(packed)
    assert ask("HEAD", "/metrics") == (200, b"")
    assert ask("GET", "/") == (404, b"the metrics are at /metrics\n")
    assert ask("DELETE", "/metrics")[0] == 405
    assert ask("GET", "/metrics", {"Long": "x" * 17000})[0] == 431


def test_an_unknown_model_makes_no_series(serve):
    server = serve(entry(Mlp))
    assert refusal(server.model("stranger")).startswith("NOT_FOUND")
    assert "stranger" not in server.metrics()


def test_the_process_describes_itself(serve):
    server = serve(entry(Mlp))
    version, torch_version = re.findall(r"\d+\.\d+\.\d+", run("--version").stdout)
    assert torch.__version__.startswith(torch_version)
    assert server.metric("build_info", version=version, torch_version=torch_version) == 1
    process = dict(re.findall(r"^process_(\w+) (\S+)$", server.metrics(), re.MULTILINE))
    assert len(process) == 7
    assert all(float(value) > 0 for value in process.values())
    used, total = (
        server.metric(f"device_memory_{x}_bytes", device="cpu") for x in ("used", "total")
    )
    assert 0 < used < total


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_accepts_them_with_any_model_name(serve):
    name = 'a "modèle" \\ {of} mine'
    server = serve(entry(Mlp, name=name), entry(Mlp))
    server.model(name)(torch.ones(1, 500))
    assert r'model="a \"modèle\" \\ {of} mine"' in server.metrics()
    subprocess.run(["promtool", "check", "metrics"], input=server.metrics().encode(), check=True)
