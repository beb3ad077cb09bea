"""Starts each server, and the two floors, on the same cores and with the same threads."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from aotiserve._call import Call
from bench.compare.work import Work
from bench.load import cpu_seconds, generate
from bench.peers import triton_wheel
from tests import stand_in
from tests.models.case import ROOT

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORES, CLIENT_CORES = CORES[: len(CORES) // 2], CORES[len(CORES) // 2 :]
PORTS = itertools.count(21000)  # Below those that the system gives to clients.
SECONDS_TO_START = 500
TRITON_TYPES = {torch.float32: "TYPE_FP32", torch.int64: "TYPE_INT64"}


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def started(*command: Any, env: dict[str, str] | None = None, **pipes: Any) -> Iterator[Any]:
    cores = ",".join(map(str, SERVER_CORES))
    env = os.environ | {"OMP_NUM_THREADS": str(len(SERVER_CORES))} | (env or {})
    with subprocess.Popen(
        ["taskset", "-c", cores, *map(str, command)], env=env, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@dataclasses.dataclass
class Server:
    generator: Path
    work: Work
    pid: int
    port: int
    options: dict[str, float | str]
    log: Path
    metrics_port: int = 0
    http_port: int = 0

    def over(self, protocol: str) -> "Server":
        """The same server, called by another of the load generator's protocols."""
        port = self.http_port if protocol.startswith("http") else self.port
        return dataclasses.replace(self, port=port, options=self.options | {"protocol": protocol})

    def load(self, models: int = 1, **options: float | str) -> dict[str, float]:
        """Throughput, latencies, CPU seconds for each request, and the mean rows in a run."""
        cpu, runs = cpu_seconds(self.pid), self._runs()
        options = {"warm_up": 0, "seconds": self.work.seconds} | self.options | options
        address = f"127.0.0.1:{self.port}"
        report = generate(self.generator, address, self.work.workload(models), **options)
        if "refused" in report["outcomes"]:
            report["p99"] = math.inf
        return {
            **{key: report[key] for key in ("throughput", "p50", "p99")},
            "cpu": (cpu_seconds(self.pid) - cpu) / report["replies"],
            "client_cpu": report["client_cpu"] / report["replies"],
            "rows": report["replies"] / (self._runs() - runs) if self.metrics_port else 0,
            "refused": report["outcomes"].get("refused", 0),
        }

    def _runs(self) -> float:
        if not self.metrics_port:
            return 0
        with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as page:
            counts = re.findall(r"^aotiserve_batch_size_count\S+ (\S+)", page.read().decode(), re.M)
        return sum(map(float, counts))


@dataclasses.dataclass
class InProcess:
    work: Work
    process: Any

    def run(self, rows: int, callers: int) -> dict[str, float]:
        print(
            self.work.seconds, self.work.batches(rows, callers), file=self.process.stdin, flush=True
        )
        return dict(json.loads(self.process.stdout.readline()))


@dataclasses.dataclass
class Contenders:
    """Each method gives a context, which holds something that is warmed up."""

    programs: Path
    triton_wheel: Path | None
    work: Work

    @contextlib.contextmanager
    def _serving(
        self, port: int, *command: Any, ready: str = "", env: Any = None, **options: float | str
    ) -> Iterator[Server]:
        """It is ready when its port is open and its log says `ready`."""
        if self.work.device == "cuda":
            options["tolerance"] = 2e-2  # Against eager PyTorch on the CPU.
            if stand_in.NEEDED:  # It skips these models' kernels.
                options["unchecked"] = 1
        log = self.work.folder / f"{port}.log"
        with log.open("w") as file, started(*command, env=env, stdout=file, stderr=file) as process:
            deadline = time.monotonic() + SECONDS_TO_START
            while not (is_open(port) and ready in log.read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            generator = self.programs / "load_generator"
            server = Server(generator, self.work, process.pid, port, options, log)
            server.load(callers=2 * self.work.limit, seconds=1)
            yield server

    @contextlib.contextmanager
    def aotiserve(self, models: int = 1, http: bool = False, **settings: Any) -> Iterator[Server]:
        work, port, metrics_port = self.work, free_port(), free_port()
        entry = {"path": str(work.package), "batching": {"max_batch_size": work.limit}, **settings}
        if work.padded:
            entry["inputs"] = {name: {"pad": 0} for name in work.inputs}
        manifest = work.folder / "manifest.yaml"
        manifest.write_text(
            json.dumps({"models": [{"name": f"m{i}"} | entry for i in range(models)]})
        )
        http_port = free_port() if http else 0
        ports = [f"--grpc-port={port}", f"--metrics-port={metrics_port}"]
        ports += [f"--http-port={http_port}"] * http
        command = (self.programs / "aotiserve", "serve", manifest, *ports)
        with self._serving(port, *command, ready="] ready") as server:
            yield dataclasses.replace(server, metrics_port=metrics_port, http_port=http_port)

    def bare(self) -> contextlib.AbstractContextManager[Server]:
        port, size = free_port(), Call("m0", 1, (), 0, self.work.results[0], {}).request.ByteSize()
        command = (self.programs / "bare_server", f"127.0.0.1:{port}", size)
        return self._serving(port, *command, unchecked=1)

    def python(self, patience: int = 16) -> contextlib.AbstractContextManager[Server]:
        work, port = self.work, free_port()
        arguments = [f"127.0.0.1:{port}", work.package, work.device, work.limit, patience]
        arguments += ["--inline"] * (work.name == "Mlp")
        return self._serving(port, sys.executable, "-m", "bench.peers.aio_server", *arguments)

    @contextlib.contextmanager
    def triton(self, http: bool = False) -> Iterator[Server]:
        assert self.triton_wheel is not None
        work, port, http_port = self.work, free_port(), free_port() if http else 0
        model = work.folder / "triton/m0"
        (model / "1").mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "bench/peers/triton_model.py", model / "1/model.py")
        (model / "config.pbtxt").write_text(triton_config(work))
        command = triton_wheel.command(self.triton_wheel, model.parent, port, http_port)
        env = triton_wheel.environment(ROOT)
        with self._serving(port, *command, env=env, protocol="ModelInfer") as server:
            # It opens this port just after gRPC's, so before the warm-up is over.
            yield dataclasses.replace(server, http_port=http_port)

    @contextlib.contextmanager
    def in_process(self) -> Iterator[InProcess]:
        command = (self.programs / "in_process", self.work.package, self.work.device)
        with started(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            floor = InProcess(self.work, process)
            floor.run(self.work.limit, self.work.limit)
            yield floor
            process.stdin.close()  # It then removes its unpacked files.
            process.wait()


def triton_config(work: Work) -> str:
    lines = [f'backend: "python" max_batch_size: {work.limit} dynamic_batching {{}}']
    for name, x in work.inputs.items():
        dims = "[-1] allow_ragged_batch: true" if work.padded else list(x.shape[1:])
        lines.append(f'input {{ name: "{name}" data_type: {TRITON_TYPES[x.dtype]} dims: {dims} }}')
    lines.append('output { name: "y" data_type: TYPE_FP32 dims: [-1] }')
    lines.append("instance_group { count: 1 kind: KIND_CPU }")
    for key, value in (("package", str(work.package)), ("device", work.device)):
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}')
    return "\n".join(lines)
