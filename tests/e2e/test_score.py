"""`aotiserve score`, on tables as people save them."""

import csv
import datetime
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import aotiserve
from aotiserve import _launcher
from tests.e2e.harness import BINARY, PATIENCE, entry, wait_until, write_manifest
from tests.e2e.steps import embedder, embedding_of, measure_texts, step, tensor
from tests.models.basic import Mlp
from tests.models.case import ROOT, Call, eager, expected
from tests.models.merging import SumAcross

JSON, FILE = {"dtype": "json"}, tensor("bytes")
ROWS = [{"id": "007", "text": "a, b"}, {"id": "=1+1", "text": 'née "x"\n東京'}]
ADDED = [{"length": len(r["text"]), "reversed": r["text"][::-1], "error": None} for r in ROWS]


def models():
    describe = step("describe", {"body": JSON}, {"reply": JSON})
    return [
        measure_texts(),
        *embedder(),
        entry(Mlp),
        entry(SumAcross),
        describe,
        step("reverse", {"file": FILE}, {"file": FILE}),
    ]


@pytest.fixture
def score(server, capsys):
    def run(source, out, *flags, model="measure_texts"):
        status = _launcher.main(
            ["score", model, str(source), str(out), "--server", server.address, *flags]
        )
        return status, capsys.readouterr().err

    return run


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def read(path, **options):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(
            map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file, **options)
        )


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("source", ["in.csv", "in.jsonl", "in.parquet"])
def test_any_format_becomes_any_other(score, tmp_path, source, out):
    assert score(write(tmp_path / source, ROWS), tmp_path / out)[0] == 0
    wanted = [row | added for row, added in zip(ROWS, ADDED, strict=True)]
    if out.endswith(".csv"):
        wanted = [{name: str(cell or "") for name, cell in row.items()} for row in wanted]
    assert read(tmp_path / out) == wanted
    assert sorted(path.name for path in tmp_path.iterdir()) == [source, out]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfid,text\r\n007,a b\r\n",
        b"id;text\n007;a b\n",
        b"id\ttext\r007\ta b",
        b"sep=|\nid|text\n007|a b\n",
        b'Reviews,\n"Exported, by the team, today",\n,\nid,text\n\n,\n007,a b,,\n , \n',
    ],
)
def test_a_spreadsheets_table_reads_like_a_clean_one(score, tmp_path, saved):
    (source := tmp_path / "in.CSV").write_bytes(saved)
    out = tmp_path / "out.jsonl"
    assert score(source, out, "--output=length")[0] == 0
    assert read(out) == [{"id": "007", "text": "a b", "length": 3, "error": None}]


def test_a_csv_keeps_its_form_and_no_text_that_we_add_is_a_formula(score, tmp_path):
    (source := tmp_path / "in.csv").write_text("\ufeff;error; TEXT\n-1;=A1;1+1=\n2;;bad\n")
    out = tmp_path / "out.csv"
    assert score(source, out)[0] == 1
    header, good, bad = out.read_text().splitlines()
    assert (header, good) == ("\ufeff;error; TEXT;length;reversed;error_2", "-1;=A1;1+1=;4;'=1+1;")
    assert bad.startswith("2;;bad;;;measure_texts: ")


@pytest.mark.parametrize(
    ("saved", "texts"),
    [
        ('text\na, text, b\n"c, d"\n', ["a, text, b", "c, d"]),
        ("type,text,,\ntext,a,b,c\n", ["a"]),
        ('n\ttext\n1\t"Great" film\n', ['"Great" film']),
        ('n\ttext\n1\t"a\n2\t5"\n', ['"a', '5"']),
        ('n\ttext\n1\t"a\nb"\n2\t"c""d"\n', ["a\nb", 'c"d']),
    ],
)
def test_no_row_is_taken_for_a_header_or_swallowed_by_a_quote(score, tmp_path, saved, texts):
    (source := tmp_path / "in.csv").write_text(saved)
    out = tmp_path / "out.csv"
    assert score(source, out)[0] == 0
    assert [row["text"] for row in read(out)] == texts


