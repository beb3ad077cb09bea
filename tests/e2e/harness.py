"""Runs the real binary, and compares its answers with eager PyTorch."""

import contextlib
import dataclasses
import json
import os
import re
import resource
import signal
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import grpc
import pytest
import torch
from torch.utils import _pytree as pytree

import aotiserve
from tests.models.case import ROOT, Call, eager, expected, package

BINARY = os.environ.get("AOTISERVE_BINARY", str(ROOT / "build/aotiserve"))
PATIENCE = 120  # Seconds. It only keeps a broken test from hanging.
# What one test or benchmark has probed must not spare the next its probes.
os.environ["AOTISERVE_CACHE"] = "off"


def entry(case, device="cpu", **settings):
    """A manifest entry that serves `case` under the name of its class."""
    return {"name": case.__name__, "path": str(package(case, device)), **settings}


def write_manifest(folder, *models, server=None):
    path = folder / "manifest.yaml"
    path.write_text(json.dumps({"server": server, "models": models}, indent=2, ensure_ascii=False))
    return path


def run(*arguments, **options):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def inspect(path, *flags):
    done = run("inspect", path, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def shapes(tensors):
    """From `inspect`'s list of tensors to [("x", "batch, 4"), ...]."""
    return [(tensor["name"], ", ".join(tensor["formulas"])) for tensor in tensors]


def load_error(folder, model, env=None):
    """Why the manifest entry `model` does not load."""
    done = run("check", write_manifest(folder, model), env=os.environ | (env or {}))
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def wait_until(condition, patience=None):
    deadline = time.monotonic() + (patience or PATIENCE)
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def refusal(model, *args, **kwargs):
    """The error of a call that must fail, as "CODE: details"."""
    with pytest.raises(aotiserve.Error) as error:
        model(*args, **kwargs)
    return str(error.value)


def without_constants(call):
    return Call(*pytree.tree_map(lambda x: x if isinstance(x, torch.Tensor) else None, tuple(call)))


def as_served(result):
    """An eager result in the containers that a client gives back."""
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping):
        return {key: as_served(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(as_served, result))
    return result if result is None else torch.as_tensor(result)


def assert_same(actual, wanted, tolerance=1e-4):
    actual, actual_structure = pytree.tree_flatten(actual)
    wanted, wanted_structure = pytree.tree_flatten(as_served(wanted))
    assert actual_structure == wanted_structure
    for got, want in zip(actual, wanted, strict=True):
        slack = tolerance if want is not None and want.is_floating_point() else 0
        torch.testing.assert_close(got, want, rtol=slack, atol=slack)


@contextlib.contextmanager
def traffic(send, callers=4):
    """Calls `send` over and over for the length of the block. If it fails, so does the block."""
    over = threading.Event()

    def loop():
        send()
        while not over.is_set():
            send()

    with ThreadPoolExecutor(callers) as pool:
        loops = [pool.submit(loop) for _ in range(callers)]
        try:
            yield
        finally:
            over.set()
    for done in loops:
        done.result()


@contextlib.contextmanager
def memory_cap(server, megabytes):
    """The server dies if it asks for this much more than it has now."""
    pid = server.process.pid
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[5])
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    cap = pages * resource.getpagesize() + (megabytes << 20)
    resource.prlimit(pid, resource.RLIMIT_DATA, (cap, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_DATA, before)


class Server:
    """`aotiserve serve` on free ports. As a context, it is ready at first and exits 0 at last."""

    exit_status = 0

    def __init__(self, target, *flags, env=None, program=(BINARY,), http=True, patience=None):
        self._patience = patience
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        ports = ["--grpc-port=0", "--metrics-port=0", *(["--http-port=0"] if http else [])]
        command = [*program, "serve", *([target] if target else []), *ports, *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        self.wait_for_log(r"gRPC on \S+, metrics on \S+/metrics")
        self._read_ports()
        self.client = aotiserve.Client(self.address)

    def _read_ports(self):
        """The last that the log names, since a server that gives up on a GPU starts again."""
        log = self.log
        *_, (self.address, self.metrics_url) = re.findall(
            r"gRPC on (\S+), metrics on (\S+/metrics)", log
        )
        if urls := re.findall(r"HTTP on (https?://([^\s\"]+))", log):
            self.http_url, self.http_address = urls[-1]

    def __enter__(self):
        self.wait_for_log(r'\] ready\n|"message":"ready"')
        self._read_ports()
        self.reconnect()
        return self

    def __exit__(self, *exception):
        assert self.stop() == self.exit_status, self.log
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, pattern):
        def find():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return wait_until(find, self._patience)

    def stop(self, signal_number=signal.SIGTERM):
        self.client.close()
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def reconnect(self):
        self.client.close()
        self.client = aotiserve.Client(self.address)

    def model(self, case, **options):
        return self.client.model(getattr(case, "__name__", case), timeout=PATIENCE, **options)

    def health(self, address=None):
        """Whether it is alive, and whether it is ready."""
        with grpc.insecure_channel(address or self.address) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            serving = b"\x08\x01"
            return check(b"\x0a\x08liveness") == serving, check(b"") == serving

    def usage(self, field):
        """The sum of a line of /proc's status, such as Threads or RssAnon, with the workers'."""
        texts = (Path(f"/proc/{p}/status").read_text() for p in (self.process.pid, *self.workers()))
        return sum(int(re.search(rf"{field}:\s+(\d+)", text)[1]) for text in texts)

    def workers(self):
        children = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # It may have ended.
                if f"\nPPid:\t{self.process.pid}\n" in (process / "status").read_text():
                    children.append(int(process.name))
        return children

    def kill_workers(self, signal_number=signal.SIGKILL):
        for pid in self.workers():
            os.kill(pid, signal_number)

    def fetch(self, path, body=None, headers=None, method=None):
        """The status and the parsed JSON of an HTTP request. A body that is no bytes is JSON."""
        status, _, reply = self.exchange(path, body, headers, method)
        return status, json.loads(reply, parse_constant=pytest.fail)

    def exchange(self, path, body=None, headers=None, method=None):
        """The status, the headers and the bytes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(HTTPConnection(self.http_address, timeout=PATIENCE)) as connection:
            method = method or ("GET" if data is None else "POST")
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url, timeout=PATIENCE) as response:
            return response.read().decode()

    def metric(self, name, case=None, **labels):
        """The one sample of `aotiserve_NAME` with these labels."""
        if case is not None:
            labels["model"] = getattr(case, "__name__", case)
        (line,) = (
            line
            for line in self.metrics().splitlines()
            if line.startswith((f"aotiserve_{name}{{", f"aotiserve_{name} "))
            and all(f'{key}="{value}"' in line for key, value in labels.items())
        )
        return float(line.split()[-1])

    def wait_for_metric(self, value, name, case=None, **labels):
        wait_until(lambda: self.metric(name, case, **labels) == value)

    def reload(self):
        """Sends SIGHUP, and tells whether the reload succeeded."""

        def count():
            return sum(self.metric("reloads_total", result=r) for r in ("ok", "failed"))

        before = count()
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: count() > before)
        return self.metric("last_reload_successful") == 1

    def listed(self):
        """As {(name, version): "READY", ...}."""
        return {
            (m.name, m.version): m.State.Name(m.state).removeprefix("STATE_")
            for m in self.client.models()
        }

    def refusal_among_others(self, case, offender, others=7, tolerance=1e-4):
        """The error of `offender`, which joins good requests that wait for a full batch."""
        model, calls = self.model(case), [eager(case).call(1) for _ in range(others)]
        with ThreadPoolExecutor(others) as pool:
            results = [pool.submit(model, *call.args) for call in calls]
            self.wait_for_metric(others, "queue_depth", case)
            error = refusal(model, *offender.args)
        for call, result in zip(calls, results, strict=True):
            assert_same(result.result(), expected(case, call), tolerance)
        return error

    def assert_matches_eager(self, case, rows=(1, 3, 8), tolerance=1e-4, served_as=None):
        """Sends a request of each size at once, so that they may share a batch."""
        sizes = [size if isinstance(size, tuple) else (size,) for size in rows]
        calls = [eager(case).call(*size) for size in sizes]
        model = self.model(served_as or case)
        with ThreadPoolExecutor(min(len(calls), 16)) as pool:
            results = list(
                pool.map(lambda c: model(*c.args, **c.kwargs), map(without_constants, calls))
            )
        for call, result in zip(calls, results, strict=True):
            assert_same(result, expected(case, call), tolerance)
