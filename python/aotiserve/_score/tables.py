"""Reads CSV, JSON Lines and Parquet a row at a time, as often as is needed."""

import abc
import codecs
import collections
import contextlib
import csv
import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from aotiserve._score import Problem

T = TypeVar("T")

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
ROWS_AT_ONCE = 256
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # For a table of one column, whose commas a spreadsheet may not quote.
MOST_LINES_ABOVE_HEADER = 20
LONGEST_CELL = 64 << 20


@dataclasses.dataclass
class Row:
    cells: dict[str, Any]
    problem: str | None = None  # Why it cannot be scored, whatever the model.
    line: str | None = None  # As a JSON Lines file has it.


class Table(abc.ABC):
    path: Path
    columns: list[str]

    @abc.abstractmethod
    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        """With at least those columns."""

    @abc.abstractmethod
    def schema(self) -> Any: ...

    def count(self) -> int:
        return sum(1 for _ in self.rows())

    def batches(self) -> Iterator[Any]:
        schema = self.schema()
        for rows in in_chunks(self.rows(), ROWS_AT_ONCE):
            columns = [
                _as_column([row.cells.get(one.name) for row in rows], one.type) for one in schema
            ]
            yield pa.record_batch(columns, schema=schema)


class CsvTable(Table):
    """Every cell is text, so that nothing changes on its way through."""

    def __init__(self, path: Path, wanted: Iterable[str]) -> None:
        csv.field_size_limit(LONGEST_CELL)
        self.path = path
        with path.open("rb") as file:
            self.has_byte_order_mark = file.read(3) == codecs.BOM_UTF8
        self.above, self.separator, self.header = self._find_header({fold(x) for x in wanted})
        self.columns = []
        for position, name in enumerate(self.header, 1):
            self.columns.append(unused_name(name or f"column_{position}", self.columns))
        self._quoting: Any = csv.QUOTE_MINIMAL
        if self.separator == "\t" and self._has_bare_quotes():
            self._quoting = csv.QUOTE_NONE

    def _has_bare_quotes(self) -> bool:
        """Many programs quote nothing between tabs. Each line of theirs is a whole row."""
        lines = itertools.islice(_lines(self.path), self.above + 1, None)
        tabs = collections.Counter(line.count("\t") for line in lines if line.strip())
        if set(tabs) != {len(self.header) - 1}:
            return False
        try:
            return self.count() != tabs.total()
        except Problem:
            return True

    def _find_header(self, wanted: set[str]) -> tuple[int, str, list[str]]:
        """The first of the lines that have the most wanted names, or else the widest line."""
        lines = list(itertools.islice(_lines(self.path), MOST_LINES_ABOVE_HEADER))
        if not any(line.strip() for line in lines):
            raise Problem(f"{self.path} is empty")

        def rank(guess: tuple[int, str, list[str]]) -> tuple[int, int, int]:
            names = {fold(cell) for cell in guess[2]} - {""}
            return len(names & wanted), -guess[0] if names & wanted else 0, len(names)

        guesses = [
            (above, separator, next(csv.reader(lines[above:], delimiter=separator)))
            for above in range(len(lines))
            for separator in SEPARATORS
        ]
        above, separator, header = max(guesses, key=rank)
        return above, separator if len(header) > 1 else NO_SEPARATOR, header

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        lines = itertools.islice(_lines(self.path), self.above, None)
        reader = csv.reader(lines, delimiter=self.separator, quoting=self._quoting, strict=True)
        start = self.above + 1
        try:
            for number, cells in enumerate(reader):
                if number > 0 and any(cell.strip() for cell in cells):
                    extra = [cell for cell in cells[len(self.columns) :] if cell]
                    problem = f"line {start} has more cells than the header: {json.dumps(extra)}"
                    yield Row(
                        dict(zip(self.columns, cells, strict=False)), problem if extra else None
                    )
                start = self.above + reader.line_num + 1
        except csv.Error as error:
            raise Problem(f"{self.path}:{start}: {error}; check this row's quotes") from None

    def schema(self) -> Any:
        return pa.schema([(name, pa.string()) for name in self.columns])


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns = list({name: None for row in self.rows() for name in row.cells})
        if not self.columns:
            raise Problem(f"{path} has no line that holds a JSON object")

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        for number, line in enumerate(_lines(self.path), 1):
            if not line.strip():
                continue
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError) as error:
                yield Row({}, f"line {number} is not valid JSON: {getattr(error, 'msg', error)}")
                continue
            is_object = isinstance(cells, dict)
            yield (
                Row(cells, line=line) if is_object else Row({}, f"line {number} is no JSON object")
            )

    def schema(self) -> Any:
        """A column that no one type can hold becomes text."""
        types = dict.fromkeys(self.columns, pa.null())
        not_floats = set()
        for rows in in_chunks(self.rows(), ROWS_AT_ONCE):
            for name, known in types.items():
                cells = [row.cells.get(name) for row in rows]
                if any(type(x) is bool or (type(x) is int and abs(x) > 2**53) for x in cells):
                    not_floats.add(name)
                try:
                    found = pa.array(cells).type
                    both = [pa.schema([(name, one)]) for one in (known, found)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive")[0].type
                except (pa.ArrowException, OverflowError, UnicodeError):
                    types[name] = pa.string()
        for name, found in types.items():
            # Parquet has no type for an object without fields.
            if "struct<>" in str(found) or (found == pa.float64() and name in not_floats):
                types[name] = pa.string()
        return pa.schema(types)


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self._schema, self._count = file.schema_arrow, int(file.metadata.num_rows)
        self.columns = self._schema.names

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            # Reading ahead would keep every row group that has been read.
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise Problem(f"{self.path} cannot be read as Parquet: {error}") from None

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        with self._open() as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, columns=columns):
                exact = [_with_times_as_text(column) for column in batch.columns]
                yield from map(Row, pa.record_batch(exact, batch.schema.names).to_pylist())

    def schema(self) -> Any:
        return self._schema

    def count(self) -> int:
        return self._count

    def batches(self) -> Iterator[Any]:
        with self._open() as file:
            yield from file.iter_batches(ROWS_AT_ONCE)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise Problem(f"{path}: a table's name must end in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def open_table(path: Path, wanted: Iterable[str]) -> Table:
    """`wanted` are the names of columns, by which the header of a CSV file is found."""
    if format_of(path) == "csv":
        return CsvTable(path, wanted)
    return JsonLinesTable(path) if format_of(path) == "jsonl" else ParquetTable(path)


def fold(name: str) -> str:
    return name.strip().casefold()


def unused_name(name: str, taken: Sequence[str]) -> str:
    others = (f"{name}_{n}" for n in itertools.count(2))
    return next(one for one in itertools.chain([name], others) if one not in taken)


def in_chunks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(itertools.islice(items, size)), [])


def _with_times_as_text(column: Any) -> Any:
    """Python's own types lack nanoseconds."""
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


def _as_column(cells: list[Any], dtype: Any) -> Any:
    if dtype == pa.string():
        texts = (
            x if x is None or isinstance(x, str) else json.dumps(x, ensure_ascii=False)
            for x in cells
        )
        cells = [text and text.encode(errors="backslashreplace") for text in texts]
    return pa.array(cells, dtype)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError:
        raise Problem(
            f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"'
        ) from None
