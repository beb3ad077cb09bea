"""`aotiserve export` and `hf:`, with tiny models and no network. It compiles two packages."""

import base64
import fcntl
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import transformers
from sentence_transformers import SentenceTransformer

from aotiserve._hub import cache, command, machine
from aotiserve._hub.source import Source
from tests import stand_in
from tests.e2e import hub_models as tiny
from tests.e2e.harness import Server, run, wait_until, write_manifest
from tests.e2e.hub_models import TEXTS, strings
from tests.e2e.local_hub import COMMIT, LocalHub

H100 = machine.Gpu("H100", 90, 13000)
WITH_PACKAGE = {"PYTHONPATH": str(Path(cache.__file__).parents[2])}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """After two first starts at once, of which `server` is still up."""
    hub = LocalHub(tmp_path_factory.mktemp("hub"))
    # Past 4096 tokens, a float32 sum would narrow the bounds of the compiled length.
    hub.files = tiny.embedder(hub.folder_for("acme/tiny"), include_prompt=False, length=4200)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: hub.serve("hf:acme/tiny", env=NO_GPU), range(2))
    with first as hub.server:
        with second:
            hub.logs = first.log + second.log
        yield hub


def refusal(capsys, model, out, *flags):
    assert command.main([str(model), str(out), "--device=cpu", *flags]) == 1
    assert not out.exists()
    return capsys.readouterr().err


def test_two_starts_at_once_share_one_export(hub):
    assert hub.logs.count("Compiling") == 1
    assert "GPU" not in hub.logs
    (folder,) = hub.exports()
    assert f"acme/tiny at commit {COMMIT}" in (folder / "manifest.yaml").read_text()


def test_a_later_start_exports_nothing_and_imports_no_torch(hub):
    with hub.serve("hf:acme/tiny", "--device=cpu", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        log = server.log
    assert "aotiserve._hub.source" in log
    assert not re.search(r"Exporting| (torch|transformers)\n", log)


def test_it_passes_its_known_answers(hub):
    assert "known answers: 2 of 2 pass (alone, merged, padded)" in hub.server.log


def test_check_prints_a_report(hub):
    done = hub.run("check", "hf:acme/tiny", env=NO_GPU)
    assert done.returncode == 0, done.stderr
    report = dict(re.findall(r"(.+?): +(.+)", done.stdout))
    assert (report["dtype"], report["driver"], report["CUDA graphs"]) == (
        "float32",
        "not used",
        "none",
    )
    assert report["device"].startswith("CPU")
    assert report["known answers"].startswith("2 of 2 pass")
    assert re.match(r"[\d,]+ tokens a second, which is [\d.]+ times eager", report["speed"])


def test_its_steps_are_private_but_have_metrics(hub):
    assert list(hub.server.listed()) == [("tiny", 1)]
    assert hub.server.fetch("/v2/models/tiny-model")[0] == 404
    assert hub.server.metric("model_ready", "tiny-model") == 1


def test_it_gives_its_facts_and_its_tokens(hub):
    facts = hub.server.fetch("/models/tiny/info")[1]
    assert (facts["model_id"], facts["model_sha"], facts["max_input_length"]) == (
        "acme/tiny",
        COMMIT,
        4200,
    )
    (tokens,) = hub.server.fetch("/tokenize", {"inputs": "the ferry"})[1]
    assert [token["id"] for token in tokens] == [2, 5, 6, 3]


def test_inspect_and_tune_find_its_package(hub):
    done = hub.run("inspect", "hf:acme/tiny", "--json", env=NO_GPU)
    assert json.loads(done.stdout)["dims"][1]["bounds"][1] == 4200, done.stderr
    done = hub.run("tune", hub.exports()[0], "--time=20ms")
    assert "Set these in the manifest entry of tiny:" in done.stdout, done.stderr


def test_ready_models_serve_while_another_waits_to_export_and_a_stop_ends_that(hub, tmp_path):
    entries = [
        {"name": "short", "path": "hf:acme/tiny", "export": {"max_length": 9}},
        {"name": "mine", "path": "hf:acme/tiny", "version": 3},
    ]
    with (hub.home / "aotiserve/hub/.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = hub.serve(write_manifest(tmp_path, *entries), env=NO_GPU)
        server.wait_for_log("short: . Waiting for another export")
        wait_until(lambda: server.listed() == {("short", 1): "LOADING", ("mine", 3): "READY"})
        assert server.fetch("/models/mine/embed", {"inputs": "a"})[0] == 200
        assert server.fetch("/embed", {"inputs": "a"})[0] == 503
        workers = server.workers()
        assert server.stop() == 0
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in workers))


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"export": {"max_lenght": 9}}, "`export` has no option max_lenght"),
        ({"export": {"dtype": "float8"}}, "invalid choice: 'float8'"),
        ({"path": "hf:acme/absent"}, "cannot download acme/absent"),
    ],
)
def test_a_bad_entry_is_explained(hub, tmp_path, settings, error):
    manifest = write_manifest(tmp_path, {"name": "m", "path": "hf:acme/tiny"} | settings)
    done = hub.run("check", manifest, env=NO_GPU)
    assert (done.returncode, error in done.stderr) == (1, True), done.stderr


