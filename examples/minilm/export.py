"""Exports all-MiniLM-L6-v2 with mean pooling, for any batch up to 64 and length up to 512."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import aotiserve

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        mean = (tokens * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1e-9)
        return {"embedding": torch.nn.functional.normalize(mean, dim=-1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="the .pt2 file to write")
    package = parser.parse_args().package

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    sentences = ["An example.", "Another one, which is longer."]
    example = tokenizer(sentences, padding=True, return_token_type_ids=False, return_tensors="pt")
    dims = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    aotiserve.export(
        SentenceEncoder().eval().to(device),
        package,
        kwargs=example.to(device),
        dynamic_shapes={"input_ids": dims, "attention_mask": dims},
    )


if __name__ == "__main__":
    main()
