"""These tests run on a real GPU where there is one, and else on the stand-in."""

import pytest

from tests import stand_in
from tests.models import cuda
from tests.models.case import export_all


@pytest.fixture(scope="session", autouse=True)
def _packages():
    export_all(cuda.ALL, "cuda")


@pytest.fixture
def record(tmp_path):
    return stand_in.Record(tmp_path / "record")


@pytest.fixture
def serve(serve, record):
    """As for other tests. Further keywords are settings of the stand-in."""

    def start(*models, server=None, env=None, **settings):
        env = stand_in.environment(record=record.path, **settings) | (env or {})
        return serve(*models, server=server, env=env)

    return start


@pytest.fixture(params=["none", "process"])
def isolation(request):
    return request.param
