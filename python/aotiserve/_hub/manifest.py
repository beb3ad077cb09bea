"""Writes the manifest of an export, with comments for whoever tunes it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from aotiserve._hub import PACKAGE
from aotiserve._hub.recipe import Made, Recipe, Step, Tensor
from aotiserve._hub.source import Source

# A CPU is slower with over 512 tokens for each core, and keeps other requests waiting meanwhile.
_MAX_BATCH_TOKENS = {"cpu": min(512 * len(os.sched_getaffinity(0)), 4096), "cuda": 16384}
# One process prepares requests faster than a CPU runs the model, but not faster than a GPU.
_STEP_INSTANCES = {"cpu": 1, "cuda": 4}
# Past these sizes a GPU's time goes to its kernels, and no longer to launching them.
_GRAPH_ROWS = [1, 2, 3, 4, 6, 8, 12, 16]
_GRAPH_LENGTHS = [16, 24, 32, 48, 64, 96, 128]


def manifest_text(made: Made, source: Source, header: Sequence[str]) -> str:
    recipe, name = made.recipe, source.name
    entries = [
        _pipeline(recipe, name, hub_id=name if source.is_local else source.location),
        _step(recipe.prepare, name, _STEP_INSTANCES[made.options.device]),
        _package(made, name),
        *([_step(recipe.label, name, instances=1)] if recipe.label else []),
    ]
    lines = [f"# {' '.join(line.split())}" for line in header]
    lines += ["", "server: {http_port: 8000}", "", "models:"]
    return "\n".join(lines) + "\n" + "\n\n".join("\n".join(entry) for entry in entries) + "\n"


def _pipeline(recipe: Recipe, name: str, hub_id: str) -> list[str]:
    lines = [
        "  # Clients call this pipeline. The other entries are its steps.",
        f"  - name: {_yaml(name)}",
        f"    hub_id: {_yaml(hub_id)}",
        "    steps:",
        f"      - {_yaml(f'{name}-{recipe.prepare.role}')}",
    ]
    if recipe.max_length:
        lines += [
            "      # Texts run in groups of similar length, so a long one does not pad the rest.",
            f"      - {_yaml({'model': f'{name}-model', 'lengths': 'token_count'})}",
        ]
    else:
        lines.append(f"      - {_yaml(f'{name}-model')}")
    if recipe.label:
        outputs: Any = {"label": {}, "score": {}, "scores": {"labels": "labels.txt"}}
        lines.append(f"      - {_yaml(f'{name}-{recipe.label.role}')}")
    else:
        outputs = [recipe.output, *recipe.also_gives, *["token_count"] * bool(recipe.max_length)]
    return [*lines, f"    outputs: {_yaml(outputs)}"]


def _step(step: Step, name: str, instances: int) -> list[str]:
    def tensors(declared: Mapping[str, Tensor]) -> list[str]:
        return [f"      {key}: {_yaml(vars(tensor))}" for key, tensor in declared.items()]

    return [
        f"  # {step.purpose}",
        f"  - name: {_yaml(f'{name}-{step.role}')}",
        f"    python: {step.script}:{step.class_name}",
        f"    files: {_yaml(list(step.files))}",
        f"    instances: {instances}  # Worker processes.",
        "    max_run_time: 1m",
        f"    dims: {{n: [1, {step.max_rows}]}}  # The rows in one request.",
        "    inputs:",
        *tensors(step.inputs),
        "    outputs:",
        *tensors(step.outputs),
    ]


def _package(made: Made, name: str) -> list[str]:
    recipe, options = made.recipe, made.options
    finite = {output: {"finite": True} for output in [recipe.output, *recipe.also_gives]}
    int8_tolerance = [
        "    # The least change, as from padding, can move a value to the next of its 256 levels.",
        f"    tolerance: {min(max(made.rounding, 0.001), 1):.2g}  # As it was measured.",
    ]
    lines = [
        "  # The compiled model.",
        f"  - name: {_yaml(f'{name}-model')}",
        f"    path: {PACKAGE}",
        *(int8_tolerance if options.int8 else []),
        f"    outputs: {_yaml(finite)}  # NaN fails its request.",
        *([f"    cuda_graphs: {_yaml(_graph_sizes(recipe))}"] if options.device == "cuda" else []),
        "    batching:",
        f"      max_batch_size: {recipe.max_batch_size}  # Rows. It was compiled for no more.",
    ]
    if recipe.max_length:
        tokens = max(_MAX_BATCH_TOKENS[options.device], recipe.max_length)
        lines += [f"      max_batch_tokens: {tokens}  # Rows times length.", "    inputs:"]
        lines += [f"      {key}: {_yaml(value)}" for key, value in recipe.model_inputs.items()]
    return lines


def _graph_sizes(recipe: Recipe) -> dict[str, list[int]]:
    if not recipe.max_length:
        return {"batch": _GRAPH_ROWS}
    return {
        "batch": _GRAPH_ROWS,
        "length": sorted({min(n, recipe.max_length) for n in _GRAPH_LENGTHS}),
    }


def _yaml(value: Any) -> str:
    """On one line, and with quotes only where they are needed."""
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_yaml(item)}" for key, item in value.items() if item is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:null)$)[A-Za-z][\w.-]*", value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)
