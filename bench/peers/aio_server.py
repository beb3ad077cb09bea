"""A batching server on grpc.aio, as a careful Python programmer would write it for one model."""

import argparse
import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

from aotiserve._messages import message
from bench.peers.runner import Arrays, Runner, groups

InferRequest, InferResponse = message("InferRequest"), message("InferResponse")


class Batcher:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._run = Runner(options.package, options.device)
        self._waiting: list[tuple[Arrays, asyncio.Future[Arrays]]] = []
        self._arrived = asyncio.Event()

    async def infer(self, request: Any, _context: Any) -> Any:
        inputs = [np.frombuffer(x.data, x.dtype).reshape(x.shape) for x in request.inputs]
        result: asyncio.Future[Arrays] = asyncio.get_running_loop().create_future()
        self._waiting.append((inputs, result))
        self._arrived.set()
        response = InferResponse(model=request.model)
        for y in await result:
            response.outputs.add(name="y", dtype="float32", shape=y.shape, data=y.tobytes())
        return response

    async def work(self) -> None:
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1)
        while await self._arrived.wait():
            # grpc.aio takes calls in one at a time, so wait for as long as more keep coming.
            count = 0
            while count < len(self._waiting) < self._options.limit:
                count = len(self._waiting)
                for _ in range(self._options.patience):
                    await asyncio.sleep(0)
            self._arrived.clear()
            taken, self._waiting = self._waiting, []
            for group in groups([inputs for inputs, _ in taken], self._options.limit):
                requests = [taken[i][0] for i in group]
                if self._options.inline:
                    results = self._run(requests)
                else:
                    results = await loop.run_in_executor(thread, self._run, requests)
                for i, outputs in zip(group, results, strict=True):
                    if not taken[i][1].cancelled():
                        taken[i][1].set_result(outputs)


async def serve(options: argparse.Namespace) -> None:
    batcher = Batcher(options)
    infer: Any = grpc.unary_unary_rpc_method_handler(
        batcher.infer, InferRequest.FromString, InferResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("aotiserve.v1.Inference", {"Infer": infer})
    # By default gRPC cancels a call that has waited 30 s, as 640 images do on a slow core.
    patient = [("grpc.server_max_unrequested_time_in_server", 3600)]
    server = grpc.aio.server(handlers=[service], options=patient)
    server.add_insecure_port(options.address)
    gc.freeze()  # Collections would otherwise walk all of torch's objects.
    await server.start()
    await batcher.work()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("address", "package", "device"):
        parser.add_argument(name)
    parser.add_argument("limit", type=int, help="the most rows in a run")
    parser.add_argument("patience", type=int, help="turns of the loop to wait for one more request")
    parser.add_argument("--inline", action="store_true", help="a run is too short for a thread")
    asyncio.run(serve(parser.parse_args()))
