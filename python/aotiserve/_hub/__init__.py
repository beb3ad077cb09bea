"""Turns a Hugging Face model into a folder that the server runs. docs/hub.md is the manual.

`command` is `aotiserve export`, and `cache` runs it once for each `hf:ID`. An export goes:

    source    the model's files, from the hub or from a folder
    tasks     what the model is for
    text, images    the model as its own library loads it, described by a `recipe`
    folder    the package, the `steps` and the `manifest`, written once the `check` has passed

Until an export starts, nothing here imports more than the standard library.
"""


class ExportError(Exception):
    """Why a model cannot be exported, in words for the user."""
