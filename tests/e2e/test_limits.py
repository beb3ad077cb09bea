"""What is past a limit is refused, at a cost in memory that is in proportion to its size."""

import grpc
import pytest
import torch

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import PATIENCE, entry, memory_cap, refusal, wait_until
from tests.models.basic import Mlp, SinCos
from tests.models.case import eager
from tests.models.faults import Count
from tests.models.lengths import Widening

INFER = "/aotiserve.v1.Inference/Infer"
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
MANY = 30_000_000
Code = grpc.StatusCode


def field(number, payload):
    """A length-delimited field, with a length of four bytes."""
    length = [
        len(payload) >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21)
    ]
    return bytes([number << 3 | 2, *length]) + payload


def send(server, rpc, data, **options):
    with grpc.insecure_channel(server.address) as channel:
        reply = channel.unary_unary(rpc).future(data, timeout=PATIENCE, **options)
        return reply.code(), reply.details()


def models():
    return [entry(Mlp)]


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
@pytest.mark.parametrize(
    ("rpc", "make", "text"),
    [
        (INFER, lambda: b"\x1a\x00" * MANY, "more inputs than max_tensors of 4096"),
        (INFER, lambda: b"\x22\x00" * MANY, "more outputs than max_tensors"),
        (INFER, lambda: field(3, field(3, b"\x01" * 2 * MANY)), "max_rank of 32"),
        (INFER, lambda: field(3, b"\x18\x01" * MANY), "max_rank of 32"),
        (MODEL_INFER, lambda: b"\x3a\x00" * MANY, "more raw_input_contents than"),
        (MODEL_INFER, lambda: field(5, b"\x22\x00" * 4000) * 4000, "more fields than"),
        ("/aotiserve.v1.Inference/ListModels", lambda: b"\x7a\x00" * MANY, "more fields than"),
    ],
)
def test_a_small_message_cannot_become_a_huge_object(server, rpc, make, text, compression):
    with memory_cap(server, 400):
        code, details = send(server, rpc, make(), compression=compression)
    assert code == Code.INVALID_ARGUMENT
    assert text in details


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_request_is_limited_by_its_full_size(server, compression):
    with memory_cap(server, 400):
        code, _ = send(server, INFER, bytes(600 << 20), compression=compression)
    assert code == Code.RESOURCE_EXHAUSTED
    good = Call("Mlp", 0, (), 0, [torch.zeros(64, 500)], {}).request.SerializeToString()
    assert send(server, INFER, good, compression=compression)[0] == Code.OK


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("data", "text"),
    [(b"\x1a\x09\x0a", "no valid protobuf"), (b"\x0a\x01\xff", "model is not UTF-8")],
)
def test_bytes_that_are_no_request_are_refused_and_do_not_flood_the_log(server, data, text):
    before = server.log.count("\n")
    for _ in range(30):
        code, details = send(server, INFER, data)
    assert code == Code.INVALID_ARGUMENT
    assert text in details
    assert server.log.count("\n") - before < 15


def test_a_client_s_text_is_escaped_and_cut_and_makes_no_series(server):
    error = refusal(server.model("evil\n\x1b[2J" * 10_000))
    assert error.isprintable()
    assert len(error) < 400
    assert "evil" not in server.metrics()
    assert all(line.isprintable() and len(line) < 1000 for line in server.log.split("\n"))


def test_the_limits_on_tensors_and_rank_can_be_set(serve):
    server = serve(entry(Mlp), entry(SinCos), server={"max_tensors": 1, "max_rank": 2})
    server.assert_matches_eager(Mlp)
    assert "max_tensors of 1" in refusal(server.model(SinCos), *eager(SinCos).call(32).args)
    assert "max_rank of 2" in refusal(server.model(Mlp), torch.ones(1, 1, 500))


def test_outputs_of_a_known_size_are_refused_before_they_are_computed(serve):
    server = serve(entry(Widening))
    error = refusal(server.model(Widening), torch.ones(600_000))
    assert error.startswith("RESOURCE_EXHAUSTED")
    assert "over max_output_size of 1073741824" in error
    assert server.metric("batch_size_count", Widening) == 0


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_outputs_that_the_data_sizes_are_limited_too(serve, isolation):
    server = serve(entry(Count, isolation=isolation), server={"max_output_size": "8kB"})
    model = server.model(Count)
    assert "take 8008 bytes, over max_output_size of 8000" in refusal(model, torch.tensor(1001))
    assert refusal(model, torch.tensor(2**55)).startswith("RESOURCE_EXHAUSTED")
    assert len(model(torch.tensor(1000))) == 1000


@pytest.mark.sanitized
@pytest.mark.parametrize("limit", [{"max_concurrent_streams": 5}, {"max_queue_bytes": 11_000}])
def test_all_models_together_hold_exactly_the_server_s_limit(serve, limit):
    held = {"max_delay": "1h"}
    server = serve(*(entry(Mlp, name=name, batching=held) for name in "ab"), server=limit)
    with grpc.insecure_channel(server.address) as channel:
        for attempt in (1, 2):  # Cancelled requests give their room back.
            calls = [Call(name, 0, (), 0, [torch.ones(1, 500)], {}) for name in "ab" * 10]
            replies = [method(channel, "Infer").future(call.request) for call in calls]
            refused = 15 * attempt
            wait_until(lambda n=refused: total(server, "refusals_total", reason="server_full") == n)
            wait_until(lambda: total(server, "queue_depth") == 5)
            for reply in replies:
                reply.cancel()
            wait_until(lambda n=5 * attempt: total(server, "requests_total", code="CANCELLED") == n)


def total(server, name, **labels):
    return sum(server.metric(name, model, **labels) for model in "ab")
