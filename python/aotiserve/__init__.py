"""Client and export helper for aotiserve. Only `export` needs torch."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["AsyncClient", "AsyncModel", "Client", "Error", "Model", "export"]

if TYPE_CHECKING:
    from aotiserve._client import AsyncClient, AsyncModel, Client, Error, Model
    from aotiserve._export.helper import export
else:
    # On first use, so that starting the server waits for neither gRPC nor numpy.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'aotiserve' has no attribute {name!r}")
        module = "aotiserve._export.helper" if name == "export" else "aotiserve._client"
        globals()[name] = getattr(importlib.import_module(module), name)
        return globals()[name]

    def __dir__() -> list[str]:
        # Without `export`, since `help` would import torch for it.
        return sorted({*globals(), *__all__} - {"export"})
