"""Serves text with default settings on all cores, beside engines in-process, at each precision.

docs/performance.md gives the method.
"""

import argparse
import base64
import collections
import contextlib
import csv
import dataclasses
import functools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers
from scipy.stats import spearmanr

from aotiserve._hub.machine import has_bfloat16
from bench.compare.report import table
from bench.load import spread
from bench.peers.engines import Inputs, Run, convert, engines
from tests.e2e.harness import Server

MODELS = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "MPNet": "sentence-transformers/all-mpnet-base-v2",
    "Reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
FLAGS = {"float32": [], "bfloat16": ["--dtype=bfloat16"], "int8": ["--int8"]}
LENGTH = 256
BATCH_TOKENS = 1024  # Of the engines, as ours are on two cores.

# From texts to their embeddings, or from a query and texts to their scores.
Answer = Callable[[str, Sequence[str]], Any]


class Embedder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.model(ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


class Reranker(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        return self.model(ids, attention_mask=mask, token_type_ids=types).logits[:, 0]


@dataclasses.dataclass
class Model:
    name: str
    folder: Path

    def __post_init__(self) -> None:
        self.reranks = self.name.startswith("cross-encoder/")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name).backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(LENGTH)

    def batches(self, query: str, texts: Sequence[str]) -> Iterator[tuple[list[int], Inputs]]:
        """The positions of texts of similar length, and their tensors."""
        rows = self.tokenizer.encode_batch_fast([(query, x) if self.reranks else x for x in texts])
        waiting = collections.deque(sorted(range(len(rows)), key=lambda i: -len(rows[i])))
        while waiting:
            group = [waiting.popleft()]
            length = len(rows[group[0]])
            while waiting and (len(group) + 1) * length <= BATCH_TOKENS:
                if 8 * len(rows[waiting[0]]) < 7 * length:
                    break
                group.append(waiting.popleft())
            arrays = np.zeros((3, len(group), length), np.int64)
            for at, row in enumerate(rows[i] for i in group):
                arrays[:, at, : len(row)] = row.ids, row.attention_mask, row.type_ids
            yield group, list(arrays[: 3 if self.reranks else 2])

    def peers(self, precision: str, samples: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        def answer(run: Run, query: str, texts: Sequence[str]) -> Any:
            groups, results = zip(
                *((i, run(x)) for i, x in self.batches(query, texts)), strict=True
            )
            return np.concatenate(results)[np.argsort(np.concatenate(groups))]

        calls = [inputs for x in samples for _, inputs in self.batches(samples[0], [x])]
        example = [torch.from_numpy(x).repeat(4, 1) for x in calls[0]]
        dims = {0: torch.export.Dim("batch", max=512), 1: torch.export.Dim("length", max=LENGTH)}
        onnx = self.folder / "model.onnx"
        convert((Reranker if self.reranks else Embedder)(self.name), example, dims, onnx)
        for engine, run in engines(onnx, precision, calls):
            yield engine, functools.partial(answer, run)

    @contextlib.contextmanager
    def served(self, precision: str) -> Iterator[Answer]:
        if not (exported := self.folder / precision).exists():
            flags = ["--device=cpu", f"--max-length={LENGTH}", *FLAGS[precision]]
            command = [sys.executable, "-m", "aotiserve", "export", self.name, str(exported)]
            subprocess.run([*command, *flags], check=True)
        with Server(exported) as server:

            def post(path: str, **body: Any) -> Any:
                return server.fetch(path, body)[1]

            def embed(_: str, texts: Sequence[str]) -> Any:
                items = post("/v1/embeddings", input=texts, encoding_format="base64")["data"]
                return np.array(
                    [np.frombuffer(base64.b64decode(x["embedding"]), "f4") for x in items]
                )

            def rerank(query: str, texts: Sequence[str]) -> Any:
                ranks = post("/rerank", query=query, texts=texts, raw_scores=True, truncate=True)
                return np.array([x["score"] for x in sorted(ranks, key=lambda x: x["index"])])

            yield rerank if self.reranks else embed

    def similarities(self, answer: Answer, pairs: Sequence[Sequence[str]]) -> Any:
        if self.reranks:
            return np.concatenate([answer(first, [second]) for first, second, *_ in pairs])
        firsts, seconds = (answer("", [pair[side] for pair in pairs]) for side in (0, 1))
        return (firsts * seconds).sum(1)


def read_pairs(file: Path | None) -> list[list[str]]:
    """Two sentences each. Those from a file also have their similarity."""
    if file:
        with file.open(newline="", encoding="utf-8") as lines:
            return list(csv.reader(lines))
    prose = " ".join(" ".join(topics.values()).split())
    sentences = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{20,120}\.", prose)))
    return [list(pair) for pair in zip(sentences, sentences[1:], strict=False)]  # noqa: RUF007


def measure(model: Model, pairs: Sequence[Sequence[str]], rounds: int) -> Iterator[list[str]]:
    sentences = [pair[side] for side in (0, 1) for pair in pairs]
    spaced = [sentences[i * len(sentences) // 256] for i in range(256)]
    passages = [" ".join(spaced[7 * i :][: 3 + i % 12]) for i in range(32)]
    jobs = [[[text] for text in spaced[::4]], [spaced], [passages]]  # Each is a list of requests.
    truth = [float(pair[2]) for pair in pairs if len(pair) > 2]

    def seconds(answer: Answer, job: Sequence[Sequence[str]]) -> float:
        start = time.perf_counter()
        for texts in job:
            answer(sentences[0], texts)
        return time.perf_counter() - start

    for precision in (name for name in FLAGS if name != "bfloat16" or has_bfloat16()):
        peers = dict(model.peers(precision, [*spaced[1::4], *passages[:8]]))
        with model.served(precision) as ours:
            answers = [ours, *peers.values()]
            found = [model.similarities(answer, pairs) for answer in answers]
            turns = [
                [[seconds(x, job) for x in answers] for job in jobs] for _ in range(rounds + 1)
            ]
        truth = truth or list(found[1])
        times = np.array(turns[1:])  # By round, job and contender.
        query, *bulk = np.median(times[..., 0], 0)
        yield [
            precision,
            f"{1000 * query / len(jobs[0]):.1f}",
            f"{len(spaced) / bulk[0]:.0f}",
            *map(spread, (times[..., 1:].min(2) / times[..., 0]).T.tolist()),
            ", ".join(f"{spearmanr(x, truth).statistic:.3f}" for x in found),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.text_engines", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--pairs", type=Path, help="a CSV file of two sentences and a similarity")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports for another run")
    options = parser.parse_args()
    pairs, rows = read_pairs(options.pairs), []
    with tempfile.TemporaryDirectory() as temporary:
        for label in options.models:
            (folder := (options.keep or Path(temporary)) / label).mkdir(parents=True, exist_ok=True)
            for row in measure(Model(MODELS[label], folder), pairs, options.rounds):
                rows.append([label, *row])
                print(*rows[-1], sep=" | ", file=sys.stderr)
    speeds = [f"{job}, ÷ the faster engine" for job in ("Query", "Sentences", "Passages")]
    header = ["Model", "Precision", "Query, ms", "Sentences/s", *speeds, "Accuracy, ours first"]
    print(table(header, iter(rows)))


if __name__ == "__main__":
    main()
