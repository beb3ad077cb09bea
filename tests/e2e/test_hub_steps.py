"""The steps for embeddings, reranking and labels, with tiny models that are not compiled."""

import base64
import dataclasses
import struct
import zlib

import numpy as np
import pytest
import tokenizers
import transformers
from PIL import Image, ImageOps
from sentence_transformers import CrossEncoder, SentenceTransformer

from aotiserve._hub import ExportError
from aotiserve._hub.trial import Trial
from tests.e2e import hub_models as tiny
from tests.e2e.hub_models import TEXTS, strings
from tests.e2e.uncompiled import Uncompiled, assert_close


@pytest.fixture(scope="module")
def embed(tmp_path_factory):
    return Uncompiled(tiny.embedder(tmp_path_factory.mktemp("embedder")))


@pytest.fixture(scope="module")
def see(tmp_path_factory):
    return Uncompiled(tiny.timm_model(tmp_path_factory.mktemp("timm"), classes=5))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pooling": "cls"},
        {"pooling": ("max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens")},
        {"default_prompt_name": "passage", "truncate_dim": 8},
        {"default_prompt_name": "passage", "include_prompt": False},
    ],
    ids=str,
)
def test_embeddings_equal_those_of_sentence_transformers(tmp_path, settings):
    embed = Uncompiled(tiny.embedder(tmp_path, **settings))
    library = SentenceTransformer(str(tmp_path))
    for prompt in ("", "query", "passage"):
        got = embed(text=TEXTS, prompt_name=prompt, text_format="")["embedding"]
        assert_close(got, library.encode(TEXTS, prompt_name=prompt or None))


def test_a_tokenizer_that_pads_and_cuts_on_the_left_gives_each_text_its_own_answer(tmp_path):
    tiny.embedder(tmp_path, "lasttoken")
    tiny.edit_json(tmp_path / "tokenizer_config.json", padding_side="left", truncation_side="left")
    wanted = SentenceTransformer(str(tmp_path)).encode(TEXTS, batch_size=1)
    assert_close(Uncompiled(tmp_path)(text=TEXTS)["embedding"], wanted)


def test_a_plain_encoder_is_pooled_by_the_mean_when_its_task_is_named(tmp_path):
    embed = Uncompiled(tiny.bert(tmp_path), task="embedding", max_length=20)
    library = SentenceTransformer(str(tmp_path))
    library.max_seq_length = 20
    assert_close(embed(text=TEXTS)["embedding"], library.encode(TEXTS))


def test_rows_are_padded_on_the_right_and_counted(embed):
    got = embed(text=["the ferry", "", "a " * 100] + ["the"] * 2045)
    assert got["token_count"][:4].tolist() == [4, 2, tiny.MAX_LENGTH, 3]
    assert got["input_ids"][0, :6].tolist() == [2, 5, 6, 3, 1, 1]
    assert got["embedding"].shape == (2048, 12)


def test_only_the_start_of_a_huge_text_is_tokenized(embed):
    assert len(embed.prepare._shorten("the ferry " * 5_000_000, 0, 40, "right")) < 10_000
    with pytest.raises(ValueError, match="text 1 has too few words in 2,000,000 characters"):
        embed(text=["a", "a" * 3_000_000])


def test_a_long_word_is_split_whole_since_its_end_decides_its_start(embed, monkeypatch):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([("a", -9), ("aa", -1)]))
    monkeypatch.setattr(embed.prepare, "_tokenizer", tokenizer)
    for word in ("a" * 8195, "a" * 8196):
        assert embed.prepare._shorten(word, 0, 40, "right") == word


@pytest.mark.parametrize(
    ("input_type", "prompt"),
    [
        ("search_query", "query"),
        ("RETRIEVAL_DOCUMENT", "passage"),
        ("retrieval.passage", "passage"),
        ("clustering", ""),
    ],
)
def test_an_input_type_chooses_a_prompt(embed, input_type, prompt):
    got = embed(text=["the ferry"], input_type=input_type)["input_ids"]
    np.testing.assert_equal(got, embed(text=["the ferry"], prompt_name=prompt)["input_ids"])


def test_only_the_model_s_files_name_its_prompts(tmp_path):
    with pytest.raises(ValueError, match='no prompt named "query"; it has none'):
        Uncompiled(tiny.bert(tmp_path), task="embedding")(text=["a"], prompt_name="query")


def test_a_text_is_cut_only_where_and_if_the_request_allows(embed):
    fits, long = "the " * 38, "the " * 38 + "ferry"
    assert embed(text=[fits, long])["truncated"].tolist() == [False, True]
    assert embed(text=[long], truncate="left")["input_ids"][0, -2] == 6
    with pytest.raises(ValueError, match="text 1 is longer than the model's 40 tokens"):
        embed(text=[fits, long], truncate="none")


