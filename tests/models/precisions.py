"""Models whose dtype matters to how they are served."""

import torch

from tests.models.case import BATCH, Call, Case


class BFloat16Product(Case):
    """Its inputs and outputs are float32."""

    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16, dtype=torch.bfloat16)

    def forward(self, x):
        return self.layer(x.bfloat16()).float()

    def call(self, rows):
        return Call((torch.randn(rows, 16),))
