import contextlib
import os

import grpc
import pytest
import torch

pytest.register_assert_rewrite("tests.e2e.harness")

from tests.e2e.busy import Busy  # noqa: E402
from tests.e2e.harness import Server, entry, write_manifest  # noqa: E402
from tests.models.case import operator_library  # noqa: E402
from tests.models.lengths import Gated  # noqa: E402


@pytest.fixture
def serve(tmp_path):
    """serve(entry, ...) gives a ready server, which must exit cleanly when the test is over."""
    with contextlib.ExitStack() as servers:
        yield lambda *models, flags=(), env=None, server=None: servers.enter_context(
            Server(write_manifest(tmp_path, *models, server=server), *flags, env=env)
        )


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """One server for a whole file, with the entries that the file's `models()` returns."""
    with Server(write_manifest(tmp_path_factory.mktemp("server"), *request.module.models())) as up:
        yield up


@pytest.fixture
def busy(serve, tmp_path):
    def start(*others, flags=(), server=None, metadata=(), **batching):
        os.mkfifo(gate := tmp_path / "gate")
        gated = entry(Gated, op_libraries=[operator_library("gate.cc")], batching=batching)
        env = {"GATE": str(gate), "TMPDIR": str(tmp_path)}
        up = serve(gated, *others, flags=flags, env=env, server=server)
        held = Busy(up, stack.enter_context(grpc.insecure_channel(up.address)), gate, metadata)
        stack.callback(held.release)
        return held

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
