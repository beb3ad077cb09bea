"""The steps that an export writes, joined to the model before it is compiled.

That takes no compiler and no server, so tests can afford every kind of model and input.
"""

import json

import numpy as np
import torch

from aotiserve._hub.files import Files
from aotiserve._hub.folder import load_recipe
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import FILE
from aotiserve._hub.tasks import detect_task
from aotiserve._hub.trial import Trial, write_steps
from tests.e2e.hub_models import strings


class Uncompiled:
    @torch.no_grad()
    def __init__(self, folder, **options):
        files, self.options = Files(folder), Options(**options)
        self.task = self.options.task or detect_task(files)
        self.recipe = load_recipe(self.task, files, self.options)
        self.out = folder / "out"
        self.out.mkdir(exist_ok=True)
        write_steps(self.recipe, self.out)
        self.trial = Trial(self.recipe, self.out)
        self.trial.compare()
        self.prepare = self.trial.built(self.recipe.steps[0].code.__name__)

    def __call__(self, **request):
        """Every tensor of the model itself."""
        return self._run(self.recipe.pipelines[0], {k: strings(x) for k, x in request.items()})

    def post(self, inputs, route="/", **parameters):
        """The reply to a file, or to JSON of Hugging Face's form."""
        (pipeline,) = (each for each in self.recipe.pipelines if route in each.routes)
        body = inputs if isinstance(inputs, bytes) else {"inputs": inputs, "parameters": parameters}
        if pipeline.steps[0].inputs["request"] == FILE and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        return self._run(pipeline, {"request": body, "route": route})["reply"]

    def _run(self, pipeline, request):
        values = self.trial.run(pipeline, request)
        for name, declared in pipeline.steps[0].outputs.items():
            assert declared.dtype == "json" or values[name].dtype.name == declared.dtype
        return values


def assert_close(got, wanted):
    np.testing.assert_allclose(got, np.asarray(wanted), rtol=1e-4, atol=2e-5)


def assert_same_entries(got, wanted, tolerance=1e-4):
    """Two lists of dicts, which have a `score` and may differ only in its rounding."""
    assert [x | {"score": 0} for x in got] == [x | {"score": 0} for x in wanted]
    np.testing.assert_allclose(
        [x["score"] for x in got], [x["score"] for x in wanted], atol=tolerance
    )
