"""Serves `hf:ID` from the user's cache, which the first start fills by running the export."""

import argparse
import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from aotiserve._hub import PACKAGE, ExportError, GpuError, WrongOnGpu, machine
from aotiserve._hub.progress import say_cpu_is_used
from aotiserve._hub.source import HUB_PREFIX, Source


@dataclasses.dataclass(frozen=True)
class Resolved:
    argv: list[str]  # For the server.
    may_use_cpu: bool = False  # It is for a GPU that nobody asked for.


def resolve(argv: Sequence[str], gpu_failure: str | None = None) -> Resolved:
    """Puts the path of a manifest in place of `hf:ORG/NAME[@REVISION]`, and takes out `--device`.

    `gpu_failure` is why the server could not load the model on the GPU just now. If the model
    cannot be exported, this says why and raises SystemExit.
    """
    if not {"-h", "--help"}.isdisjoint(argv):
        return Resolved(list(argv))
    parser = argparse.ArgumentParser(prog="aotiserve", allow_abbrev=False)
    parser.add_argument("--device", choices=("cpu", "cuda"))
    flags, rest = parser.parse_known_args(argv)
    position, argument = next((i, x) for i, x in enumerate(rest) if x.startswith(HUB_PREFIX))
    try:
        source = Source.parse(argument)
        on_gpu = None
        if gpu_failure is not None:
            if PACKAGE not in gpu_failure:  # A step has failed, as it would on the CPU.
                raise ExportError(gpu_failure)
            say_cpu_is_used(GpuError(f"the model does not load on it: {gpu_failure}"))
        elif flags.device != "cpu":
            on_gpu = _manifest_for_gpu(source, is_asked_for=flags.device == "cuda")
        rest[position] = str(on_gpu or _manifest_of(source, gpu=None))
    except GpuError as error:
        raise SystemExit(f"{argument}: the GPU cannot be used, since {error}") from None
    except (ExportError, OSError) as error:
        raise SystemExit(f"{argument}: {error}") from None
    return Resolved(rest, may_use_cpu=bool(on_gpu) and not flags.device)


def _manifest_for_gpu(source: Source, is_asked_for: bool) -> Path | None:
    try:
        return _manifest_of(source, machine.usable_gpu(), retries=is_asked_for)
    except GpuError as error:
        if is_asked_for:
            raise
        say_cpu_is_used(error)
        return None


def _manifest_of(source: Source, gpu: machine.Gpu | None, retries: bool = False) -> Path:
    folder = _folder_of(source, gpu)
    manifest = folder / "manifest.yaml"  # The export writes it last.
    if manifest.exists():
        return manifest
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process that is exporting {source}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if manifest.exists():
            return manifest
        # Finding that a GPU computes wrongly takes minutes, so it is found once for each driver.
        verdict = folder.with_name(f"{folder.name}-wrong-{_digest(repr(gpu))}.txt")
        if verdict.exists() and not retries:
            raise GpuError(f"{verdict.read_text()}. `--device cuda` tries again")
        shutil.rmtree(folder, ignore_errors=True)  # An export may have been killed.
        try:
            _export(
                _at_kept_commit(source, folder), folder, "cuda" if gpu else "cpu", lock.fileno()
            )
        except WrongOnGpu as error:
            verdict.write_text(str(error))
            raise
        for other in _exports_like(folder):
            hardware = other.name.partition("@")[2].partition("-")[0]
            if other != folder and hardware in folder.name:
                shutil.rmtree(other, ignore_errors=True)
    return manifest


def _exports_like(folder: Path) -> list[Path]:
    """Those of the same revision, the oldest first. Before 0.3.0, no name told the hardware."""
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


def _folder_of(source: Source, gpu: machine.Gpu | None) -> Path:
    """Its name changes with anything that would make the export stale."""
    hardware = [platform.machine(), gpu.capability] if gpu else machine.cpu_features()
    # The exporter's code stands for our version, since two installs from git may share a number.
    hub = Path(__file__).parent
    files = sorted([*hub.rglob("*.py"), *hub.with_name("_export").glob("*.py")])
    software = [machine.torch_build(), [x.read_bytes() for x in files]]
    revision = urllib.parse.quote(source.revision or "main", safe="")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    name = f"{revision}@{_digest(repr(hardware))}-{_digest(repr(software))}"
    return home / "aotiserve/hub" / source.location.replace("/", "--") / name


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _export(source: Source, folder: Path, device: str, lock: int) -> None:
    """In a child, since importing torch sets variables that the server must not inherit."""
    print(f"Exporting {source} for {device}. Later starts skip this.", file=sys.stderr)
    with tempfile.NamedTemporaryFile() as told:
        flags = [f"--device={device}", f"--gpu-failure={told.name}"]
        status = subprocess.call(
            [sys.executable, "-m", "aotiserve", "export", str(source), str(folder), *flags],
            env=os.environ | {"PYTHONSAFEPATH": "1"},  # Import nothing from the current folder.
            stdout=sys.stderr,
            pass_fds=[lock],  # The lock lasts as long as the export, even if we are killed.
        )
        if failure := json.loads(told.read() or "null"):
            raise (WrongOnGpu if failure["lasts"] else GpuError)(failure["why"])
    if status < 0:
        why = f"the export was ended by signal {-status}; it may be out of memory"
        raise GpuError(why) if device == "cuda" else ExportError(why)
    if status != 0:
        raise SystemExit(status)  # The export has said why.