def test_a_python_that_cannot_export_is_named():
    done = run("check", "hf:acme/tiny", "--python=false")
    assert 'it needs `pip install "aotiserve[hub]"` (Python is "false"' in done.stderr


def test_a_gpu_that_is_asked_for_and_missing_fails(hub):
    for command_name in ("serve", "check"):
        done = hub.run(command_name, "hf:acme/tiny", "--device", "cuda", env=NO_GPU)
        assert (done.returncode, done.stdout) == (1, "")
        assert "the GPU cannot be used, since CUDA_VISIBLE_DEVICES hides" in done.stderr


@stand_in.only
@pytest.mark.parametrize(
    ("machine_has", "reason"),
    [
        ({"capability": 61}, "the Stand-in GPU (sm_61) is too old"),
        ({"driver": 12040}, "its driver runs CUDA 12, and this torch needs CUDA 13"),
    ],
)
def test_a_gpu_that_is_too_old_gives_way_to_the_cpu(hub, machine_has, reason):
    with hub.serve("hf:acme/tiny", env=stand_in.driver_only(**machine_has)) as server:
        assert f"tiny: | Using the CPU and not the GPU, since {reason}" in server.log
        assert "1 instance on cpu" in server.log


@stand_in.only
def test_a_model_that_does_not_load_on_the_gpu_is_served_on_the_cpu(hub, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(hub.home))
    folder = cache._folder_of(Source.parse("hf:acme/tiny"), machine.Gpu("", 90, 0))
    folder.mkdir()
    write_manifest(folder, {"name": "tiny", "path": "it's $(gone)/model.pt2"})
    env = stand_in.driver_only()
    try:
        with hub.serve("hf:acme/tiny", env=env) as server:
            (line,) = (line for line in server.log.splitlines() if "gone" in line)
            assert "Using the CPU and not the GPU, since the model does not load" in line
            assert "it's $(gone)/model.pt2" in line
            assert server.fetch("/v1/embeddings", {"model": "tiny", "input": "a"})[0] == 200
        ports = ["--grpc-port=0", "--metrics-port=0"]
        assert hub.run("serve", "hf:acme/tiny", "--device=cuda", *ports, env=env).returncode == 1
    finally:
        shutil.rmtree(folder)


def test_openai_s_client_gets_the_embeddings_of_sentence_transformers(hub):
    library, server = SentenceTransformer(str(hub.files), device="cpu"), hub.server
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
        assert "image 1 is not a JPEG, PNG, " in reply["error"]


def test_whatever_makes_a_package_stale_changes_its_folder(monkeypatch):
    def folder(text="hf:acme/tiny", gpu=None):
        return cache._folder_of(Source.parse(text), gpu)

    folders = [folder(), folder("hf:acme/tiny@v2"), folder("hf:other/tiny"), folder(gpu=H100)]
    monkeypatch.setattr(machine, "cpu_features", lambda: ["sse2"])
    assert folder(gpu=H100) == folders[-1]  # Its host code runs on any CPU.
    folders.append(folder())
    monkeypatch.setattr(machine, "torch_build", lambda: "2.0")
    folders.append(cache._folder_of(Source.parse("hf:acme/tiny"), None, ["--max-length=9"]))
    assert len({*folders, folder()}) == 7
    assert folder("hf:acme/tiny@../../x").parent == folder().parent


