"""`aotiserve export` and `hf:`, with tiny models and no network. It compiles two packages."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openai
import pytest
import transformers
from sentence_transformers import SentenceTransformer

from aotiserve._hub import cache, command, machine
from aotiserve._hub.source import Source
from tests.e2e import hub_models as tiny
from tests.e2e.harness import Server
from tests.e2e.hub_models import TEXTS, strings
from tests.models.case import ROOT

COMMIT = "c0ffee" + "0" * 34
RESOLVE = """if True:
    import sys
    from aotiserve._hub.cache import resolve
    print(*resolve(sys.argv[1:]), sep="\\n")
    assert {"torch", "transformers", "huggingface_hub"}.isdisjoint(sys.modules)
"""


class Hub:
    """A download cache that already holds the model acme/tiny."""

    def __init__(self, home):
        self.home = home
        repository = home / "downloads/models--acme--tiny"
        # Past 4096 tokens, a float32 sum would narrow the bounds of the compiled length.
        self.files = tiny.embedder(
            repository / "snapshots" / COMMIT, include_prompt=False, length=4200
        )
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(COMMIT)

    def start(self, *argv):
        env = os.environ | {
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_CACHE": str(self.home / "downloads"),
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": str(ROOT / "build/python"),
            "XDG_CACHE_HOME": str(self.home),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", RESOLVE, *argv], env=env, **pipes)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """After two starts at once."""
    hub = Hub(tmp_path_factory.mktemp("hub"))
    starts = [hub.start("serve", "hf:acme/tiny", "--watch") for _ in range(2)]
    hub.outputs, hub.logs = zip(*(start.communicate() for start in starts), strict=True)
    assert [start.returncode for start in starts] == [0, 0], hub.logs
    hub.manifest = Path(hub.outputs[0].splitlines()[1])
    return hub


def refusal(capsys, model, out, *flags):
    assert command.main([str(model), str(out), "--device=cpu", *flags]) == 1
    assert not out.exists()
    return capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.compiles
def test_two_starts_at_once_share_one_export(hub):
    assert hub.outputs == (f"serve\n{hub.manifest}\n--watch\n",) * 2
    assert "".join(hub.logs).count("Compiling") == 1
    assert f"acme/tiny at commit {COMMIT}" in hub.manifest.read_text()


@pytest.mark.slow
@pytest.mark.compiles
def test_a_later_start_exports_nothing(hub):
    assert hub.start("hf:acme/tiny").communicate() == (f"{hub.manifest}\n", "")


@pytest.mark.slow
@pytest.mark.compiles
def test_openai_s_client_gets_the_embeddings_of_sentence_transformers(hub):
    library = SentenceTransformer(str(hub.files), device="cpu")
    with Server(hub.manifest) as server:
        client = openai.OpenAI(base_url=f"{server.http_url}/v1", api_key="unused", max_retries=0)

        def embed(texts, **options):
            reply = client.embeddings.create(model="acme/tiny", input=texts, extra_body=options)
            return [each.embedding for each in reply.data]

        assert [model.id for model in client.models.list()] == ["tiny"]
        for prompt in ({}, {"prompt_name": "query"}):
            wanted = library.encode(TEXTS, batch_size=1, **prompt)
            np.testing.assert_allclose(embed(TEXTS, **prompt), wanted, atol=1e-4)
        many = [f"{number} " * (number % 7) for number in range(2048)]
        np.testing.assert_allclose(embed(many), library.encode(many), atol=1e-4)
        np.testing.assert_allclose(embed([[2, 5, 6, 3]]), embed("the ferry"), atol=1e-6)
        with pytest.raises(openai.BadRequestError, match="has no prompt named"):
            embed("a", prompt_name="question")
        over_grpc = server.model("tiny")(text=strings(TEXTS))["embedding"]
        np.testing.assert_allclose(over_grpc, embed(TEXTS), atol=1e-5)


@pytest.mark.slow
@pytest.mark.compiles
def test_an_exported_folder_labels_images(tmp_path):
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 37}, crop_size=32)
    model = tiny.vit(tmp_path / "my model: 2", processor)
    assert command.main([str(model), str(tmp_path / "out"), "--device=cpu"]) == 0

    files = tiny.variants(tiny.noise(75, 50))
    urls = [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files]
    pipeline = transformers.pipeline("image-classification", str(model), image_processor=processor)
    labels, scores = tiny.pipeline_scores(pipeline, urls)
    with Server(tmp_path / "out") as server:
        got = server.model(model.name)(image=strings(files))
        assert list(got["label"]) == labels
        np.testing.assert_allclose(tiny.descending(got["scores"]), scores, atol=1e-4)

        def post(*images):
            tensor = {"name": "image", "datatype": "BYTES", "shape": [len(images)], "data": images}
            return server.fetch("/v2/models/my%20model%3A%202/infer", {"inputs": [tensor]})

        assert {o["name"]: o["data"] for o in post(*urls)[1]["outputs"]}["label"] == labels
        status, reply = post(urls[0], "no image")
        assert status == 400
        assert "image 1 is not a JPEG or PNG file" in reply["error"]


def test_whatever_makes_a_package_stale_changes_its_folder(monkeypatch):
    def folder(text="hf:acme/tiny", gpu=None):
        return cache._folder_of(Source.parse(text), gpu)

    folders = [folder(), folder("hf:acme/tiny@v2"), folder("hf:other/tiny"), folder(gpu="sm_90")]
    monkeypatch.setattr(machine, "cpu_features", lambda: ["sse2"])
    folders.append(folder())
    monkeypatch.setattr(machine, "torch_build", lambda: "2.0")
    assert len({*folders, folder()}) == 6
    assert folder("hf:acme/tiny@../../x").parent == folder().parent


@pytest.mark.parametrize("argument", ["hf:", "hf:../tiny", "hf:a/b/c"])
def test_an_argument_that_is_no_hub_id_is_refused(argument):
    with pytest.raises(SystemExit, match="is not a hub id"):
        cache.resolve(["serve", argument])


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "it is a BertForMaskedLM, which is for none of the tasks"),
        (["--task=text-classification"], "it was not trained to classify"),
        (["--task=rerank"], "it is no reranker"),
        (["--task=embedding", "--max-length=41"], "--max-length must be from 8 to 40"),
        (["--revision=v2"], "is a folder, so it has no revisions"),
    ],
)
def test_a_model_that_cannot_do_the_task_is_refused(tmp_path, capsys, flags, error):
    model = tiny.bert(tmp_path / "model", transformers.BertForMaskedLM)
    assert error in refusal(capsys, model, tmp_path / "out", *flags)


@pytest.mark.parametrize("named_in", ["config.json", "modules.json"])
def test_a_model_s_own_code_runs_only_when_asked(tmp_path, capsys, monkeypatch, named_in):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    model = tiny.embedder(tmp_path / "model")
    (model / "own.py").write_text("raise RuntimeError('the code ran')")
    if named_in == "config.json":
        tiny.edit_json(model / named_in, model_type="own", auto_map={"AutoConfig": "own.Config"})
    else:
        (model / named_in).write_text('[{"idx": 0, "name": "0", "path": "", "type": "own.Own"}]')
    assert "with --trust-remote-code" in refusal(capsys, model, tmp_path / "out")
    assert "the code ran" in refusal(capsys, model, tmp_path / "out", "--trust-remote-code")


def test_an_export_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "manifest.yaml").write_text("mine")
    assert command.main([str(tmp_path), str(tmp_path), "--device=cpu"]) == 1
    assert "is not an empty folder" in capsys.readouterr().err
    assert (tmp_path / "manifest.yaml").read_text() == "mine"


def test_a_missing_library_or_compiler_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no-such-compiler is not installed" in refusal(capsys, tmp_path, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    advice = 'lacks tokenizers; run: pip install "aotiserve[hub]"'
    assert advice in refusal(capsys, tmp_path, tmp_path / "out")
