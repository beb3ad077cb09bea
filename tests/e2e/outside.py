"""Runs programs as on a machine that has only what was installed."""

import shutil
import subprocess

from tests.e2e.harness import Server
from tests.models.case import package
from tests.models.faults import Lookup

# In a mount namespace of its own, an empty folder lies over each of those before the "--".
SCRIPT = (
    'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; cd /; '
    'exec env -u PYTHONPATH PATH=/usr/bin:/bin "$@"'
)


def hiding(*folders):
    """The start of a command that sees none of `folders`."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", SCRIPT, "sh", *folders, "--"]


def call(*command):
    return subprocess.check_output(command, text=True)


def assert_serves(program, tmp_path, **options):
    """Lookup runs in a worker, so the program must find itself again too."""
    with Server(
        shutil.copy(package(Lookup), tmp_path / "Lookup.pt2"), program=program, **options
    ) as server:
        server.assert_matches_eager(Lookup)
