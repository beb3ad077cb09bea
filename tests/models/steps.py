"""Python steps for the tests. The server runs this file, so it imports nothing of ours."""

import ctypes
import logging
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np


def ids_of(line):
    return [1 + ord(letter) % 99 for letter in line]


def tokenize(text, prompt_name, text_format):
    if text_format == "token_ids":
        rows = [[int(word) for word in line.split()] for line in text]
    else:
        prompt = {"": "", "query": "query: "}[prompt_name.item()]
        rows = [ids_of(prompt + line) for line in text]
    counts = np.array([len(row) for row in rows])
    mask = np.arange(counts.max()) < counts[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"ids": ids, "mask": mask.astype(np.int64), "token_count": counts}


def normalise(pooled):
    return {"embedding": pooled / np.linalg.norm(pooled, axis=1, keepdims=True)}


def shared_letters(query, documents):
    shared = [len(set(query.item()) & set(document)) for document in documents]
    return {"score": np.array(shared, np.float32), "token_count": list(map(len, documents))}


def logit_of_length(query, documents, truncate):
    logits = [len(document) - 2.0 for document in documents]  # A plain list is no float32.
    return {"score": logits, "logit": logits, "truncated": [truncate == "left"] * len(logits)}


def once(x):
    return {"y": x}


def twice(x):
    return {"y": 2 * x}


def echo(**tensors):
    return tensors


def misbehave(words):
    """Gives each word's length, unless the first asks for a fault."""
    good = {"lengths": [len(word) for word in words], "words": words}
    match words[0]:
        case "raise":
            raise ValueError("no such\nword")
        case "fault":
            raise ConnectionError("s3cret")
        case "exit":
            sys.exit(1)
        case "die":
            os._exit(3)
        case "fork":
            if os.fork() == 0:
                signal.pause()
            os._exit(5)
        case "path":
            good["words"] = [os.environ["LD_LIBRARY_PATH"]]
        case "segfault":
            ctypes.string_at(0)
        case "hang":
            print("hanging")
            re.match("(a*)*b", "a" * 100)  # It holds the GIL.
        case "print":
            print("one\n\x1b[2Jtwo")
            logging.getLogger("mine").info("three")
        case "list":
            return [1]
        case "missing":
            del good["words"]
        case "dtype":
            good["lengths"] = np.ones(len(words), np.float32)
        case "rows":
            good["lengths"].append(0)
        case "ragged":
            good["lengths"] = [[1], [1, 2]]
        case "number":
            good["words"] = [1]
    return good


class Counter:
    def __init__(self):
        self.count = int(Path(__file__).with_name("start.txt").read_text())

    def __call__(self):
        self.count += 1
        return {"count": self.count}


def wait_at_gate(x):
    """Returns once the test has opened the pipe that x names."""
    Path(x.item()).read_text()
    return {"pid": os.getpid()}


def inflate(x):
    return {"wide": np.full(2 << 20, x[0], np.float32)}


def deflate(wide):
    time.sleep(0.02)
    return {"y": wide[:1]}


def describe(body, route="", content_type=""):
    reply = {
        "same": body,
        "route": str(route),
        "type": str(content_type),
        "pid": np.int64(os.getpid()),
    }
    return {"reply": float("nan") if body == "nan" else reply}


def reverse(file):
    return {"file": file.item()[::-1]}


def transcribe(file):
    return {"reply": {"text": file.item().decode("latin-1")}}


def measure(body):
    return {"reply": None, **body}


def keep_positive(x):
    return {"input_0": np.ones((int((x > 0).sum()), 500), np.float32)}


def nearly_once(x):
    return {"y": x * np.float32(1.02)}


def sleep(x):
    time.sleep(float(x[0]))
    return {"y": x}


def fail(x):
    raise RuntimeError("broken")


def wait_at_own_gate(x):
    Path(os.environ["GATE"]).read_text()
    return {"y": x}


class Ballast:
    """Holds 100 MB. Its start waits for the file $GATE, and a negative x for the file $RELEASE."""

    def __init__(self):
        while not Path(os.environ.get("GATE", "/")).exists():
            time.sleep(0.01)
        self.weights = np.ones(100_000_000, np.uint8)

    def __call__(self, x):
        while x[0] < 0 and not Path(os.environ["RELEASE"]).exists():
            time.sleep(0.01)
        return {"y": x}


class Unstartable:
    def __init__(self):
        raise RuntimeError("no weights")


def measure_texts(text):
    """A text may ask for an error, or for a wait until a file exists."""
    for one in text:
        if one == "bad":
            raise ValueError("=that text is bad")
        while one.startswith("wait for ") and not Path(one[9:]).exists():
            time.sleep(0.01)
    return {"length": [len(one) for one in text], "reversed": [one[::-1] for one in text]}
