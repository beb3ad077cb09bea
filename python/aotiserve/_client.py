"""Calls served models as if they were local, blocking or with asyncio."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import grpc

from aotiserve._call import Call
from aotiserve._messages import message, method

# The server limits requests. gRPC's default would refuse a reply over 4 MiB.
_OPTIONS = [("grpc.max_receive_message_length", -1)]


class Error(Exception):
    """A call that the server refused or never answered."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(code, details)
        self.code = code
        self.details = details

    def __str__(self) -> str:
        return f"{self.code.name}: {self.details}"


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise Error(error.code(), error.details() or "") from None


def _connect(api: Any, address: str, credentials: grpc.ChannelCredentials | None) -> Any:
    if credentials is None:
        return api.insecure_channel(address, _OPTIONS)
    return api.secure_channel(address, credentials, _OPTIONS)


@dataclasses.dataclass
class _Handle:
    _channel: Any
    name: str
    version: int
    outputs: Sequence[str]
    timeout: float | None
    priority: int

    def __post_init__(self) -> None:
        self._infer = method(self._channel, "Infer")

    def _get_signature(self) -> Any:
        request = message("GetSignatureRequest")(model=self.name, version=self.version)
        return method(self._channel, "GetSignature")(request, timeout=self.timeout)


class Model(_Handle):
    """Call it as you would call forward. Threads may share it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self.name, self.version, self.outputs, self.priority, args, kwargs)
        with _plain_errors():
            return call.result(self._infer(call.request, timeout=self.timeout))

    def signature(self) -> Any:
        """The model's GetSignatureResponse."""
        with _plain_errors():
            return self._get_signature()


class AsyncModel(_Handle):
    """A Model whose calls are awaited."""

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self.name, self.version, self.outputs, self.priority, args, kwargs)
        with _plain_errors():
            return call.result(await self._infer(call.request, timeout=self.timeout))

    async def signature(self) -> Any:
        """The model's GetSignatureResponse."""
        with _plain_errors():
            return await self._get_signature()


class Client:
    """A connection to one server. For TLS, pass `grpc.ssl_channel_credentials(...)`."""

    def __init__(
        self, address: str = "127.0.0.1:8001", *, credentials: grpc.ChannelCredentials | None = None
    ) -> None:
        self._channel = _connect(grpc, address, credentials)

    def model(
        self,
        name: str,
        *,
        version: int = 0,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        priority: int = 0,
    ) -> Model:
        """Version 0 is the highest ready one. With `outputs`, calls return a dict of only those.

        `timeout` is each call's deadline, in seconds. `priority` runs from 1, the most urgent, to
        9, and the default counts as 5.
        """
        return Model(self._channel, name, version, outputs, timeout, priority)

    def models(self, timeout: float | None = None) -> list[Any]:
        """The name, version and state of each model."""
        request = message("ListModelsRequest")()
        with _plain_errors():
            return list(method(self._channel, "ListModels")(request, timeout=timeout).models)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """A Client for asyncio. Create it inside the event loop."""

    def __init__(
        self, address: str = "127.0.0.1:8001", *, credentials: grpc.ChannelCredentials | None = None
    ) -> None:
        self._channel = _connect(grpc.aio, address, credentials)

    def model(
        self,
        name: str,
        *,
        version: int = 0,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        priority: int = 0,
    ) -> AsyncModel:
        """See Client.model."""
        return AsyncModel(self._channel, name, version, outputs, timeout, priority)

    async def models(self, timeout: float | None = None) -> list[Any]:
        """The name, version and state of each model."""
        request = message("ListModelsRequest")()
        with _plain_errors():
            response = await method(self._channel, "ListModels")(request, timeout=timeout)
        return list(response.models)

    async def close(self) -> None:
        await self._channel.close(None)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
