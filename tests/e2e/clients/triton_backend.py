"""The model.py with which Triton's Python backend runs the model.pt2 beside it."""

import json
from pathlib import Path

import torch
import torch._inductor.codecache
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.loader = torch._inductor.aoti_load_package(Path(__file__).with_suffix(".pt2")).loader
        controls = config.get("sequence_batching", {}).get("control_input", [])
        self.inputs = [tensor["name"] for tensor in config["input"] + controls]
        self.outputs = [tensor["name"] for tensor in config["output"]]
        self.states = {} if controls else None

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        # Through DLPack, since this backend's own conversions garble numpy 2's arrays.
        given = (backend.get_input_tensor_by_name(request, name) for name in self.inputs)
        inputs = [torch.from_dlpack(tensor).clone() for tensor in given]
        if self.states is None:
            outputs = self.loader.run(inputs)
        else:  # This backend has no `state`, so the last input and output are kept here.
            sequence = request.correlation_id()
            if request.flags() & backend.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
                self.states[sequence] = torch.zeros_like(inputs[0])
            *outputs, self.states[sequence] = self.loader.run([*inputs, self.states[sequence]])
        named = zip(self.outputs, outputs, strict=True)
        return backend.InferenceResponse([backend.Tensor.from_dlpack(*pair) for pair in named])
