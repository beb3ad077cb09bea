"""Runs clang-tidy on our sources, and skips each that passed with the same text and headers."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotiserve" / "tidy"


def plain_command(entry: dict[str, str]) -> list[str]:
    """The compiler and its flags, less the precompiled header, whose format only GCC reads."""
    command = shlex.split(entry["command"])
    return command[: command.index("-Winvalid-pch" if "-Winvalid-pch" in command else "-o")]


def fingerprint(entry: dict[str, str]) -> str:
    """Covers the flags, the checks and our own files. The flags name the pinned environment."""
    flags = plain_command(entry)
    rule = subprocess.check_output(
        [*flags, "-MM", entry["file"]], cwd=entry["directory"], text=True
    )
    files: list[str | Path] = [
        ROOT / ".clang-tidy",
        *shlex.split(rule.replace("\\\n", ""))[1:],
        *ROOT.glob("proto/**/*.proto"),
    ]
    texts = [Path(entry["directory"], file).read_text() for file in files]
    return hashlib.sha256(repr([flags, texts]).replace(str(ROOT), "").encode()).hexdigest()


def passes(entry: dict[str, str]) -> bool:
    stamp = PASSED / fingerprint(entry)
    if stamp.exists():
        return True
    flags = plain_command(entry)[1:]
    flags.append(f"-isystem{ROOT}/build/tools/include")  # Our g++ searches it unasked.
    command = ["clang-tidy", "--quiet", entry["file"], "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    build = parser.parse_args().build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if not Path(entry["file"]).is_relative_to(build)]
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
