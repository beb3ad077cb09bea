"""The span of a context that answers a question."""

import re
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Recipe, json_pipeline, reply_step
from aotiserve._hub.steps.requests import Arrays, Asked, softmax
from aotiserve._hub.steps.text import TextStep, check_characters
from aotiserve._hub.steps.windows import window_starts
from aotiserve._hub.text import Text, load_with_tokenizer
from aotiserve._hub.trial import Tensors

# Such models are trained on windows of this many tokens.
USUAL_WINDOW = 384


class ReadQuestion(TextStep):
    """Puts the question before each window of the context. They overlap by `doc_stride` tokens."""

    def __call__(self, request: Any) -> Arrays:
        asked = Asked(request)
        given = asked.inputs if isinstance(asked.inputs, dict) else {}
        question, context = given.get("question", ""), given.get("context", "")
        if not all(isinstance(text, str) and text.strip() for text in (question, context)):
            raise ValueError(
                "`inputs` needs a `question` and a `context`, as texts that are not blank"
            )
        check_characters([question, context])
        width = asked.count("max_seq_len", min(USUAL_WINDOW, self._max_length), self._max_length)
        frame = self._tokenizer.encode(question, "a")
        inside = [i for i, sequence in enumerate(frame.sequence_ids) if sequence == 1]
        before, after = frame.ids[: inside[0]], frame.ids[inside[-1] + 1 :]
        size = width - len(before) - len(after)
        limit = asked.count("max_question_len", width * 3 // 4, self._max_length)
        if (length := frame.sequence_ids.count(0)) > limit or size < 2:
            raise ValueError(f"the question has {length} tokens, too many for a window of {width}")
        overlap = asked.count("doc_stride", min(size // 2, 128), size - 1, least=0)
        found = self._tokenizer.encode(context, add_special_tokens=False)
        ids, offsets = found.ids, found.offsets
        notes = {
            "top_k": asked.count("top_k", 1, most=1000),
            "longest": min(asked.count("max_answer_len", 15, most=1_000_000), size),
            "may_decline": asked.flag("handle_impossible_answer"),
            "offsets": _of_words(context, offsets, found.word_ids)
            if asked.flag("align_to_words", True)
            else offsets,
            "context": context,
            "starts": (starts := list(window_starts(len(ids), size, overlap))),
            "first": len(before),
            "size": size,
        }
        asked.finish()
        rows = [before + ids[start : start + size] + after for start in starts]
        types = [
            (frame.type_ids[: len(before)] + frame.type_ids[-1:] * width)[: len(x)] for x in rows
        ]
        return self.padded(rows, types) | {"notes": notes}


def _of_words(context: str, offsets: list[Any], words: list[Any]) -> list[Any]:
    """For each token, where its whole word starts and ends."""
    starts = {word: start for word, (start, _) in zip(words[::-1], offsets[::-1], strict=True)}
    ends = {word: end for word, (_, end) in zip(words, offsets, strict=True)}
    # To some tokenizers, a whole sentence is one word if its script has no spaces.
    unspaced = re.compile("[\\u0e00-\\u109f\\u1780-\\u17ff\\u3000-\\u9fff]")
    unreal = {word for word in starts if unspaced.search(context, starts[word], ends[word])}
    pairs = zip(words, offsets, strict=True)
    return [own if word in unreal else (starts[word], ends[word]) for word, own in pairs]


class FindAnswers:
    """Scores a span by the chance that it starts there, times the chance that it ends there."""

    def __call__(self, notes: Any, start_logits: NDArray[Any], end_logits: NDArray[Any]) -> Arrays:
        offsets, longest = notes["offsets"], notes["longest"]
        best: dict[tuple[int, int], float] = {}
        declined = 1.0
        for start, *logits in zip(notes["starts"], start_logits, end_logits, strict=True):
            # A model points at the row's first token if it sees no answer.
            count = min(notes["size"], len(offsets) - start)
            firsts, lasts = (softmax(np.r_[x[0], x[notes["first"] :][:count]]) for x in logits)
            declined = min(declined, float(firsts[0] * lasts[0]))
            later = np.r_[lasts[1:], np.zeros(longest)]
            scores = firsts[1:, None] * later[np.arange(count)[:, None] + np.arange(longest)]
            # Several spans of tokens may be one span of words.
            for place in np.argsort(-scores, axis=None)[: 2 * notes["top_k"] + 10].tolist():
                first, more = divmod(place, longest)
                if first + more < count:
                    span = offsets[start + first][0], offsets[start + first + more][1]
                    best[span] = max(best.get(span, 0), float(scores[first, more]))
        if notes["may_decline"] or not best:
            best[0, 0] = declined
        answers = [
            {
                "answer": notes["context"][start:end],
                "score": best[start, end],
                "start": start,
                "end": end,
            }
            for start, end in sorted(best, key=lambda span: -best[span])[: notes["top_k"]]
        ]
        return {"reply": answers[0] if notes["top_k"] == 1 else answers}


def recognises(files: Files) -> bool:
    return files.kind.endswith("ForQuestionAnswering") and "vision_config" not in files.config


def _answer(model: Any, tokens: Tensors) -> Tensors:
    found = model(**tokens)
    return {"start_logits": found.start_logits, "end_logits": found.end_logits}


def recipe(files: Files, options: Options) -> Recipe:
    model, tokenizer = load_with_tokenizer(
        transformers.AutoModelForQuestionAnswering, files, options
    )
    text = Text.of(model, tokenizer, _answer, takes_pairs=True)

    def original(request: Any) -> Any:
        """Transformers has no pipeline for this, so every span is tried on its model's logits."""
        tokens = tokenizer(*request["inputs"].values(), return_tensors="pt")
        places = [i for i, sequence in enumerate(tokens.sequence_ids()) if sequence == 1]
        logits = _answer(model, dict(tokens.to(options.device))).values()
        firsts, lasts = (x[0, [0, *places]].softmax(dim=0)[1:] for x in logits)
        scores = torch.outer(firsts, lasts).triu().tril(14)
        first, last = (
            tokens.token_to_chars(places[i]) for i in divmod(int(scores.argmax()), len(places))
        )
        return {"score": float(scores.max()), "start": first.start, "end": last.end}

    example = {"inputs": {"question": "When?", "context": "The ferry leaves at dawn."}}
    odd = {"inputs": {"question": "Who?", "context": "🙂 Ada Löfgren sails."}}
    requests = [x | {"parameters": {"align_to_words": False}} for x in (example, odd)]
    reply = reply_step(FindAnswers, start_logits=["rows", "length"], end_logits=["rows", "length"])
    return text.recipe(
        [json_pipeline([text.read_step(ReadQuestion), text.network, reply], requests, original)],
        example=example,
    )
