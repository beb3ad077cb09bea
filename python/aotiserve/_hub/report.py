"""`aotiserve check hf:ID`: serves the model on loopback, and prints a report to paste."""

import contextlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from aotiserve._hub import FACTS, ExportError, machine
from aotiserve._hub.options import Options
from aotiserve._hub.source import HUB_PREFIX, Source

_CALLERS = 4
_ROWS = 32  # In a request, and in a batch of eager PyTorch.
_SECONDS = 2  # Of each measurement, after one pass that warms up.


def main(argv: Sequence[str]) -> int:
    """`argv` is what follows `check`."""
    argument = next(each for each in argv if each.startswith(HUB_PREFIX))
    with _serving(argv) as log:
        if not log.endswith("\nready\n"):
            return 1  # The server or the export has said why.
        source = Source.parse(argument)
        folder = Path(_find(rf"{re.escape(source.name)}: .* has the export in (.*)", log))
        facts = json.loads((folder / FACTS).read_text())
        requests, served = _time_server(_find(r"gRPC on (\S+),", log), source.name)
    # The server has stopped, since a GPU may admit only one process.
    speed = "not measured for this task"
    try:
        if requests:
            pinned = Source(source.location, facts["commit"])
            eager, units = _time_eager(pinned, folder, facts, requests)
            what = "images" if "image" in requests[0] else "tokens"
            speed = (
                f"{units / served:,.0f} {what} a second, "
                f"which is {eager / served:.2f} times eager PyTorch's {units / eager:,.0f}"
            )
    except (ExportError, RuntimeError) as error:
        speed = f"not compared, since eager PyTorch fails: {' '.join(str(error).split())[:200]}"
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("aotiserve", "torch"))
    rows = {
        "model": f"{source.location} at {facts['commit'][:12]}, for {facts['task']}",
        "versions": ", ".join(versions),
        **_describe_device(facts["device"], log),
        "dtype": facts["dtype"],
        "known answers": _find(r"known answers: ([^;\n]*)", log) or "none are stored",
        "CUDA graphs": _find(r"with (\d+) CUDA graph", log)
        or _find(r"it runs (without CUDA graphs.*)", log)
        or "none",
        "speed": speed,
    }
    print("\n".join(f"{name + ':':15}{value}" for name, value in rows.items()))
    return 0


@contextlib.contextmanager
def _serving(argv: Sequence[str]) -> Iterator[str]:
    """Gives the log up to `ready`, or to the server's end. All but its routine lines are shown."""
    ports = ["--host=127.0.0.1", "--grpc-port=0", "--http-port=0", "--metrics-port=0"]
    command = [sys.executable, "-m", "aotiserve", "serve", *argv, *ports, "--log-format=json"]
    env = os.environ | {"PYTHONSAFEPATH": "1"}  # Import nothing from the current folder.
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, errors="replace") as server:
        try:
            log = ""
            for line in server.stderr or ():
                entry = json.loads(line) if line.startswith('{"') else {"message": line.rstrip()}
                if entry.get("level") != "info" or ": | " in entry["message"]:
                    print(entry["message"].rpartition(": | ")[2], file=sys.stderr)
                log += entry["message"] + "\n"
                if entry["message"] == "ready":
                    break
            yield log
        finally:
            server.terminate()
            server.communicate()


def _find(pattern: str, log: str) -> str:
    """The last match, since a server that gave up on the GPU has logged all this twice."""
    return str(["", *re.findall(pattern, log)][-1])


def _describe_device(device: str, log: str) -> dict[str, str]:
    if device == "cuda":
        gpu = machine.usable_gpu()
        return {"device": str(gpu), "driver": machine.describe_driver(gpu)}
    why = _find(r"not the GPU, (since .*)", log)
    return {
        "device": f"CPU, {machine.cpu_name()}, {len(os.sched_getaffinity(0))} cores",
        "driver": f"not used, {why}" if why else "not used",
    }


def _requests(inputs: set[str]) -> list[dict[str, Any]]:
    """A request for each caller. Texts are sorted by length, as in sentence-transformers."""
    from aotiserve._hub import samples

    if inputs.isdisjoint({"image", "text", "documents"}):
        return []
    if "image" in inputs:
        return [{"image": samples.images()[0].repeat(2)}] * _CALLERS
    texts = samples.strings(sorted(samples.mixed_texts(_CALLERS * _ROWS), key=len))
    query = {"query": samples.strings("When does the ferry leave?")} if "query" in inputs else {}
    return [query | {"documents" if query else "text": x} for x in texts.reshape(_CALLERS, -1)]


def _time_server(address: str, name: str) -> tuple[list[dict[str, Any]], float]:
    """The requests that suit the model, if any, and the seconds that they take."""
    from aotiserve._client import Client

    with Client(address) as client, ThreadPoolExecutor(_CALLERS) as pool:
        model = client.model(name)
        requests = _requests({tensor.name for tensor in model.signature().inputs})
        if not requests:
            return [], 0
        return requests, _seconds_for(lambda: list(pool.map(lambda x: model(**x), requests)))


def _time_eager(
    source: Source, folder: Path, facts: dict[str, str], requests: Sequence[dict[str, Any]]
) -> tuple[float, int]:
    """The seconds that `requests` take in the same dtype, and their tokens or images."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from aotiserve._hub.files import Files
    from aotiserve._hub.folder import load_recipe, quieten_libraries
    from aotiserve._hub.trial import Trial

    disable_progress_bars()
    quieten_libraries()
    source.fetch_weights(files := source.fetch_settings(), with_code=False)
    options = Options(device=facts["device"], dtype=facts["dtype"])
    trial = Trial(load_recipe(facts["task"], Files(files), options), folder, facts["device"])

    def answer_all() -> list[dict[str, Any]]:
        return [trial.run(trial.recipe.pipelines[0], request) for request in requests]

    units = sum(len(x["image"]) if "image" in x else x["token_count"].sum() for x in answer_all())
    return _seconds_for(answer_all), int(units)


def _seconds_for(work: Callable[[], Any]) -> float:
    work()
    start, passes = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS:
        work()
        passes += 1
    return (time.perf_counter() - start) / passes
