"""Serves `hf:ID` from the user's cache, which the first start fills by running the export."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from aotiserve._hub import ExportError, machine
from aotiserve._hub.source import HUB_PREFIX, Source


def resolve(argv: Sequence[str]) -> list[str]:
    """`argv`, with the path of a manifest in place of `hf:ORG/NAME[@REVISION]`.

    If the model cannot be exported, this says why and raises SystemExit.
    """
    resolved = list(argv)
    if {"-h", "--help"}.isdisjoint(argv):
        for position, argument in enumerate(argv):
            if argument.startswith(HUB_PREFIX):
                try:
                    resolved[position] = str(_manifest_of(argument))
                except (ExportError, OSError) as error:
                    raise SystemExit(f"{argument}: {error}") from None
                break
    return resolved


def _manifest_of(argument: str) -> Path:
    gpu = machine.gpu_architecture()
    folder = _folder_of(Source.parse(argument), gpu)
    manifest = folder / "manifest.yaml"  # The export writes it last.
    if manifest.exists():
        return manifest
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process that is exporting {argument}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not manifest.exists():
            shutil.rmtree(folder, ignore_errors=True)  # An export may have been killed.
            _export(argument, folder, "cuda" if gpu else "cpu", lock.fileno())
    return manifest


def _folder_of(source: Source, gpu: str | None) -> Path:
    """Its name changes with anything that would make the export stale."""
    facts = [machine.torch_build(), gpu, machine.cpu_features()]
    digest = hashlib.sha256(json.dumps(facts).encode())
    # The exporter's code stands for our version, since two installs from git may share a number.
    hub = Path(__file__).parent
    for file in sorted([*hub.rglob("*.py"), *hub.with_name("_export").glob("*.py")]):
        digest.update(file.read_bytes())
    revision = urllib.parse.quote(source.revision or "main", safe="")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    model = source.location.replace("/", "--")
    return home / "aotiserve/hub" / model / f"{revision}-{digest.hexdigest()[:12]}"


def _export(argument: str, folder: Path, device: str, lock: int) -> None:
    """In a child, since importing torch sets variables that the server must not inherit."""
    print(f"Exporting {argument}. Later starts skip this.", file=sys.stderr)
    export = ["export", argument, str(folder), f"--device={device}"]
    status = subprocess.call(
        [sys.executable, "-m", "aotiserve", *export],
        env=os.environ | {"PYTHONSAFEPATH": "1"},  # Import nothing from the current folder.
        stdout=sys.stderr,
        pass_fds=[lock],  # The lock lasts as long as the export, even if we are killed.
    )
    if status < 0:
        raise ExportError(f"the export was ended by signal {-status}; it may be out of memory")
    if status != 0:
        raise SystemExit(status)  # The export has said why.
