"""A package with the metadata that the export helper of release 0.2.0 wrote for it."""

import torch
from torch.export import Dim

from tests.models.case import BATCH, ROOT, Call, Case


class FormatOne(Case):
    dynamic_shapes = ({**BATCH, 1: Dim("length", max=128)},) * 2
    sources = ("tests/released/0.2.0/metadata.json",)

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 4)

    @property
    def inductor_configs(self):
        return {"aot_inductor.metadata": {"aotiserve": (ROOT / self.sources[0]).read_text()}}

    def forward(self, ids, mask):
        return (self.table(ids) * mask.unsqueeze(2)).sum(1)

    def call(self, rows, length=16):
        ids = torch.randint(50, (rows, length))
        return Call((ids, torch.ones_like(ids)))


class Exported(FormatOne):
    """The package for the folder that `export` wrote, whose other files are stored as they were."""

    sources = ("tests/released/0.2.0/exported/metadata.json",)
    dynamic_shapes = ({**BATCH, 1: Dim("length", max=40)},) * 2

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(145, 4)

    def forward(self, input_ids, attention_mask):
        return {"embedding": super().forward(input_ids, attention_mask)}

    def call(self, rows, length=16):
        ids, mask = super().call(rows, length).args
        return Call((), {"input_ids": ids, "attention_mask": mask})
