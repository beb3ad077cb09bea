"""Turns the cells of a row into a model's inputs, and its outputs into columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aotiserve import _text
from aotiserve._score import Problem
from aotiserve._score.tables import Row, Table, fold, unused_name

LARGEST_FILE = 64 << 20


class Wiring:
    """Which columns feed which inputs, and what the outputs' columns are called."""

    def __init__(
        self, signature: Any, table: Table, named: Mapping[str, str], outputs: Sequence[str]
    ) -> None:
        self._folder = table.path.parent
        self.inputs = [
            spec for spec in signature.inputs if spec.name in named or not spec.has_default
        ]
        self.outputs = [spec for spec in signature.outputs if spec.name in outputs or not outputs]
        _check_names("input", list(named), signature.inputs)
        _check_names("output", outputs, signature.outputs)
        if signature.has_state:
            raise Problem("this model keeps state between requests, so it cannot score rows")
        self.sources = {spec.name: _find_columns(table, spec.name, named) for spec in self.inputs}

        tensors = [*self.inputs, *self.outputs]
        first_dims = {spec.formulas[0] if spec.shape[:1] == [-1] else None for spec in tensors}
        self.has_rows = len(first_dims) == 1 and not first_dims & {None, "?"}
        self.joins_rows = self.has_rows and not signature.may_mix_rows
        names = list(table.columns)
        for name in [*(spec.name for spec in self.outputs), "error"]:
            names.append(unused_name(name, names))
        types = [*map(self._type_of, self.outputs), pa.string()]
        self.schema = pa.schema(list(zip(names[len(table.columns) :], types, strict=True)))

    def _has_row_axis(self, spec: Any) -> bool:
        return self.has_rows or bool(spec.shape[:1] == [1])

    def _type_of(self, spec: Any) -> Any:
        own = {
            "bytes": pa.binary(),
            "string": pa.string(),
            "float16": pa.float32(),
            "bfloat16": pa.float32(),
        }
        dtype = own.get(spec.dtype) or pa.from_numpy_dtype(spec.dtype)
        for _ in spec.shape[self._has_row_axis(spec) :]:
            dtype = pa.list_(dtype)
        return dtype

    def read(self, row: Row) -> dict[str, NDArray[Any]]:
        """A request for this row alone. It raises ValueError for a bad one."""
        if row.problem:
            raise ValueError(row.problem)
        request = {}
        for spec in self.inputs:
            columns = self.sources[spec.name]
            cells = [self._read_cell(row, column, spec) for column in columns]
            array = cells[0] if len(cells) == 1 else np.stack(cells)
            missing_axes = max(len(spec.shape) - array.ndim, int(self.has_rows))
            request[spec.name] = array.reshape((1,) * missing_axes + array.shape)
        return request

    def _read_cell(self, row: Row, column: str, spec: Any) -> NDArray[Any]:
        try:
            cell = row.cells.get(column)
            if cell is None or (isinstance(cell, str) and not cell):
                raise ValueError("it is empty")
            if spec.is_json:
                return np.array(_as_json(cell), object)
            if spec.dtype == "bytes":
                return np.array(self._as_file(cell), object)
            return _as_text(cell) if spec.dtype == "string" else _as_numbers(cell, spec.dtype)
        except (ValueError, TypeError, OSError, RecursionError) as error:
            raise ValueError(f"column {json.dumps(column, ensure_ascii=False)}: {error}") from None

    def _as_file(self, cell: Any) -> bytes:
        if isinstance(cell, dict):  # As Hugging Face's datasets store images and sound.
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        path = self._folder / cell
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"{path} is not a file of at most {LARGEST_FILE >> 20} MiB")
        return bytes(path.read_bytes())

    def split(self, reply: Mapping[str, NDArray[Any]], rows: int) -> list[list[Any]]:
        """For each row, a cell for each output."""
        columns = [
            reply[spec.name] if self._has_row_axis(spec) else [reply[spec.name]]
            for spec in self.outputs
        ]
        return [[column[row] for column in columns] for row in range(rows)]

    def collect(self, results: Sequence[list[Any] | str]) -> Any:
        """Each result is a row's cells, or its error."""
        columns = [
            [None if isinstance(result, str) else _plain(result[i]) for result in results]
            for i in range(len(self.outputs))
        ]
        errors = [
            result.encode(errors="backslashreplace") if isinstance(result, str) else None
            for result in results
        ]
        return pa.record_batch([*columns, errors], schema=self.schema)


