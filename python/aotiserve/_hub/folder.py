"""The stages of an export, from a model's files to a folder that the server runs."""

import contextlib
import dataclasses
import logging
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from aotiserve._export.helper import export
from aotiserve._hub import ExportError, check, text, timm_images, transformers_images
from aotiserve._hub.manifest import PACKAGE, manifest_text
from aotiserve._hub.options import Options
from aotiserve._hub.progress import Progress, say
from aotiserve._hub.recipe import Recipe
from aotiserve._hub.source import Source
from aotiserve._hub.tasks import detect_task, is_timm

_MANIFEST = "manifest.yaml"
_DRAFT_PREFIX = ".aotiserve-"


def export_folder(source: Source, out: Path, options: Options) -> None:
    """If this raises, `out` is as it was."""
    if options.device == "cuda" and not torch.cuda.is_available():
        raise ExportError(f"torch {torch.__version__} finds no GPU; try --device cpu")
    if options.int8 and (options.device, options.dtype) != ("cpu", "float32"):
        raise ExportError("--int8 is for the CPU, and takes no --dtype")
    result = dataclasses.replace(options, dtype=options.precision or options.dtype)
    loaded = dataclasses.replace(options, dtype="float32") if options.precision else options
    progress = Progress(stages=4)
    with _draft_of(out) as draft, warnings.catch_warnings(), torch.no_grad():
        with progress.stage(f"Fetching {source.location}"):
            files = source.fetch_settings()
            task = options.task or detect_task(files)
            source.fetch_weights(files, with_code=options.trust_remote_code)
        _quieten_libraries()  # Only now, since it also hides the progress of downloads.
        with progress.stage(f"Loading it for the task {task}"):
            recipe = load_recipe(task, files, loaded)
            originals = [recipe.original(sample) for sample in recipe.samples]
            write_steps(recipe, draft)
            # A model that the steps do not suit should fail now, and not after compiling.
            check.compare(recipe, draft, recipe.model, originals, loaded)
        with progress.stage(f"Compiling it for {options.device} in {result.dtype}"):
            _compile(recipe, draft, options)
        with progress.stage("Comparing it with the original library"):
            try:
                difference = check.compare(recipe, draft, _load(draft), originals, result)
            except ExportError:
                if options.precision or options.device != "cpu":
                    raise
                say("They differ, so it is compiled again without optimisations")
                _compile(recipe, draft, options, optimize=False)
                difference = check.compare(recipe, draft, _load(draft), originals, result)
            say(f"The largest difference is {difference:.1e} of an answer's size")
        origin = source.name if source.is_local else f"{source.location} at commit {files.name}"
        header = [
            f"Written by `aotiserve export` for the task {task}.",
            f"From {origin}.",
            f"Compiled by torch {torch.__version__} for {options.device}, in {result.dtype}.",
        ]
        manifest = manifest_text(recipe, source.name, options, header)
        (draft / _MANIFEST).write_text(manifest, encoding="utf-8")


def load_recipe(task: str, files: Path, options: Options) -> Recipe:
    images = timm_images if is_timm(files) else transformers_images
    loaders: dict[str, Callable[[Path, Options], Recipe]] = {
        "embedding": text.embedding,
        "rerank": text.rerank,
        "text-classification": text.classification,
        "image-classification": images.classification,
        "image-features": images.features,
    }
    return loaders[task](files, options)


def write_steps(recipe: Recipe, folder: Path) -> None:
    for step in recipe.steps:
        shutil.copyfile(Path(__file__).with_name("steps") / step.template, folder / step.script)
        for name, content in step.files.items():
            (folder / name).write_text(content, encoding="utf-8")


def _compile(recipe: Recipe, folder: Path, options: Options, optimize: bool = True) -> None:
    prepare = check.load_step(recipe.prepare, folder)
    example, *samples = (
        check.model_arguments(recipe, prepare(**sample), options.device)
        for sample in recipe.samples
    )
    dims = {0: torch.export.Dim("batch", max=recipe.max_batch_size)}
    if recipe.max_length:
        dims[1] = torch.export.Dim("length", max=recipe.max_length)
    with warnings.catch_warnings(record=True) as notices:
        warnings.filterwarnings("always", module="aotiserve")
        export(
            recipe.model,
            folder / PACKAGE,
            kwargs=example,
            dynamic_shapes=dict.fromkeys(example, dims),
            optimize=optimize,
            precision=options.precision,
            samples=samples,
            # Our own comparison follows, and tries more sizes than the helper's.
            check=False,
            max_loss=math.inf,
        )
    for notice in notices:
        say(f"Warning: {notice.message}")


def _load(folder: Path) -> Any:
    return torch._inductor.aoti_load_package(str(folder / PACKAGE))


@contextlib.contextmanager
def _draft_of(out: Path) -> Iterator[Path]:
    """A folder whose files move into `out` unless the block raises, with the manifest last.

    Renaming the folder itself would fail where `out` is a mounted volume.
    """
    is_new = not out.exists()
    if not is_new and (
        not out.is_dir() or any(not file.name.startswith(_DRAFT_PREFIX) for file in out.iterdir())
    ):
        raise ExportError(f"{out} is not an empty folder; remove it, or name another")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=out.absolute()) as draft:
            yield Path(draft)
            for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == _MANIFEST):
                with file.open("rb") as written:
                    os.fsync(written.fileno())
                file.rename(out / file.name)
    finally:
        if is_new and not any(out.iterdir()):
            out.rmdir()


def _quieten_libraries() -> None:
    """Their notices are for people who call them, and would bury our progress."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    warnings.simplefilter("ignore")
