"""Exports the example model with PyTorch's own calls, for CUDA if there is a GPU."""

import argparse
from pathlib import Path

import torch


class MLP(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = torch.nn.LayerNorm(500)
        self.hidden = torch.nn.Linear(500, 200)
        self.out = torch.nn.Linear(200, 128)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.out(self.hidden(self.norm(x)))
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="the .pt2 file to write")
    package = parser.parse_args().package
    package.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = MLP().eval().to(device)
    example = torch.randn(4, 500, device=device)
    batch = torch.export.Dim("batch", min=1, max=64)
    with torch.no_grad():
        program = torch.export.export(model, (example,), dynamic_shapes=({0: batch},))
        torch._inductor.aoti_compile_and_package(program, package_path=str(package))


if __name__ == "__main__":
    main()
