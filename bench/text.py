"""Serves MiniLM from text, beside Infinity and FastAPI. docs/performance.md gives the method."""

import argparse
import collections
import contextlib
import functools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer

from bench.compare.contenders import CLIENT_CORES, SECONDS_TO_START, free_port, is_open, started
from bench.compare.report import ratios, table
from bench.load import generate, spread, write_workload
from tests.models.pretrained import SENTENCES

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NAME = MODEL.split("/")[1]
CALLERS = (1, 64)
REQUESTS = 256  # In one measurement, so that every contender gets the same texts.


def write_workloads(weights: str, folder: Path) -> tuple[Path, Path]:
    """The same requests as text and as token ids. Each has one to twelve sentences."""
    model = SentenceTransformer(weights, device="cpu")
    rng = random.Random(0)
    texts = [" ".join(rng.choices(SENTENCES, k=rng.randint(1, 12))) for _ in range(REQUESTS)]
    rows = [(text, [model.encode([text])]) for text in texts]
    tokenize = functools.partial(model.tokenizer, return_token_type_ids=False, return_tensors="pt")
    from_text = ((NAME, ((), {"text": [text]}), result) for text, result in rows)
    from_ids = ((f"{NAME}-model", ((), dict(tokenize([text]))), result) for text, result in rows)
    return write_workload(folder / "text", from_text), write_workload(folder / "ids", from_ids)


@contextlib.contextmanager
def serving(
    folder: Path, ready: str, *command: Any, env: dict[str, str] | None = None
) -> Iterator[str]:
    """Adds a port to the command, and gives its address once the log says `ready`."""
    port = free_port()
    log = folder / f"{port}.log"
    with (
        log.open("w") as file,
        started(*command, port, env=env, stdout=file, stderr=file) as process,
    ):
        deadline = time.monotonic() + SECONDS_TO_START
        while not (is_open(port) and ready in log.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(log.read_text())
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.text", description=__doc__)
    parser.add_argument("programs", type=Path, help="the build's folder")
    parser.add_argument("peers", type=Path, help="the environment of bench/peers/text_servers.txt")
    parser.add_argument("--exported", type=Path, help="an export of the model, to save making one")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    weights = snapshot_download(MODEL, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        exported = options.exported or folder / "exported"
        if not options.exported:
            subprocess.run(
                [sys.executable, "-m", "aotiserve", "export", MODEL, exported], check=True
            )
        text, ids = write_workloads(weights, folder)

        ours = [
            options.programs / "aotiserve",
            "serve",
            exported / "manifest.yaml",  # So that its package can be called too.
            "--grpc-port=0",
            "--metrics-port=0",
        ]
        infinity = [options.peers / "bin/infinity_emb", "v2", "--model-id", weights]
        infinity += ["--served-model-name", NAME, "--device=cpu", "--dtype=float32"]
        infinity += ["--no-bettertransformer", "--url-prefix=/v1", "--host=127.0.0.1"]
        fastapi = [options.peers / "bin/python", Path(__file__).parent / "peers/fastapi_server.py"]
        quiet = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "INFINITY_HOME": str(folder)}
        address = stack.enter_context(serving(folder, "] ready", *ours, "--http-port"))
        contenders = {
            "aotiserve": (address, text, "embeddings"),
            "aotiserve from token ids": (address, ids, "http-binary"),
        }
        for name, command in (
            ("Infinity", [*infinity, "--log-level=warning", "--port"]),
            ("FastAPI", [*fastapi, weights]),
        ):
            address = stack.enter_context(serving(folder, "", *command, env=quiet))
            contenders[name] = (address, text, "embeddings")

        os.sched_setaffinity(0, CLIENT_CORES)
        rates = collections.defaultdict(list)
        for _ in range(options.rounds + 1):  # The first warms up.
            for callers in CALLERS:
                for name, (address, workload, protocol) in contenders.items():
                    report = generate(
                        options.programs / "load_generator",
                        address,
                        workload,
                        protocol=protocol,
                        callers=callers,
                        warm_up=0,
                        requests=REQUESTS,
                        seconds=600,
                    )
                    rates[name, callers].append(report["throughput"])

    others = list(contenders)[1:]

    def row(callers: int) -> list[Any]:
        own = rates["aotiserve", callers][1:]
        return [
            callers,
            spread(own, 0),
            *(ratios(own, rates[name, callers][1:]) for name in others),
        ]

    print(table(["Callers", "Texts/s", *(f"÷ {name}" for name in others)], map(row, CALLERS)))


if __name__ == "__main__":
    main()
