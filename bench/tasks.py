"""Times three tasks beside FastAPI, and weighs three models. docs/performance.md has the method."""

import argparse
import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench.compare.contenders import free_port, is_open
from bench.compare.report import ratios, table
from bench.load import family, spread
from tests.e2e.harness import wait_until
from tests.e2e.local_hub import serve_from_hub
from tests.models.pretrained import SENTENCES

MODELS = {
    "token-classification": "dslim/bert-base-NER",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
    "zero-shot-classification": "cross-encoder/nli-MiniLM2-L6-H768",
}
WEIGHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
]
CALLERS = 16
REQUESTS = 96  # In one measurement, so that every contender gets the same texts.


def texts(most_sentences: int) -> list[str]:
    rng = random.Random(0)
    return [
        " ".join(rng.choices(SENTENCES, k=rng.randint(1, most_sentences))) for _ in range(REQUESTS)
    ]


def bodies(task: str) -> list[Any]:
    if task == "question-answering":
        return [{"inputs": {"question": "What happened?", "context": x}} for x in texts(12)]
    parameters: dict[str, Any] = {"aggregation_strategy": "simple"}
    if task == "zero-shot-classification":
        parameters = {"candidate_labels": ["travel", "food", "science", "sport"]}
    return [{"inputs": text, "parameters": parameters} for text in texts(4)]


def rate(address: str, path: str, requests: list[Any]) -> float:
    def post(body: Any) -> None:
        with contextlib.closing(HTTPConnection(address)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status != 200:
                raise RuntimeError(response.read())
            json.load(response)

    start = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(post, requests))
    return len(requests) / (time.perf_counter() - start)


@contextlib.contextmanager
def fastapi(task: str, libraries: Path) -> Iterator[str]:
    command = [sys.executable, Path(__file__).parent / "peers/fastapi_tasks.py", task, MODELS[task]]
    env, port = os.environ | {"PYTHONPATH": str(libraries)}, free_port()
    with subprocess.Popen(
        [*map(str, command), str(port)], env=env, stderr=subprocess.DEVNULL
    ) as peer:
        try:
            wait_until(lambda: is_open(port))
            yield f"127.0.0.1:{port}"
        finally:
            peer.kill()


def compare(task: str, libraries: Path, rounds: int) -> list[Any]:
    with serve_from_hub(MODELS[task]) as server, fastapi(task, libraries) as peer:
        contenders = [(server.http_address, "/"), (peer, "/in-turn"), (peer, "/threads")]
        for contender in contenders:
            rate(*contender, bodies(task)[:CALLERS])
        rates = [[rate(*each, bodies(task)) for each in contenders] for _ in range(rounds)]
    ours, *peers = (list(column) for column in zip(*rates, strict=True))
    return [task, spread(ours, 0), ratios(ours, max(peers, key=statistics.median))]


def weigh() -> str:
    with serve_from_hub(*WEIGHED) as server:
        embedder, reranker, classifier = (f"/models/{x.split('/')[1]}" for x in WEIGHED)
        rate(server.http_address, embedder, [{"inputs": text} for text in texts(12)])
        rate(server.http_address, reranker, [{"query": "Why?", "texts": [x]} for x in texts(12)])
        rate(server.http_address, classifier, [{"inputs": text} for text in texts(12)])
        rollups = ((x / "smaps_rollup").read_text() for x in family(server.process.pid))
        shares = sum(int(re.findall(r"^Pss:\s+(\d+)", text, re.M)[0]) for text in rollups)
        return f"Three models take {shares * 1024 / 1e6:.0f} MB, as the sum of their processes' PSS"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tasks", description=__doc__)
    parser.add_argument("libraries", type=Path, help="a folder with FastAPI and uvicorn")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(weigh(), flush=True)
    rows = (compare(task, options.libraries, options.rounds) for task in MODELS)
    print(table(["Task", "Requests/s", "÷ FastAPI"], rows))


if __name__ == "__main__":
    main()