def test_weights_that_the_answer_needs_are_never_made_up(tmp_path):
    Uncompiled(tiny.drop_weights(tiny.embedder(tmp_path), "pooler"))
    with pytest.raises(ExportError, match=r"no weights for encoder\.layer\.0\.output\.Layer"):
        Uncompiled(tiny.drop_weights(tmp_path, "0.output"))


@pytest.mark.parametrize("pad_id", [None, 4])
def test_a_decoder_classifies_each_text_by_its_own_last_token(tmp_path, pad_id):
    got = Uncompiled(tiny.decoder_classifier(tmp_path, pad_id))(text=TEXTS[:3])
    pipeline = transformers.pipeline("text-classification", str(tmp_path))
    assert_close(
        tiny.descending(got["scores"]), tiny.pipeline_scores(pipeline, TEXTS[:3], top_k=None)[1]
    )


def test_the_head_of_a_clip_tower_gives_an_embedding_and_no_classes(tmp_path):
    files = [tiny.encode(tiny.noise(40, 40), "PNG")]
    got = Uncompiled(tiny.timm_model(tmp_path, 32, tag="clip_laion2b"))(image=files)
    assert_close(got["embedding"], tiny.timm_answers(f"local-dir:{tmp_path}", files))
    with pytest.raises(ExportError, match="image tower of a CLIP"):
        Uncompiled(tmp_path, task="image-classification")


def test_token_ids_give_the_embedding_of_their_text(embed):
    got = embed(text=["2 5 6 3", "2 3"], text_format="token_ids")
    assert_close(got["embedding"], embed(text=["the ferry", ""])["embedding"])


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        ("a", {"prompt_name": "question"}, 'no prompt named "question"; it has .*passage, query'),
        ("a", {"text_format": "words"}, 'text_format is "words"'),
        ("2 9906", {"text_format": "token_ids"}, "text 1 has the token id 9906, which is not in"),
        ("-1", {"text_format": "token_ids"}, "the token id -1"),
        ("9" * 30, {"text_format": "token_ids"}, "the token id 999"),
        ("", {"text_format": "token_ids"}, "ids of text 1 are not from the model's tokenizer"),
        ("5 6", {"text_format": "token_ids"}, "set check_embedding_ctx_length=False"),
        ("2 5 6", {"text_format": "token_ids"}, r"start with \[2\] and end with \[3\]"),
        ("5 " * 41, {"text_format": "token_ids"}, "more token ids than the model's 40"),
        ("5", {"text_format": "token_ids", "prompt_name": "query"}, "cannot be put before token"),
    ],
)
def test_a_bad_request_for_embeddings_is_explained(embed, text, options, error):
    with pytest.raises(ValueError, match=error):
        embed(text=["2 5 3", text], **options)


def test_scores_equal_those_of_a_cross_encoder(tmp_path):
    rerank = Uncompiled(tiny.classifier(tmp_path, ["relevance"]))
    library = CrossEncoder(str(tmp_path))
    for query in ("the ferry", "", "a b " * 300):
        wanted = library.predict([(query, text) for text in TEXTS])
        got = rerank(query=query, documents=TEXTS)
        assert_close(got["score"], wanted)
        assert_close(1 / (1 + np.exp(-got["logit"])), wanted)
    with pytest.raises(ValueError, match="the query has 2000 characters; the limit is 1280"):
        rerank(query="a " * 1000, documents=["b"])


