"""OpenTelemetry's spans, as a collector and Jaeger get them."""

import contextlib
import json
import socket
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pytest
import torch
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import entry, wait_until
from tests.e2e.steps import embedder
from tests.models.basic import Mlp
from tests.models.case import ROOT

PAIRS = {"max_batch_size": 2, "max_delay": "1h"}
PARENT = "b7ad6b7169203331"


def traceparent(number, sampled=True):
    return f"00-{number:032x}-{PARENT}-0{sampled:d}"


def over_http(server, header, width=500):
    body = [[[1] * width]]
    return server.fetch("/v2/models/Mlp/call?id=r%FF", body, {"traceparent": header})[0]


def over_grpc(server, header):
    request = Call("Mlp", 0, (), 0, [torch.ones(1, 500)], {}).request
    with grpc.insecure_channel(server.address) as channel:
        method(channel, "Infer")(request, metadata=[("traceparent", header)])


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                listener.service = attributes(group.resource)["service.name"]
                listener.spans += [span for scope in group.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.spans = []
        listener.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{listener.server_port}"}
        threading.Thread(target=listener.serve_forever).start()
        yield listener
        listener.shutdown()


@pytest.mark.sanitized
def test_requests_join_their_callers_traces_and_are_linked_to_their_batch(serve, collector):
    server = serve(entry(Mlp, batching=PAIRS), env=collector.env | {"OTEL_SERVICE_NAME": "ranker"})
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(over_grpc, server, traceparent(1))
        server.wait_for_metric(1, "queue_depth", Mlp)
        assert over_http(server, traceparent(2)) == 200
    first.result()
    assert over_http(server, traceparent(3), width=7) == 400
    assert server.stop() == 0  # It sends what it still holds.

    def trace(number):
        return {s.name: s for s in collector.spans if s.trace_id == number.to_bytes(16, "big")}

    (batch,) = (span for span in collector.spans if span.name == "batch Mlp")
    assert attributes(batch)["aotiserve.batch.rows"] == 2
    assert [link.span_id for link in batch.links] == [trace(n)["infer Mlp"].span_id for n in (1, 2)]
    for number in (1, 2):
        request, wait, run = map(trace(number).get, ("infer Mlp", "wait", "run"))
        assert request.parent_span_id.hex() == PARENT
        assert wait.parent_span_id == run.parent_span_id == request.span_id
        assert [link.span_id for link in run.links] == [batch.span_id]
    assert attributes(trace(2)["infer Mlp"])["aotiserve.request.id"] == r'"r\xff"'
    (failed,) = trace(3).values()
    assert attributes(failed)["aotiserve.code"] == "INVALID_ARGUMENT"
    assert "has shape [1, 7]" in failed.status.message
    assert collector.service == "ranker"


@pytest.mark.sanitized
def test_each_step_of_a_pipeline_has_a_span_within_the_requests(serve, collector):
    server = serve(*embedder(), env=collector.env)
    assert server.fetch("/v1/embeddings", {"input": "a"}, {"traceparent": traceparent(1)})[0] == 200
    server.stop()
    spans = {s.span_id: s for s in collector.spans if s.trace_id == (1).to_bytes(16, "big")}
    runs = (span for span in spans.values() if span.name == "run")
    steps = [spans[run.parent_span_id] for run in runs]
    assert [step.name for step in steps] == ["step tokenize", "step Masked", "step normalise"]
    assert {spans[step.parent_span_id].name for step in steps} == {"infer embed"}


def test_the_sampler_follows_its_variables_and_the_caller(serve, collector):
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    server = serve(entry(Mlp), env=collector.env | sampler)
    for header in (traceparent(1), traceparent(2, sampled=False), "", "nonsense"):
        assert over_http(server, header) == 200
    server.stop()
    assert sorted(span.name for span in collector.spans) == [
        "batch Mlp",
        "infer Mlp",
        "run",
        "wait",
    ]
    assert collector.service == "aotiserve"


@pytest.mark.parametrize("listens", [True, False], ids=["silent", "absent"])
def test_a_collector_that_never_answers_holds_up_no_request(serve, listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600s",
        }
        server = serve(entry(Mlp), env=env)
        model = server.model(Mlp)
        for _ in range(1500):  # Their spans are more than the queue holds.
            model(torch.ones(1, 500))
        server.wait_for_log("traces: ")
        assert server.stop() == 0
        assert server.log.count("traces: ") < 20


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "write http/protobuf"),
        ({"OTEL_TRACES_SAMPLER": "xray"}, 'OTEL_TRACES_SAMPLER is "xray"'),
    ],
)
def test_it_serves_without_traces_if_they_are_off_or_cannot_be_sent(serve, collector, env, warning):
    server = serve(entry(Mlp), env=collector.env | env)
    assert over_http(server, traceparent(1)) == 200
    is_loaded = "libopentelemetry" in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert warning in server.log if warning else not is_loaded
    server.stop()
    assert collector.spans == []


@pytest.mark.slow
@pytest.mark.clients
def test_jaeger_shows_a_request_with_its_wait_and_its_run(serve):
    """The Jaeger that conda-forge has is older than its OTLP port, so this uses its Zipkin port."""
    install = [ROOT / "scripts/environment.sh", "conda", "tests/e2e/clients/jaeger.yml"]
    program = subprocess.check_output(install, text=True).strip() + "/bin/jaeger-all-in-one"
    listeners = [
        *("collector.zipkin.host-port", "query.http-server.host-port", "admin.http.host-port"),
        *("query.grpc-server.host-port", "collector.grpc-server.host-port"),
        *("collector.http-server.host-port", "http-server.host-port"),
        *(
            f"processor.{kind}.server-host-port"
            for kind in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
        ),
    ]
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in listeners]
        addresses = [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]
    zipkin, query = addresses[:2]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path):
        with contextlib.suppress(OSError), opener.open(f"http://{query}/api/{path}") as reply:
            return json.load(reply)

    def spans():
        found = ask(f"traces/{2**100:032x}")
        return found and len(found["data"][0]["spans"]) == 3 and found["data"][0]

    flags = [f"--{flag}={address}" for flag, address in zip(listeners, addresses, strict=True)]
    own_traces_off = {"JAEGER_DISABLED": "true"}
    with subprocess.Popen([program, *flags], env=own_traces_off) as jaeger:
        try:
            wait_until(lambda: ask("services"))
            endpoint = f"http://{zipkin}/api/v2/spans"
            env = {"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_EXPORTER_ZIPKIN_ENDPOINT": endpoint}
            over_grpc(serve(entry(Mlp), env=env), traceparent(2**100))
            trace = wait_until(spans)
        finally:
            jaeger.kill()
    parents = {span["operationName"]: span["references"][0]["spanID"] for span in trace["spans"]}
    (request,) = (span["spanID"] for span in trace["spans"] if span["operationName"] == "infer Mlp")
    assert parents == {"infer Mlp": PARENT, "wait": request, "run": request}
    assert [process["serviceName"] for process in trace["processes"].values()] == ["aotiserve"]
