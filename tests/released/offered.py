"""Lists what a program may rely on. At a release, save the output as its offered.txt."""

import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2

import aotiserve
from tests.e2e.harness import Server, run
from tests.models.basic import Mlp
from tests.models.case import ROOT, package


def message_lines(scope, holder, messages):
    for enum in holder.enum_type:
        yield from (f"enum {scope}.{enum.name}.{v.name} = {v.number}" for v in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type)
            label = field.Label.Name(field.label)
            yield f"field {name}.{field.name} = {field.number} {label} {kind}"
        yield from message_lines(name, message, message.nested_type)


def protocol():
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto", f"-o{folder}/set"]
        subprocess.run([*protoc, *sorted(ROOT.glob("proto/**/*.proto"))], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "set").read_bytes()).file
    for file in files:
        yield from message_lines(file.package, file, file.message_type)
        for service in file.service:
            for rpc in service.method:
                types = f"{rpc.input_type} {rpc.output_type}" + " stream" * rpc.server_streaming
                yield f"rpc {file.package}.{service.name}/{rpc.name} {types}"


def flags():
    for command in ("serve", "inspect", "check"):
        names = re.findall(r"^\s+(?:-\w,\s*)?(--[\w-]+)", run(command, "--help").stdout, re.M)
        yield from (f"flag {command} {name}" for name in names)


def metrics():
    with Server(package(Mlp)) as server:
        text = server.metrics()
    yield from (f"metric {series}" for series in re.findall(r"^# TYPE (.+)", text, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        yield from (f"label {name} {label}" for label in re.findall(r'(\w+)="', labels))


def python_api():
    for name in aotiserve.__all__:
        offered = getattr(aotiserve, name)
        members = inspect.getmembers(offered, inspect.isfunction)
        functions = [(f"{name}.{key}", value) for key, value in members]
        for path, function in functions or [(name, offered)]:
            if "._" in path and not re.search(r"Client.__init__|__call__|enter__", path):
                continue
            for position, parameter in enumerate(inspect.signature(function).parameters.values()):
                place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
                optional = " optional" * (parameter.default is not parameter.empty)
                yield f"python {path} {place} {parameter.name}{optional}"


def chart_values(schema, path=()):
    for name, inner in schema.get("properties", {}).items():
        yield "value " + ".".join((*path, name))
        yield from chart_values(inner, (*path, name))


def offered():
    schema = json.loads((ROOT / "deploy/chart/values.schema.json").read_text())
    return {*protocol(), *flags(), *metrics(), *python_api(), *chart_values(schema)}


if __name__ == "__main__":
    print(*sorted(offered()), sep="\n")
