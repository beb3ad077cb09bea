"""The model.py with which Triton's Python backend runs a package, behind its dynamic batcher."""

import gc
import json
from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]

from bench.peers.runner import Runner, groups


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        settings = {key: value["string_value"] for key, value in config["parameters"].items()}
        self._run = Runner(settings["package"], settings["device"])
        self._limit = config["max_batch_size"]
        self._names = [spec["name"] for spec in config["input"]]
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        # Through DLPack, since this backend's own conversions garble numpy 2's arrays.
        inputs = [
            [
                np.from_dlpack(backend.get_input_tensor_by_name(request, name))
                for name in self._names
            ]
            for request in requests
        ]
        responses: list[Any] = [None] * len(requests)
        for group in groups(inputs, self._limit):
            for i, (y,) in zip(group, self._run([inputs[i] for i in group]), strict=True):
                responses[i] = backend.InferenceResponse([backend.Tensor.from_dlpack("y", y)])
        return responses
