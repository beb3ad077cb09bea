"""What a decoder needs that embeds, ranks or classifies, and so reads its last token."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from aotiserve._hub.trial import Tensors

# Up to this length, a mask with a value for each pair of tokens is small.
_SHORT = 1024
# Transformers makes no mask for an attention whose name it does not know.
_UNMASKED = "aotiserve_causal"
transformers.AttentionInterface.register(_UNMASKED, sdpa_attention_forward)


def needs_no_mask(model: torch.nn.Module, length: int) -> bool:
    """Whether each token sees just those before it, so that padding at the end changes nothing.

    For 32,000 tokens, a mask would take 4 GB a row.
    """
    causal = [part.is_causal for part in model.modules() if hasattr(part, "is_causal")]
    return (
        length > _SHORT
        and bool(causal)
        and all(causal)
        and all(
            config._attn_implementation == "sdpa"
            and getattr(config, "is_causal", True)
            and (getattr(config, "sliding_window", None) or length) >= length
            and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
            for config in _configs(model)
        )
    )


@contextlib.contextmanager
def without_mask(model: torch.nn.Module | None) -> Iterator[None]:
    """Only for a while, so that the library, which shares the model, is still a fair judge."""
    with contextlib.ExitStack() as stack:
        for config in _configs(model) if model else ():
            stack.enter_context(
                mock.patch.object(config, "_attn_implementation_internal", _UNMASKED)
            )
        yield


def pad_settings(classifier: Any) -> dict[str, Any]:
    """A decoder finds the end of a text by its config's id, whichever its tokenizer has.

    If it has none, it gets -1, which `mark_padding` puts in.
    """
    if not hasattr(classifier, "score"):
        return {}
    if classifier.config.pad_token_id is None:
        classifier.config.pad_token_id = -1
        table = classifier.get_input_embeddings()
        table.register_forward_pre_hook(lambda _, args: (args[0].clamp(min=0),))
    return {"pad_id": max(classifier.config.pad_token_id, 0)}


def mark_padding(classifier: Any, tokens: Tensors) -> Tensors:
    if not hasattr(classifier, "score") or classifier.config.pad_token_id != -1:
        return tokens
    return tokens | {
        "input_ids": tokens["input_ids"].masked_fill(tokens["attention_mask"] == 0, -1)
    }


def at_last_token(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The vector of each row at its last position that `mask` has."""
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2])).squeeze(1)


def chat_frame(module: Any, prompt: str, texts: int) -> dict[str, Any]:
    """What the chat template of a sentence-transformers module makes of that many texts.

    The `frame` lists fixed text and the positions of the texts, and `end` has its last ids.
    """

    def render(*given: str) -> str:
        formatter, item = module.input_formatter, given if texts > 1 else given[0]
        chats = formatter.batch_to_message("text", {"text": [item]})[1]["message"]
        chats = formatter.prepend_prompt_to_messages(chats, prompt) if prompt else chats
        options = dict(module.processing_kwargs.get("chat_template", {}))
        options.pop("restore_suffix", None)
        return str(module.processor.apply_chat_template(chats[0], tokenize=False, **options))

    marks = [f"\ue000{position}\ue000" for position in range(texts)]  # No template has these.
    parts = re.split("\ue000(.)\ue000", render(*marks))
    backwards = [
        module.tokenizer.encode(render(*[filler] * texts), add_special_tokens=False)[::-1]
        for filler in ("a", "1 2 3")
    ]
    return {
        "frame": [int(x) if i % 2 else x for i, x in enumerate(parts)],
        "strips": render(*(f" {mark} " for mark in marks)) == render(*marks),
        "end": [
            x for x, _ in itertools.takewhile(lambda x: x[0] == x[1], zip(*backwards, strict=False))
        ][::-1],
    }


def _configs(model: torch.nn.Module) -> list[Any]:
    parts: Any = (x for x in model.modules() if isinstance(x, transformers.PreTrainedModel))
    return list({id(part.config): part.config for part in parts}.values())
