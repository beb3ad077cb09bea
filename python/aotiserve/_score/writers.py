"""Writes the input's rows with their results beside them."""

import base64
import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from aotiserve._score.cells import Wiring
from aotiserve._score.tables import NO_SEPARATOR, CsvTable, Row, Table

ROW_GROUP_BYTES = 4 << 20
STARTS_OF_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_parquet(path: Path, table: Table, wiring: Wiring, results: Iterator[Any]) -> None:
    schema = pa.schema([*table.schema(), *wiring.schema])
    ahead = wiring.schema.empty_table()
    group = schema.empty_table()
    # A dictionary of floats only costs time.
    with pq.ParquetWriter(path, schema, use_dictionary=table.columns) as writer:
        for batch in table.batches():
            while len(ahead) < len(batch):
                ahead = pa.concat_tables([ahead, pa.table(next(results))])
            joined = pa.table([*batch.columns, *ahead[: len(batch)].columns], schema=schema)
            group, ahead = pa.concat_tables([group, joined]), ahead[len(batch) :]
            if group.nbytes > ROW_GROUP_BYTES:
                writer.write_table(group)
                group = schema.empty_table()
        if len(group) > 0:
            writer.write_table(group)


def write_json_lines(path: Path, table: Table, wiring: Wiring, results: Iterator[Any]) -> None:
    hold_json = [
        field.name
        for field, spec in zip(wiring.schema, wiring.outputs, strict=False)
        if spec.is_json
    ]
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row, added in _pairs(table, results):
            added |= {name: json.loads(added[name]) for name in hold_json if added[name]}
            given = (row.line or _json(row.cells)).strip()  # A line keeps its very characters.
            file.write(f"{given[:-1]}{', ' if row.cells else ''}{_json(added)[1:]}\n")


def write_csv(
    path: Path, table: Table, wiring: Wiring, results: Iterator[Any], separator: str | None
) -> None:
    """Without a `separator`, it is written as the input was."""
    header, encoding = table.columns, "utf-8"
    if isinstance(table, CsvTable):
        header, encoding = table.header, "utf-8-sig" if table.has_byte_order_mark else "utf-8"
        if separator is None and table.separator not in ("\t", NO_SEPARATOR):
            separator = table.separator
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator or ",")
        writer.writerow([*header, *map(_added_cell, wiring.schema.names)])
        for row, added in _pairs(table, results):
            given = [_cell(row.cells.get(name)) for name in table.columns]
            writer.writerow([*given, *map(_added_cell, added.values())])


def _pairs(table: Table, results: Iterator[Any]) -> Iterator[tuple[Row, dict[str, Any]]]:
    return zip(table.rows(), (row for batch in results for row in batch.to_pylist()), strict=True)


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=_as_text, allow_nan=False)
    except ValueError:  # JSON has no NaN, so it becomes "NaN", as it does over HTTP.
        return _json(json.loads(json.dumps(value, default=_as_text), parse_constant=str))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return _json(value) if isinstance(value, list | dict | bool) else _as_text(value)


def _added_cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = _cell(value)
    is_formula = isinstance(value, str | bytes) and text.lstrip(" ").startswith(STARTS_OF_A_FORMULA)
    return "'" + text if is_formula else text
