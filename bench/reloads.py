"""Swaps two models' packages a hundred times under load, one in the server and one in a worker.

It fails on any wrong or missing reply, or if anything that the server holds grows after warm-up.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from bench.soak import usage
from tests.e2e.harness import Server, traffic, write_manifest
from tests.models.basic import Mlp, Retrained
from tests.models.case import eager, expected, package

CALL = eager(Mlp).call(2)
ANSWERS = [expected(case, CALL) for case in (Mlp, Retrained)]
HELD = "[MB, threads, descriptors, mappings, temporary files]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reloads", type=int, default=100)
    reloads = parser.parse_args().reloads
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = shutil.copy(package(Mlp), folder / "model.pt2")
        entries = [{"name": n, "path": str(path), "isolation": n} for n in ("none", "process")]
        replies = itertools.count()

        def send() -> None:
            model = server.model(entries[next(replies) % 2]["name"])
            result = model(*CALL.args)
            if not any(torch.allclose(result, answer, atol=1e-4) for answer in ANSWERS):
                raise RuntimeError("a wrong reply")

        history = []
        server = Server(write_manifest(folder, *entries), env={"TMPDIR": name})
        with server, traffic(send, callers=8):
            for done in range(1, reloads + 1):
                shutil.copy(package(Retrained if done % 2 else Mlp), path)
                if not server.reload():
                    sys.exit(server.log)
                mappings = Path(f"/proc/{server.process.pid}/maps").read_text().count("\n")
                history.append([*usage(server), mappings, len(list(folder.rglob("*")))])
                if done % 10 == 0:
                    print(f"reload {done} of {reloads}: {HELD} = {history[-1]}", flush=True)
    print(f"{next(replies)} requests, all answered")
    early = np.max(history[: reloads // 4], axis=0)
    if not np.all(np.median(history[-5:], axis=0) <= early * 1.05):
        sys.exit(f"one of {HELD} grew")


if __name__ == "__main__":
    main()
