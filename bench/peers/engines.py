"""Runs a torch model in ONNX Runtime and OpenVINO, in this process, on all cores.

It needs `make build/engines`.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import nncf
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic

Inputs = list[Any]  # Arrays, in the order of the model's arguments.
Run = Callable[[Inputs], Any]


def convert(model: torch.nn.Module, example: Sequence[torch.Tensor], dims: Any, onnx: Path) -> None:
    if not onnx.exists():
        shapes = (dims,) * len(example)
        torch.onnx.export(model.eval(), tuple(example), onnx, dynamic_shapes=shapes, verbose=False)


def engines(
    onnx: Path, precision: str, samples: Sequence[Inputs] = ()
) -> Iterator[tuple[str, Run]]:
    """Each that has the precision. For int8, each is quantised as its makers advise."""
    if precision != "int8":
        if precision == "float32":
            yield "ONNX Runtime", _onnx_runtime(onnx)
        yield "OpenVINO", _openvino(onnx, "f32" if precision == "float32" else "bf16")
        return
    dynamic, static = onnx.with_suffix(".int8.onnx"), onnx.with_suffix(".int8.xml")
    if not static.exists():
        quantize_dynamic(onnx, dynamic, op_types_to_quantize=["MatMul"], per_channel=True)
        model = openvino.Core().read_model(onnx)
        model = nncf.quantize(model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(model, static, compress_to_fp16=False)
    yield "ONNX Runtime", _onnx_runtime(dynamic)
    yield "OpenVINO", _openvino(static, "f32")


def _onnx_runtime(file: Path) -> Run:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Its threads would go on spinning in the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def _openvino(file: Path, precision: str) -> Run:
    model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    request = model.create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)[0]
