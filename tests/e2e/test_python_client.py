"""The pip package's clients."""

import asyncio
import os
import subprocess
import sys

import grpc
import numpy as np
import pytest
import torch

import aotiserve
from aotiserve._call import Call
from aotiserve._messages import message
from tests.e2e.harness import assert_same, entry
from tests.models.basic import Mlp
from tests.models.case import ROOT, eager, expected
from tests.models.signatures import Derived, Nested


def models():
    return [entry(Mlp), entry(Derived), entry(Nested)]


def python(*arguments):
    env = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    return subprocess.check_output([sys.executable, *arguments], env=env, text=True)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_numpy_arrays_in_give_numpy_arrays_out(server, layout):
    call = eager(Mlp).call(3)
    result = server.model(Mlp)(layout(call.args[0].numpy()))
    assert result.flags.writeable
    assert_same(torch.from_numpy(result), expected(Mlp, call))


def test_a_constant_is_refused_since_the_server_would_ignore_it(server):
    with pytest.raises(TypeError, match="input_1 is of type int"):
        server.model(Nested)(None, 5)


def echoed(value, **changes):
    """The result of a call whose reply is its own input, with `changes` to that tensor's fields."""
    call = Call("model", 0, ["x"], 0, (), {"x": value})
    (sent,) = call.request.inputs
    fields = {"name": "x", "dtype": sent.dtype, "shape": sent.shape, "data": sent.data} | changes
    return call.result(message("InferResponse")(outputs=[fields]))["x"]


def test_a_bfloat16_reply_to_numpy_arrays_is_widened_exactly():
    bits = np.arange(2**16, dtype="<u2").reshape(256, 256)
    result = echoed(bits, dtype="bfloat16")
    wanted = torch.from_numpy(bits).view(torch.bfloat16).float().numpy()
    assert (result.dtype, result.flags.writeable) == (np.float32, True)
    np.testing.assert_array_equal(result, wanted)
    assert isinstance(echoed(np.uint16(0x3F80), dtype="bfloat16"), np.ndarray)


@pytest.mark.parametrize("shape", [(), (2, 3), (0,), (2, 0)])
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_and_empty_tensors_survive_the_trip(dtype, shape):
    array = np.full(shape, np.iinfo(dtype).max - 1, dtype)
    np.testing.assert_array_equal(echoed(array), array, strict=True)
    np.testing.assert_array_equal(echoed(torch.from_numpy(array)).numpy(), array, strict=True)


def test_an_empty_bfloat16_tensor_survives_the_trip():
    result = echoed(torch.empty(2, 0, dtype=torch.bfloat16))
    assert (result.shape, result.dtype) == ((2, 0), torch.bfloat16)


def test_text_survives_the_trip_in_any_container():
    words = [["größe", ""], ["a\0", "b"]]
    for value in (words, np.array(words, object), np.array(words, np.dtypes.StringDType())):
        assert echoed(value).tolist() == words
    assert echoed("one")[()] == "one"
    assert echoed([b"\xff\0", "ü"]).tolist() == [b"\xff\0", "ü".encode()]
    sent = Call("model", 0, (), 0, [["ab"]], {}).request.inputs[0]
    assert (sent.dtype, sent.shape, sent.data) == ("string", [1], b"\2\0\0\0ab")
    with pytest.raises(TypeError, match="in lists of equal length"):
        echoed([["a"], ["b", "c"]])


def test_a_list_of_numbers_is_refused_with_what_to_write():
    with pytest.raises(TypeError, match=r"^x\.ids is a list of numbers.*np\.array\(.*dtype="):
        echoed({"ids": [[1, 2]]})


def test_asyncio_calls_run_together(server):
    calls = [eager(Mlp).call(2) for _ in range(10)]

    async def main():
        async with aotiserve.AsyncClient(server.address) as client:
            assert len(await client.models()) == 3
            model = client.model("Mlp")
            assert (await model.signature()).max_batch_size == 64
            with pytest.raises(aotiserve.Error) as error:
                await client.model("nothing")()
            assert error.value.code == grpc.StatusCode.NOT_FOUND
            return await asyncio.gather(*(model(*call.args) for call in calls))

    for call, result in zip(calls, asyncio.run(main()), strict=True):
        assert_same(result, expected(Mlp, call))


def test_a_timeout_is_the_deadline(server):
    model = server.client.model("Mlp", timeout=-1)
    with pytest.raises(aotiserve.Error, match="DEADLINE_EXCEEDED"):
        model(torch.ones(1, 500))


def test_the_client_does_not_import_torch():
    assert python("-c", "import aotiserve, sys; print('torch' in sys.modules)") == "False\n"


def test_the_command_that_make_run_prints_calls_every_model(server):
    printed = python(ROOT / "examples/first_call.py", server.address)
    assert "Mlp(input_0=ones[1, 500]) =\ntensor(" in printed
    assert "Derived(input_0=ones[1, 4], input_1=ones[1, 1], input_2=ones[1, 2]," in printed
