"""The command line of `aotiserve score`."""

import argparse
import contextlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import grpc
import pyarrow as pa
from tqdm import tqdm

from aotiserve._client import Client, Error, Model
from aotiserve._score import Problem, writers
from aotiserve._score.cells import Wiring, wanted_columns
from aotiserve._score.journal import Journal
from aotiserve._score.own_server import own_server
from aotiserve._score.scorer import Scorer
from aotiserve._score.tables import CsvTable, Table, format_of, open_table

LOWEST_PRIORITY = 9  # The server's other callers go first.


def main(argv: list[str]) -> int:
    """Gives 1 if a row has failed, and 2 if the output could not be made."""
    options = _parse(argv)
    try:
        _check_files(options.source, options.out)
        with contextlib.ExitStack() as stack:
            address = options.server or stack.enter_context(own_server(options.target))
            key = options.api_key_file and options.api_key_file.read_text("utf-8-sig")
            tls = grpc.ssl_channel_credentials() if options.tls else None
            client = stack.enter_context(Client(address, credentials=tls, api_key=key))
            return _score(client, options)
    except (Problem, Error, OSError, pa.ArrowException) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        return 130


def _parse(argv: list[str]) -> argparse.Namespace:
    def pair(text: str) -> tuple[str, str]:
        if "=" not in text:
            raise argparse.ArgumentTypeError("write TENSOR=COLUMN, such as text=body")
        return text.partition("=")[::2]

    parser = argparse.ArgumentParser(
        "aotiserve score", description="Run a model on every row of a table."
    )
    add = parser.add_argument
    add("target", metavar="MODEL", help="What `serve` takes, or with --server a model's name")
    add("source", metavar="IN", type=Path, help="A .csv, .tsv, .jsonl or .parquet file")
    add("out", metavar="OUT", type=Path, help="The same rows with the outputs, in any of those")
    add("--server", metavar="HOST:PORT", help="The gRPC port of a running server [start one]")
    add(
        "--input",
        metavar="TENSOR=COLUMN",
        type=pair,
        action="append",
        default=[],
        help="Where an input is [the column of its name]",
    )
    add("--output", metavar="TENSOR", action="append", default=[], help="Add only these [all]")
    add("--model", metavar="NAME", help="Which one, if MODEL is a manifest of several")
    add("--version", metavar="N", type=int, default=0, help="Of the model [its base version]")
    add("--api-key-file", metavar="FILE", type=Path, help="It holds the key for --server")
    add("--tls", action="store_true", help="Connect to --server with TLS")
    return parser.parse_args(argv)


def _check_files(source: Path, out: Path) -> None:
    for path in (source, out):
        format_of(path)
    if not source.is_file():
        raise Problem(f"there is no file {source}")
    if out.exists() and out.samefile(source):
        raise Problem(f"{out} is the input, which is never overwritten; name another output")
    if out.is_dir() or not out.parent.is_dir():
        raise Problem(f"{out} must be a file in a folder that exists")


def _find_model(client: Client, options: argparse.Namespace) -> tuple[Model, Any]:
    """At one version, so that no rollout changes the model halfway down the table."""
    names = [options.model or options.target]
    if not options.model and not options.server:
        names = sorted({model.name for model in client.models()})
    if len(names) > 1:
        raise Problem(f"{options.target} has {', '.join(names)}; choose one with --model")
    signature = client.model(names[0], version=options.version).signature()
    return client.model(names[0], version=signature.version, priority=LOWEST_PRIORITY), signature


def _score(client: Client, options: argparse.Namespace) -> int:
    model, signature = _find_model(client, options)
    named, out = dict(options.input), options.out
    table = open_table(options.source, wanted_columns(signature, named))
    wiring = Wiring(signature, table, named, options.output)
    total = table.count()
    if isinstance(table, CsvTable) and table.above:
        print(f"{table.path}: the header is on line {table.above + 1}", file=sys.stderr)

    stamp = _stamp(table.path)
    package = [] if options.server else _stamp(Path(options.target))
    subject = [options.target, package, model.name, model.version, wiring.sources, stamp]
    kept = out.with_name(out.name + ".progress")
    with contextlib.closing(Journal(kept, subject, wiring.schema)) as journal:
        rows = table.rows(sorted({name for names in wiring.sources.values() for name in names}))
        batches = Scorer(model, wiring).score(itertools.islice(rows, journal.rows, None))
        pace = 0.1 if sys.stderr.isatty() else 30
        with tqdm(
            total=total, initial=journal.rows, unit=" rows", mininterval=pace, maxinterval=pace
        ) as progress:
            for batch in batches:
                journal.add(batch)
                progress.update(batch.num_rows)
        if _stamp(table.path) != stamp:
            raise Problem(f"{table.path} has changed meanwhile; remove {kept} to start again")
        _write(out, table, wiring, journal)
        kept.unlink()
    failed = f"; {journal.failures} failed, as the column {wiring.schema.names[-1]} says"
    print(f"{out} has {total} rows{failed if journal.failures else ''}", file=sys.stderr)
    return int(journal.failures > 0)


def _stamp(target: Path) -> list[tuple[int, int]]:
    """It changes with the file, or with a package or a step in the same folder as a manifest."""
    folder = target.parent if target.suffix in (".yaml", ".yml") else target
    files = [target, *sorted(folder.glob("*.pt2")), *sorted(folder.glob("*.py"))]
    return [(one.stat().st_size, one.stat().st_mtime_ns) for one in files if one.is_file()]


def _write(out: Path, table: Table, wiring: Wiring, journal: Journal) -> None:
    """The output appears whole, or not at all."""
    draft = out.with_name(out.name + ".draft")
    if format_of(out) == "csv":
        separator = "\t" if out.suffix.lower() == ".tsv" else None
        writers.write_csv(draft, table, wiring, journal.batches(), separator)
    else:
        write = writers.write_json_lines if format_of(out) == "jsonl" else writers.write_parquet
        write(draft, table, wiring, journal.batches())
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(out)
