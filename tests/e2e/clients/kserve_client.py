"""Calls the model "Mlp" with one of KServe's clients, and prints what came back as JSON.

The arguments are `grpc ADDRESS` or `rest URL`, and the input's rows are read as JSON.
"""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput


def request(rows, binary, **options):
    x = InferInput("input_0", list(rows.shape), "FP32")
    x.set_data_from_numpy(rows, binary_data=binary)
    return InferRequest("Mlp", [x], request_id="r1", **options)


def summary(reply):
    (output,) = reply.outputs
    return {"id": reply.id, "model": reply.model_name, "result": output.as_numpy().tolist()}


async def over_grpc(address, rows):
    client = InferenceGRPCClient(address)
    health = [
        await client.is_server_live(),
        await client.is_server_ready(),
        await client.is_model_ready("Mlp"),
    ]
    replies = [summary(await client.infer(request(rows, binary))) for binary in (True, False)]
    await client.close()
    return {"health": health, "replies": replies}


async def over_rest(url, rows):
    # With a transport of its own, the client ignores any proxy that the environment names.
    client = InferenceRESTClient(RESTConfig(httpx.AsyncHTTPTransport(), protocol="v2"))

    async def infer(message):
        headers = {}
        try:
            reply = await client.infer(url, message, "Mlp", response_headers=headers)
        except httpx.HTTPStatusError as error:
            return {"status": error.response.status_code, "error": str(error)}
        return summary(reply) | {"binary": "inference-header-content-length" in headers}

    binary_output = RequestedOutput("output_0", {"binary_data": True})
    async with client:
        return {
            "health": [
                await client.is_server_live(url),
                await client.is_server_ready(url),
                await client.is_model_ready(url, "Mlp"),
            ],
            "unknown_is_ready": await client.is_model_ready(url, "unknown"),
            "refusal": await infer(request(rows[:, 1:], False)),
            "replies": [
                await infer(request(rows, False)),
                await infer(request(rows, True)),
                await infer(request(rows, False, parameters={"binary_data_output": True})),
                await infer(request(rows, True, request_outputs=[binary_output])),
            ],
        }


transport, where = sys.argv[1:]
call = {"grpc": over_grpc, "rest": over_rest}[transport]
print(json.dumps(asyncio.run(call(where, np.array(json.load(sys.stdin), np.float32)))))
