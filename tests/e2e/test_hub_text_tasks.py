"""Each task for text, with tiny models that are not compiled, against its library."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import (
    CrossEncoder,
    MultiVectorEncoder,
    SentenceTransformer,
    SparseEncoder,
)

from aotiserve._hub.files import Files
from aotiserve._hub.tasks import TASKS, module_of
from aotiserve._hub.tasks.question_answering import _of_words
from tests.e2e import hub_models as tiny
from tests.e2e.hub_models import TEXTS
from tests.e2e.uncompiled import Uncompiled, assert_close, assert_same_entries

SHORT = "🙂 The ferry, Ada's naïve café."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """model(task) gives a tiny one, with its files in `folder`."""
    made = {}

    def get(task):
        if task not in made:
            torch.manual_seed(0)
            folder = tiny.OF_TASK[task](tmp_path_factory.mktemp(task))
            made[task] = Uncompiled(folder)
            made[task].folder = str(folder)
        return made[task]

    return get


@pytest.mark.parametrize("task", TASKS)
def test_one_task_recognises_a_model_and_its_steps_need_neither_torch_nor_aotiserve(model, task):
    made = model(task)
    assert [x for x in TASKS if module_of(x).recognises(Files(made.out.parent))] == [task]
    script = """if True:
        import runpy, sys
        sys.modules.update(dict.fromkeys(["aotiserve", "timm", "torch", "transformers"]))
        steps = runpy.run_path(sys.argv[1])
        for name in sys.argv[2:]:
            steps[name]()
    """
    names = [step.code.__name__ for step in made.recipe.steps]
    subprocess.run([sys.executable, "-c", script, made.out / "steps.py", *names], check=True)


@pytest.mark.parametrize("strategy", ["none", "simple", "first", "average", "max"])
def test_entities_equal_those_of_transformers(model, strategy):
    tag = model("token-classification")
    library = transformers.pipeline(
        "token-classification", tag.folder, aggregation_strategy=strategy
    )
    for ignored in (["O"], [], ["O", "PER", "B-PER"]):
        got = tag.post(SHORT, aggregation_strategy=strategy, ignore_labels=ignored)
        assert_same_entries(got, library(SHORT, ignore_labels=ignored))
    empty, other = tag.post(["", SHORT], aggregation_strategy=strategy)
    assert empty == []
    assert_same_entries(other, library(SHORT))


@pytest.mark.parametrize("stride", [0, 9, 37])
def test_each_token_of_a_long_text_gets_its_class_once_from_the_middle_of_a_window(model, stride):
    tag, words = model("token-classification"), list("abcdefghijklmnopqrstuvwxyz0123456789" * 3)
    every = {"aggregation_strategy": "none", "ignore_labels": []}
    got = tag.post(" ".join(words), stride=stride, **every)
    assert [(x["word"], x["start"]) for x in got] == [(word, 2 * i) for i, word in enumerate(words)]
    second = tag.post(" ".join(words[38 - stride :][:38]), **every)
    assert got[38 - stride + 18]["score"] == pytest.approx(second[18]["score"], abs=1e-4)


def test_an_answer_is_the_best_span_of_any_window(model):
    ask, words = model("question-answering"), list("abcdefghijklmnopqrstuvwxyz0123456789" * 2)
    context = " ".join(words)

    def answers(text, **options):
        return ask.post({"question": "the", "context": text}, **options)

    # Beside the question and three special tokens, a window holds 36.
    alone = {x: answers(" ".join(words[x : x + 36])) for x in (0, 26, 52)}
    start = max(alone, key=lambda x: alone[x]["score"])
    found = answers(context, doc_stride=10)
    assert (found["start"], found["answer"]) == (
        2 * start + alone[start]["start"],
        alone[start]["answer"],
    )
    assert found["score"] == pytest.approx(alone[start]["score"], abs=1e-4)
    several = answers(context, top_k=30, max_answer_len=1)
    assert len({x["start"] for x in several}) == 30
    assert all(x["answer"] == context[x["start"] : x["end"]] in words for x in several)
    assert "" in [x["answer"] for x in answers("a b", top_k=9, handle_impossible_answer=True)]
    assert answers("harbour")["answer"] == "harbour"


@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot_labels_equal_those_of_transformers(model, multi_label):
    judge, labels = model("zero-shot-classification"), ["pets", "the ferry", "{0}"]
    library = transformers.pipeline("zero-shot-classification", judge.folder)
    library.tokenizer.model_max_length = tiny.MAX_LENGTH
    options = {"multi_label": multi_label, "hypothesis_template": "On {}"}
    got = judge.post([SHORT, TEXTS[6]], candidate_labels=labels, **options)
    for found, text in zip(got, [SHORT, TEXTS[6]], strict=True):
        wanted = library(text, labels, **options)
        pairs = zip(wanted["labels"], wanted["scores"], strict=True)
        assert_same_entries(found, [{"label": label, "score": score} for label, score in pairs])


def test_texts_and_pairs_are_classified_in_the_forms_of_both_routes(model):
    judge = model("zero-shot-classification")
    library = transformers.pipeline("text-classification", judge.folder, top_k=None)
    (one,), pair = library("a b"), library({"text": "a b", "text_pair": "c"})
    assert_same_entries(judge.post("a b", top_k=2)[0], one[:2])
    assert_same_entries(judge.post(["c", "a b"])[1], one)
    assert_same_entries(judge.post("a b", "/predict"), one)
    assert_same_entries(judge.post(["a b", "c"], "/predict"), pair)
    for got, wanted in zip(
        judge.post([["a b"], ["a b", "c"]], "/predict"), [one, pair], strict=True
    ):
        assert_same_entries(got, wanted)
    (raw,) = library("a b", function_to_apply="none")
    assert_same_entries(judge.post("a b", "/predict", raw_scores=True), raw)


def test_gaps_are_filled_as_transformers_does(model):
    fill = model("fill-mask")
    library = transformers.pipeline("fill-mask", fill.folder)
    for options in ({}, {"top_k": 2, "targets": ["the", "ferry", "xyz"]}):
        assert_same_entries(
            fill.post("It's [MASK], né?", **options), library("It's [MASK], né?", **options)
        )
    for got, wanted in zip(fill.post("[MASK] a [MASK]"), library("[MASK] a [MASK]"), strict=True):
        assert_same_entries(got, wanted)


def test_sparse_embeddings_equal_those_of_sentence_transformers(model):
    embed = model("sparse-embedding")
    wanted = SparseEncoder(embed.folder).encode(TEXTS).to_dense()
    got = np.zeros(wanted.shape)
    for row, entries in zip(got, embed.post(TEXTS, "/embed_sparse"), strict=True):
        assert all(entry["value"] for entry in entries)
        row[[entry["index"] for entry in entries]] = [entry["value"] for entry in entries]
    assert_close(got, wanted)


def test_the_vectors_of_queries_and_documents_equal_those_of_sentence_transformers(model):
    embed = model("multi-vector-embedding")
    library = MultiVectorEncoder(embed.folder)
    for options, encode in (
        ({}, library.encode_document),
        ({"input_type": "search_query"}, library.encode_query),
    ):
        for got, wanted in zip(
            embed.post(TEXTS, "/embed_all", **options), encode(TEXTS), strict=True
        ):
            assert_close(got, wanted)
    assert len(embed.post("a", prompt_name="query")[0]) == 12


def test_a_model_with_no_projection_gives_the_vectors_of_its_encoder(tmp_path):
    embed = Uncompiled(tiny.embedder(tmp_path), task="multi-vector-embedding")
    wanted = SentenceTransformer(str(tmp_path)).encode("the ferry", output_value="token_embeddings")
    assert_close(embed.post("the ferry", "/embed_all", normalize=True), [wanted])


def test_bart_classifies_a_text_beside_a_pair(tmp_path):
    got = Uncompiled(tiny.bart(tmp_path)).post([["a b"], ["a", "c d e"]], "/predict")
    library = transformers.pipeline("text-classification", str(tmp_path), top_k=None)
    assert_same_entries(got[0], library("a b")[0])
    assert_same_entries(got[1], library({"text": "a", "text_pair": "c d e"}))


def test_an_answer_grows_to_whole_words_only_in_a_script_with_spaces():
    offsets = [(0, 1), (1, 3), (4, 5), (5, 6)]
    assert _of_words("abc 北京", offsets, [0, 0, 1, 1]) == [(0, 3), (0, 3), (4, 5), (5, 6)]


def test_short_texts_beside_a_huge_one_are_refused_before_they_are_padded(model):
    with pytest.raises(ValueError, match="times the tokens of the longest is over 16,777,216"):
        model("embedding").prepare.padded([[1] * 8193] + [[1]] * 2047)


@pytest.mark.parametrize(
    ("settings", "needs_mask"),
    [
        ({"length": 32768}, False),
        (
            {
                "length": 2000,
                "use_sliding_window": True,
                "sliding_window": 8,
                "max_window_layers": 0,
            },
            True,
        ),
        (
            {"template": "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}{% endfor %}."},
            True,
        ),
    ],
    ids=["long", "sliding", "chat"],
)
def test_a_decoder_embeds_by_its_last_token(tmp_path, settings, needs_mask):
    embed = Uncompiled(tiny.decoder_embedder(tmp_path, **settings))
    assert embed.recipe.networks[0].module.needs_no_mask != needs_mask
    library, texts = SentenceTransformer(str(tmp_path)), [x for x in TEXTS[:7] if x]
    for prompt in ("", "query"):
        got = embed(text=texts, prompt_name=prompt)
        assert_close(
            got["embedding"], library.encode(texts, prompt_name=prompt or None, batch_size=1)
        )
    assert got["token_count"].max() > min(7000, library.max_seq_length - 1)


def test_a_decoder_reranks_through_its_chat_template_whose_end_survives_a_cut(model):
    rerank = model("rerank")
    wanted = CrossEncoder(rerank.folder).predict([("the ferry?", x) for x in TEXTS], batch_size=1)
    got = rerank(query="the ferry?", documents=TEXTS)
    assert_close(got["score"], wanted)
    assert got["truncated"].tolist() == [False] * 6 + [True] * 3


def test_tokens_are_listed_with_their_places_in_bytes(model):
    (tokens,) = model("token-classification").post("é ferry", "/tokenize")
    assert [list(token.values()) for token in tokens[:1] + tokens[2:3]] == [
        [2, "[CLS]", True, None, None],
        [6, "ferry", False, 3, 8],
    ]


@pytest.mark.parametrize(
    ("task", "inputs", "parameters", "error"),
    [
        ("token-classification", None, {}, 'must be a JSON object with "inputs"'),
        ("token-classification", [1], {}, "`inputs` must be a text, or a list"),
        ("token-classification", "a", {"strid": 1}, 'no parameter "strid" here; there are stride'),
        (
            "token-classification",
            "a",
            {"stride": 38},
            "`stride` must be a whole number from 0 to 37",
        ),
        ("token-classification", "a", {"aggregation_strategy": "x"}, "must be one of average, "),
        ("token-classification", "a " * 3000, {"stride": 37}, "needs over 2048 windows"),
        ("token-classification", "a" * 2_000_001, {}, "the limit is 2,000,000"),
        ("question-answering", {"question": "a"}, {}, "needs a `question` and a `context`"),
        (
            "question-answering",
            {"question": "a " * 31, "context": "b"},
            {},
            "question has 31 tokens",
        ),
        ("zero-shot-classification", "a", {"candidate_labels": []}, "`candidate_labels` must be"),
        ("zero-shot-classification", "a", {"candidate_labels": ["b"] * 2049}, "the limit is 2048"),
        (
            "zero-shot-classification",
            ["a"] * 3,
            {"candidate_labels": ["b"] * 999},
            "times the labels",
        ),
        (
            "zero-shot-classification",
            "a",
            {"candidate_labels": "b", "hypothesis_template": "{0.x}"},
            "needs one {}",
        ),
        (
            "text-classification",
            [["a", "b", "c"]],
            {},
            "entry 0 of `inputs` must be a text, or a pair",
        ),
        ("text-classification", "a " * 99, {"truncate": False}, "does not let it be cut"),
        ("zero-shot-classification", "a b c", {"candidate_labels": "b " * 40}, "no room for the"),
        ("fill-mask", ["[MASK]", "a"], {}, r"text 1 has no \[MASK\]"),
        ("fill-mask", "a " * 50 + "[MASK]", {}, "longer than the model's 40 tokens"),
        ("fill-mask", ["[MASK]" * 30] * 9, {}, "has 270 gaps"),
        ("sparse-embedding", ["a"] * 513, {}, "the limit is 512"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_explained(model, task, inputs, parameters, error):
    with pytest.raises(ValueError, match=error):
        model(task).post(inputs, **parameters)
