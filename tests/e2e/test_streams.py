"""ModelStreamInfer, through Triton's own clients."""

import asyncio
import queue

import grpc
import pytest
import torch
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.e2e.harness import PATIENCE, assert_same, entry
from tests.e2e.tritonclient_input import floats
from tests.models.basic import Mlp, Retrained
from tests.models.case import eager, expected
from tests.models.lengths import Gated

pytestmark = pytest.mark.sanitized


def models():
    return [entry(Mlp, batching={"max_delay": "20ms"}), entry(Retrained, batching={"max_queue": 2})]


def request(case, x, request_id=""):
    spec = {"name": "input_0", "datatype": "FP32", "shape": x.shape}
    return service_pb2.ModelInferRequest(
        model_name=case.__name__,
        id=request_id,
        inputs=[spec],
        raw_input_contents=[x.numpy().tobytes()],
    )


def open_stream(channel, requests):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    return stub.ModelStreamInfer(requests, timeout=PATIENCE)


def test_replies_keep_their_order_across_models_and_errors(server):
    cases = [Mlp, Retrained] * 10
    calls = [eager(case).call(2) for case in cases]
    replies = queue.Queue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(result or error))
        for i, (case, call) in enumerate(zip(cases, calls, strict=True)):
            x = call.args[0][:, : 7 if i == 5 else 500]
            client.async_stream_infer(case.__name__, [floats("input_0", x)], request_id=str(i))
        client.stop_stream()

    for i, (case, call) in enumerate(zip(cases, calls, strict=True)):
        reply = replies.get_nowait()
        if i == 5:
            assert "has shape [2, 7]" in str(reply)
            continue
        assert reply.get_response().id == str(i)
        assert reply.get_response().parameters["triton_final_response"].bool_param
        assert_same(torch.tensor(reply.as_numpy("output_0")), expected(case, call))


def test_the_asyncio_client_calls_and_streams(server):
    call = eager(Mlp).call(3)
    arguments = {"model_name": "Mlp", "inputs": [floats("input_0", *call.args)]}

    async def requests():
        for _ in range(3):
            yield arguments

    async def ask():
        async with triton_aio.InferenceServerClient(server.address) as client:
            streamed = [result async for result, _ in client.stream_infer(requests())]
            return [await client.infer(**arguments), *streamed]

    replies = asyncio.run(ask())
    assert len(replies) == 4
    for reply in replies:
        assert_same(torch.tensor(reply.as_numpy("output_0")), expected(Mlp, call))


def test_a_failure_carries_its_id_even_for_an_unknown_model(server):
    with grpc.insecure_channel(server.address) as channel:
        (reply,) = open_stream(channel, iter([request(Gated, torch.ones(1, 4), "r7")]))
    assert (reply.infer_response.id, reply.error_message[:17]) == ("r7", "there is no model")


def test_a_fast_sender_waits_where_single_calls_would_find_the_queue_full(server):
    with grpc.insecure_channel(server.address) as channel:
        replies = list(open_stream(channel, iter([request(Retrained, torch.ones(8, 500))] * 600)))
    assert [reply.error_message for reply in replies] == [""] * 600


def test_a_stream_holds_a_limited_number_and_gives_them_up_when_cancelled(busy):
    held = busy()
    with grpc.insecure_channel(held.server.address) as channel:
        stream = open_stream(channel, iter([request(Gated, torch.ones(1, 4))] * 2000))
        held.wait_for(256, "queue_depth")
        stream.cancel()
        held.wait_for(0, "queue_depth")
    assert held.server.metric("requests_total", Gated, code="CANCELLED") == 256
    assert held.rows_run() == 1


def test_at_a_shutdown_a_stream_gets_what_was_accepted_and_is_then_sent_away(busy):
    held, outbox = busy(), queue.Queue()
    with grpc.insecure_channel(held.server.address) as channel:
        stream = open_stream(channel, iter(outbox.get, None))
        outbox.put(request(Gated, torch.ones(1, 4), "accepted"))
        held.wait_for(1, "queue_depth")
        held.server.process.terminate()
        held.wait_for(0, "model_ready")
        outbox.put(request(Gated, torch.ones(1, 4), "late"))
        held.release()
        reply = next(stream)
        assert (reply.infer_response.id, reply.error_message) == ("accepted", "")
        assert stream.code() == grpc.StatusCode.UNAVAILABLE
        outbox.put(None)
    assert held.server.process.wait(PATIENCE) == 0
