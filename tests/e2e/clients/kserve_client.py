"""Calls the model "Mlp" at an address with KServe's client, and prints what came back as JSON."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main(address):
    rows = np.array(json.load(sys.stdin), np.float32)
    client = InferenceGRPCClient(address)
    health = [
        await client.is_server_live(),
        await client.is_server_ready(),
        await client.is_model_ready("Mlp"),
    ]
    results = []
    for binary in (True, False):
        x = InferInput("input_0", list(rows.shape), "FP32")
        x.set_data_from_numpy(rows, binary_data=binary)
        reply = await client.infer(InferRequest("Mlp", [x], request_id="r1"))
        results.append(reply.outputs[0].as_numpy().tolist())
    await client.close()
    print(json.dumps({"health": health, "id": reply.id, "results": results}))


asyncio.run(main(sys.argv[1]))