def test_columns_that_pass_through_are_unchanged(score, tmp_path):
    table = pa.table(
        {"text": ["a"], "n": pa.array([7], pa.uint8()), "day": [datetime.date(2026, 1, 2)]}
    )
    pq.write_table(table, source := tmp_path / "in.parquet")
    score(source, out := tmp_path / "out.parquet")
    assert pq.read_table(out).select(table.column_names).equals(table)
    lines = [
        '{"text": "a", "price": 1.10, "x": 1, "big": 123456789012345678901}',
        '{"text": "b", "x": "one", "o": {}}',
    ]
    (source := tmp_path / "in.jsonl").write_text("\n".join(lines))
    score(source, out := tmp_path / "out.jsonl")
    assert out.read_text().startswith(lines[0][:-1])
    out = tmp_path / "mixed.parquet"
    assert score(source, out)[0] == 0
    assert [(row["x"], row["big"]) for row in read(out)] == [
        ("1", "123456789012345678901"),
        ("one", None),
    ]


def test_values_that_another_format_lacks_become_text(score, tmp_path):
    table = pa.table({"text": ["a"], "at": pa.array([1], pa.timestamp("ns"))})
    pq.write_table(table, source := tmp_path / "in.parquet")
    score(source, out := tmp_path / "out.csv")
    assert read(out)[0]["at"] == "1970-01-01 00:00:00.000000001"
    rows = [{"text": "a", "x": 2**60, "y": 1.5}] * 299 + [{"text": "a", "x": 0.5, "y": True}]
    score(write(tmp_path / "in.jsonl", rows), out := tmp_path / "out.parquet")
    assert [(row["x"], row["y"]) for row in read(out)[-2:]] == [
        (str(2**60), "1.5"),
        ("0.5", "true"),
    ]


def test_a_model_that_mixes_rows_gets_each_alone(score, tmp_path):
    x = eager(SumAcross).call(3).args[0]
    source = write(tmp_path / "in.jsonl", [{"input_0": row} for row in x.tolist()])
    score(source, out := tmp_path / "out.jsonl", model="SumAcross")
    alone = torch.cat([expected(SumAcross, Call((row[None],))) for row in x])
    torch.testing.assert_close(torch.tensor([row["output_0"] for row in read(out)]), alone)


def test_each_bad_row_gets_its_own_error_and_the_rest_go_on(score, tmp_path):
    lines = [json.dumps({"text": "x" * (n % 9 + 1)}) for n in range(700)]
    bad = {
        3: '{"text": "bad"}',
        4: '{"text": null}',
        300: '{"text": "a',
        301: "[1]",
        500: '{"text": "\\ud800"}',
        699: '{"text": {}}',
    }
    (source := tmp_path / "in.jsonl").write_text(
        "\n".join(bad.get(n, x) for n, x in enumerate(lines))
    )
    status, said = score(source, out := tmp_path / "out.parquet")
    assert (status, "700 rows; 6 failed" in said) == (1, True)
    rows = read(out)
    assert [row["length"] for row in rows] == [None if n in bad else n % 9 + 1 for n in range(700)]
    causes = [
        "that text is bad",
        "is empty",
        "line 301 is not valid",
        "no JSON object",
        "surrogate",
        "dict",
    ]
    for cause, error in zip(causes, (row["error"] for row in rows if row["error"]), strict=True):
        assert cause in error


