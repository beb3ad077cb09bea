"""The messages of aotiserve.v1.Inference."""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A pool of our own, so that a program may also import stubs generated from the same file.
_POOL: Any = descriptor_pool.DescriptorPool()
_FILES = resources.files("aotiserve").joinpath("inference.binpb").read_bytes()
_POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(_FILES).file[0])


def message(name: str) -> Any:
    """The class of a message, such as "InferRequest"."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"aotiserve.v1.{name}"))


def method(channel: Any, name: str) -> Any:
    """A callable for an RPC, such as "Infer", on a blocking or an asyncio channel."""
    return channel.unary_unary(
        f"/aotiserve.v1.Inference/{name}",
        request_serializer=message(f"{name}Request").SerializeToString,
        response_deserializer=message(f"{name}Response").FromString,
    )
