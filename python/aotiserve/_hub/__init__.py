"""Turns a Hugging Face model into a folder that the server runs. docs/hub.md is the manual.

`command` is `aotiserve export`, and `cache` runs it once for each `hf:ID`. An export goes:

    source          fetches the model's files, from the hub or from a folder
    tasks           tells what the model is for
    text, *_images  load the model with its own library, and describe it in a `recipe`
    folder          writes the `steps`, the package and the `manifest`, and has `check` try them

Until an export starts, nothing here imports more than the standard library.
"""


class ExportError(Exception):
    """Why a model cannot be exported, in words for the user."""
