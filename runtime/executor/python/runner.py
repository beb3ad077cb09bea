"""Calls a Python step for the server, which carries this file and runs it with the user's Python.

It needs only Python 3.10 and numpy. runtime/executor/worker/channel.h describes the messages.
"""

from __future__ import annotations

import base64
import contextlib
import faulthandler
import fcntl
import filecmp
import inspect
import json
import logging
import os
import shutil
import socket
import struct
import sys
import tempfile
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

COMMANDS, INPUTS, OUTPUTS, LIFELINE = range(3, 7)
LENGTH = struct.Struct("<I")
LONGEST_MESSAGE = 1000
TEXT_TYPES = {"string": str, "bytes": bytes}

Json = dict[str, Any]
Place = list[Any]  # Of a tensor: whether it is present, its dtype, shape, strides, offset and size.


class WrongResultError(Exception):
    """The step has returned something other than its outputs."""


def read_json(name: str, data: bytes) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"it has {word}")

    try:
        value = json.loads(data, parse_constant=refuse)
        if b"\\ud" in data or b"\\uD" in data:  # Half of a surrogate pair is no character.
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f'input "{name}" is not valid JSON: {error}') from None
    return value


def write_json(value: Any) -> str:
    def from_numpy(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise TypeError(f"it holds {type(other).__name__}")
        return other.tolist()

    compact = (",", ":")
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=compact, default=from_numpy
    )


class Step:
    """The user's function, between tensors in the shared files."""

    def __init__(self, file: str, spec: Json) -> None:
        import numpy  # Only from here on can the server be told that it is missing.

        self.np = numpy
        self.dtypes: list[str] = spec["dtypes"]
        self.inputs: list[str] = spec["inputs"]
        self.outputs: dict[str, str] = dict(spec["outputs"])
        self.metrics: list[str] = spec.get("metrics", [])
        self.function = load(file, base64.b64decode(spec["source"]), spec["function"])
        check_parameters(self.function, spec["function"], self.inputs)

    def run(self, places: list[Place]) -> list[Place]:
        result = self.function(
            **{name: self.read(name, at) for name, at in zip(self.inputs, places, strict=True)}
        )
        if not isinstance(result, Mapping):
            raise WrongResultError(
                f"it returned a {type(result).__name__}, not a dict of its outputs"
            )
        if set(result).difference(self.metrics) != set(self.outputs):
            raise WrongResultError(
                f"it returned {list(result)}, but its outputs are {list(self.outputs)}"
            )
        written: list[Place] = []
        end = 0
        for name in [*self.outputs, *self.metrics]:
            dtype, shape, data = self.encode_entry(name, result.get(name, ()))
            size = os.pwrite(OUTPUTS, data, end)
            written.append([True, self.dtypes.index(dtype), shape, [], end, size])
            end += size
        return written

    def encode_entry(self, name: str, value: Any) -> tuple[str, tuple[int, ...], bytes]:
        declared = self.outputs.get(name)
        try:
            if declared == "json":
                return declared, *self.encode(write_json(value), "string")[1:]
            if declared:
                return self.encode(value, declared)
            values = self.np.asarray(value, "float64")
            if not self.np.isfinite(values).all() or (
                name.endswith("_total") and (values < 0).any()
            ):
                raise ValueError("a value is not finite, or would lower a counter")
            return self.encode(values, "float64")
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            kind = "JSON" if declared == "json" else f"array of {declared or 'numbers'}"
            what = f'{"output" if declared else "metric"} "{name}"'
            raise WrongResultError(f"{what} is no {kind}: {error}") from error

    def read(self, name: str, place: Place) -> Any:
        """A copy, so the step may keep it while the next caller's data arrives."""
        _, number, shape, _, offset, size = place
        dtype = self.dtypes[number]
        if dtype == "json":
            return read_json(name, os.pread(INPUTS, size, offset)[LENGTH.size :])
        if dtype not in TEXT_TYPES:
            array = self.np.empty(shape, dtype)
            os.preadv(INPUTS, [array.reshape(-1).data], offset)
            return array
        data = os.pread(INPUTS, size, offset)
        texts = self.np.empty(shape, object)
        flat = texts.reshape(-1)
        end = 0
        for i in range(flat.size):
            start = end + LENGTH.size
            end = start + LENGTH.unpack_from(data, end)[0]
            flat[i] = data[start:end].decode() if dtype == "string" else data[start:end]
        return texts

    def encode(self, value: Any, declared: str) -> tuple[str, tuple[int, ...], bytes]:
        if declared not in TEXT_TYPES:
            array = self.np.asarray(value)
            if array.dtype == declared:  # The usual case. A dtype is slow to tell its name.
                return declared, array.shape, array.tobytes()
            if array.dtype.name not in self.dtypes or array.dtype.kind not in "biuf":
                raise TypeError(f"it holds {array.dtype}")
            # Python's own numbers have no width, so they take the declared one.
            kinds = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}[self.np.dtype(declared).kind]
            if not hasattr(value, "dtype") and (array.dtype.kind in kinds or not array.size):
                array = self.np.array(array.tolist(), declared)
            native = array.astype(array.dtype.newbyteorder("="), copy=False)
            return array.dtype.name, array.shape, native.tobytes()
        texts = self.np.asarray(value, object)
        parts: list[bytes] = []
        for text in texts.flat:
            if not isinstance(text, TEXT_TYPES[declared]):
                raise TypeError(f"it holds {type(text).__name__}")
            data: Any = text.encode() if isinstance(text, str) else text
            parts += (LENGTH.pack(len(data)), data)
        return declared, texts.shape, b"".join(parts)


