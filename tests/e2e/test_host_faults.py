"""The machine's other programs get in the way."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import urllib.request

import pytest
import torch

import aotiserve
from tests.e2e.harness import BINARY, PATIENCE, entry, refusal, wait_until, write_manifest
from tests.models.basic import Mlp
from tests.models.faults import Lookup


@pytest.mark.sanitized
def test_a_worker_restarts_after_the_temporary_folder_is_deleted(serve, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    server = serve(entry(Lookup), env={"TMPDIR": str(temporary)})
    for restarts in (1, 2):
        shutil.rmtree(temporary)
        server.kill_workers()
        server.wait_for_metric(restarts, "worker_restarts_total", Lookup)
        server.assert_matches_eager(Lookup)
    assert server.stop() == 0
    assert not list(temporary.iterdir())


def test_a_request_that_meets_a_frozen_worker_is_answered_by_a_new_one(serve):
    server = serve(entry(Lookup, max_run_time="2s"))
    server.kill_workers(signal.SIGSTOP)
    server.assert_matches_eager(Lookup, rows=(1,))
    assert "stopped from outside" in server.log


def test_a_log_that_nobody_reads_stops_neither_requests_nor_a_shutdown(tmp_path):
    reader, writer = os.pipe()
    size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    manifest = write_manifest(tmp_path, entry(Mlp), server={"grpc_port": 0, "metrics_port": 0})
    server = subprocess.Popen([BINARY, "serve", manifest], stderr=writer)
    with server, os.fdopen(reader) as log:
        try:
            address, page = re.search(r"gRPC on (\S+), metrics on (\S+)", log.readline()).groups()
            while not log.readline().endswith("ready\n"):
                pass
            os.write(writer, bytes(size))
            with aotiserve.Client(address) as client:
                model = client.model("Mlp", timeout=PATIENCE)
                assert refusal(model, torch.ones(3)).startswith("INVALID_ARGUMENT")
                assert model(torch.ones(1, 500)).shape == (1, 128)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"aotiserve_log_lines_dropped_total 0" in opener.open(page).read()
            server.terminate()
            wait_until(lambda: server.poll() == 0)
        finally:
            server.kill()
            os.close(writer)
