"""What a reply and the log say about a request."""

import json
import re

import grpc
import numpy as np
import pytest

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.steps import scale, step, tensor

pytestmark = pytest.mark.sanitized

SLEEP = scale("sleep", "sleep", version=7)


def times(header):
    return {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", header)}


def test_a_reply_has_its_version_and_the_time_of_all_its_steps(serve):
    steps = [
        {"model": "sleep", "outputs": {"y": "mid"}},
        {"model": "sleep", "inputs": {"x": "mid"}},
    ]
    server = serve(SLEEP, {"name": "twice", "steps": steps})
    _, headers, _ = server.exchange("/models/twice", {"x": [0.1]}, {"X-Request-Id": "mine"})
    assert (headers["X-Request-Id"], headers["X-Model-Version"]) == ("mine", "1")
    assert times(headers["Server-Timing"])["compute"] >= 200
    status, headers, _ = server.exchange("/models/sleep", {"z": [1]})
    assert (status, headers["X-Model-Version"], times(headers["Server-Timing"])["compute"]) == (
        400,
        "7",
        0,
    )
    assert "X-Model-Version" not in server.exchange("/models/absent", {})[1]


def test_a_wait_behind_another_request_is_queue_time(serve):
    server = serve(SLEEP)
    with grpc.insecure_channel(server.address) as channel:
        first = method(channel, "Infer").future(
            Call("sleep", 0, (), 0, (), {"x": np.float32([1])}).request
        )
        server.wait_for_metric(1, "busy_instances")
        spent = times(server.exchange("/models/sleep", {"x": [0]})[1]["Server-Timing"])
        first.result()
    assert spent["queue"] > spent["compute"]


def test_grpc_gives_the_same_to_a_caller_who_sends_an_id(serve):
    server = serve(SLEEP)
    request = Call("sleep", 0, (), 0, (), {"x": np.float32([0.05])}).request
    with grpc.insecure_channel(server.address) as channel:
        infer = method(channel, "Infer")
        said = dict(
            infer.with_call(request, metadata=[("x-request-id", "mine")])[1].initial_metadata()
        )
        assert not infer.with_call(request)[1].initial_metadata()
    assert (said["x-request-id"], said["x-model-version"]) == ("mine", "7")
    assert times(said["server-timing"])["compute"] >= 50


def test_only_slow_requests_are_logged_unless_all_are_asked_for(serve):
    server = serve(SLEEP, server={"slow_request": "1s"})
    for name, seconds in [("quick", 0), ("slow", 1.1)]:
        server.fetch("/models/sleep", {"x": [seconds]}, {"X-Request-Id": name})
    server.wait_for_log(
        r'a slow request: id="slow" model="sleep" version=7 code="OK" .* compute_ms=\d{4}'
    )
    assert "quick" not in server.log


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_access_log_has_a_line_for_each_request_and_no_input_or_key(serve, tmp_path, form):
    (keys := tmp_path / "keys").write_text("k3y-of-the-team-0123456789")
    echo = step("echo", {"text": tensor("string")}, {"text": tensor("string")})
    server = serve(
        echo, server={"access_log": True, "api_key_file": str(keys)}, flags=[f"--log-format={form}"]
    )
    key, forged = {"Authorization": f"Bearer {keys.read_text()}"}, 'a" code="OK\n\x1b[2J'
    assert (
        server.fetch("/v2/models/echo/call?id=a%22+code=%22OK%0A%1b[2J", {"text": "s3cret"}, key)[0]
        == 200
    )
    assert server.fetch("/v2/models/absent/call", {"text": "s3cret"}, key)[0] == 404
    server.wait_for_log(r'a request[":].*absent')
    lines = [line for line in server.log.splitlines() if "compute_ms" in line]
    assert len(lines) == 2
    assert json.dumps(forged) in lines[0]
    assert "NOT_FOUND" in lines[1]
    assert not re.search("s3cret|k3y|\x1b", server.log)
