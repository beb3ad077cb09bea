"""Where a model's files come from: the hub, or a folder."""

import dataclasses
import re
from pathlib import Path

from aotiserve._hub import ExportError

HUB_PREFIX = "hf:"

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja"]  # With the vocabularies.
# In order of preference. A module in a subfolder may have a pickle although the model has none.
_WEIGHTS = [["*.safetensors", "*/pytorch_model.bin"], ["pytorch_model*.bin"]]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


@dataclasses.dataclass(frozen=True)
class Source:
    location: str  # A hub id, or the path of a folder.
    revision: str | None = None
    is_local: bool = False

    @classmethod
    def parse(cls, text: str, revision: str | None = None) -> "Source":
        """Reads a folder's path, or `[hf:]ID[@REVISION]`."""
        if not text.startswith(HUB_PREFIX) and Path(text).is_dir():
            if revision:
                raise ExportError(f"{text} is a folder, so it has no revisions")
            return cls(text, is_local=True)
        location, _, pinned = text.removeprefix(HUB_PREFIX).partition("@")
        if not _HUB_ID.fullmatch(location):
            what = "not" if text.startswith(HUB_PREFIX) else "neither a folder nor"
            raise ExportError(f'"{location}" is {what} a hub id, which has the form ORG/NAME')
        if pinned and revision and pinned != revision:
            raise ExportError(f"two revisions are given, {pinned} and {revision}")
        return cls(location, pinned or revision)

    def __str__(self) -> str:
        """As `parse` reads it."""
        if self.is_local:
            return self.location
        return HUB_PREFIX + "@".join(filter(None, [self.location, self.revision]))

    @property
    def name(self) -> str:
        """What clients call the model."""
        path = Path(self.location)
        return (path.resolve() if self.is_local else path).name

    def fetch_settings(self) -> Path:
        """The model's folder, which may still lack the weights."""
        if self.is_local:
            return Path(self.location).resolve()
        return self._download(self.revision, _SETTINGS)

    def fetch_weights(self, folder: Path, with_code: bool) -> None:
        """Completes the folder that `fetch_settings` gave."""
        if self.is_local:
            return
        for patterns in _WEIGHTS:
            # The folder is named after its commit, which holds still even if the branch moves.
            self._download(folder.name, patterns + (["*.py"] if with_code else []))
            if any(folder.glob(patterns[0])):
                return
        raise ExportError(f"{self.location} has no weights for PyTorch")

    def _download(self, revision: str | None, patterns: list[str]) -> Path:
        import huggingface_hub

        try:
            return Path(
                huggingface_hub.snapshot_download(
                    self.location,
                    revision=revision,
                    allow_patterns=patterns,
                    ignore_patterns=_OTHER_RUNTIMES,
                    local_files_only=huggingface_hub.is_offline_mode(),  # Some releases forget.
                )
            )
        except (OSError, ValueError) as error:
            raise ExportError(
                f"cannot download {self.location}. Check the id, the revision and the network, "
                f"and set HF_TOKEN for a private or gated model. The hub's client says: {error}"
            ) from error
