"""The command line of `aotiserve export`."""

import argparse
import dataclasses
import json
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from aotiserve._hub import ExportError, GpuError, WrongOnGpu, machine
from aotiserve._hub.files import NEEDS_OWN_CODE
from aotiserve._hub.options import Options
from aotiserve._hub.progress import say_cpu_is_used
from aotiserve._hub.source import Source
from aotiserve._hub.tasks import TASKS


def main(argv: Sequence[str]) -> int:
    """`argv` is what follows `export`."""
    flags = _parser().parse_args(argv)
    try:
        source = Source.parse(flags.model, flags.revision)
        machine.require_tools()
        options = Options(
            task=flags.task,
            device=flags.device or ("cpu" if flags.int8 or flags.cpu else "cuda"),
            cpu=flags.cpu,
            dtype=flags.dtype,
            int8=flags.int8,
            max_loss=flags.max_loss,
            max_length=flags.max_length,
            trust_remote_code=flags.trust_remote_code,
        )
        try:
            _export(source, flags.out, options)
        except GpuError as error:
            if flags.device or (flags.dtype and isinstance(error, WrongOnGpu)):
                raise
            say_cpu_is_used(error)
            _export(source, flags.out, dataclasses.replace(options, device="cpu"))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if flags.traceback:
            traceback.print_exc()
        if flags.failure_file:
            why = str(error) if isinstance(error, GpuError) else _explain(error)
            flags.failure_file.write_text(json.dumps({"kind": type(error).__name__, "why": why}))
        else:
            print(f"cannot export {flags.model}: {_explain(error)}", file=sys.stderr)
        return 1
    print(f"Done. To serve it: aotiserve serve {shlex.quote(str(flags.out))}", file=sys.stderr)
    return 0


def _export(source: Source, out: Path, options: Options) -> None:
    """Whatever the machine lacks is named before anything is downloaded."""
    if options.int8 and (options.device, options.dtype or "float32") != ("cpu", "float32"):
        raise ExportError("--int8 is for the CPU, and takes no --dtype")
    if options.cpu and options.device != "cpu":
        raise ExportError("--cpu is for the CPU, and takes no other --device")
    if options.device == "cuda":
        machine.require_gpu_tools()
    elif options.precision == "bfloat16" and not machine.has_bfloat16():
        raise ExportError("this CPU has no instructions for bfloat16; use float32 or --int8")
    from aotiserve._hub.folder import export_folder

    export_folder(source, out, options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aotiserve export",
        description="Turns a Hugging Face model into a folder that `aotiserve serve` runs.",
    )
    add = parser.add_argument
    add("model", metavar="ID_OR_FOLDER", help="a hub id such as ORG/NAME, or a model's folder")
    add("out", metavar="OUT", type=Path, help="the folder to write, which must be new or empty")
    add("--task", choices=TASKS, metavar="TASK", help=f"{', '.join(TASKS)} (default: by its files)")
    add("--revision", help="a branch, tag or commit on the hub (default: main)")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if that works")
    add("--cpu", choices=("x86-64-v3",), help="run on any CPU with AVX2 (default: on this kind)")
    add(
        "--dtype",
        choices=("float16", "bfloat16", "float32"),
        help="default: float32 on a CPU, and on a GPU the first that gives right answers",
    )
    add("--int8", action="store_true", help="compute linear layers in 8 bits, on the CPU")
    add("--max-loss", type=float, help="the most that --int8 or --dtype may change an answer")
    add("--max-length", type=int, metavar="TOKENS", help="cut texts here (default: the model's)")
    add("--trust-remote-code", action="store_true", help="run Python code that the model brings")
    add("--traceback", action="store_true", help="show where an error came from")
    add("--failure-file", type=Path, help=argparse.SUPPRESS)  # Where `hf:` wants to be told of one.
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, GpuError):
        return f"the GPU cannot be used, since {error}"
    if isinstance(error, ExportError):
        return str(error)
    if isinstance(error, ValueError) and "trust_remote_code" in str(error):
        return NEEDS_OWN_CODE
    summary = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
    if isinstance(error, ImportError):
        return f'{summary}\nA library is missing or too old; run: pip install -U "aotiserve[hub]"'
    return f"{summary}\n`aotiserve export --traceback` shows where this came from."