@pytest.mark.parametrize("older", ["main-0123456789ab", "main@{hardware}-0123456789ab"])
def test_an_export_after_an_upgrade_keeps_the_commit_and_replaces_the_old_one(
    tmp_path, monkeypatch, older
):
    def write(folder, commit):
        folder.mkdir(parents=True)
        (folder / "manifest.yaml").write_text(f"# Written\n# From acme/tiny at commit {commit}.\n")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "_export", lambda source, folder, *_: write(folder, source.revision))
    new = cache._folder_of(Source.parse("hf:acme/tiny"), gpu=None)
    others = ["main@ffffffffffff-0123456789ab", "main-2-0123456789ab"]
    for name in [*others, older.format(hardware=new.name[5:17])]:
        write(new.with_name(name), "beef" if name == others[1] else "c0ffee")
    found = cache.resolve("hf:acme/tiny", ["--device=cpu"])["folder"]
    assert "at commit c0ffee." in Path(found, "manifest.yaml").read_text()
    assert {folder.name for folder in new.parent.glob("main*")} == {new.name, *others}


@pytest.mark.parametrize("argument", ["hf:", "hf:../tiny", "hf:a/b/c"])
def test_an_argument_that_is_no_hub_id_is_refused(argument):
    assert "is not a hub id" in run("check", argument, env=os.environ | WITH_PACKAGE).stderr


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "it is a BertForPreTraining, which is for none of the tasks"),
        (["--task=text-classification"], "its files have no weights for classifier.bias"),
        (["--task=rerank"], "it is no reranker"),
        (["--task=embedding", "--max-length=41"], "--max-length must be from 8 to 40"),
        (["--revision=v2"], "is a folder, so it has no revisions"),
    ],
)
def test_a_model_that_cannot_do_the_task_is_refused(tmp_path, capsys, flags, error):
    model = tiny.bert(tmp_path / "model", transformers.BertForPreTraining)
    assert error in refusal(capsys, model, tmp_path / "out", *flags)


def test_a_model_that_generates_is_sent_to_vllm(tmp_path, capsys):
    assert "vLLM" in refusal(capsys, tiny.decoder(tmp_path / "model"), tmp_path / "out")


@pytest.mark.parametrize("named_in", ["config.json", "modules.json"])
def test_a_model_s_own_code_runs_only_when_asked(tmp_path, capsys, monkeypatch, named_in):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    model = tiny.embedder(tmp_path / "model")
    (model / "own.py").write_text("raise RuntimeError('the code ran')")
    if named_in == "config.json":
        # The library would take its own BERT in silence.
        tiny.edit_json(model / named_in, auto_map={"AutoConfig": "own.Config"})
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


@pytest.mark.parametrize(
    ("lacking", "advice"),
    [
        ("sysconfig.get_path", "Python.h is missing; run `apt install python3."),
        ("aotiserve._export.toolkit.cuda_home", 'run `pip install "cuda-toolkit[cccl,crt]"`'),
    ],
)
def test_what_a_gpu_needs_is_named_before_any_download(
    tmp_path, capsys, monkeypatch, lacking, advice
):
    monkeypatch.setattr(machine, "_first_gpu", lambda: H100)
    monkeypatch.setattr(lacking, lambda _: "")
    error = refusal(capsys, "acme/never-fetched", tmp_path / "out", "--device=cuda")
    assert advice in error
    assert "Fetching" not in error


def test_an_export_for_any_cpu_is_found_again_on_another(monkeypatch):
    def folders():
        source = Source.parse("hf:acme/tiny")
        return [cache._folder_of(source, None, flags) for flags in (["--cpu=x86-64-v3"], [])]

    portable, native = folders()
    monkeypatch.setattr(machine, "cpu_features", lambda: ["avx2"])
    assert folders()[0] == portable
    assert folders()[1] != native


def test_an_export_for_any_cpu_is_not_for_a_gpu(tmp_path, capsys):
    flags = "--cpu=x86-64-v3", "--device=cuda"
    assert "takes no other --device" in refusal(capsys, "acme/never", tmp_path / "out", *flags)


def test_bfloat16_is_refused_on_a_cpu_without_its_instructions(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(machine, "cpu_features", lambda: ["avx2"])
    error = refusal(capsys, "acme/never-fetched", tmp_path / "out", "--dtype=bfloat16")
    assert "this CPU has no instructions for bfloat16" in error