def wanted_columns(signature: Any, named: Mapping[str, str]) -> list[str]:
    names = [spec.name for spec in signature.inputs if spec.name not in named]
    return [*names, *named.values(), *(part for name in named.values() for part in name.split(","))]


def _check_names(role: str, names: Sequence[str], specs: Sequence[Any]) -> None:
    known = [spec.name for spec in specs]
    for name in set(names) - set(known):
        raise Problem(f'the model has no {role} "{name}"; it has {", ".join(known)}')


def _find_columns(table: Table, tensor: str, named: Mapping[str, str]) -> list[str]:
    def find(name: str) -> str | None:
        alike = [column for column in table.columns if fold(column) == fold(name)]
        return name if name in alike else next(iter(alike), None)

    asked = named.get(tensor, tensor)
    found = [find(asked)] if find(asked) else [find(part) for part in asked.split(",")]
    if None in found:
        columns = json.dumps(table.columns[:50], ensure_ascii=False)[1:-1][:1000]
        raise Problem(
            f'{table.path} has no column "{asked}", only {columns}; '
            f"name one with --input {tensor}=COLUMN"
        )
    return [column for column in found if column is not None]


def _as_json(cell: Any) -> str:
    """An object is a whole request. Anything else is its `inputs`, as the hub's tasks have it."""
    if isinstance(cell, str) and cell.lstrip().startswith('{"'):
        return cell
    return json.dumps(cell if isinstance(cell, dict) else {"inputs": cell})


def _as_text(cell: Any) -> NDArray[Any]:
    array = np.array(str(cell) if type(cell) in (int, float) else cell, object)
    for text in array.flat:
        if not isinstance(text, str):
            raise ValueError(f"it holds a {type(text).__name__}, where the model takes text")
        text.encode()  # It fails on half a surrogate pair.
    return array


def _as_numbers(cell: Any, dtype: str) -> NDArray[Any]:
    try:
        if isinstance(cell, str):
            is_json = cell.lstrip().startswith("[") or cell.lower() in ("true", "false")
            cell = (
                json.loads(cell.lower())
                if is_json
                else int(cell)
                if cell.strip(" +-").isdigit()
                else float(cell)
            )
        given = np.array(cell)
        if given.dtype.kind not in "biuf":
            raise ValueError
    except ValueError:
        raise ValueError(
            f"{str(cell)[:50]!r} is neither a number such as 1.5, nor a list of them"
        ) from None
    with np.errstate(all="ignore"):
        array: NDArray[Any] = given.astype(np.float32 if dtype == "bfloat16" else dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise ValueError(f"{str(cell)[:50]!r} does not fit the model's {dtype}")
    return array


def encode(spec: Any, array: NDArray[Any]) -> bytes:
    if spec.dtype in _text.DTYPES:
        return _text.encode(spec.name, array)[2]
    if spec.dtype != "bfloat16":
        return array.tobytes()
    bits = array.view(np.uint32)  # To the nearest upper half.
    return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).tobytes())


def _plain(cell: Any) -> Any:
    """Arrow takes a flat array of numbers as it is, which is much the quickest."""
    if not isinstance(cell, np.ndarray | np.generic):
        return cell
    return cell if cell.ndim == 1 and cell.dtype not in (np.float16, object) else cell.tolist()
