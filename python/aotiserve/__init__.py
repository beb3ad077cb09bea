"""Client and export helper for aotiserve. Only `export` needs torch."""

from typing import TYPE_CHECKING, Any

from aotiserve._client import AsyncClient, AsyncModel, Client, Error, Model

__all__ = ["AsyncClient", "AsyncModel", "Client", "Error", "Model", "export"]

if TYPE_CHECKING:
    from aotiserve._export import export
else:

    def __getattr__(name: str) -> Any:
        if name != "export":
            raise AttributeError(f"module 'aotiserve' has no attribute {name!r}")
        from aotiserve._export import export

        return export
