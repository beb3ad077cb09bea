"""Manifest entries for the functions of tests/models/steps.py."""

import torch

from tests.e2e.harness import entry
from tests.models import steps
from tests.models.case import Call, expected
from tests.models.lengths import Masked


def tensor(dtype, *shape, **more):
    return {"dtype": dtype, "shape": shape, **more}


def step(function, inputs, outputs, file=steps.__file__, **settings):
    python = f"{file}:{function}"
    return {"name": function, "python": python, "inputs": inputs, "outputs": outputs, **settings}


IDS = tensor("int64", "n", "length")
OPTION = tensor("string", default="")
TOKENIZE = step(
    "tokenize",
    {"text": tensor("string", "n"), "prompt_name": OPTION, "text_format": OPTION},
    {"ids": IDS, "mask": IDS, "token_count": tensor("int64", "n")},
)
NORMALISE = step(
    "normalise", {"pooled": tensor("float32", "n", 16)}, {"embedding": tensor("float32", "n", 16)}
)
MISBEHAVE = step(
    "misbehave",
    {"words": tensor("string", "n")},
    {"lengths": tensor("int64", "n"), "words": tensor("string", "n")},
)


def embedder(**settings):
    """The pipeline `embed`, and its three steps."""
    pipeline = {
        "name": "embed",
        "steps": ["tokenize", {"model": "Masked", "lengths": "token_count"}, "normalise"],
        "outputs": ["embedding", "token_count"],
    }
    pads = {"ids": {"pad": 0}, "mask": {"pad": 0}}
    return [pipeline, TOKENIZE, entry(Masked, inputs=pads, **settings), NORMALISE]


def embedding_of(line):
    ids = torch.tensor([steps.ids_of(line)])
    pooled = expected(Masked, Call((), {"ids": ids, "mask": torch.ones_like(ids)}))["pooled"][0]
    return (pooled / pooled.norm()).numpy()


def scale(function, name="scale", **settings):
    """A step from floats to floats."""
    floats = tensor("float32", "n")
    return step(function, {"x": floats}, {"y": floats}, name=name, **settings)


def measure_texts(**settings):
    texts = tensor("string", "n")
    outputs = {"length": tensor("int64", "n"), "reversed": texts}
    return step("measure_texts", {"text": texts}, outputs, **settings)
