"""What the recipes for text share.

A package holds the very modules that sentence-transformers or transformers has loaded, so it pools,
projects and normalises as they do. Only tokenizing is written again, in steps/.
"""

import dataclasses
import re
import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from aotiserve._hub import ExportError, decoders
from aotiserve._hub.classifiers import load_model
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import (
    JSON,
    OPTION,
    Axis,
    Network,
    Pipeline,
    Recipe,
    Step,
    Tensor,
    json_pipeline,
)
from aotiserve._hub.steps.requests import MOST_ROWS
from aotiserve._hub.steps.tokenize import ListTokens, Tokenize
from aotiserve._hub.trial import Tensors

_MAX_BATCH_SIZE = 64
_LENGTHS = range(8, 1 << 20)  # A tokenizer with no limit gives its length as 1e30.


class _TextModel(torch.nn.Module):
    """Spells out the inputs, since torch fails to compile a `forward` that takes **keywords."""

    def __init__(self, model: Any, answer: Callable[[Any, Tensors], Tensors], length: int) -> None:
        super().__init__()
        self.model, self.answer = model, answer
        self.needs_no_mask = decoders.needs_no_mask(model, length)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        pooling_mask: torch.Tensor | None = None,
    ) -> Tensors:
        tokens = {"input_ids": input_ids, "attention_mask": attention_mask}
        optional = {"token_type_ids": token_type_ids, "pooling_mask": pooling_mask}
        tokens |= {name: x for name, x in optional.items() if x is not None}
        with decoders.without_mask(self.model if self.needs_no_mask else None):
            return {name: x.float() for name, x in self.answer(self.model, tokens).items()}


@dataclasses.dataclass
class Text:
    """A network that reads tokens, and the settings of the steps that make them."""

    tokenizer: Any
    network: Network
    settings: dict[str, Any]

    @classmethod
    def of(
        cls,
        model: Any,
        tokenizer: Any,
        answer: Callable[[Any, Tensors], Tensors],
        *,
        takes_pairs: bool = False,
        takes_pooling_mask: bool = False,
        **settings: Any,
    ) -> "Text":
        """`answer` gets the model and the tokens. `settings` are for steps.json."""
        pad_id = settings.setdefault("pad_id", tokenizer.pad_token_id or 0)
        inputs: dict[str, Any] = {
            "input_ids": {"pad": pad_id},
            "attention_mask": {"pad": 0, "range": [0, 1]},
        }
        # A model takes missing token types as zeros.
        types = tokenizer("a", "b" if takes_pairs else None).get("token_type_ids", [])
        if any(types) and "chat" not in settings:
            inputs["token_type_ids"] = {"pad": 0}
        if takes_pooling_mask:
            inputs["pooling_mask"] = {"pad": 0, "range": [0, 1]}
        length = tokenizer.model_max_length
        module = _TextModel(model, answer, length).eval()
        network = Network(module, inputs, _MAX_BATCH_SIZE, [Axis("length", length)], "token_count")
        return cls(tokenizer, network, {"tensors": list(inputs), **settings})

    def limit_ids(self, vocabulary: int) -> None:
        """For an `answer` that changes the ids, which hides that they index a table."""
        ids = {**self.network.inputs["input_ids"], "range": [0, vocabulary - 1]}
        inputs = {**self.network.inputs, "input_ids": ids}
        self.network = dataclasses.replace(self.network, inputs=inputs)

    def outputs(self, rows: str) -> dict[str, Tensor]:
        """Of a step that makes the tokens."""
        tokens = {name: Tensor("int64", [rows, "length"]) for name in self.network.inputs}
        return tokens | {
            "token_count": Tensor("int64", [rows]),
            "truncated": Tensor("bool", [rows]),
        }

    def tokenize_step(self, *options: str) -> Step:
        inputs = {"text": Tensor("string", ["n"])} | dict.fromkeys([*options, "truncate"], OPTION)
        return Step("tokenize", Tokenize, inputs, self.outputs("n"), {"n": [1, MOST_ROWS]})

    def read_step(self, code: type, *options: str) -> Step:
        """The first step of a pipeline for JSON. Its `notes` are for the last."""
        inputs = {"request": JSON} | dict.fromkeys(options, OPTION)
        return Step("read", code, inputs, self.outputs("rows") | {"notes": JSON})

    def recipe(
        self,
        pipelines: Sequence[Pipeline],
        files: Mapping[str, str] | None = None,
        **info: Any,
    ) -> Recipe:
        """It adds the route /tokenize."""

        def original(request: Any) -> Any:
            return [[{"id": x} for x in self.tokenizer(request["inputs"])["input_ids"]]]

        lister = Step("list-tokens", ListTokens, {"request": JSON}, {"reply": JSON})
        listing = json_pipeline(
            [lister], [{"inputs": "the ferry"}], original, ["/tokenize"], "tokens"
        )
        length = self.tokenizer.model_max_length
        return Recipe(
            [*pipelines, listing],
            self.settings,
            {"tokenizer.json": _tokenizer_json(self.tokenizer), **(files or {})},
            {"max_input_length": length, "max_client_batch_size": MOST_ROWS, **info},
        )


