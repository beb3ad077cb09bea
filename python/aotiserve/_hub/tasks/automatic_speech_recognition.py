"""The words in a sound, by a model that gives a letter for each moment (CTC), as wav2vec2 does."""

import io
import itertools
import re
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
import transformers
from numpy.typing import NDArray

from aotiserve._hub import ExportError, classifiers
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import (
    FILE,
    JSON,
    Axis,
    Network,
    Parts,
    Pipeline,
    Recipe,
    Step,
    Tensor,
    Values,
    reply_step,
)
from aotiserve._hub.steps.requests import Arrays, Asked, as_files, read_settings, unwrapped
from aotiserve._hub.steps.windows import own_parts, window_starts
from aotiserve._hub.trial import Tensors

MOST_SECONDS = 3600
# Of all channels together: an hour of stereo at 96 kHz. Silence takes almost no room in a file.
MOST_SAMPLES = 700_000_000
_CHUNK_SECONDS, _OVERLAP_SECONDS = 30, 6
_MAX_BATCH_SIZE = {"cpu": 2, "cuda": 16}


class Stream(soundfile.SoundFile):  # type: ignore[misc]
    """The library would seek after each block that it reads, which garbles an MP3."""

    def seekable(self) -> bool:
        return False


def _is_cut_short(file: bytes, opened: Stream, frames_read: int) -> bool:
    """The library reads what is left of such a file, and says nothing."""
    if opened.format == "OGG":  # Many recorders mark no page as the last, but they finish it.
        page = file[file.rfind(b"OggS") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if opened.format == "MP3" and not re.search(rb"\0{8}(Xing|Info)\0\0\0", file):
        return False  # Without that header, its length is a guess.
    # A WAV from a stream claims about 2 GiB.
    claims = re.findall(r"data : (\d+) \(should be (\d+)\)", opened.extra_info)
    lacks_bytes = any(int(found) + 1 < int(claimed) < 0x7000_0000 for claimed, found in claims)
    return bool(lacks_bytes or frames_read < 0.99 * opened.frames < 2**61)


class ReadSound:
    """Decodes a sound, mixes its channels, resamples it, and cuts a long one into chunks.

    steps.json has the model's `rate`, and in samples the `chunk`, the `overlap` of two chunks, the
    `shortest` sound that the model takes, and the `frame` for which it gives one letter.
    """

    def __init__(self) -> None:
        self._settings = read_settings()

    def __call__(self, request: Any) -> Arrays:
        (asked := Asked.of_file(request.item())).finish()
        (file,) = as_files(asked.inputs, most=1)
        try:
            sound = self._decode(unwrapped(file))
        except soundfile.LibsndfileError as error:
            raise ValueError(
                f"the sound is no WAV, FLAC, MP3 or Ogg file, or is damaged: {error.error_string}"
            ) from None
        except ValueError as error:
            raise ValueError(f"the sound cannot be used: {error}") from None
        chunk, frame = self._settings["chunk"], self._settings["frame"]
        size = min(max(len(sound), self._settings["shortest"]), chunk)
        starts = list(window_starts(len(sound), chunk, self._settings["overlap"]))
        # Silence after the end would change what the model hears, so the last chunk starts early.
        starts[-1] = max(-((size - len(sound)) // frame), 0) * frame
        rows = np.zeros((len(starts), size), np.float32)
        for row, start in zip(rows, starts, strict=True):
            part = sound[start : start + size]
            row[: len(part)] = part
            if self._settings["normalizes"]:
                row[:] = (row - row.mean()) / np.sqrt(row.var() + 1e-7)
        return {"sound": rows, "notes": [start // frame for start in starts]}

    def _decode(self, file: bytes) -> NDArray[np.float32]:
        with Stream(io.BytesIO(file)) as opened:
            rate, channels = opened.samplerate, opened.channels
            most = min(MOST_SECONDS * rate, MOST_SAMPLES // channels)
            too_long = ValueError(f"it is over the limit of {most // rate} seconds")
            if most < opened.frames < 2**62:  # What was saved from a stream claims the most.
                raise too_long
            resampler = soxr.ResampleStream(rate, self._settings["rate"], 1)
            parts, count = [], 0
            while len(block := opened.read(min(10 * rate, 1 << 16), "float32", always_2d=True)):
                if (count := count + len(block)) > most:
                    raise too_long
                if not (np.abs(block) < 1e10).all():
                    raise ValueError(f"near second {count // rate}, it has NaN or a huge value")
                parts.append(resampler.resample_chunk(block.mean(axis=1)))
            if _is_cut_short(file, opened, count):
                raise ValueError(f"it is damaged, and breaks off after {count / rate:.1f} seconds")
        parts.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        return np.concatenate(parts)


class Spell:
    """Joins the likeliest letters of the chunks. steps.json has the `letters`."""

    def __init__(self) -> None:
        self._letters = read_settings()["letters"]

    def __call__(self, notes: list[int], logits: NDArray[np.float32]) -> Arrays:
        frames = logits.shape[1]
        parts = zip(
            logits.argmax(axis=2), own_parts(notes, frames, notes[-1] + frames), strict=True
        )
        heard = np.concatenate([row[part] for row, part in parts]).tolist()
        # A letter lasts for several frames. The empty one stands between the two of a double.
        text = "".join(self._letters[letter] for letter, _ in itertools.groupby(heard))
        return {"reply": {"text": text.strip()}}


class _Listener(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, sound: torch.Tensor) -> Tensors:
        return {"logits": self.model(sound.to(self.model.dtype)).logits.float()}


def recognises(files: Files) -> bool:
    return files.kind.endswith("ForCTC")


def _letters(tokenizer: Any, count: int) -> list[str]:
    meanings = {tokenizer.pad_token: "", tokenizer.word_delimiter_token: " "}
    letters = [meanings.get(x, x) for x in tokenizer.convert_ids_to_tokens(list(range(count)))]
    return [letter.lower() for letter in letters] if tokenizer.do_lower_case else letters


def _sample(seconds: float, rate: int) -> Values:
    """Something like vowels, at a pitch that wanders."""
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * (130 * time + 4 * np.sin(5 * time))
    tones = sum(np.sin(n * phase) * np.sin(n + 3 * time) ** 2 / n for n in range(1, 24))
    hiss = np.random.default_rng(0).normal(0, 0.01, len(time))
    soundfile.write(file := io.BytesIO(), 0.2 * tones * np.sin(7 * time) + hiss, rate, format="WAV")
    return {"request": file.getvalue()}


def recipe(files: Files, options: Options) -> Recipe:
    model = classifiers.load_model(transformers.AutoModelForCTC, files, options)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(files.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder)
    if not isinstance(extractor, transformers.Wav2Vec2FeatureExtractor):
        raise ExportError(
            f"it takes the features of a {type(extractor).__name__}, and not plain sound"
        )
    rate, frame = extractor.sampling_rate, model.config.inputs_to_logits_ratio
    settings = {
        "rate": rate,
        "frame": frame,
        "chunk": _CHUNK_SECONDS * rate // frame * frame,
        "overlap": _OVERLAP_SECONDS * rate // frame * frame,
        "shortest": rate // 10,
        "normalizes": extractor.do_normalize,
        "letters": _letters(tokenizer, model.config.vocab_size),
    }

    def original(request: Values) -> Values:
        heard = soundfile.read(io.BytesIO(request["request"]), dtype="float32")[0]
        logits = model(**extractor(heard, sampling_rate=rate, return_tensors="pt")).logits
        text = tokenizer.decode(logits[0].argmax(dim=1), clean_up_tokenization_spaces=False)
        return {"logits": logits.numpy(), "reply": {"text": text}}

    length = Axis("samples", settings["chunk"], settings["shortest"])
    network = Network(
        _Listener(model).eval(), {"sound": {}}, _MAX_BATCH_SIZE[options.device], [length]
    )
    outputs = {"sound": Tensor("float32", ["chunks", "samples"]), "notes": JSON}
    steps: Parts = [
        Step("read", ReadSound, {"request": FILE}, outputs),
        network,
        reply_step(Spell, logits=["chunks", "frames", "letters"]),
    ]
    requests = [_sample(seconds, rate) for seconds in (3.01, 0.3, 12)]
    return Recipe(
        [Pipeline(steps, ["reply"], requests, original, ["/", "/v1/audio/transcriptions"])],
        settings,
    )
