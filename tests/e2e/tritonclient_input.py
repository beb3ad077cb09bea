"""Apart from the harness, which the GPU tests use where there is no tritonclient."""

from tritonclient.grpc import InferInput


def floats(name, tensor):
    return InferInput(name, list(tensor.shape), "FP32").set_data_from_numpy(tensor.numpy())
