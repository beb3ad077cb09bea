"""Shifts traffic between versions under load, beside a shadow and models that evict one another.

It fails on any wrong or missing reply, or if anything that the server holds grows after warm-up.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.reloads import ANSWERS, CALL, HELD
from bench.soak import usage
from tests.e2e.harness import Server, entry, traffic, write_manifest
from tests.models.basic import Mlp, Retrained
from tests.models.case import package

IDLE = [f"idle{n}" for n in range(8)]


def manifest(folder: Path, share: float) -> Any:
    canary = entry(Mlp, version=2, traffic=share, path=str(package(Retrained)))
    idle = [entry(Mlp, name=name, load="on_demand") for name in IDLE]
    room = int(6.5 * package(Mlp).stat().st_size)  # For the three versions, and three more.
    models = entry(Mlp), canary, entry(Mlp, version=3, shadow=1), *idle
    return write_manifest(folder, *models, server={"max_model_memory": room})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shifts", type=int, default=100)
    shifts = parser.parse_args().shifts

    def send() -> None:
        name = random.choice(IDLE) if random.random() < 0.1 else "Mlp"
        result = server.model(name)(*CALL.args)
        right = ANSWERS if name == "Mlp" else ANSWERS[:1]
        if not any(torch.allclose(result, answer, atol=1e-4) for answer in right):
            raise RuntimeError("a wrong reply")

    history = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = {"TMPDIR": name, "AOTISERVE_CACHE": str(folder / "cache")}
        with Server(manifest(folder, 0), env=env) as server, traffic(send, callers=8):
            for done in range(1, shifts + 1):
                manifest(folder, done % 5 / 4)
                if not server.reload():
                    sys.exit(server.log)
                time.sleep(0.5)
                mappings = Path(f"/proc/{server.process.pid}/maps").read_text().count("\n")
                files = sum(len(names) for _, _, names in os.walk(folder))
                history.append([*usage(server), mappings, files])
                if done % 10 == 0:
                    print(f"shift {done} of {shifts}: {HELD} = {history[-1]}", flush=True)
            evictions = sum(server.metric("model_evictions_total", name) for name in IDLE)
            if server.metric("model_loads_total", "Mlp", version=2, result="ok") != 1:
                sys.exit("a shift of traffic loaded the canary again")
    print(f"{evictions:.0f} evictions, and every request answered")
    early = np.max(history[: shifts // 4], axis=0)
    if not evictions or not np.all(np.median(history[-5:], axis=0) <= early * 1.05):
        sys.exit(f"nothing was evicted, or one of {HELD} grew")


if __name__ == "__main__":
    main()
