"""Recipes for models of text.

The package holds the very modules that sentence-transformers or transformers has loaded, so it
pools, projects and normalises as they do. Only tokenizing is written again, in steps/text.py.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from numpy.typing import NDArray

from aotiserve._hub import ExportError, samples
from aotiserve._hub.classifiers import label_step, labels_of, load_classifier, to_scores
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Arrays, Recipe, Step, Tensor
from aotiserve._hub.tasks import prompts_named_in

_MAX_TEXTS = 2048  # In a request, as OpenAI has it.
_MAX_BATCH_SIZE = 64
_LENGTHS = range(8, 1 << 20)  # A tokenizer with no limit gives its length as 1e30.
_OPTION = Tensor("string", [], default="")

_Tensors = dict[str, torch.Tensor]


class _TextModel(torch.nn.Module):
    """Spells out the inputs, since torch fails to compile a `forward` that takes **keywords."""

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        pooling_mask: torch.Tensor | None = None,
    ) -> _Tensors:
        tokens = {"input_ids": input_ids, "attention_mask": attention_mask}
        optional = {"token_type_ids": token_type_ids, "pooling_mask": pooling_mask}
        return self.answer(tokens | {k: v for k, v in optional.items() if v is not None})

    def answer(self, tokens: _Tensors) -> _Tensors:
        raise NotImplementedError


class _Embedder(_TextModel):
    def __init__(self, library_model: Any) -> None:
        super().__init__()
        self.encoder, *rest = library_model
        self.rest = torch.nn.ModuleList(rest)
        self.width = library_model.truncate_dim
        # On a CPU a float32 sum is compiled for up to 4096 terms or for more, never for both.
        is_long = library_model.max_seq_length > 4096 and library_model.device.type == "cpu"
        self.pools_in_float64 = is_long and [type(m).__name__ for m in rest[:1]] == ["Pooling"]

    def answer(self, tokens: _Tensors) -> _Tensors:
        pooling_mask = tokens.pop("pooling_mask", tokens["attention_mask"])
        features = self.encoder(tokens) | {"attention_mask": pooling_mask}
        dtype = features["token_embeddings"].dtype
        if self.pools_in_float64:
            features["token_embeddings"] = features["token_embeddings"].double()
        for module in self.rest:
            features = module(features)
            if "sentence_embedding" in features:
                features["sentence_embedding"] = features["sentence_embedding"].to(dtype)
        return {"embedding": features["sentence_embedding"][:, : self.width].float()}


class _Reranker(_TextModel):
    def __init__(self, library_model: Any) -> None:
        super().__init__()
        self.scorer = library_model
        self.activation = library_model.activation_fn
        self.has_logit = isinstance(self.activation, torch.nn.Identity | torch.nn.Sigmoid)

    def answer(self, tokens: _Tensors) -> _Tensors:
        raw = self.scorer(tokens)["scores"].float()
        logit = {"logit": raw.reshape(-1).clone()} if self.has_logit else {}
        return {"score": self.activation(raw).reshape(-1)} | logit


class _Classifier(_TextModel):
    def __init__(self, library_model: Any) -> None:
        super().__init__()
        self.classifier = library_model
        # A decoder reads its last token that is no padding. If it has no id for that, -1 is one.
        config = library_model.config
        self.marks_padding = config.pad_token_id is None and hasattr(library_model, "score")
        if self.marks_padding:
            config.pad_token_id = -1
            table = library_model.get_input_embeddings()
            table.register_forward_pre_hook(lambda _, args: (args[0].clamp(min=0),))

    def answer(self, tokens: _Tensors) -> _Tensors:
        if self.marks_padding:
            tokens["input_ids"] = tokens["input_ids"].masked_fill(tokens["attention_mask"] == 0, -1)
        return {"scores": to_scores(self.classifier(**tokens).logits, self.classifier.config)}


def embedding(folder: Path, options: Options) -> Recipe:
    from sentence_transformers import SentenceTransformer

    model = _load_modules(SentenceTransformer, folder, options)
    prompts = {name: model.prompts.get(name) or "" for name in prompts_named_in(folder)}
    settings = {"prompts": prompts, "default_prompt": prompts.get(model.default_prompt_name, "")}
    if not all(getattr(module, "include_prompt", True) for module in model):
        settings["unpooled_tokens"] = {
            prompt: model.preprocess([""], prompt=prompt)["prompt_length"]
            for prompt in filter(None, prompts.values())
        }

    def original(request: Arrays) -> Any:
        name = request["prompt_name"].item() if "prompt_name" in request else None
        return model.encode(list(request["text"]), prompt_name=name, batch_size=1)

    requests = [{"text": texts} for texts in _samples(model.tokenizer, options)]
    requests += [requests[0] | {"prompt_name": samples.strings(n)} for n in prompts if prompts[n]]
    inputs = {"text": Tensor("string", ["n"])}
    inputs |= dict.fromkeys(["prompt_name", "input_type", "text_format"], _OPTION)
    return _recipe(
        _Embedder(model), "embedding", model.tokenizer, inputs, settings, requests, original
    )


def rerank(folder: Path, options: Options) -> Recipe:
    from sentence_transformers import CrossEncoder

    model = _load_modules(CrossEncoder, folder, options)
    architectures = model.config.architectures or [""]
    is_trained = (folder / "modules.json").exists() or "SequenceClassif" in architectures[0]
    if not is_trained or model.num_labels != 1:
        raise ExportError("it is no reranker, whose classifier gives one score to a pair of texts")

    def original(request: Arrays) -> Any:
        pairs = [(request["query"].item(), document) for document in request["documents"]]
        return model.predict(pairs, batch_size=1)

    query = samples.strings("When does the ferry leave?")
    requests = [
        {"query": query, "documents": texts} for texts in _samples(model.tokenizer, options)
    ]
    inputs = {"query": Tensor("string", []), "documents": Tensor("string", ["n"])}
    settings = {"default_prompt": model.prompts.get(model.default_prompt_name) or ""}
    whole = _Reranker(model)
    recipe = _recipe(whole, "score", model.tokenizer, inputs, settings, requests, original)
    return dataclasses.replace(recipe, also_gives=["logit"] * whole.has_logit)


def classification(folder: Path, options: Options) -> Recipe:
    model = load_classifier(transformers.AutoModelForSequenceClassification, folder, options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, trust_remote_code=options.trust_remote_code
    )
    _limit_length(tokenizer, model, options)
    pipeline = transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device=options.device
    )

    def original(request: Arrays) -> Any:
        # Only the pipeline's own postprocessing leaves the classes in their order.
        outputs = (
            pipeline.forward(pipeline.preprocess(text, truncation=True)) for text in request["text"]
        )
        classes = (pipeline.postprocess(output, top_k=None) for output in outputs)
        return np.array([[each["score"] for each in row] for row in classes])

    requests = [{"text": texts} for texts in _samples(tokenizer, options)]
    inputs = {"text": Tensor("string", ["n"])}
    # A decoder finds the end of a text by its config's id, whichever its tokenizer has.
    pad_id = model.config.pad_token_id if hasattr(model, "score") else None
    settings = {} if pad_id is None else {"pad_id": pad_id}
    whole = _Classifier(model)
    recipe = _recipe(whole, "scores", tokenizer, inputs, settings, requests, original)
    if whole.marks_padding:  # The helper can no longer see that the ids index the table.
        ids = {**recipe.model_inputs["input_ids"], "range": [0, model.config.vocab_size - 1]}
        recipe = dataclasses.replace(recipe, model_inputs={**recipe.model_inputs, "input_ids": ids})
    return dataclasses.replace(recipe, label=label_step(labels_of(model.config), _MAX_TEXTS))


def _samples(tokenizer: Any, options: Options) -> list[NDArray[Any]]:
    length = tokenizer.model_max_length
    return samples.texts(min(length, options.sample_lines or length))


def _load_modules(library_class: Any, folder: Path, options: Options) -> Any:
    model = library_class(
        str(folder),
        device=options.device,
        trust_remote_code=options.trust_remote_code,
        model_kwargs={"dtype": getattr(torch, options.loaded_in)},
    )
    first = model[0]
    if not hasattr(first, "auto_model"):
        raise ExportError(f"its first module is a {type(first).__name__}, and not a Transformer")
    if set(first.modality_config) != {"text"}:
        raise ExportError("it takes chat messages or media, and only plain text can be exported")
    _limit_length(model.tokenizer, first.auto_model, options)
    return model.eval()


def _limit_length(tokenizer: Any, model: Any, options: Options) -> None:
    """Settles `tokenizer.model_max_length`, so that the library cuts texts where we do."""
    positions = getattr(model.config, "max_position_embeddings", -1)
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


def _recipe(
    model: torch.nn.Module,
    output: str,
    tokenizer: Any,
    inputs: dict[str, Tensor],
    settings: dict[str, Any],
    requests: Sequence[Arrays],
    original: Callable[[Arrays], NDArray[Any]],
) -> Recipe:
    takes_pairs = "query" in inputs
    pad_id = settings.get("pad_id", tokenizer.pad_token_id or 0)
    model_inputs: dict[str, dict[str, Any]] = {
        "input_ids": {"pad": pad_id},
        "attention_mask": {"pad": 0, "range": [0, 1]},
    }
    # A model takes missing token types as zeros.
    if any(tokenizer("a", "b" if takes_pairs else None).get("token_type_ids", [])):
        model_inputs["token_type_ids"] = {"pad": 0}
    if settings.get("unpooled_tokens"):
        model_inputs["pooling_mask"] = {"pad": 0, "range": [0, 1]}

    settings = {"tensors": list(model_inputs), "pad_id": pad_id, **settings}
    outputs = {name: Tensor("int64", ["n", "length"]) for name in model_inputs}
    tokenize = Step(
        role="tokenize",
        purpose=f"Turns text into tokens, and cuts it after {tokenizer.model_max_length} of them.",
        template="text.py",
        script="steps.py",
        class_name="TokenizePairs" if takes_pairs else "Tokenize",
        files={
            "tokenizer.json": _tokenizer_json(tokenizer),
            "steps.json": json.dumps(settings, indent=2) + "\n",
        },
        inputs=inputs | {"truncate": _OPTION},
        outputs=outputs
        | {"token_count": Tensor("int64", ["n"]), "truncated": Tensor("bool", ["n"])},
        max_rows=_MAX_TEXTS,
    )
    return Recipe(
        prepare=tokenize,
        model=model.eval(),
        model_inputs=model_inputs,
        output=output,
        max_batch_size=_MAX_BATCH_SIZE,
        max_length=tokenizer.model_max_length,
        samples=requests,
        original=original,
    )


def _tokenizer_json(tokenizer: Any) -> str:
    """From the loaded tokenizer, since the libraries change what the model's own file says."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportError(f"the library `tokenizers` cannot run its {type(tokenizer).__name__}")
    copy = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.enable_truncation(tokenizer.model_max_length, direction=tokenizer.truncation_side)
    return str(copy.to_str())
