"""Turns a Hugging Face model into a folder that the server runs. docs/hub.md is the manual.

`command` is `aotiserve export`, `cache` runs it once for each `hf:ID`, and `report` is
`aotiserve check hf:ID`. An export goes:

    machine         tells whether a GPU can be used, and what must be installed first
    source          fetches the model's files, from the hub or from a folder
    tasks           tells what the model is for
    text, *_images  load the model with its own library, and describe it in a `recipe`
    weights         refuses one whose files lack weights that it needs
    folder          writes the `steps`, the `package` and the `manifest`, and has `check` try them

Until an export starts, nothing here imports more than the standard library.
"""

PACKAGE = "model.pt2"
FACTS = "export.json"  # In an exported folder: its task, commit, device and dtype.


class ExportError(Exception):
    """Why a model cannot be exported, in words for the user."""


class GpuError(ExportError):
    """One that the CPU would not have. It reads as a clause, and is one line."""


class NoGpu(GpuError):
    """The machine has none, so nobody needs telling that the CPU is used."""


class WrongOnGpu(GpuError):
    """Another try on the same GPU and driver would end the same way."""
