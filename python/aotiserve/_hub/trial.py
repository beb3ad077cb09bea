"""Runs a recipe in this process as the server would, and compares it with the model's library."""

import functools
import json
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from aotiserve._hub import ExportError
from aotiserve._hub.recipe import JSON, Network, Pipeline, Recipe, Step, Values
from aotiserve._hub.standalone import script_of

SCRIPT, SETTINGS = "steps.py", "steps.json"
# As a share of the longest answer. For embeddings, that is a cosine of 0.9999995.
FLOAT32_TOLERANCE = 0.001

Tensors = dict[str, torch.Tensor]


class Mismatch(ExportError):
    """The answers are not the library's. Its text is a clause."""


def write_steps(recipe: Recipe, folder: Path) -> None:
    script = script_of(step.code for step in recipe.steps)
    settings = json.dumps(recipe.settings, indent=2, ensure_ascii=False) + "\n"
    for name, content in {SCRIPT: script, SETTINGS: settings, **recipe.files}.items():
        (folder / name).write_text(content, encoding="utf-8")


class Trial:
    """The steps that are written in `folder`, around the networks before they are compiled."""

    def __init__(self, recipe: Recipe, folder: Path, device: str = "cpu") -> None:
        self.recipe, self.device = recipe, device
        script = runpy.run_path(str(folder / SCRIPT))
        self.built: Callable[[str], Any] = functools.cache(lambda name: script[name]())
        # For each network's role, the inputs and the outputs of its runs in `compare`.
        self.runs: dict[str, list[tuple[Tensors, Tensors]]] = {x.role: [] for x in recipe.networks}

    def run(self, pipeline: Pipeline, request: Values) -> Values:
        """Every tensor of the pipeline."""
        values = dict(request)
        for _ in self.walk(pipeline, values):
            pass
        return values

    def walk(self, pipeline: Pipeline, values: Values) -> Iterator[tuple[str, Tensors, Tensors]]:
        """Adds to `values` step by step, and gives each network's role, inputs and outputs."""
        for part in pipeline.steps:
            if isinstance(part, Step):
                values |= self._call(part, values)
            else:
                inputs, outputs = self._infer(part, values)
                has_rows = all(len(values[name]) for name in inputs)
                values |= {k: x.numpy()[: None if has_rows else 0] for k, x in outputs.items()}
                if has_rows:
                    yield part.role, inputs, outputs

    def compare(self) -> None:
        """Raises Mismatch unless every sample gets the library's answer."""
        for pipeline in self.recipe.pipelines:
            for sample in pipeline.samples:
                values = dict(sample)
                for role, inputs, outputs in self.walk(pipeline, values):
                    self.runs[role].append((inputs, outputs))
                for name, wanted in pipeline.original(sample).items():
                    if how := next(_differences(values[name], wanted), None):
                        what = f'its "{name}" in float32'
                        raise Mismatch(f"{what} differs from that of the original library {how}")

    def _call(self, step: Step, values: Values) -> Values:
        given = {name: values[name] for name in step.inputs if name in values}
        for name, value in given.items():
            if isinstance(value, bytes | str) and step.inputs[name] != JSON:
                given[name] = np.array(value, dtype=object)
        result: Values = self.built(step.code.__name__)(**given)
        for name in (name for name in result if step.outputs[name] == JSON):
            result[name] = json.loads(json.dumps(result[name], default=lambda x: x.tolist()))
        return result

    @torch.no_grad()
    def _infer(self, network: Network, values: Values) -> tuple[Tensors, Tensors]:
        """The server skips a network that gets no rows. Here one row tells its outputs' shapes."""
        arrays = {name: values[name] for name in network.inputs}
        inputs = {
            name: torch.from_numpy(x if len(x) else np.ones([1, *x.shape[1:]], x.dtype))
            for name, x in arrays.items()
        }
        outputs = network.module(**{name: x.to(self.device) for name, x in inputs.items()})
        return inputs, {name: x.cpu() for name, x in outputs.items()}


def distance(got: Any, wanted: Any) -> float:
    """The largest between two rows, as a share of the longest row. NaN if a value is."""
    got, wanted = (np.reshape(x, (len(x), -1)).astype(np.float64) for x in (got, wanted))
    longest = max(np.linalg.norm(wanted, axis=1).max(), 1e-30)
    return float(np.linalg.norm(got - wanted, axis=1).max() / longest)


def _differences(got: Any, wanted: Any) -> Iterator[str]:
    """In `wanted`, a dict may lack keys, and a range stands for any of its numbers."""
    if isinstance(wanted, np.ndarray):
        if np.shape(got) != wanted.shape:
            yield f"in its shape, which is {np.shape(got)} and not {wanted.shape}"
        elif wanted.size and not (far := distance(got, wanted)) <= FLOAT32_TOLERANCE:
            yield f"by {far:.2%}, where rounding explains {FLOAT32_TOLERANCE:.1%}"
    elif isinstance(wanted, Mapping) and isinstance(got, Mapping):
        for key, value in wanted.items():
            yield from _differences(got.get(key), value)
    elif isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
        for pair in zip(got, wanted, strict=True):
            yield from _differences(*pair)
    elif not _is_close(got, wanted):
        yield f"with {str(got)[:200]} for {str(wanted)[:200]}"


def _is_close(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, float | np.floating):
        return bool(abs(got - wanted) <= FLOAT32_TOLERANCE * max(abs(float(wanted)), 1))
    return bool(got in wanted if isinstance(wanted, range) else got == wanted)
