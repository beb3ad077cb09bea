"""eager_encoder.py MODEL: the median seconds that sentence-transformers takes for one text.

It runs in float16 on the GPU, and reads a JSON list of texts from stdin.
"""

import json
import statistics
import sys
import time

import torch
from sentence_transformers import SentenceTransformer


def main() -> None:
    model = SentenceTransformer(sys.argv[1], device="cuda", model_kwargs={"dtype": torch.float16})
    texts, times = json.load(sys.stdin), []
    for text in texts * 2:  # The first pass meets each shape once.
        start = time.perf_counter()
        model.encode([text])
        times.append(time.perf_counter() - start)
    print(statistics.median(times[len(texts) :]))


if __name__ == "__main__":
    main()
