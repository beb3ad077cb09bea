"""Turns a Hugging Face model into a folder that the server runs. docs/hub.md is the manual.

`command` is `aotiserve export`, `cache` runs it once for each `hf:ID`, and `report` is
`aotiserve check hf:ID`. An export goes:

    machine     tells whether a GPU can be used, and what must be installed first
    source      fetches the model's `files`, from the hub or from a folder
    tasks/      has a module for each task, which loads the model and describes it in a `recipe`
    weights     refuses one whose files lack weights that it needs
    standalone  copies the task's steps, and what they use of steps/, into one script
    trial       runs that script around the model, and compares it with the model's own library
    folder      does all this in order, and writes each `package` and the `manifest`

Until an export starts, nothing here imports more than the standard library.
"""

FACTS = "export.json"  # In an exported folder: its task, commit, device and dtype.


class ExportError(Exception):
    """Why a model cannot be exported, in words for the user."""


class GpuError(ExportError):
    """One that the CPU would not have. It reads as a clause, and is one line."""


class NoGpu(GpuError):
    """The machine has none, so nobody needs telling that the CPU is used."""


class WrongOnGpu(GpuError):
    """Another try on the same GPU and driver would end the same way."""
