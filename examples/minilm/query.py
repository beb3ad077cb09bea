"""Ranks sentences by their likeness to the first, with the served MiniLM."""

import argparse

from transformers import AutoTokenizer

import aotiserve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--address", default="127.0.0.1:8001")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer(
        options.sentences,
        padding=True,
        truncation=True,
        return_token_type_ids=False,
        return_tensors="np",
    )
    with aotiserve.Client(options.address) as client:
        embeddings = client.model("minilm")(**tokens)["embedding"]
    scores = embeddings @ embeddings[0]
    for score, sentence in sorted(zip(scores, options.sentences, strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