@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
def test_labels_of_text_equal_those_of_transformers(tmp_path, problem):
    tiny.classifier(tmp_path, ["sad", "glad", "très étonné"], problem_type=problem)
    got = Uncompiled(tmp_path)(text=TEXTS)
    pipeline = transformers.pipeline("text-classification", str(tmp_path))
    labels, scores = tiny.pipeline_scores(
        pipeline, TEXTS, top_k=None, truncation=True, max_length=tiny.MAX_LENGTH
    )
    assert got["label"].tolist() == labels
    assert_close(tiny.descending(got["scores"]), scores)
    assert_close(got["score"], [row[0] for row in scores])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 32}}),
        ("ViT", {"size": {"height": 32, "width": 32}, "do_normalize": False, "resample": 0}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": 32}),
        ("Bit", {"size": {"shortest_edge": 29}, "crop_size": 32}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
    ],
    ids=str,
)
def test_labels_of_images_equal_those_of_transformers(tmp_path, kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    files = tiny.variants(tiny.noise(75, 50))
    got = Uncompiled(tiny.vit(tmp_path, processor))(image=files)
    pipeline = transformers.pipeline(
        "image-classification", str(tmp_path), image_processor=processor
    )
    labels, scores = tiny.pipeline_scores(pipeline, [base64.b64encode(f).decode() for f in files])
    assert got["label"].tolist() == labels
    assert_close(tiny.descending(got["scores"]), scores)


@pytest.mark.parametrize(
    ("classes", "preparation"),
    [(5, {"crop_pct": 0.9}), (0, {"crop_pct": 0.8, "crop_mode": "squash"})],
)
def test_scores_and_features_equal_those_of_timm(tmp_path, classes, preparation):
    files = tiny.variants(tiny.noise(75, 50))
    got = Uncompiled(tiny.timm_model(tmp_path, classes, **preparation))(image=files)
    wanted = tiny.timm_answers(f"local-dir:{tmp_path}", files)
    assert_close(
        got["scores" if classes else "embedding"], wanted.softmax(1) if classes else wanted
    )


def test_features_of_a_classifier_do_not_pass_through_an_untrained_pooler(tmp_path):
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    file = tiny.encode(tiny.noise(40, 40), "PNG")
    got = Uncompiled(tiny.vit(tmp_path, processor), task="image-features")(image=[file])
    encoder = transformers.ViTModel.from_pretrained(tmp_path)
    states = encoder(**processor(tiny.upright(file), return_tensors="pt")).last_hidden_state
    assert_close(got["embedding"], states[:, 0].detach())


def test_an_image_may_come_as_a_data_url(see):
    file = tiny.encode(tiny.noise(40, 50), "PNG")
    plain, from_url = see(image=[file, b"data:image/png;base64," + base64.b64encode(file)])[
        "pixels"
    ]
    assert (plain == from_url).all()


def test_an_image_is_read_as_it_looks(see):
    grey = tiny.noise(40, 50).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    ink = Image.new("RGBA", grey.size)
    ink.putalpha(ImageOps.invert(grey))
    files = [tiny.encode(image, "PNG") for image in (grey, deep, ink, ink.convert("LA"))]
    files += [tiny.encode(deep, "TIFF"), base64.encodebytes(files[0])]
    wanted, *others = see(image=files)["pixels"]
    np.testing.assert_equal(others, [wanted] * len(others))


def png_that_claims(width, height):
    file = tiny.encode(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("file", "error"),
    [
        (b"", "is not a JPEG, PNG, "),
        (b"photos/cat.jpg", "is not a JPEG, PNG, "),
        (tiny.encode(tiny.noise(9, 9), "PPM"), "is not a JPEG, PNG, "),
        (tiny.encode(tiny.noise(99, 99), "JPEG")[:-999], "cannot be used: .*truncated"),
        (tiny.encode(tiny.noise(99, 99), "PNG")[:-999], "cannot be used: .*truncated"),
        (b"data:image/png;base64,A", "cannot be used: .*base64"),
        (png_that_claims(9_000, 9_000), "cannot be used: it has more than 80,000,000 pixels"),
        (png_that_claims(90_000, 90_000), "cannot be used: it has more than 80,000,000 pixels"),
        (tiny.encode(Image.new("L", (1, 900_000)), "PNG"), "cannot be used: .* too narrow"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_bad_image_is_named_and_explained(see, file, error):
    with pytest.raises(ValueError, match=f"^image 1 {error}"):
        see(image=[tiny.encode(tiny.noise(9, 9), "PNG"), file])


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_the_check_refuses_answers_that_differ_from_the_library_s(embed, factor):
    main = embed.recipe.pipelines[0]
    off = dataclasses.replace(
        main, original=lambda x: {"embedding": main.original(x)["embedding"] * factor}
    )
    with pytest.raises(ExportError, match='"embedding" in float32 differs from that of the'):
        Trial(dataclasses.replace(embed.recipe, pipelines=[off]), embed.out).compare()


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_long_query_and_a_long_document_are_cut_as_the_library_does(tmp_path, side):
    tiny.classifier(tmp_path, ["relevance"])
    tiny.edit_json(tmp_path / "tokenizer_config.json", truncation_side=side)
    prepare, library = Uncompiled(tmp_path).prepare, CrossEncoder(str(tmp_path)).tokenizer
    sizes = (1, 5, 18, 19, 20, 32, 36, 37, 38, 70, 300)
    for query in (("!#$%&" * size)[:size] for size in sizes):
        documents = [("?()*+-/" * size)[:size] for size in sizes]
        got = prepare(query=strings(query), documents=strings(documents))
        wanted = library([query] * len(sizes), documents, truncation=True, padding=True)
        np.testing.assert_equal({name: got[name] for name in wanted}, dict(wanted))
        assert got["truncated"].tolist() == [len(query) + size > 37 for size in sizes]


def test_the_pixels_of_a_request_are_limited_in_all(tmp_path, monkeypatch):
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 37}, crop_size=32)
    prepare = Uncompiled(tiny.vit(tmp_path, processor)).prepare
    monkeypatch.setitem(prepare.__call__.__globals__, "MAX_PIXELS_IN_ALL", 25_000)
    with pytest.raises(ValueError, match=r"image 2 .* the request has over 25,000 pixels"):
        prepare(image=strings([tiny.encode(tiny.noise(100, 100), "PNG")] * 3))
