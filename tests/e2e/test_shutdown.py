"""Leaving a rollout without losing a request."""

import contextlib
import itertools
import json
import random
import select
import signal
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import grpc
import pytest
import torch

import aotiserve
from tests.e2e.harness import PATIENCE, assert_same, entry, run, traffic, wait_until
from tests.e2e.steps import step, tensor
from tests.models.basic import Mlp
from tests.models.case import eager, expected, package


@pytest.mark.sanitized
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_accepted_requests_finish(serve, signal_number):
    server = serve(entry(Mlp, batching={"max_delay": "1h"}))
    calls = [eager(Mlp).call(1) for _ in range(5)]
    with aotiserve.Client(server.address) as client, ThreadPoolExecutor(5) as pool:
        results = [pool.submit(client.model("Mlp"), *call.args) for call in calls]
        server.wait_for_metric(5, "queue_depth", Mlp)
        assert server.stop(signal_number) == 0
    for call, result in zip(calls, results, strict=True):
        assert_same(result.result(), expected(Mlp, call))


def test_during_the_delay_it_serves_unready_and_a_second_signal_ends_it(serve, tmp_path):
    server = serve(entry(Mlp), server={"shutdown_delay": "1h"}, env={"TMPDIR": str(tmp_path)})
    server.process.terminate()
    wait_until(lambda: server.health() == (True, False))
    server.assert_matches_eager(Mlp)
    server.exit_status = 128 + signal.SIGINT
    assert server.stop(signal.SIGINT) == server.exit_status
    assert not list(tmp_path.glob("aotiserve-*"))


@pytest.mark.sanitized
def test_a_health_watch_hears_of_a_shutdown(serve):
    server = serve(entry(Mlp), server={"shutdown_delay": "2s"})
    serving, not_serving, unknown = (bytes([8, status]) for status in (1, 2, 3))
    with grpc.insecure_channel(server.address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        assert next(watch(b"\x0a\x05other")) == unknown
        assert channel.unary_unary("/grpc.health.v1.Health/Check").future(b"\x0a\x01x").code() == (
            grpc.StatusCode.NOT_FOUND
        )
        readiness = watch(b"")
        assert next(readiness) == serving
        server.process.terminate()
        assert next(readiness) == not_serving
    assert server.process.wait(PATIENCE) == 0


def test_a_drain_waits_for_a_run_and_sends_new_calls_away(busy):
    held = busy()
    queued = held.send()
    held.wait_for(1, "queue_depth")
    held.server.process.terminate()
    held.wait_for(0, "model_ready")
    wait_until(lambda: held.send().code() == grpc.StatusCode.UNAVAILABLE)
    assert not queued.done()
    held.release()
    assert queued.code() == grpc.StatusCode.OK
    assert held.server.process.wait(PATIENCE) == 0


def test_a_run_that_never_ends_does_not_outlast_the_drain_timeout(busy, tmp_path):
    held = busy(flags=["--drain-timeout=100ms"])
    queued = held.send()
    held.wait_for(1, "queue_depth")
    assert held.server.stop() == 0
    assert queued.code() == grpc.StatusCode.UNAVAILABLE
    assert "at the drain_timeout of 100ms" in held.server.log
    assert not list(tmp_path.glob("aotiserve-*"))


class Balancer(socketserver.ThreadingTCPServer):
    """As a Kubernetes Service does, it gives each new connection to `replica`, for good."""

    daemon_threads = True
    replica = None

    def finish_request(self, client, _address):
        host, port = self.replica.address.split(":")
        with socket.create_connection((host, port)) as backend, contextlib.suppress(OSError):
            other = {client: backend, backend: client}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


@pytest.mark.sanitized
def test_with_a_delay_and_a_connection_age_a_rollout_loses_no_request(serve):
    old = serve(entry(Mlp), flags=["--max-connection-age=100ms", "--shutdown-delay=3s"])
    new = serve(entry(Mlp))
    with Balancer(("127.0.0.1", 0), None) as balancer:
        balancer.replica = old
        threading.Thread(target=balancer.serve_forever, daemon=True).start()
        client = aotiserve.Client(f"127.0.0.1:{balancer.server_address[1]}")
        with client, traffic(lambda: client.model("Mlp")(torch.ones(1, 500)), callers=8):
            wait_until(lambda: old.metric("requests_total", Mlp, code="OK") > 100)
            old.process.terminate()
            balancer.replica = new
            assert old.process.wait(PATIENCE) == 0
        balancer.shutdown()
    assert new.metric("requests_total", Mlp, code="OK") > 0


@pytest.mark.sanitized
def test_every_busy_http_connection_gets_a_status_before_it_is_closed(serve):
    server, body = serve(entry(Mlp)), json.dumps([[[1] * 500]])

    def keep_calling(_):
        with contextlib.closing(HTTPConnection(server.http_address, timeout=PATIENCE)) as link:
            while True:  # It raises if the connection ends in silence.
                link.request("POST", "/v2/models/Mlp/call", body)
                (response := link.getresponse()).read()
                if not stopping.is_set():
                    ready.wait(PATIENCE)
                if response.will_close:
                    return response.status
                time.sleep(random.random() / 50)

    ready, stopping = threading.Barrier(81, action=lambda: stopping.set()), threading.Event()
    with ThreadPoolExecutor(80) as pool:
        statuses = pool.map(keep_calling, range(80))
        ready.wait(PATIENCE)
        assert server.stop() == 0
        assert set(statuses) <= {200, 503}


@pytest.mark.sanitized
def test_a_grpc_call_that_a_stop_fails_has_not_run(serve, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def note():\n    print(file=open(__file__ + '.runs', 'a'))\n    return {'y': 1}"
    )
    server = serve(step("note", {}, {"y": tensor("int64")}, tmp_path / "mine.py"))

    def keep_calling(_):
        with aotiserve.Client(server.address) as client:
            model = client.model("note")
            for answered in itertools.count():
                try:
                    model()
                except aotiserve.Error as error:
                    return answered, str(error).partition(":")[0]

    with ThreadPoolExecutor(16) as pool:
        results = pool.map(keep_calling, range(16))
        wait_until(lambda: server.metric("requests_total", "note", code="OK") > 200)
        assert server.stop() == 0
        answered, codes = zip(*results, strict=True)
    assert set(codes) == {"UNAVAILABLE"}
    assert sum(answered) == len((tmp_path / "mine.py.runs").read_text())


def test_health_checks_may_name_a_service(serve):
    with grpc.insecure_channel(serve(entry(Mlp)).address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        for name in (b"inference.GRPCInferenceService", b"aotiserve.v1.Inference"):
            assert check(bytes([10, len(name)]) + name) == b"\x08\x01"


def test_a_duration_needs_its_unit():
    done = run("serve", package(Mlp), "--shutdown-delay=5")
    assert done.returncode != 0
    assert "write a duration with its unit" in done.stderr
