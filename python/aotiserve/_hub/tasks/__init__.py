"""Each module here is a task, under its own name with hyphens. docs/adding-a-task.md explains them.

recognises(files) -> bool          whether a model is for it. At most one task may say so
recipe(files, options) -> Recipe   loads the model, and describes how it is served and checked
"""

import importlib
import pkgutil
import re
from typing import Any

from aotiserve._hub import ExportError
from aotiserve._hub.files import Files

TASKS = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def module_of(task: str) -> Any:
    return importlib.import_module(f"{__name__}.{task.replace('-', '_')}")


def detect_task(files: Files) -> str:
    if not (files.config or files.has_modules):
        raise ExportError("it has no config.json, so it is no model for transformers or timm")
    for task in TASKS:
        if module_of(task).recognises(files):
            return task
    if re.search("CausalLM|LMHeadModel|ConditionalGeneration|EncoderDecoderModel", files.kind):
        raise ExportError(
            f"it is a {files.kind}, which generates tokens one by one. aotiserve does not do that, "
            "and vLLM does. If the model was trained to embed or to rerank, give the `task`"
        )
    raise ExportError(
        f"it is a {files.kind or 'model of no stated architecture'}, which is for none of the "
        f"tasks that can be exported: {', '.join(TASKS)}. If it suits one of them, name that with "
        "`aotiserve export --task`. For any other task, compile the model with aotiserve.export() "
        "and serve the package"
    )
