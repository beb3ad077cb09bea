"""Measures what bulk work costs other callers, in time and in memory, with default settings.

docs/performance.md has the method. To see the default budget at work, run it in a small container.
"""

import argparse
import collections
import contextlib
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from aotiserve._hub import samples
from bench.load import memory_mb
from tests.e2e.harness import Server, entry, write_manifest
from tests.e2e.steps import step, tensor
from tests.models.basic import Mlp

BULK_JOBS, BULK_TEXTS = 4, 512
QUERY_GAP = 0.1  # Seconds between a reply and the next query.
UPLOADS, UPLOAD_ROWS = 50, 25_000  # 50 MB each.


def post(server: Any, path: str, body: Any, source: int = 1, **headers: str) -> int:
    """Gives the status, or 0 if the server hung up. Each `source` is a caller."""
    host, port = server.http_address.split(":")
    connection = HTTPConnection(host, int(port), 600, (f"127.0.0.{source}", 0))
    with contextlib.closing(connection), contextlib.suppress(ConnectionError):
        connection.request("POST", path, body if type(body) is bytes else json.dumps(body), headers)
        (reply := connection.getresponse()).read()
        return reply.status
    return 0


def beside(jobs: list[Callable[[], int]], watch: Callable[[], Any]) -> tuple[Any, list[Any], float]:
    """The jobs' statuses, what `watch` gave while they ran, and the seconds that they took."""
    start, seen = time.perf_counter(), []
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job) for job in jobs]
        while not all(job.done() for job in running):
            seen.append(watch())
            time.sleep(QUERY_GAP)
    statuses = collections.Counter(job.result() for job in running)
    return dict(statuses), seen, time.perf_counter() - start


def query_beside_bulk(export: Path) -> None:
    bulk = {"input": samples.mixed_texts(BULK_TEXTS), "encoding_format": "base64"}
    with Server(export / "manifest.yaml") as server:  # So that its package is listed.
        model = next(name for name, _ in server.listed() if name.endswith("-model"))

        def query() -> float:
            start = time.perf_counter()
            if post(server, "/v1/embeddings", {"input": "When does it leave?"}, source=2) != 200:
                raise RuntimeError("a query failed")
            return time.perf_counter() - start

        jobs = [lambda: post(server, "/v1/embeddings", bulk)] * BULK_JOBS
        _, _, alone = beside(jobs, lambda: None)
        total, count = (
            server.metric(f"execute_duration_seconds_{x}", model) for x in ("sum", "count")
        )
        statuses, times, shared = beside(jobs, query)
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    rate = BULK_JOBS * BULK_TEXTS / alone
    print(f"bulk: {statuses}, {rate:.0f} texts/s alone, {alone / shared:.2f} of that when shared")
    print(f"query: p99 {p99 * 1000:.0f} ms, which is {p99 / (total / count):.1f} batches")


def memory(folder: Path, max_memory: str | None) -> None:
    wide = tensor("float32", -1)
    manifest = write_manifest(
        folder,
        entry(Mlp),
        step("inflate", {"x": tensor("float32", 1)}, {"wide": wide}),
        step("deflate", {"wide": tensor("float32", "n")}, {"y": wide}),
        {"name": "whole", "steps": ["inflate", "deflate"]},
        server={"max_memory": max_memory},
    )
    x = {"name": "input_0", "datatype": "FP32", "shape": [UPLOAD_ROWS, 500]}
    x["parameters"] = {"binary_data_size": (size := UPLOAD_ROWS * 500 * 4)}  # type: ignore[assignment]
    head = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()
    body, length = head + bytes(size), {"Inference-Header-Content-Length": str(len(head))}
    with Server(manifest) as server:

        def upload(source: int) -> Callable[[], int]:
            return lambda: post(server, "/v2/models/Mlp/infer", body, source, **length)

        def watch() -> tuple[float, int]:
            small = post(server, "/v2/models/Mlp/call", {"input_0": [[0] * 500]})
            return memory_mb(server.process.pid), small

        loads = {
            "pipeline": [lambda: post(server, "/v2/models/whole/call", {"x": [1]})] * 400,
            "one caller's uploads": [upload(1)] * UPLOADS,
            "many callers' uploads": [upload(2 + i) for i in range(UPLOADS)],
        }
        budget = server.metric("max_memory_bytes") / 1e6
        print(f"idle: {watch()[0]:.0f} MB, with a budget of {budget:.0f}")
        for name, jobs in loads.items():
            statuses, seen, _ = beside(jobs, watch)
            sizes, small = zip(*seen, strict=True)
            print(f"{name}: {statuses}, peak {max(sizes):.0f} MB, small requests {set(small)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, help="an embedder's folder from `aotiserve export`")
    parser.add_argument("--max-memory", help="in place of the default")
    options = parser.parse_args()
    if options.export:
        query_beside_bulk(options.export)
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder), options.max_memory)


if __name__ == "__main__":
    main()
