"""Models for the export helper's own kernels, at sizes that fill no vector, tile or block."""

import torch
from torch.export import Dim
from torch.nn import functional

from tests.models.case import BATCH, Call, HelperCase


class Products(HelperCase):
    """It is compiled for any CPU with AVX2."""

    dynamic_shapes = ({**BATCH, 1: Dim("length", max=300)},)
    options = {"cpu": "x86-64-v3"}

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(261, 83), torch.nn.Linear(261, 83, bias=False)
        self.wide, self.narrow = torch.nn.Linear(83, 128), torch.nn.Linear(128, 35)

    def forward(self, x):
        first, second = self.first(x), self.second(x)
        bent = functional.gelu(self.wide(4 * first))
        return first, second, bent, self.narrow(bent)

    def call(self, rows, length=5):
        return Call((torch.randn(rows, length, 261),))


class BFloat16Products(Products):
    options = Products.options | {"precision": "bfloat16"}


class Int8Products(Products):
    options = Products.options | {"precision": "int8"}


class Attentions(HelperCase):
    dynamic_shapes = (
        {**BATCH, 2: Dim("queries", max=200)},
        *[{**BATCH, 2: Dim("keys", max=200)}] * 2,
        {**BATCH, 1: Dim("keys", max=200)},
    )

    def forward(self, query, key, value, seen):
        def attend(*tensors, **options):
            return functional.scaled_dot_product_attention(*tensors, **options, enable_gqa=True)

        return (
            attend(query, key, value, seen[:, None, None]),
            attend(query, key, value, is_causal=True, scale=2.0),
            attend(query, key, key, 3 * query[..., :1] * key[:, :1, None, :, 0]),
            attend(query, query, query).view(-1),
        )

    def call(self, rows, queries=5, keys=7):
        sizes = (4, queries, 20), (2, keys, 20), (2, keys, 70)
        return Call((*(torch.randn(rows, *x) for x in sizes), torch.rand(rows, keys) < 0.7))
