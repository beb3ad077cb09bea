"""Merges requests and runs them on a package, for both Python peers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch._inductor.codecache  # Older releases' loader uses it without an import.

Arrays = list[Any]  # One row of each input or output.
MOST_STRETCH = 1.5  # As in aotiserve: the longest request of a run, against its shortest.


def groups(requests: Sequence[Arrays], limit: int) -> Iterator[list[int]]:
    """The positions of requests that run together. Sorting by length spares padding."""
    group: list[int] = []
    for i in sorted(range(len(requests)), key=lambda i: requests[i][0].shape[1]):
        too_long = group and requests[i][0].shape[1] > MOST_STRETCH * requests[group[0]][0].shape[1]
        if too_long or len(group) == limit:
            yield group
            group = []
        group.append(i)
    yield group


def merge(requests: Sequence[Arrays]) -> list[torch.Tensor]:
    """Pads with zeros, up to the last request's length."""
    merged = []
    for arrays in zip(*requests, strict=True):
        if arrays[0].shape == arrays[-1].shape:
            merged.append(np.concatenate(arrays))
            continue
        merged.append(np.zeros((len(arrays), arrays[-1].shape[1]), arrays[0].dtype))
        for row, array in zip(merged[-1], arrays, strict=True):
            row[: array.shape[1]] = array[0]
    return [torch.from_numpy(array) for array in merged]


class Runner:
    def __init__(self, package: str, device: str) -> None:
        self._loader = torch._inductor.aoti_load_package(package).loader  # It skips pytrees.
        self._device = device

    def __call__(self, requests: Sequence[Arrays]) -> list[Arrays]:
        with torch.inference_mode():
            inputs = [tensor.to(self._device) for tensor in merge(requests)]
            outputs = [tensor.cpu().numpy() for tensor in self._loader.boxed_run(inputs)]
        return [[output[i : i + 1] for output in outputs] for i in range(len(requests))]