def test_embeddings_numbers_json_and_files(score, tmp_path):
    out = tmp_path / "out.jsonl"
    texts = write(tmp_path / "texts.csv", [{"body": "a ferry"}, {"body": "leaves at noon"}])
    assert score(texts, out, "--input", "text=body", model="embed")[0] == 0
    for row in read(out):
        assert row["embedding"] == pytest.approx(embedding_of(row["body"]), abs=1e-5)
    assert score(texts, out, model="describe")[0] == 0
    assert read(out)[0]["reply"]["same"] == {"inputs": "a ferry"}

    x = torch.randn(2, 500)
    names = [f"f{n}" for n in range(500)]
    wide = write(tmp_path / "wide.csv", [dict(zip(names, row, strict=True)) for row in x.tolist()])
    lists = write(tmp_path / "lists.csv", [{"x": row} for row in [*x.tolist(), [1], "1,5"]])
    for source, columns, status in [(wide, ",".join(names), 0), (lists, "x", 1)]:
        assert score(source, out, f"--input=input_0={columns}", model="Mlp")[0] == status
        got = torch.tensor([row["output_0"] for row in read(out)[:2]])
        torch.testing.assert_close(got, expected(Mlp, Call((x,))), atol=1e-4, rtol=0)
    assert "such as 1.5" in read(out)[3]["error"]

    (tmp_path / "a.bin").write_bytes(b"\xff\x00")
    files = write(tmp_path / "files.csv", [{"file": "a.bin"}, {"file": "absent.bin"}])
    out = tmp_path / "out.parquet"
    assert score(files, out, model="reverse")[0] == 1
    assert [row["file_2"] for row in read(out)] == [b"\x00\xff", None]


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("in.csv", "text\nnée".encode("cp1252"), "not UTF-8"),
        ("in.csv", "text\na".encode("utf-16"), "not UTF-8"),
        ("in.csv", b'id,text\n1,a\n2,"b\n3,c\n', "in.csv:3: "),
        ("in.csv", b"id,body\n1,a\n", 'no column "text", only "id", "body"'),
        ("in.csv", b"\n", "is empty"),
        ("in.jsonl", b'[{"text": "a"}]', "no line that holds a JSON object"),
        ("in.parquet", b"text\na", "cannot be read as Parquet"),
        ("in.xlsx", b"PK", "must end in"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(score, tmp_path, name, saved, cause):
    (source := tmp_path / name).write_bytes(saved)
    status, said = score(source, tmp_path / "out.csv")
    assert (status, cause in said, list(tmp_path.iterdir())) == (2, True, [source]), said


def test_it_never_overwrites_its_input(score, tmp_path):
    source = write(tmp_path / "in.csv", ROWS)
    (link := tmp_path / "link.csv").symlink_to(source)
    assert [score(source, out)[0] for out in (source, link)] == [2, 2]
    assert read(source) == ROWS


def test_it_goes_on_after_a_kill_with_no_row_lost_or_doubled(serve, tmp_path):
    server = serve(measure_texts(instances=3), server={"access_log": True})
    rows = [{"text": str(n)} for n in range(3000)]
    rows[2900]["text"] = f"wait for {tmp_path / 'gate'}"
    source, out, kept = (
        write(tmp_path / "in.csv", rows),
        tmp_path / "out.csv",
        tmp_path / "out.csv.progress",
    )
    arguments = ["score", "measure_texts", str(source), str(out), "--server", server.address]
    env = os.environ | {"PYTHONPATH": str(Path(aotiserve.__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-m", "aotiserve", *arguments], env=env) as first:
        try:
            server.wait_for_metric(11, "requests_total", code="OK")
            wait_until(lambda: kept.stat().st_size > 30_000)
            assert _launcher.main(arguments) == 2  # It is locked.
        finally:
            first.kill()
    assert _launcher.main([*arguments, "--output=length"]) == 2  # It is of other options.
    os.truncate(kept, kept.stat().st_size - 5)
    (tmp_path / "gate").touch()
    assert _launcher.main(arguments) == 0
    assert [(row["text"], row["reversed"][::-1]) for row in read(out)] == [
        (row["text"],) * 2 for row in rows
    ]
    assert server.metric("requests_total", code="OK") < 20  # A start from the top would take 12.


def test_it_starts_a_server_of_its_own_and_ends_it(tmp_path):
    package = shutil.copytree(Path(aotiserve.__file__).parent, tmp_path / "site/aotiserve")
    (program := package / "_server/libexec/aotiserve").parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\necho $$ >{tmp_path}/pid\nexec {BINARY} "$@"\n')
    program.chmod(0o755)
    (package / "_server/lib").symlink_to(ROOT / "build/tools/lib")
    for kind in ("cpu", "cuda"):
        (program.parent / f"torch-{torch.__version__.rpartition('.')[0]}-{kind}.so").touch()
    manifest, source = write_manifest(tmp_path, measure_texts()), write(tmp_path / "in.csv", ROWS)
    command = [sys.executable, "-m", "aotiserve", "score", manifest, source, tmp_path / "out.jsonl"]
    env = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run(command, env=env, check=True, timeout=PATIENCE)
    assert [row["length"] for row in read(tmp_path / "out.jsonl")] == [4, 10]
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
