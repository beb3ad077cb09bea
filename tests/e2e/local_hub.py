"""A user's machine with aotiserve installed and no network, whose downloads hold a few models."""

import os
import subprocess
from pathlib import Path

import aotiserve
from tests.e2e import installed
from tests.e2e.harness import Server

COMMIT = "c0ffee" + "0" * 34


def serve_from_hub(*models):
    """From the real hub, and from this user's own cache."""
    env = {"PYTHONPATH": str(Path(aotiserve.__file__).parents[1])}
    return Server(*(f"hf:{model}" for model in models), env=env, patience=1800)


class LocalHub:
    def __init__(self, home):
        self.home = home
        self.env = installed.install(home / "site") | {
            "HF_HUB_CACHE": str(home / "downloads"),
            "HF_HUB_OFFLINE": "1",
            "XDG_CACHE_HOME": str(home),
        }

    def folder_for(self, model):
        """Where to save the files of the model with this id."""
        repository = self.home / "downloads" / f"models--{model.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs/main").write_text(COMMIT)
        return repository / "snapshots" / COMMIT

    def exports(self):
        return sorted(file.parent for file in self.home.glob("aotiserve/hub/*/*/manifest.yaml"))

    def run(self, *argv, env=None):
        env = os.environ | self.env | (env or {})
        return subprocess.run(
            [*installed.COMMAND, *map(str, argv)], env=env, capture_output=True, text=True
        )

    def serve(self, *argv, env=None):
        return Server(*argv, env=self.env | (env or {}), program=installed.COMMAND, patience=900)
