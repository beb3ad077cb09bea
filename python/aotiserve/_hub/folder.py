"""The stages of an export, from a model's files to a folder that the server runs."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers

from aotiserve._hub import FACTS, ExportError, GpuError
from aotiserve._hub.files import NEEDS_OWN_CODE, Files
from aotiserve._hub.manifest import INFO, manifest_text
from aotiserve._hub.options import Options
from aotiserve._hub.package import Packager
from aotiserve._hub.progress import stage
from aotiserve._hub.recipe import Recipe
from aotiserve._hub.source import Source
from aotiserve._hub.tasks import detect_task, module_of
from aotiserve._hub.trial import Mismatch, Trial, write_steps
from aotiserve._hub.weights import load_whole

_MANIFEST = "manifest.yaml"
_DRAFT_PREFIX = ".aotiserve-"


def export_folder(source: Source, out: Path, options: Options) -> None:
    """If this raises, `out` is as it was."""
    if options.device == "cuda" and not torch.cuda.is_available():
        raise GpuError(f"torch {torch.__version__} cannot start it")
    with _draft_of(out) as draft, warnings.catch_warnings(), torch.no_grad():
        with stage(1, f"Fetching {source.location}"):
            files = Files(source.fetch_settings())
            if files.has_own_code and not options.trust_remote_code:
                raise ExportError(NEEDS_OWN_CODE)
            task = options.task or detect_task(files)
            source.fetch_weights(files.folder, with_code=options.trust_remote_code)
        quieten_libraries()  # Only now, since it also hides the progress of downloads.
        with stage(2, f"Loading it for the task {task}"):
            load = functools.partial(load_recipe, task, files)
            plain = dataclasses.replace(options, device="cpu", dtype="float32", int8=False)
            write_steps(reference := load(plain), draft)
            try:  # A model that the steps do not suit should fail now, and not after compiling.
                (trial := Trial(reference, draft)).compare()
            except Mismatch as mismatch:
                cause = "The model may prepare its input in a way that the steps do not know"
                raise ExportError(f"{mismatch}. {cause}") from None
        made = Packager(draft, trial, load).make(options)
        commit = None if source.is_local else files.folder.name
        facts = {
            "task": task,
            "commit": commit,
            "device": options.device,
            "dtype": made.options.compiled_in,
        }
        (draft / FACTS).write_text(json.dumps(facts) + "\n")
        info = {"task": task, "model_sha": commit, "model_dtype": facts["dtype"], **reference.info}
        (draft / INFO).write_text(json.dumps(info, indent=2) + "\n")
        target = options.cpu or options.device
        header = [
            f"Written by `aotiserve export` for the task {task}.",
            f"From {f'{source.location} at commit {commit}' if commit else source.name}.",
            f"Compiled by torch {torch.__version__} for {target}, in {facts['dtype']}.",
        ]
        manifest = manifest_text(made, source, header)
        (draft / _MANIFEST).write_text(manifest, encoding="utf-8")


def load_recipe(task: str, files: Files, options: Options) -> Recipe:
    load: Callable[[], Recipe] = functools.partial(module_of(task).recipe, files, options)
    return load_whole(load) if options.device == "cpu" else load()  # The CPU's comes first.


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


def quieten_libraries() -> None:
    """Their notices are for people who call them, and would bury our progress."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    warnings.simplefilter("ignore")
