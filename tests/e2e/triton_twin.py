"""A real Triton and aotiserve, with the same models under the same configs."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

from bench.peers import triton_wheel
from tests.e2e.harness import PATIENCE, Server, wait_until
from tests.models.basic import Mlp
from tests.models.case import ROOT, package
from tests.models.sequences import Controlled
from tests.models.signatures import Typed

WHEEL = ROOT / "build/triton"
INTEGERS = [f"{kind}{bits}" for kind in ("UINT", "INT") for bits in (8, 16, 32, 64)]
DATATYPES = ["BOOL", *INTEGERS, "FP32", "FP64"]  # Of the inputs of Typed.
LABELS = [f"class {i}" for i in range(100)]  # The last 28 classes have none.

MLP = """
max_batch_size: 8
dynamic_batching {}
input { name: "x" data_type: TYPE_FP32 dims: [500] }
output { name: "y" data_type: TYPE_FP32 dims: [128] label_filename: "labels.txt" }
"""
TYPED = "\n".join(
    f'{role} {{ name: "{role}__{i}" data_type: TYPE_{datatype} dims: [2] }}'
    for role in ("input", "output")
    for i, datatype in enumerate(DATATYPES)
)
SUM = """
max_batch_size: 8
input { name: "x__0" data_type: TYPE_FP32 dims: [2] }
output [{ name: "sum__0" data_type: TYPE_FP32 dims: [2] },
        { name: "controls__1" data_type: TYPE_INT64 dims: [4] }]
sequence_batching {
  max_sequence_idle_microseconds: 600000000
  oldest { max_candidate_sequences: 64 }
  control_input [
    { name: "start__1" control { kind: CONTROL_SEQUENCE_START int32_false_true: [5, 6] } },
    { name: "end__2" control { kind: CONTROL_SEQUENCE_END bool_false_true: [false, true] } },
    { name: "ready__3" control { kind: CONTROL_SEQUENCE_READY fp32_false_true: [0, 9] } },
    { name: "id__4" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT64 } }]
  # STATE
}
"""
STATE = 'state { input_name: "total__5" output_name: "total__2" data_type: TYPE_FP32 dims: [2] }'
MODELS = {"mlp": (Mlp, MLP), "typed": (Typed, TYPED), "sum": (Controlled, SUM)}


def repository(folder, for_triton):
    for name, (case, config) in MODELS.items():
        (version := folder / name / "1").mkdir(parents=True)
        (version / "model.pt2").symlink_to(package(case))
        if for_triton:
            shutil.copy(Path(__file__).parent / "clients/triton_backend.py", version / "model.py")
            config += '\nbackend: "python" instance_group { kind: KIND_CPU }'
        else:
            config = config.replace("# STATE", STATE)
        (folder / name / "config.pbtxt").write_text(config)
    (folder / "mlp/labels.txt").write_text("\n".join(LABELS) + "\n")
    return folder


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def real_triton(models, log):
    """Gives its HTTP address."""
    assert WHEEL.exists(), "run `make build/triton` first"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = triton_wheel.command(WHEEL, models, grpc_port=0, http_port=port)
    command.append("--disable-auto-complete-config")  # It would import torch twice for each model.
    env = os.environ | triton_wheel.environment(ROOT)
    env["LD_PRELOAD"] = str(ROOT / "build/tools/lib/libstdc++.so.6")  # As the packages were built.
    with log.open("w") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as run:
        try:
            wait_until(lambda: is_open(port) or run.poll() is not None)
            assert run.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}"
        finally:
            run.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(PATIENCE)
            run.kill()


@contextlib.contextmanager
def both_servers(folder):
    """Gives our HTTP address, then Triton's."""
    with (
        Server(repository(folder / "ours", for_triton=False)) as ours,
        real_triton(repository(folder / "triton", for_triton=True), folder / "log") as triton,
    ):
        yield ours.http_address, triton
