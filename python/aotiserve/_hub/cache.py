"""Finds `hf:ID` in the user's cache, which its first load fills by running the export.

The server runs this as a program, logs what it prints, and reads the JSON in its last line.
runtime/serving/exported/exporter.h is the other end.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aotiserve._hub import ExportError, GpuError, NoGpu, WrongOnGpu, machine
from aotiserve._hub.progress import say_cpu_is_used
from aotiserve._hub.source import HUB_PREFIX, Source

_OPTIONS = ("task", "device", "cpu", "dtype", "int8", "max_loss", "max_length", "trust_remote_code")
_SOURCES = (".py", ".cc", ".h")


def resolve(argument: str, flags: Sequence[str] = (), gpu_failure: str = "") -> dict[str, Any]:
    """The export of `hf:ID[@REVISION]`, or an error. `flags` are as --max-length=256.

    `gpu_failure` is why the server could not load the model on the GPU just now.
    """
    try:
        source = Source.parse(argument)
        for name in (flag[2:].partition("=")[0].replace("-", "_") for flag in flags):
            if name not in _OPTIONS:
                raise ExportError(f"`export` has no option {name}; it has {', '.join(_OPTIONS)}")
        device = next((x.partition("=")[2] for x in flags if x.startswith("--device")), None)
        if device not in (None, "cpu", "cuda"):
            raise ExportError("the `device` of an export is cpu or cuda")
        flags = sorted(flag for flag in flags if not flag.startswith("--device"))
        on_gpu = None
        if gpu_failure:
            say_cpu_is_used(GpuError(f"the model does not load on it: {gpu_failure}"))
        elif device == "cuda" or not (device or "--int8" in flags or _is_portable(flags)):
            on_gpu = _manifest_for_gpu(source, flags, is_asked_for=bool(device))
        folder = (on_gpu or _manifest_of(source, flags, gpu=None)).parent
    except GpuError as error:
        return {"error": f"the GPU cannot be used, since {error}"}
    except (ExportError, OSError) as error:
        return {"error": str(error)}
    return {"folder": str(folder), "may_use_cpu": bool(on_gpu) and not device}


def _manifest_for_gpu(source: Source, flags: Sequence[str], is_asked_for: bool) -> Path | None:
    try:
        return _manifest_of(source, flags, machine.usable_gpu(), retries=is_asked_for)
    except GpuError as error:
        if is_asked_for:
            raise
        say_cpu_is_used(error)
        return None


def _manifest_of(
    source: Source, flags: Sequence[str], gpu: machine.Gpu | None, retries: bool = False
) -> Path:
    folder = _folder_of(source, gpu, flags)
    manifest = folder / "manifest.yaml"  # The export writes it last.
    if manifest.exists():
        return manifest
    folder.parent.mkdir(parents=True, exist_ok=True)
    # One export at a time, since each takes every core and gigabytes of memory.
    with (folder.parents[1] / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another export to end", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if manifest.exists():
            return manifest
        # Finding that a GPU computes wrongly takes minutes, so it is found once for each driver.
        verdict = folder.with_name(f"{folder.name}-wrong-{_digest(repr(gpu))}.txt")
        if verdict.exists() and not retries:
            raise GpuError(f"{verdict.read_text()}. `--device cuda` tries again")
        shutil.rmtree(folder, ignore_errors=True)  # An export may have been killed.
        try:
            _export(_at_kept_commit(source, folder), folder, "cuda" if gpu else "cpu", flags)
        except WrongOnGpu as error:
            verdict.write_text(str(error))
            raise
        for other in _exports_like(folder):
            hardware = other.name.partition("@")[2].partition("-")[0]
            if other != folder and hardware in folder.name:
                shutil.rmtree(other, ignore_errors=True)
    return manifest


def _exports_like(folder: Path) -> list[Path]:
    """Of the same revision and options, the oldest first. Names from 0.2.0 tell no hardware."""
    names = re.compile(re.escape(folder.name.partition("@")[0]) + "(@[0-9a-f]{12})?-[0-9a-f]{12}")
    found = (other for other in folder.parent.iterdir() if names.fullmatch(other.name))
    return sorted(found, key=lambda other: other.stat().st_mtime)


def _at_kept_commit(source: Source, folder: Path) -> Source:
    """A branch moves on, and embeddings that users have stored would no longer match."""
    for other in reversed(_exports_like(folder)):
        with contextlib.suppress(FileNotFoundError):
            if found := re.search(
                r"^# From \S+ at commit (\w+)", (other / "manifest.yaml").read_text("utf-8"), re.M
            ):
                print(
                    f"Keeping the commit of the last export. For another, serve "
                    f"{HUB_PREFIX}{source.location}@COMMIT, or delete {folder.parent}",
                    file=sys.stderr,
                )
                return dataclasses.replace(source, revision=found[1])
    return source


def _folder_of(source: Source, gpu: machine.Gpu | None, flags: Sequence[str] = ()) -> Path:
    """Its name changes with anything that would make the export stale."""
    cpu = [platform.machine()] if _is_portable(flags) else machine.cpu_features()
    hardware = [platform.machine(), gpu.capability] if gpu else cpu
    # The exporter's code stands for our version, since two installs from git may share a number.
    folders = Path(__file__).parent, Path(__file__).parents[1] / "_export"
    files = sorted(x for folder in folders for x in folder.rglob("*") if x.suffix in _SOURCES)
    software = [machine.torch_build(), [x.read_bytes() for x in files]]
    revision = urllib.parse.quote(source.revision or "main", safe="")
    revision += f"+{_digest(repr(list(flags)))}" if flags else ""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    name = f"{revision}@{_digest(repr(hardware))}-{_digest(repr(software))}"
    return home / "aotiserve/hub" / source.location.replace("/", "--") / name


def _is_portable(flags: Sequence[str]) -> bool:
    return any(flag.startswith("--cpu=") for flag in flags)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _export(source: Source, folder: Path, device: str, flags: Sequence[str]) -> None:
    """In a child, which may be killed for memory, or leave a GPU unusable."""
    print(f"Exporting {source} for {device}. Later starts skip this.", file=sys.stderr)
    with tempfile.NamedTemporaryFile() as told:
        ours = [f"--device={device}", f"--failure-file={told.name}"]
        command = ["-m", "aotiserve", "export", str(source), str(folder), *flags, *ours]
        status = subprocess.call([sys.executable, *command], preexec_fn=_give_way)
        if failure := json.loads(told.read() or "null"):
            kinds = {"GpuError": GpuError, "NoGpu": NoGpu, "WrongOnGpu": WrongOnGpu}
            raise kinds.get(failure["kind"], ExportError)(failure["why"])
    if status < 0:
        why = f"the export was ended by signal {-status}; it may be out of memory"
        raise GpuError(why) if device == "cuda" else ExportError(why)
    if status != 0:
        raise ExportError("the export has failed, and the log says why")


def _give_way() -> None:
    """The models that serve meanwhile get the cores first, and the memory."""
    os.nice(10)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def main(argument: str, gpu_failure: str, *flags: str) -> None:
    def end_with_the_server() -> None:
        with contextlib.suppress(OSError):
            os.read(sys.stdout.fileno(), 1)  # It is a socket, on which the server never writes.
        os.killpg(0, signal.SIGKILL)

    os.setsid()
    threading.Thread(target=end_with_the_server, daemon=True).start()
    print("\n" + json.dumps(resolve(argument, flags, gpu_failure)))


if __name__ == "__main__":
    main(*sys.argv[1:])
