"""Keeps results on disk as they come, so that a run that is killed can go on."""

import fcntl
import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from aotiserve._score import Problem

HEAD = struct.Struct("<QI")  # The size of a record, and its CRC-32.


class Journal:
    """A file of records. The first says what is being scored, and each other one is a batch of
    results. A record that a kill has cut short is dropped, with all that follows it."""

    def __init__(self, path: Path, subject: Any, schema: Any) -> None:
        self._path, self._schema = path, schema
        self._file = path.open("a+b")
        self.rows = self.failures = 0
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._recover(json.dumps([subject, str(schema)]).encode())
        except BlockingIOError:
            self._file.close()
            raise Problem(f"another `score` is writing {path}") from None

    def _recover(self, subject: bytes) -> None:
        end = 0
        for number, record in enumerate(self._records()):
            if number == 0 and record != subject:
                raise Problem(
                    f"{self._path} is of another input, model or options; remove it to start again"
                )
            if number > 0:
                self._count(pa.ipc.read_record_batch(record, self._schema))
            end += HEAD.size + len(record)
        self._file.truncate(end)
        if end == 0:
            self._append(subject)

    def _records(self) -> Iterator[bytes]:
        total = os.fstat(self._file.fileno()).st_size
        self._file.seek(0)
        while len(head := self._file.read(HEAD.size)) == HEAD.size:
            size, checksum = HEAD.unpack(head)
            if not 0 < size <= total or zlib.crc32(record := self._file.read(size)) != checksum:
                return
            yield record

    def _append(self, record: bytes) -> None:
        self._file.write(HEAD.pack(len(record), zlib.crc32(record)) + record)
        self._file.flush()

    def _count(self, batch: Any) -> None:
        self.rows += batch.num_rows
        self.failures += batch.num_rows - batch.columns[-1].null_count

    def add(self, batch: Any) -> None:
        self._append(batch.serialize().to_pybytes())
        self._count(batch)

    def batches(self) -> Iterator[Any]:
        records = self._records()
        next(records)
        return (pa.ipc.read_record_batch(record, self._schema) for record in records)

    def close(self) -> None:
        self._file.close()