def load(file: str, source: bytes, name: str) -> Callable[..., Any]:
    """Runs the file as a module, which may import its neighbours. A class is built once."""
    sys.path.insert(0, str(Path(file).parent))
    module = sys.modules["aotiserve_step"] = types.ModuleType("aotiserve_step")
    module.__file__ = file
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, name):
        raise NameError(f"the file has no function or class {name}")
    function: Callable[..., Any] = getattr(module, name)
    if inspect.isclass(getattr(module, name)):
        function = function()
    return function


def as_loaded(file: str, spec: Json) -> str:
    """The step's file, in a place where its `files` are as they were when it was first loaded.

    If one has changed, that is in a mirror of the file system, in which the others are links.
    """
    copies = {
        Path(os.path.normpath(path)): Path(spec["kept"], str(i))
        for i, path in enumerate(spec.get("files", []))
    }
    changed = {
        path
        for path, copy in copies.items()
        if not (path.is_file() and filecmp.cmp(path, copy, shallow=False))
    }
    if not changed:
        return file
    for old in Path(spec["kept"]).glob("mirror-*"):
        if not Path("/proc", old.name.split("-")[1]).exists():
            shutil.rmtree(old, ignore_errors=True)
    root = Path(tempfile.mkdtemp(prefix=f"mirror-{os.getpid()}-", dir=spec["kept"]))
    script, here = Path(os.path.normpath(file)), Path.cwd()

    def mirrored(path: Path) -> Path:
        return root / path.relative_to("/")

    folders = {here, *(folder for path in (script, here, *copies) for folder in path.parents)}
    for folder in folders:
        mirrored(folder).mkdir(parents=True, exist_ok=True)
    mirrored(script).write_bytes(base64.b64decode(spec["source"]))
    for path, copy in copies.items():
        if path != script:
            mirrored(path).hardlink_to(copy)
    for folder in folders:
        with contextlib.suppress(OSError):  # It may be gone, or not ours to list.
            for entry in folder.iterdir():
                if not os.path.lexists(mirrored(entry)):
                    mirrored(entry).symlink_to(entry)
    os.chdir(mirrored(here))

    def refuse_changed(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            event == "open"
            and isinstance(arguments[0], str | Path)
            and Path(arguments[0]) in changed
        ):
            raise OSError(f"{arguments[0]} has changed since the load, so it needs a reload")

    sys.addaudithook(refuse_changed)  # For a step that names a file by its full path.
    return str(mirrored(script))


def check_parameters(function: Callable[..., Any], name: str, inputs: list[str]) -> None:
    try:
        with contextlib.suppress(ValueError):  # Compiled functions show no signature.
            inspect.signature(function).bind(**dict.fromkeys(inputs))
    except TypeError as error:
        raise TypeError(f"{name} cannot be called with its inputs {inputs}: {error}") from None


def describe(error: BaseException) -> str:
    """One printable line."""
    text = str(error) if isinstance(error, WrongResultError) else f"{type(error).__name__}: {error}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:LONGEST_MESSAGE])


class Channel:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=COMMANDS)
        self.reader = self.socket.makefile("rb")
        self.spec: Json = json.loads(self.receive()[2][0])

    def receive(self) -> list[Any]:
        header = self.reader.read(LENGTH.size)
        if not header:
            os._exit(0)
        message: list[Any] = json.loads(self.reader.read(LENGTH.unpack(header)[0]))
        return message

    def answer(self, tensors: list[Place], failure: Json | None = None) -> None:
        body = json.dumps([self.spec["answer"], failure, [], tensors]).encode()
        self.socket.sendall(LENGTH.pack(len(body)) + body)

    def fail(self, kind: str, message: str) -> None:
        every_value = {"min": -(2**63), "max": 2**63 - 1}
        self.answer(
            [],
            {"kind": self.spec["failures"][kind], "message": message, "safe_values": every_value},
        )


def prepare_process() -> None:
    for descriptor in (COMMANDS, INPUTS, OUTPUTS, LIFELINE):
        os.set_inheritable(descriptor, False)
    # A child that held the socket open would hide this process's death.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, COMMANDS, inheritable=False))
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # The kernel ends this whole group with SIGIO when the server goes, whoever holds the GIL.
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    # Out of memory, the kernel should take a worker and spare the server.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    # Unlike basicConfig, this leaves a step free to set up its own logging.
    logging.root.setLevel(logging.INFO)
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))


def main(file: str) -> None:
    prepare_process()
    channel = Channel()
    try:
        file = as_loaded(file, channel.spec)
        step = Step(file, channel.spec)
    except BaseException as error:
        lines = [
            at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file
        ]
        channel.fail("cannot_load", (f"line {lines[-1]}: " if lines else "") + describe(error))
        return
    channel.answer([])
    while True:
        kind, _, _, places = channel.receive()
        if kind != channel.spec["run"]:  # The only other command asks for the memory back.
            os.ftruncate(INPUTS, 0)
            os.ftruncate(OUTPUTS, 0)
            channel.answer([])
            continue
        try:
            outputs = step.run(places)
        except WrongResultError as error:
            channel.fail("wrong_result", describe(error))
        except ValueError as error:
            channel.fail("refused", describe(error))
        except MemoryError:
            traceback.print_exc()
            channel.fail("out_of_memory", "it ran out of memory")
        except BaseException as error:
            traceback.print_exc()
            channel.fail("fault", describe(error))
        else:
            channel.answer(outputs)


if __name__ == "__main__":
    main(sys.argv[1])
