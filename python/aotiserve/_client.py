"""Calls served models as if they were local, blocking or with asyncio."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from string import punctuation
from typing import Any
from urllib.parse import quote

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


class _KeyedChannel:
    """Adds an API key to each call. gRPC's own call credentials would demand TLS."""

    def __init__(self, channel: Any, api_key: str) -> None:
        self._channel = channel
        self._header = ("authorization", f"Bearer {api_key.strip()}")
        self.close = channel.close

    def unary_unary(self, *args: Any, **kwargs: Any) -> Any:
        return functools.partial(self._call, self._channel.unary_unary(*args, **kwargs))

    def _call(self, rpc: Any, request: Any, metadata: Sequence[Any] = (), **options: Any) -> Any:
        return rpc(request, metadata=[*metadata, self._header], **options)


def _connect(
    api: Any, address: str, credentials: grpc.ChannelCredentials | None, api_key: str | None
) -> Any:
    if credentials is None:
        channel = api.insecure_channel(address, _OPTIONS)
    else:
        channel = api.secure_channel(address, credentials, _OPTIONS)
    return channel if api_key is None else _KeyedChannel(channel, api_key)


@dataclasses.dataclass
class _Handle:
    _channel: Any
    name: str
    version: int
    outputs: Sequence[str]
    timeout: float | None
    priority: int
    routing_key: str | None = None

    def __post_init__(self) -> None:
        self._metadata = (
            [("x-routing-key", quote(self.routing_key, punctuation + " "))]
            if self.routing_key
            else []
        )
        self._infer = method(self._channel, "Infer")

    def _get_signature(self) -> Any:
        request = message("GetSignatureRequest")(model=self.name, version=self.version)
        return method(self._channel, "GetSignature")(request, timeout=self.timeout)


class _Steps:
    """Makes and sends the requests of one sequence, blocking or not."""

    def __init__(self, model: _Handle, sequence_id: str | int | None) -> None:
        self._model = model
        # A number, since a model may take its id as an int64.
        self._id = str(secrets.randbits(63) or 1 if sequence_id is None else sequence_id)
        self.started = False

    def make(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        model = self._model
        call = Call(model.name, model.version, model.outputs, model.priority, args, kwargs)
        call.request.sequence_id = self._id
        call.request.sequence_start = not self.started
        return call

    def send(self, request: Any) -> Any:
        metadata = [
            ("sequence-id", quote(self._id)),
            *self._model._metadata,
        ]  # A proxy can route by it.
        return self._model._infer(request, timeout=self._model.timeout, metadata=metadata)

    def read(self, call: Call, response: Any) -> Any:
        if not self.started:  # The state is that version's, even once there is a higher one.
            self._model = dataclasses.replace(self._model, version=response.version)
        self.started = True
        return call.result(response)

    def end(self) -> Any:
        request = self.make((), {}).request
        request.sequence_end = True
        return self.send(request)


class Model(_Handle):
    """Call it as you would call forward. Threads may share it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._send(Call(self.name, self.version, self.outputs, self.priority, args, kwargs))

    def _send(self, call: Call) -> Any:
        with _plain_errors():
            return call.result(
                self._infer(call.request, timeout=self.timeout, metadata=self._metadata)
            )

    def signature(self) -> Any:
        """The model's GetSignatureResponse."""
        with _plain_errors():
            return self._get_signature()

    @contextlib.contextmanager
    def sequence(self, sequence_id: str | int | None = None) -> Iterator[Callable[..., Any]]:
        """For a model with state: `with model.sequence() as step: y = step(x)`.

        The server keeps the state from one step to the next, until the block ends. Take one step
        at a time. The default id is a random one.
        """
        steps = _Steps(self, sequence_id)

        def step(*args: Any, **kwargs: Any) -> Any:
            call = steps.make(args, kwargs)
            with _plain_errors():
                return steps.read(call, steps.send(call.request))

        try:
            yield step
        finally:
            if steps.started:
                with contextlib.suppress(grpc.RpcError):  # Then the sequence expires.
                    steps.end()


class AsyncModel(_Handle):
    """A Model whose calls are awaited."""

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self.name, self.version, self.outputs, self.priority, args, kwargs)
        with _plain_errors():
            return call.result(
                await self._infer(call.request, timeout=self.timeout, metadata=self._metadata)
            )

    async def signature(self) -> Any:
        """The model's GetSignatureResponse."""
        with _plain_errors():
            return await self._get_signature()

    @contextlib.asynccontextmanager
    async def sequence(
        self, sequence_id: str | int | None = None
    ) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        """See Model.sequence."""
        steps = _Steps(self, sequence_id)

        async def step(*args: Any, **kwargs: Any) -> Any:
            call = steps.make(args, kwargs)
            with _plain_errors():
                return steps.read(call, await steps.send(call.request))

        try:
            yield step
        finally:
            if steps.started:
                with contextlib.suppress(grpc.RpcError):  # Then the sequence expires.
                    await steps.end()


class Client:
    """A connection to one server. For TLS, pass `grpc.ssl_channel_credentials(...)`."""

    def __init__(
        self,
        address: str = "127.0.0.1:8001",
        *,
        credentials: grpc.ChannelCredentials | None = None,
        api_key: str | None = None,
    ) -> None:
        self._channel = _connect(grpc, address, credentials, api_key)

    def model(
        self,
        name: str,
        *,
        version: int = 0,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        priority: int = 0,
        routing_key: str | None = None,
    ) -> Model:
        """Version 0 leaves the choice to the server, which makes the same one for each call with
        the same `routing_key`. With `outputs`, calls return a dict of only those.

        `timeout` is each call's deadline, in seconds. `priority` runs from 1, the most urgent, to
        9, and the default counts as 5.
        """
        return Model(self._channel, name, version, outputs, timeout, priority, routing_key)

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
        self,
        address: str = "127.0.0.1:8001",
        *,
        credentials: grpc.ChannelCredentials | None = None,
        api_key: str | None = None,
    ) -> None:
        self._channel = _connect(grpc.aio, address, credentials, api_key)

    def model(
        self,
        name: str,
        *,
        version: int = 0,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        priority: int = 0,
        routing_key: str | None = None,
    ) -> AsyncModel:
        """See Client.model."""
        return AsyncModel(self._channel, name, version, outputs, timeout, priority, routing_key)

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
