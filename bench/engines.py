"""Compares what the export helper makes, behind the server, with other engines in-process."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from bench.load import spread
from bench.rig import SERVER_CORE, Rig, rig_from_arguments
from tests.e2e.harness import entry
from tests.models import pretrained
from tests.models.case import ROOT, Call, eager, expected

SECONDS = 1
OURS, OURS_INT8, THEIRS_INT8 = "aotiserve", "aotiserve, int8", "ONNX Runtime, int8"
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
ENVIRONMENT = os.environ | {"PYTHONPATH": f"{ROOT}/build/engines:{ROOT}/build/python:{ROOT}"}
# Other texts than those that set the scales of int8.
WORDS = (ROOT / "LICENSE").read_text().split()

Results = dict[str, list[float]]  # Each contender's seconds, by round.


def tokens(rows: int, length: int) -> Any:
    texts = [" ".join(WORDS[60 * row :][:length]) for row in range(rows)]
    tokenize = pretrained.tokenizer(pretrained.MiniLM.name)
    options = {"truncation": True, "return_token_type_ids": False, "return_tensors": "pt"}
    return Call((), dict(tokenize(texts, max_length=length, **options)))


def peer(what: str, onnx: Path) -> list[str]:
    return [sys.executable, "-m", "bench.peers.engine", what, str(onnx)]


@contextlib.contextmanager
def started(engine: str, onnx: Path) -> Iterator[Any]:
    command = ["taskset", "-c", str(SERVER_CORE), *peer(engine, onnx)]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=ENVIRONMENT, **pipes) as process:
        yield process


def time_peer(process: Any, call: Any, folder: Path) -> tuple[float, Any]:
    np.savez(file := folder / "inputs.npz", *pytree.tree_leaves(call))
    print(json.dumps([SECONDS, str(file)]), file=process.stdin, flush=True)
    seconds, output = json.loads(process.stdout.readline())
    return seconds, output


def time_server(rig: Rig, server: Any, case: Any, call: Any) -> tuple[float, Any]:
    is_exact = "precision" not in case.options
    checks = {} if is_exact else {"unchecked": 1}
    workload = rig.workload("request", case, [call])
    report = rig.load(server, workload, callers=1, seconds=SECONDS, warm_up=0.1, **checks)
    reply = server.model(case)(*call.args, **call.kwargs)
    return report["p50"], pytree.tree_leaves(reply)[0]


def measure(
    rig: Rig, model: Any, ours: dict[str, Any], calls: dict[str, Any], cosines: Results
) -> dict[str, Results]:
    onnx = rig.folder / f"{model.__name__}.onnx"
    subprocess.run(peer(model.__name__, onnx), env=ENVIRONMENT, check=True)
    results: dict[str, Results] = {label: {} for label in calls}
    with contextlib.ExitStack() as stack:
        servers = stack.enter_context(rig.serving(*map(entry, ours.values())))
        peers = {name: stack.enter_context(started(e, onnx)) for name, e in PEERS.items()}
        if OURS_INT8 in ours:
            int8 = started("onnxruntime", onnx.with_suffix(".int8"))
            peers[THEIRS_INT8] = stack.enter_context(int8)
        for label, call in [*calls.items()] * rig.rounds:
            (wanted,) = pytree.tree_leaves(expected(model, call))
            turns = {name: time_peer(process, call, rig.folder) for name, process in peers.items()}
            for (name, case), server in zip(ours.items(), servers, strict=True):
                turns[name] = time_server(rig, server, case, call)
            for name, (seconds, output) in turns.items():
                got = torch.as_tensor(output, dtype=wanted.dtype)
                if name in cosines:
                    cosines[name] += torch.cosine_similarity(got, wanted).tolist()
                else:
                    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)
                results[label].setdefault(name, []).append(seconds)
    return results


def speed(times: Results, ours: str, *others: str) -> list[float]:
    """In each round, against the fastest of `others`."""
    rounds = zip(times[ours], *(times[name] for name in others), strict=True)
    return [min(theirs) / own for own, *theirs in rounds]


def row(label: str, times: Results, names: list[str], *ratios: list[float]) -> None:
    cells = [f"{statistics.median(times[name]) * 1000:.1f}" for name in names]
    print(f"| {' | '.join([label, *cells, *map(spread, ratios)])} |")


def main() -> None:
    cosines: Results = {OURS_INT8: [], THEIRS_INT8: []}
    with rig_from_arguments(__doc__) as rig:
        sizes = ((1, 16), (1, 128), (16, 32))
        calls = {f"MiniLM {rows}x{length}": tokens(rows, length) for rows, length in sizes}
        ours = {OURS: pretrained.OptimisedMiniLM, OURS_INT8: pretrained.Int8MiniLM}
        texts = measure(rig, pretrained.MiniLM, ours, calls, cosines)
        calls = {f"ResNet-18 x{rows}": eager(pretrained.ResNet18).call(rows) for rows in (1, 8)}
        images = measure(rig, pretrained.ResNet18, {OURS: pretrained.OptimisedResNet18}, calls, {})

    print(f"\n| Case | {OURS}, ms | {' | '.join(PEERS)} | Our speed, of the faster |")
    for label, times in (texts | images).items():
        row(label, times, [OURS, *PEERS], speed(times, OURS, *PEERS))
    rounds = zip(*(speed(times, OURS, *PEERS) for times in (texts | images).values()), strict=True)
    print(f"| Geometric mean | | | | {spread([*map(statistics.geometric_mean, rounds)])} |")

    print(f"\n| Case | {OURS_INT8}, ms | {THEIRS_INT8} | Our speed, of float32 | Of theirs |")
    for label, times in texts.items():
        ratios = (speed(times, OURS_INT8, other) for other in (OURS, THEIRS_INT8))
        row(label, times, [OURS_INT8, THEIRS_INT8], *ratios)
    print(f"| Lowest cosine | {' | '.join(f'{min(each):.4f}' for each in cosines.values())} | | |")


if __name__ == "__main__":
    main()
