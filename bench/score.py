"""`aotiserve score` beside the best rate that any client gets, and its memory as a table grows."""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tests.e2e.harness import Server

WORDS = [
    "the",
    "ferry",
    "leaves",
    "late",
    "at",
    "noon",
    "from",
    "a",
    "small",
    "harbour",
    "and",
    "never",
    "comes",
    "back",
    "before",
    "dark",
]
CLIENTS = [(2, 64), (3, 256), (2, 1024)]  # Callers, and the texts in each of their requests.


def best_rate(model: Any, texts: list[str]) -> float:
    rates = []
    for callers, size in CLIENTS:
        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            parts = [texts[i : i + size] for i in range(0, len(texts), size)]
            list(pool.map(lambda part: model(text=part), parts))
        rates.append(len(texts) / (time.perf_counter() - start))
    return max(rates)


def score(name: str, address: str, texts: list[str], folder: Path) -> tuple[float, float]:
    """The rows a second of the whole command, and its peak memory in MB."""
    pq.write_table(pa.table({"text": texts}), folder / "in.parquet")
    files = [str(folder / "in.parquet"), str(folder / "out.parquet")]
    command = [sys.executable, "-m", "aotiserve", "score", name, *files, "--server", address]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.05)
    if process.returncode:
        sys.exit("score failed")
    return len(texts) / (time.perf_counter() - start), peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf:sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, default=5000)
    options = parser.parse_args()
    draw = random.Random(0)
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(5, 40))) for _ in range(10 * options.rows)]
    with Server(options.model, patience=1800) as server, tempfile.TemporaryDirectory() as folder:
        name = server.client.models()[0].name
        best = best_rate(server.model(name), texts[: options.rows])
        print(f"The best client gets {best:.0f} texts a second.\n| Rows | Rate ÷ that | Memory |")
        for rows in (options.rows, 10 * options.rows):
            rate, memory = score(name, server.address, texts[:rows], Path(folder))
            print(f"| {rows} | {rate / best:.2f} | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
