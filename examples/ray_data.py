"""Embeds more text than one machine holds. Ray Data splits the work, and replicas do it.

    python examples/ray_data.py MODEL IN_FOLDER OUT_FOLDER HOST:PORT [HOST:PORT ...]

The folders hold Parquet files. Those that are read need a column `text`.
"""

import random
import sys
import time
from typing import Any

import grpc
import ray

import aotiserve

ATTEMPTS = 8
MAY_PASS = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED}


class Embed:
    """Each of Ray's actors has one of these, with a connection to every replica."""

    def __init__(self, name: str, addresses: list[str]) -> None:
        # The lowest priority lets the replicas' other callers go first.
        self.replicas = [aotiserve.Client(one).model(name, priority=9) for one in addresses]
        self.turn = random.randrange(len(addresses))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        attempt = 0
        while True:
            self.turn = (self.turn + 1) % len(self.replicas)
            try:
                return {**batch, **self.replicas[self.turn](text=batch["text"])}
            except aotiserve.Error as error:
                if error.code not in MAY_PASS or (attempt := attempt + 1) == ATTEMPTS:
                    raise
                time.sleep(0.1 * 2**attempt)


def main(name: str, source: str, out: str, *addresses: str) -> None:
    ray.data.read_parquet(source).map_batches(
        Embed,
        fn_constructor_args=(name, list(addresses)),
        batch_size=256,
        num_cpus=0.1,  # An actor mostly waits.
        compute=ray.data.ActorPoolStrategy(size=2 * len(addresses)),
    ).write_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
