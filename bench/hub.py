"""Exports, checks and times `hf:` on a GPU, with no network. docs/performance.md has the method."""

import argparse
import dataclasses
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from aotiserve._hub import cache, machine, samples
from aotiserve._hub.source import Source
from bench.compare.report import table
from bench.load import generate, write_workload
from bench.peers.runner import groups, merge
from tests import stand_in
from tests.e2e.local_hub import LocalHub

# Layers, width and the longest text.
MODELS = {"MiniLM": (6, 384, 256), "Base": (12, 768, 512)}
TEXTS = 256
ROWS = 32  # In a request of the run for throughput.
CALLERS = 16
SECONDS = 5
NEW_SHAPES = 20


def save_model(folder: Path, layers: int, width: int, length: int) -> Any:
    """An encoder with random weights, in which each word of the texts is one token."""
    words = {word for text in samples.mixed_texts(TEXTS) for word in text.lower().split()}
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words), *",.!"]
    transformers.BertTokenizer({word: i for i, word in enumerate(known)}).save_pretrained(folder)
    config = transformers.BertConfig(
        hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers
    )
    transformers.BertModel(config).save_pretrained(folder)
    encoder = modules.Transformer(str(folder), max_seq_length=length)
    parts = [encoder, modules.Pooling(width, "mean"), modules.Normalize()]
    model = SentenceTransformer(modules=parts, device="cpu")
    model.save(str(folder), create_model_card=False)
    return model


@dataclasses.dataclass
class Trial:
    """One process uses the GPU at a time, so this also runs in the exclusive mode."""

    programs: Path
    hub: Any
    name: str

    def __post_init__(self) -> None:
        self.id = f"bench/{self.name}"
        self.files = self.hub.folder_for(self.id)
        self.library = save_model(self.files, *MODELS[self.name])
        self.texts = samples.mixed_texts(TEXTS)
        self.on_gpu = stand_in.environment(mib=16384)
        if stand_in.NEEDED:  # It cannot run cuDNN, whose attention eager PyTorch would choose.
            self.on_gpu |= {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}

    def export_and_check(self) -> str:
        if stand_in.NEEDED:  # It would rightly be turned down for its wrong answers.
            os.environ["XDG_CACHE_HOME"] = str(self.hub.home)
            folder = cache._folder_of(Source(self.id), machine.Gpu("", 90, 0))
            flags = ["--device=cuda", "--dtype=float16", "--max-loss=inf"]
            self._run("export", self.id, folder, *flags, env=stand_in.driver_only())
        return self._run("check", f"hf:{self.id}", "--device=cuda", env=self.on_gpu)

    def measure(self) -> list[Any]:
        wanted = self.library.encode(self.texts)
        # By its manifest, so that its package can be called too.
        with self.hub.serve(self._export() / "manifest.yaml", env=self.on_gpu) as server:
            first_times = self._first_against_next(server)  # While the shapes are still new.
            bulk = self._load(server.address, wanted, ROWS, callers=CALLERS)["throughput"] * ROWS
            lone = self._load(server.http_address, wanted, 1, protocol="embeddings")["p50"]
        return [
            self.name,
            f"{bulk:.0f}",
            f"{bulk / self._in_process():.2f}",
            f"{lone * 1000:.2f}",
            f"{self._eager_latency() / lone:.2f}",
            f"{statistics.median(first_times):.2f} ({max(first_times):.2f} at worst)",
        ]

    def _export(self) -> Path:
        (folder,) = (x for x in self.hub.exports() if self.name in x.parent.name)
        return Path(folder)

    def _run(self, *argv: Any, env: dict[str, str]) -> str:
        done = self.hub.run(*argv, env=env)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return str(done.stdout)

    def _load(self, address: str, wanted: Any, rows: int, **options: Any) -> Any:
        def exchange(part: slice) -> Any:
            counts = np.array(
                [len(ids) for ids in self.library.tokenizer(self.texts[part]).input_ids]
            )
            return self.name, ((), {"text": self.texts[part]}), [wanted[part], counts]

        parts = (slice(start, start + rows) for start in range(0, TEXTS, rows))
        workload = write_workload(self.hub.home / "workload", map(exchange, parts))
        options |= {"unchecked": "true"} if stand_in.NEEDED else {"tolerance": 1e-2}
        return generate(
            self.programs / "load_generator", address, workload, seconds=SECONDS, **options
        )

    def _first_against_next(self, server: Any) -> list[float]:
        model, choose = server.model(f"{self.name}-model"), random.Random(0).randint

        def seconds(rows: int, length: int) -> float:
            ones = np.ones((rows, length), np.int64)
            start = time.perf_counter()
            model(input_ids=ones, attention_mask=ones)
            return time.perf_counter() - start

        seconds(1, 2)  # The connection is new too.
        shapes = {(choose(1, 32), choose(3, 256)) for _ in range(NEW_SHAPES)}
        return [seconds(*shape) / seconds(*shape) for shape in sorted(shapes)]

    def _in_process(self) -> float:
        """As many texts as the server has waiting, sorted by length and already on the GPU."""
        tokens = (self.library.tokenizer(text, return_tensors="np") for text in self.texts)
        rows = [[x["input_ids"], x["attention_mask"]] for x in tokens] * (CALLERS * ROWS // TEXTS)
        batches = [merge([rows[i] for i in group]) for group in groups(rows, limit=64)]
        torch.save(batches, file := self.hub.home / "batches")
        package = self._export() / "model.pt2"
        lines = self._ask(
            [self.programs / "in_process", package, "cuda"], f"1 {file}\n{SECONDS} {file}\n"
        )
        return float(json.loads(lines[-1])["throughput"])

    def _eager_latency(self) -> float:
        command = [sys.executable, Path(__file__).parent / "peers/eager_encoder.py", self.files]
        return float(self._ask(command, json.dumps(self.texts))[-1])

    def _ask(self, command: list[Any], question: str) -> list[str]:
        env = os.environ | self.on_gpu
        return subprocess.check_output(command, input=question, env=env, text=True).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.hub", description=__doc__)
    parser.add_argument("programs", type=Path, help="the build's folder, or the archive's bin")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    header = ["Model", "Texts/s", "Of in-process", "Lone p50, ms", "Eager ÷ ours", "First ÷ next"]
    rows = []
    with tempfile.TemporaryDirectory() as home:
        hub = LocalHub(Path(home))
        for name in options.models:
            trial = Trial(options.programs.resolve(), hub, name)
            print(trial.export_and_check(), flush=True)
            rows.append(trial.measure())
            print(table(header, iter(rows)), end="\n\n", flush=True)
    if stand_in.NEEDED:
        print("This was a rehearsal on the stand-in. Its figures say nothing about a GPU.")


if __name__ == "__main__":
    main()
