"""The command line of `aotiserve export`."""

import argparse
import importlib.util
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from aotiserve._hub import ExportError, machine
from aotiserve._hub.options import Options
from aotiserve._hub.source import Source
from aotiserve._hub.tasks import TASKS

_LIBRARIES = ("torch", "transformers", "sentence_transformers", "tokenizers", "PIL")


def main(argv: Sequence[str]) -> int:
    """`argv` is what follows `export`."""
    flags = _parser().parse_args(argv)
    try:
        source = Source.parse(flags.model, flags.revision)
        _require_tools()
        from aotiserve._hub.folder import export_folder

        options = Options(
            task=flags.task,
            device=flags.device
            or ("cuda" if not flags.int8 and machine.gpu_architecture() else "cpu"),
            dtype=flags.dtype,
            int8=flags.int8,
            max_loss=flags.max_loss,
            max_length=flags.max_length,
            trust_remote_code=flags.trust_remote_code,
        )
        export_folder(source, flags.out, options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if flags.traceback:
            traceback.print_exc()
        print(f"cannot export {flags.model}: {_explain(error)}", file=sys.stderr)
        return 1
    print(f"Done. To serve it: aotiserve serve {shlex.quote(str(flags.out))}", file=sys.stderr)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aotiserve export",
        description="Turns a Hugging Face model into a folder that `aotiserve serve` runs.",
    )
    add = parser.add_argument
    add("model", metavar="ID_OR_FOLDER", help="a hub id such as ORG/NAME, or a model's folder")
    add("out", metavar="OUT", type=Path, help="the folder to write, which must be new or empty")
    add("--task", choices=TASKS, help="default: what the model's files say")
    add("--revision", help="a branch, tag or commit on the hub (default: main)")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if torch can use a GPU")
    add("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    add("--int8", action="store_true", help="compute linear layers in 8 bits, on the CPU")
    add("--max-loss", type=float, help="the most that --int8 or --dtype may change an answer")
    add("--max-length", type=int, metavar="TOKENS", help="cut texts here (default: the model's)")
    add("--trust-remote-code", action="store_true", help="run Python code that the model brings")
    add("--traceback", action="store_true", help="show where an error came from")
    return parser


def _require_tools() -> None:
    if missing := [name for name in _LIBRARIES if not importlib.util.find_spec(name)]:
        raise ExportError(f'Python lacks {", ".join(missing)}; run: pip install "aotiserve[hub]"')
    if not shutil.which(compiler := os.environ.get("CXX", "g++")):
        raise ExportError(
            f"torch compiles models with a C++ compiler, and {compiler} is not installed. "
            "Install it, as with `apt install g++`, or name another in CXX"
        )


def _explain(error: Exception) -> str:
    if isinstance(error, ExportError):
        return str(error)
    if isinstance(error, ValueError) and "trust_remote_code" in str(error):
        return (
            "it needs Python code of its own. If you have read that code and trust it, "
            "run `aotiserve export` with --trust-remote-code and --revision"
        )
    summary = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
    if isinstance(error, ImportError):
        return f'{summary}\nA library is missing or too old; run: pip install -U "aotiserve[hub]"'
    return f"{summary}\n`aotiserve export --traceback` shows where this came from."
