"""Calls each model of a running server once, with the smallest inputs of ones that it takes."""

import argparse
import re
import sys
from typing import Any

import torch

import aotiserve


def smallest_inputs(signature: Any) -> dict[str, torch.Tensor]:
    lowest = {dim.name: dim.bounds.min for dim in signature.dims}

    def size(formula: str) -> int:
        if formula in lowest:
            return int(lowest[formula])
        # Otherwise it is a number, or of the form 4*k+1.
        match = re.fullmatch(r"(?:(\d+)\*)?(.+?)([+-]\d+)?", formula)
        assert match
        return int(match[1] or 1) * int(lowest.get(match[2]) or match[2]) + int(match[3] or 0)

    return {
        spec.name: torch.ones([size(f) for f in spec.formulas], dtype=getattr(torch, spec.dtype))
        for spec in signature.inputs
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", default="127.0.0.1:8001")
    torch.set_printoptions(threshold=8)  # type: ignore[no-untyped-call]
    with aotiserve.Client(parser.parse_args().address) as client:
        for listed in client.models():
            model = client.model(listed.name, version=listed.version)
            inputs = smallest_inputs(model.signature())
            shapes = ", ".join(f"{name}=ones{list(x.shape)}" for name, x in inputs.items())
            print(f"{listed.name}({shapes}) =\n{model(**inputs)}")


if __name__ == "__main__":
    try:
        main()
    except aotiserve.Error as error:
        sys.exit(str(error))
