"""Checks that each folder includes only what docs/architecture.md allows it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# A folder may include itself and the layers before it. Folders of one layer may not include each
# other.
LAYERS = [
    ["config"],
    ["runtime/base"],
    ["runtime/telemetry"],
    ["runtime/telemetry/tracing"],
    ["runtime/tensor"],
    ["runtime/package"],
    ["runtime/signature"],
    ["runtime/request"],
    ["runtime/executor"],
    ["runtime/executor/torch", "runtime/executor/worker"],
    ["runtime/executor/python"],
    ["runtime/batching"],
    ["runtime/probing"],
    ["runtime/serving"],
    [f"runtime/serving/{kind}" for kind in ("compiled", "pipeline", "python", "sequence")],
    ["runtime/lifecycle", "runtime/tuning"],
    ["runtime/serving/exported"],
    ["config/triton"],
    ["server/api", "server/net"],
    ["server/grpc", "server/http"],
    ["server/http/routes"],
    ["server/cli"],
]
LAYER_OF = {folder: number for number, layer in enumerate(LAYERS) for folder in layer}

# Headers that only these folders may include.
CONFINED = {
    r"(torch|ATen|c10)/|cuda|runtime/executor/torch/": ["runtime/executor/torch"],
    r"grpc(pp)?/|.*\.grpc\.pb\.h": ["server/grpc"],
    r"google/protobuf/|.*\.pb\.h": ["server/grpc", "config/triton"],
    r"boost/asio": ["server/net"],
    r"opentelemetry/|runtime/telemetry/tracing/": ["runtime/telemetry/tracing"],
    r"runtime/batching/": [
        "runtime/batching",
        "runtime/probing",
        "runtime/serving/compiled",
        "runtime/serving/python",
    ],
}


def problems(file: Path) -> Iterator[str]:
    folder = str(file.parent.relative_to(ROOT))
    name = file.relative_to(ROOT)
    if folder not in LAYER_OF:
        yield f"{name}: add {folder} to LAYERS in scripts/check_includes.py"
        return
    for header in re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.MULTILINE):
        other = str(Path(header).parent)
        ours = header.startswith(("config/", "runtime/", "server/", "tests/", "bench/", "."))
        if ours and other != folder and LAYER_OF.get(other, len(LAYERS)) >= LAYER_OF[folder]:
            yield f"{name}: includes {header}, but {other} does not come before {folder}"
        for pattern, allowed in CONFINED.items():
            if re.match(pattern, header) and folder not in allowed:
                yield f"{name}: includes {header}, which is for {' and '.join(allowed)} alone"


def main() -> int:
    files = [
        file
        for top in ("config", "runtime", "server")
        for file in sorted((ROOT / top).rglob("*"))
        if file.suffix in (".h", ".cc")
    ]
    found = [problem for file in files for problem in problems(file)]
    print(*found, f"includes: {len(found)} problems in {len(files)} files", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
