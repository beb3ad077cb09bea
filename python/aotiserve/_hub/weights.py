"""Refuses a model whose answers depend on weights that its files lack.

Transformers makes those up at random, so a comparison with the library would find nothing wrong.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from aotiserve._hub import ExportError
from aotiserve._hub.recipe import Recipe
from aotiserve._hub.trial import Trial, write_steps

_NAMED = 4


@torch.no_grad()
def load_whole(load: Callable[[], Recipe]) -> Recipe:
    """Some may rightly be missing, such as a pooler. NaN in them shows if they are read."""
    weights: list[tuple[str, torch.nn.Module, str]] = []
    plain = vars(transformers.PreTrainedModel)["from_pretrained"].__func__

    def noting(cls: Any, /, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        model, report = plain(cls, *args, output_loading_info=True, **kwargs)
        for key in report["missing_keys"]:
            owner, _, name = key.rpartition(".")
            weights.append((key, model.get_submodule(owner), name))
        return (model, report) if output_loading_info else model

    with mock.patch.object(transformers.PreTrainedModel, "from_pretrained", classmethod(noting)):
        recipe = load()
    # Only now, since a change of dtype replaces buffers.
    tensors = {key: getattr(owner, name) for key, owner, name in weights}
    missing = {key: tensor for key, tensor in tensors.items() if tensor.is_floating_point()}
    for tensor in missing.values():
        tensor.fill_(torch.nan)
    if missing and _gives_nan(recipe):
        keys = sorted(missing, key=lambda key: ("pooler." in key, key))
        more = f" and {len(keys) - _NAMED} more" if len(keys) > _NAMED else ""
        raise ExportError(
            f"its files have no weights for {', '.join(keys[:_NAMED])}{more}. "
            "Either they are incomplete, or it was not trained for this task"
        )
    for tensor in missing.values():
        tensor.zero_()
    return recipe


def _gives_nan(recipe: Recipe) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_steps(recipe, Path(folder))
        main = recipe.pipelines[0]
        runs = Trial(recipe, Path(folder)).walk(main, dict(main.samples[0]))
        return any(x.isnan().any() for _, _, outputs in runs for x in outputs.values())
