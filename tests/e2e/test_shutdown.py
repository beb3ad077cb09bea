"""Leaving a rollout without losing a request."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch

import aotiserve
from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import PATIENCE, assert_same, entry, run, traffic, wait_until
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


@pytest.mark.sanitized
def test_old_connections_are_closed_and_no_call_fails_for_it(serve):
    server = serve(entry(Mlp), flags=["--max-connection-age=100ms"])
    connections = threading.Semaphore(0)

    def on_change(state):
        if state != grpc.ChannelConnectivity.READY:
            connections.release()

    request = Call("Mlp", 0, (), 0, [torch.ones(1, 500)], {}).request
    with grpc.insecure_channel(server.address) as channel:
        channel.subscribe(on_change)
        with traffic(lambda: method(channel, "Infer")(request)):
            for _ in range(6):
                assert connections.acquire(timeout=PATIENCE)
        channel.unsubscribe(on_change)


def test_a_duration_needs_its_unit():
    done = run("serve", package(Mlp), "--shutdown-delay=5")
    assert done.returncode != 0
    assert "write a duration with its unit" in done.stderr
