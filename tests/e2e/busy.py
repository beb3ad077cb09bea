"""Keeps an instance running for as long as a test likes, with no timing."""

import torch

from aotiserve._call import Call
from aotiserve._messages import method
from tests.models.lengths import Gated


class Busy:
    """A server whose one instance of Gated is running, and stays so until `release`."""

    def __init__(self, server, channel, gate, metadata=()):
        self.server, self._gate, self._metadata = server, gate, metadata
        self._infer = method(channel, "Infer")
        self._first = self.block()
        self.hold()

    def send(self, rows=1, value=0.0, priority=0, timeout=None, metadata=()):
        call = Call("Gated", 0, (), priority, [torch.full((rows, 4), value)], {})
        return self._infer.future(
            call.request, timeout=timeout, metadata=[*self._metadata, *metadata]
        )

    def block(self, priority=0):
        return self.send(value=42.0, priority=priority)

    def hold(self):
        """Returns once a blocking request is at the gate."""
        self._open = self._gate.open("w")

    def release(self):
        self._open.close()

    def wait_for(self, value, name, **labels):
        self.server.wait_for_metric(value, name, Gated, **labels)

    def rows_run(self):
        self.release()
        self.wait_for(0, "requests_in_flight")
        return self.server.metric("batch_size_sum", Gated)
