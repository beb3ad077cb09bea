"""What a model's settings say, which is known before its weights are downloaded."""

import json
import re
from pathlib import Path
from typing import Any

from aotiserve._hub import ExportError

NEEDS_OWN_CODE = (
    "it needs Python code of its own. If you have read that code and trust it, "
    "run `aotiserve export` with --trust-remote-code and --revision"
)


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = self.read("config.json")
        self.library_settings = self.read("config_sentence_transformers.json")
        self.architecture: str = (self.config.get("architectures") or [""])[0]
        self.has_modules = (folder / "modules.json").exists()
        # The class that loads it. That of sentence-transformers wins over the one inside.
        self.kind: str = self.architecture
        if self.has_modules:
            self.kind = self.library_settings.get("model_type") or "SentenceTransformer"

    def read(self, name: str) -> dict[str, Any]:
        file = self.folder / name
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (TypeError, ValueError) as error:
            raise ExportError(f"{file} is damaged: {error}") from error

    @property
    def classes(self) -> int:
        """Of a classifier of texts. Any other model has none."""
        if not self.kind.endswith("ForSequenceClassification"):
            return 0
        return len(self.config.get("id2label", ())) or self.config.get("num_labels") or 2

    @property
    def entailment(self) -> int | None:
        """The class by which a model says that one text follows from another."""
        labels = self.config.get("id2label", {}) if self.classes > 1 else {}
        return next((int(i) for i, x in labels.items() if x.lower().startswith("entail")), None)

    @property
    def is_timm(self) -> bool:
        is_wrapped = self.config.get("model_type") in (None, "timm_wrapper")
        return "architecture" in self.config and is_wrapped

    @property
    def is_image_tower(self) -> bool:
        """Whether a timm model is half of a CLIP, whose head gives an embedding and no classes."""
        config = self.config.get("pretrained_cfg", {}) | self.config
        name = f"{config['architecture']}.{config.get('tag')}"
        is_from_clip = re.search("clip|pe_core", name) and not re.search(r"[._]ft_", name)
        has_no_classes = config.get("num_classes", 1) % 16 == 0 and not config.get("label_names")
        return bool(is_from_clip and has_no_classes)

    @property
    def has_own_code(self) -> bool:
        """Unless that code is trusted, transformers uses a class of its own that may differ."""
        names = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
        return any(self.read(name).get("auto_map") for name in names)
