"""Sends rows to a model, and finds out which of them an error belongs to."""

import collections
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from aotiserve._call import Call
from aotiserve._client import Error, Model
from aotiserve._score import Problem
from aotiserve._score.cells import Wiring, encode
from aotiserve._score.tables import Row, in_chunks

Request = dict[str, NDArray[Any]]
Result = list[Any] | str  # A row's outputs, or its error.

MOST_BYTES_IN_A_REQUEST = 4 << 20
PATIENCE = 60  # Seconds, with a server that is full or away.
ROWS_MAY_CAUSE = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.INTERNAL,
}


class Scorer:
    def __init__(self, model: Model, wiring: Wiring) -> None:
        self._model = model
        self._wiring = wiring
        self._stopped = False

    def score(self, rows: Iterator[Row]) -> Iterator[Any]:
        """Batches of results, in the rows' order. The server always has more work waiting."""
        threads, size = (3, 256) if self._wiring.joins_rows else (16, 8)
        with ThreadPoolExecutor(threads) as pool:
            under_way: collections.deque[Future[Any]] = collections.deque()
            try:
                for chunk in in_chunks(rows, size):
                    under_way.append(pool.submit(self._score_chunk, chunk))
                    if len(under_way) > 2 * threads:
                        yield under_way.popleft().result()
                yield from (future.result() for future in under_way)
            finally:
                self._stopped = True

    def _score_chunk(self, rows: list[Row]) -> Any:
        results: dict[int, Result] = {}
        by_shapes: dict[Any, dict[int, Request]] = {}
        size = 0
        for position, row in enumerate(rows):
            try:
                request = self._wiring.read(row)
            except ValueError as error:
                results[position] = str(error)
            else:
                shapes = tuple(array.shape for array in request.values())
                by_shapes.setdefault(shapes if self._wiring.joins_rows else position, {})[
                    position
                ] = request
                size += sum(
                    sum(map(len, x.flat)) if x.dtype == object else x.nbytes
                    for x in request.values()
                )
            if size > MOST_BYTES_IN_A_REQUEST or position == len(rows) - 1:
                for group in by_shapes.values():
                    results.update(zip(group, self._bisect(list(group.values())), strict=True))
                by_shapes, size = {}, 0
        return self._wiring.collect([results[position] for position in range(len(rows))])

    def _bisect(self, requests: Sequence[Request]) -> list[Result]:
        try:
            return [*self._wiring.split(self._send(requests), len(requests))]
        except Error as error:
            if len(requests) == 1:
                return [error.details]
        half = len(requests) // 2
        return self._bisect(requests[:half]) + self._bisect(requests[half:])

    def _send(self, requests: Sequence[Request]) -> Any:
        """It raises Error only for what the rows may have caused."""
        model = self._model
        call = Call(
            model.name,
            model.version,
            [spec.name for spec in self._wiring.outputs],
            model.priority,
            (),
            {},
        )
        for spec in self._wiring.inputs:
            arrays = [request[spec.name] for request in requests]
            array = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            call.request.inputs.add(
                name=spec.name, dtype=spec.dtype, shape=array.shape, data=encode(spec, array)
            )
        give_up = time.monotonic() + PATIENCE
        while not self._stopped:
            try:
                return model._send(call)
            except Error as error:
                may_pass = error.code == grpc.StatusCode.UNAVAILABLE or error.details.endswith(
                    "retry later"
                )
                if not may_pass and error.code in ROWS_MAY_CAUSE:
                    raise
                if not may_pass or time.monotonic() > give_up:
                    raise Problem(f"{error}. The same command goes on from here") from None
            time.sleep(0.2)
        raise Problem("it was stopped")
