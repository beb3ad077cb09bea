"""Shows how far rounding alone can move a model's results."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch


class RoundingNoise:
    """Moves numbers at random, by a little more than computing in `precision` does."""

    def __init__(self, precision: torch.dtype, seed: int) -> None:
        # In float32, a long sum or a vectorised function is off by many roundings.
        self._scale = max(2 * torch.finfo(precision).eps, 2e-5)
        self._generator = torch.Generator().manual_seed(seed)

    def add_to(self, model: torch.nn.Module, inputs: Iterable[torch.Tensor]) -> None:
        """Changes `model` and `inputs` for good, so pass copies."""
        for tensor in (*model.parameters(), *model.buffers(), *inputs):
            with contextlib.suppress(RuntimeError):  # An expanded or quantised one stays as it is.
                tensor.copy_(self._disturb(tensor))
        # Repeated ids tie whatever the weights are, but a kernel may round each place its own way.
        for module in model.modules():
            if not list(module.children()) and not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_hook(lambda _, args, output: self._disturb(output))

    def _disturb(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        if torch.equal(value, value.round()):  # A mask, or ids.
            return value
        noise = 2 * torch.rand(value.shape, generator=self._generator, device="cpu") - 1
        moved = (value * (1 + self._scale * noise.to(value.device))).to(value.dtype)
        return moved.where(moved.isfinite(), value)
