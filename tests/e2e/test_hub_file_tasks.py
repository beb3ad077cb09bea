"""Each task for images or sound, with tiny models that are not compiled, against its library."""

import base64
import struct

import numpy as np
import pytest
import torch
import transformers

from tests.e2e import hub_models as tiny
from tests.e2e.hub_models import sound_file
from tests.e2e.uncompiled import Uncompiled, assert_close, assert_same_entries


def as_text(file):
    return base64.b64encode(file).decode()


def library_for(task, folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return transformers.pipeline(task, str(folder), image_processor=processor)


def test_an_image_is_classified_as_a_file_and_in_json(tmp_path):
    see = Uncompiled(tiny.vit(tmp_path, transformers.ViTImageProcessorPil(size=32)))
    file = tiny.encode(tiny.noise(40, 50), "PNG")
    wanted = library_for("image-classification", tmp_path)(as_text(file))
    assert_same_entries(see.post(file), wanted)
    assert_same_entries(see.post([as_text(file)] * 2, top_k=1)[1], wanted[:1])
    with pytest.raises(ValueError, match=r"image 1 .* the server fetches none"):
        see.post([as_text(file), "http://example.invalid/cat.png"])
    with pytest.raises(ValueError, match="neither a file nor valid JSON"):
        see.post(b'{"inputs": ')


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_texts_and_images_share_a_space_as_in_transformers(tmp_path, kind):
    match, labels = Uncompiled(tiny.clip(tmp_path, kind)), ["a cat", "the ferry at dawn", "é"]
    file = tiny.encode(tiny.noise(40, 50), "PNG")
    library = library_for("zero-shot-image-classification", tmp_path)
    wanted = library(as_text(file), candidate_labels=labels)
    assert_same_entries(match.post(as_text(file), candidate_labels=labels), wanted)

    (image,), texts = match.post(file), match.post([f"This is a photo of {x}." for x in labels])
    assert [labels[i] for i in np.argsort(-np.dot(texts, image))] == [x["label"] for x in wanted]
    for route in ("/", "/embed_image"):
        assert_close(match.post([as_text(file)], route), [image])
    with pytest.raises(ValueError, match="neither a file nor valid JSON"):
        match.post("\ud83d")


@pytest.mark.parametrize("kind", ["Detr", "ConditionalDetr"])
def test_objects_equal_those_of_transformers_at_any_size(tmp_path, kind):
    find, library = (
        Uncompiled(tiny.detector(tmp_path, kind)),
        library_for("object-detection", tmp_path),
    )
    for size in [(128, 128), (301, 207), (50, 90), (1001, 700)]:
        file = tiny.encode(tiny.noise(*size), "PNG")
        wanted = sorted(library(as_text(file), threshold=0.2), key=lambda x: -x["score"])
        got = find.post(as_text(file), threshold=0.2)
        assert_close([x["score"] for x in got], [x["score"] for x in wanted])
        assert got[0]["label"] == wanted[0]["label"]
        np.testing.assert_allclose([*got[0]["box"].values()], [*wanted[0]["box"].values()], atol=1)
    for size in [(1, 1), (9000, 2)]:
        shape = find(request=tiny.encode(tiny.noise(*size), "PNG"))["pixels"].shape
        assert 96 <= min(shape[1:3]) <= max(shape[1:3]) <= 200


@pytest.fixture(scope="module")
def hear(tmp_path_factory):
    return Uncompiled(tiny.listener(tmp_path_factory.mktemp("listener")))


def tone(seconds, rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)


@pytest.mark.parametrize(
    ("form", "rate"), [("WAV", 8000), ("FLAC", 96000), ("MP3", 44100), ("OGG", 22050)]
)
def test_a_sound_of_any_format_and_rate_is_mixed_and_resampled(hear, form, rate):
    only_right = np.stack([np.zeros(2 * rate), tone(2, rate)], axis=1)
    (heard,) = hear(request=sound_file(only_right, rate, form))["sound"]
    assert len(heard) == 32000
    assert np.corrcoef(heard, tone(2, 16000))[0, 1] > 0.99


@pytest.mark.parametrize("seconds", [30, 30.01, 54, 80.3])
def test_the_chunks_of_a_long_sound_join_into_its_whole_text(tmp_path, seconds):
    hear = Uncompiled(tiny.listener(tmp_path, feat_extract_norm="layer", num_hidden_layers=0))
    sound = np.random.default_rng(0).uniform(-1, 1, int(seconds * 50) * 320).astype(np.float32)
    whole = transformers.AutoModelForCTC.from_pretrained(tmp_path)(torch.tensor(sound)[None]).logits
    wanted = transformers.AutoTokenizer.from_pretrained(tmp_path).decode(whole[0].argmax(dim=1))
    assert len(wanted) > 500
    assert hear.post(sound_file(sound, subtype="FLOAT")) == {"text": wanted}


def flac_that_claims(seconds):
    file = sound_file(tone(1, 8000), 8000, "FLAC")
    return file[:22] + struct.pack(">I", seconds * 8000) + file[26:]


@pytest.mark.parametrize(
    ("file", "error"),
    [
        (b"", "no WAV, FLAC, MP3 or Ogg file"),
        (b"\0no sound", "no WAV, FLAC, MP3 or Ogg file"),
        (sound_file(tone(9, 8000), 8000, "FLAC")[:-9000], "is damaged"),
        *(
            (sound_file(tone(60, 8000), 8000, x)[:-3001], "breaks off")
            for x in ("WAV", "OGG", "MP3")
        ),
        (sound_file(np.array([0, np.nan]), subtype="FLOAT"), "it has NaN"),
        (flac_that_claims(3601), "over the limit of 3600 seconds"),
        (b"https://example.invalid/a.wav", "the server fetches none"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_bad_sound_is_explained(hear, file, error):
    with pytest.raises(ValueError, match=error):
        hear.post(file)


def test_a_sound_may_be_empty_from_a_stream_or_in_base64(hear):
    assert hear(request=sound_file(np.zeros(0)))["sound"].shape == (1, 1600)
    file = sound_file(tone(1, 16000))
    streamed = file[:40] + b"\xff" * 4 + file[44:]
    assert hear.post(as_text(file)) == hear.post(streamed) == hear.post(file)
