"""Writes the manifest of an export, with comments for whoever tunes it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from aotiserve._hub.package import Made
from aotiserve._hub.recipe import Network, Pipeline, Recipe, Step, Tensor
from aotiserve._hub.source import Source
from aotiserve._hub.trial import SCRIPT, SETTINGS

INFO = "info.json"

# A CPU is no faster with more, and keeps other requests waiting meanwhile.
_TOKEN_LIMITS = {"cpu": "max_batch_tokens_per_thread: 512", "cuda": "max_batch_tokens: 16384"}
# One process prepares requests faster than a CPU runs the model, but not faster than a GPU.
_STEP_INSTANCES = {"cpu": 1, "cuda": 4}
# Past these sizes a GPU's time goes to its kernels, and no longer to launching them.
_GRAPH_ROWS = [1, 2, 3, 4, 6, 8, 12, 16]
_GRAPH_LENGTHS = [16, 24, 32, 48, 64, 96, 128]
# A CPU may need more than the usual max_run_time for one text of over this many tokens.
_LONG_TEXT = 8192


def manifest_text(made: Made, source: Source, header: Sequence[str]) -> str:
    recipe, name = made.recipe, source.name
    main, *others = recipe.pipelines
    routes = {path: _name(name, x.role) for x in recipe.pipelines for path in x.routes}
    entries = [
        [
            "  # Clients call this pipeline. The other entries serve it and its routes.",
            *_pipeline(main, name),
            f"    hub_id: {_yaml(name if source.is_local else source.location)}",
            f"    info: {INFO}",
            f"    routes: {_yaml(routes)}",
        ],
        *(_pipeline(pipeline, name) for pipeline in others),
        *(_step(step, recipe, name, made.options.device) for step in recipe.steps),
        *(_package(network, made, name) for network in recipe.networks),
    ]
    lines = [f"# {' '.join(line.split())}" for line in header]
    lines += ["", "server: {http_port: 8000}", "", "models:"]
    return "\n".join(lines) + "\n" + "\n\n".join("\n".join(entry) for entry in entries) + "\n"


def _name(model: str, role: str) -> str:
    return f"{model}-{role}" if role else model


def _pipeline(pipeline: Pipeline, name: str) -> list[str]:
    lines = [f"  - name: {_yaml(_name(name, pipeline.role))}", "    steps:"]
    for part in pipeline.steps:
        entry: Any = _name(name, part.role)
        if isinstance(part, Network) and part.lengths:
            lines += ["      # Rows run in groups of similar length, so a long one pads no others."]
            entry = {"model": entry, "lengths": part.lengths}
        lines.append(f"      - {_yaml(entry)}")
    return [*lines, f"    outputs: {_yaml(pipeline.outputs)}"]


def _step(step: Step, recipe: Recipe, name: str, device: str) -> list[str]:
    def tensors(declared: Mapping[str, Tensor]) -> list[str]:
        return [f"      {key}: {_yaml(vars(tensor))}" for key, tensor in declared.items()]

    is_for_a_route = step not in recipe.pipelines[0].steps
    return [
        f"  # {(step.code.__doc__ or step.role).splitlines()[0]}",
        f"  - name: {_yaml(_name(name, step.role))}",
        f"    python: {SCRIPT}:{step.code.__name__}",
        f"    files: {_yaml([SETTINGS, *recipe.files])}",
        f"    instances: {_STEP_INSTANCES[device]}  # Worker processes.",
        *["    load: on_demand"] * is_for_a_route,
        "    max_run_time: 1m",
        *[f"    dims: {_yaml(step.dims)}"] * bool(step.dims),
        "    inputs:",
        *tensors(step.inputs),
        "    outputs:",
        *tensors(step.outputs),
    ]


def _package(network: Network, made: Made, name: str) -> list[str]:
    options, rounding = made.options, made.rounding[network.role]
    finite = {output: {"finite": True} for output in rounding}
    lines = [
        "  # A compiled model.",
        f"  - name: {_yaml(_name(name, network.role))}",
        f"    path: {network.file}",
        f"    outputs: {_yaml(finite)}  # NaN fails its request.",
    ]
    if options.int8:
        lines += [
            "    # The least change, as from padding, can move a value to the next of 256 levels.",
            f"    tolerance: {min(max(*rounding.values(), 0.001), 1):.2g}  # As it was measured.",
        ]
    if options.device == "cuda" and (network.lengths or not network.axes):
        lines.append(f"    cuda_graphs: {_yaml(_graph_sizes(network))}")
    if options.device == "cpu" and network.lengths and network.axes[0].most > _LONG_TEXT:
        lines.append("    max_run_time: 1h")
    lines += [
        "    batching:",
        f"      max_batch_size: {network.max_batch_size}  # Rows. It was compiled for no more.",
    ]
    if network.lengths:
        lines += [f"      {_TOKEN_LIMITS[options.device]}  # Rows times length.", "    inputs:"]
        lines += [f"      {key}: {_yaml(value)}" for key, value in network.inputs.items()]
    return lines


def _graph_sizes(network: Network) -> dict[str, list[int]]:
    lengths = {x.name: sorted({min(n, x.most) for n in _GRAPH_LENGTHS}) for x in network.axes}
    return {"batch": _GRAPH_ROWS, **lengths}


def _yaml(value: Any) -> str:
    """On one line, and with quotes only where they are needed."""
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_yaml(item)}" for key, item in value.items() if item is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:null)$)[A-Za-z][\w.-]*", value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)
