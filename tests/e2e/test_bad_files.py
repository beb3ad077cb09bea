"""A file that cannot be served gets one message with its name, the cause and the cure."""

import json
import zipfile

import pytest
import torch

from tests.e2e.harness import inspect, load_error, shapes
from tests.models.basic import Mlp
from tests.models.case import build, package

pytestmark = pytest.mark.sanitized


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my model.pt2"


def assert_refused(file, cause, cure):
    (line,) = load_error(file.parent, {"name": "m", "path": file.name}).splitlines()
    assert line.startswith(f"error: m: {file}: ")
    assert cause in line
    assert cure in line


def repack(file, suffix="", change=lambda data: data):
    """Copies the MLP's package, changing the entries that end in `suffix`. None drops one."""
    with zipfile.ZipFile(package(Mlp)) as source, zipfile.ZipFile(file, "w") as copy:
        for name in source.namelist():
            data = change(source.read(name)) if name.endswith(suffix) else source.read(name)
            if data is not None:
                copy.writestr(name, data)


def repack_for(file, **metadata):
    repack(file, "wrapper_metadata.json", lambda text: json.dumps(json.loads(text) | metadata))


@pytest.mark.parametrize(
    ("contents", "cause", "cure"),
    [
        (b"", "empty", "download it again"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS", "git lfs pull"),
        (b"<html>Sign in</html>", "neither a zip file nor a library", "aoti_compile_and_package"),
    ],
)
def test_not_an_archive(file, contents, cause, cure):
    file.write_bytes(contents)
    assert_refused(file, cause, cure)


def test_a_path_that_was_pasted_with_a_no_break_space(tmp_path):
    assert_refused(tmp_path / "model.pt2\u00a0", "No such file", "no-break space")


def test_cut_short(file):
    file.write_bytes(package(Mlp).read_bytes()[:100_000])
    assert_refused(file, "cut short or damaged", "download it again")


def test_one_flipped_bit_in_the_library(file):
    with zipfile.ZipFile(package(Mlp)) as archive:
        (library,) = (info for info in archive.infolist() if info.filename.endswith(".so"))
    data = bytearray(package(Mlp).read_bytes())
    data[library.header_offset + library.compress_size // 2] ^= 1
    file.write_bytes(data)
    assert_refused(file, "CRC error", "download it again")


def test_a_program_that_was_never_compiled(file):
    torch.export.save(build(Mlp).program("cpu"), file)
    assert_refused(file, "torch.export.save", "aoti_compile_and_package")


def test_torchscript(file):
    with zipfile.ZipFile(file, "w") as archive:  # The pinned torch can no longer write one.
        for name in ("data.pkl", "code/__torch__.py", "constants.pkl", "version"):
            archive.writestr(f"model/{name}", "")
    assert_refused(file, "TorchScript", "aoti_compile_and_package")


def test_a_checkpoint(file):
    torch.save(build(Mlp).state_dict(), file)
    assert_refused(file, "torch.save", "aoti_compile_and_package")


def test_no_library(file):
    repack(file, ".so", lambda data: None)
    assert_refused(file, "no compiled library", "package_cpp_only")


def test_an_entry_that_leaves_its_folder(file):
    repack(file)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("m/data/aotinductor/model/../stray", "")
    assert_refused(file, "points outside the archive", "export the model again")


def test_too_many_entries(file):
    with zipfile.ZipFile(file, "w") as archive:
        for i in range(100_001):
            archive.writestr(str(i), "")
    assert_refused(file, "the limit is 100000", "fewer models")


def test_too_large_once_unpacked(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("weights", "")
        archive.getinfo("weights").file_size = 1 << 40
    assert_refused(file, "the limit of 256 GiB", "fewer models")


def test_another_processor(file):
    repack_for(file, AOTI_MACHINE="aarch64")
    assert_refused(file, '"aarch64"', "export it on a machine like this one")


def test_vector_instructions_that_this_cpu_lacks(file):
    repack_for(file, AOTI_CPU_ISA="SVE256")
    assert_refused(file, '"SVE256"', "export it on the kind of machine that serves it")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_still_shows_its_inputs(file):
    repack_for(file, AOTI_DEVICE_KEY="cuda")
    assert_refused(file, "it needs a CUDA GPU", "export the model on the CPU")
    report = inspect(file)
    assert shapes(report["inputs"]) == [("input_0", "batch, 500")]
    assert (report["outputs"], report["devices"]) == (None, ["cuda:0"])


def test_a_newer_archive(file):
    repack(file, "archive_version", lambda data: b"1")
    assert_refused(file, "a newer torch", "upgrade aotiserve")


def test_a_library_that_calls_a_newer_torch(file):
    repack(
        file,
        ".so",
        lambda data: data.replace(b"aoti_torch_empty_strided", b"aoti_torch_newer_strided"),
    )
    assert_refused(file, "a newer torch", "upgrade aotiserve")


def test_metadata_from_a_newer_export_helper(file):
    repack_for(file, aotiserve='{"format": 2}')
    assert_refused(file, "a newer aotiserve.export", "upgrade the server")


def test_a_package_that_was_zipped_again_with_compression_loads(file):
    with (
        zipfile.ZipFile(package(Mlp)) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    assert inspect(file)["batching"]["merges"]
