"""How a model for the CPU is compiled, beyond Inductor's own settings."""

from typing import Any

import torch

PORTABLE_CPU = "x86-64-v3"  # Any with AVX2 and FMA.


def settings_for(cpu: str | None) -> dict[str, Any]:
    if cpu is None:
        return {}
    # Torch's libraries would pack weights for this machine's vectors.
    return {"cpp.march": cpu, "cpp.simdlen": 256, "cpp.weight_prepack": False}


def has_avx2() -> bool:
    return bool(torch.cpu._is_avx2_supported())


def has_amx() -> bool:
    """oneDNN uses these matrix instructions and our kernels do not."""
    return bool(torch.cpu._is_amx_tile_supported())
