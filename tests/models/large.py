"""The shapes of BERT-base and ResNet-50 with random weights, for benchmarks on a GPU."""

import torch
from torch import nn

from tests.models.case import BATCH, Call, Case


class BertBase(Case):
    """On 128 tokens."""

    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30522, 768)
        self.positions = nn.Parameter(torch.randn(128, 768))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
                for _ in range(12)
            )
        )

    def forward(self, ids):
        return self.layers(self.words(ids) + self.positions)[:, 0]

    def call(self, rows):
        return Call((torch.randint(30522, (rows, 128)),))


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU()),
            *(convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )
        same = inputs == 4 * width
        self.skip = nn.Identity() if same else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


class ResNet50(Case):
    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
                inputs = 4 * width
        self.features = nn.Sequential(*layers)
        self.classes = nn.Linear(inputs, 1000)

    def forward(self, images):
        return self.classes(self.features(images).mean((2, 3)))

    def call(self, rows):
        return Call((torch.randn(rows, 3, 224, 224),))
