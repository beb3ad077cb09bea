"""Converts a model to ONNX, or times one in another engine. It needs `make build/engines`."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[list[Any]], Any]


def convert(case_name: str, path: Path) -> None:
    """Writes `path`, and the same in int8 beside it."""
    import torch
    from onnxruntime.quantization import quantize_dynamic

    from tests.models import pretrained
    from tests.models.case import eager

    model = eager(getattr(pretrained, case_name))
    args, kwargs = model.call(model.example_rows)
    shapes = model.dynamic_shapes
    torch.onnx.export(
        model, args, path, kwargs=kwargs, dynamic_shapes=shapes, external_data=False, verbose=False
    )
    if kwargs:
        quantize_dynamic(path, path.with_suffix(".int8"), op_types_to_quantize=["MatMul"])


def onnx_runtime(path: Path) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.read_bytes(), options)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def openvino(path: Path) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)[0]


def serve(run: Run) -> None:
    """Each line names seconds and an .npz of inputs. The answer has the median time and output."""
    for line in sys.stdin:
        seconds, file = json.loads(line)
        inputs = list(np.load(file).values())
        output, times = run(inputs), list[float]()
        while sum(times) < seconds:
            start = time.perf_counter()
            run(inputs)
            times.append(time.perf_counter() - start)
        print(json.dumps([statistics.median(times), output.tolist()]), flush=True)


def main() -> None:
    engines = {"onnxruntime": onnx_runtime, "openvino": openvino}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help=f"{' or '.join(engines)}, or else the model to convert")
    parser.add_argument("onnx", type=Path)
    options = parser.parse_args()
    if options.what in engines:
        serve(engines[options.what](options.onnx))
    else:
        convert(options.what, options.onnx)


if __name__ == "__main__":
    main()