def load_with_tokenizer(auto_class: Any, files: Files, options: Options) -> tuple[Any, Any]:
    """For a model of transformers."""
    model = load_model(auto_class, files, options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        files.folder, trust_remote_code=options.trust_remote_code
    )
    _limit_length(tokenizer, model, options)
    return model, tokenizer


def load_modules(library_class: Any, files: Files, options: Options) -> Any:
    """For a model of sentence-transformers."""
    model = library_class(
        str(files.folder),
        device=options.device,
        trust_remote_code=options.trust_remote_code,
        model_kwargs={"dtype": getattr(torch, options.loaded_in)},
    )
    first = model[0]
    if not hasattr(first, "auto_model"):
        raise ExportError(f"its first module is a {type(first).__name__}, and not a Transformer")
    if set(first.modality_config) - {"message"} != {"text"}:
        raise ExportError("it takes images or sound in its messages, which cannot be exported")
    _limit_length(model.tokenizer, first.auto_model, options)
    return model.eval()


def prompt_settings(model: Any, files: Files, texts: int = 1) -> dict[str, Any]:
    """Of a model from `load_modules`, which reads that many `texts` in a row."""
    # The library adds names that the model's makers did not give.
    names = files.library_settings.get("prompts") or ()
    prompts = {name: model.prompts.get(name) or "" for name in names}
    default = model.prompts.get(model.default_prompt_name) or ""
    settings: dict[str, Any] = {"prompts": prompts, "default_prompt": default}
    if "message" in model[0].modality_config:
        used = {default, *prompts.values()}
        settings["chat"] = {x: decoders.chat_frame(model[0], x, texts) for x in sorted(used)}
    return settings


def _limit_length(tokenizer: Any, model: Any, options: Options) -> None:
    """Settles `tokenizer.model_max_length`, so that the library cuts texts where we do."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", -1)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:  # RoBERTa counts positions from there.
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    limit = positions if positions > 0 else _LENGTHS.stop
    if options.max_length is None:
        tokenizer.model_max_length = int(min(tokenizer.model_max_length, limit))
        if tokenizer.model_max_length not in _LENGTHS:
            raise ExportError("it does not say how long a text may be; give --max-length")
    elif _LENGTHS.start <= options.max_length <= limit:
        tokenizer.model_max_length = options.max_length
    else:
        raise ExportError(f"--max-length must be from {_LENGTHS.start} to {limit} for this model")


def _tokenizer_json(tokenizer: Any) -> str:
    """From the loaded tokenizer, since the libraries change what the model's own file says."""
    file = Path(tokenizer.name_or_path, "tokenizer.json")
    if hasattr(tokenizer, "backend_tokenizer"):
        copy = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    elif file.exists():
        copy = tokenizers.Tokenizer.from_file(str(file))
        if hasattr(tokenizer, "remove_punctuation"):  # SigLIP's file keeps three of the marks.
            marks = tokenizers.Regex(f"[{re.escape(string.punctuation)}]")
            parts: list[Any] = [tokenizers.normalizers.Replace(marks, ""), copy.normalizer]
            copy.normalizer = tokenizers.normalizers.Sequence(parts)
    else:
        raise ExportError(f"the library `tokenizers` cannot run its {type(tokenizer).__name__}")
    copy.no_padding()
    copy.enable_truncation(tokenizer.model_max_length, direction=tokenizer.truncation_side)
    return str(copy.to_str())
