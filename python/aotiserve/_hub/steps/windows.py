"""Cuts what is too long for a model into windows that overlap."""

import itertools

from aotiserve._hub.steps.requests import MOST_ROWS


def window_starts(length: int, size: int, overlap: int, made: int = 0) -> range:
    """Only the last window may pass the end. `made` counts the request's earlier ones."""
    starts = range(0, max(length - overlap, 1), size - overlap)
    if made + len(starts) > MOST_ROWS:
        raise ValueError(f"the request needs over {MOST_ROWS} windows of the model's length")
    return starts


def own_parts(starts: list[int], size: int, length: int) -> list[slice]:
    """For each window, what of it lies further from an edge than in any other window."""
    middles = [(start + size + later) // 2 for start, later in itertools.pairwise(starts)]
    spans = zip(starts, [0, *middles], [*middles, length], strict=True)
    return [slice(first - start, end - start) for start, first, end in spans]
