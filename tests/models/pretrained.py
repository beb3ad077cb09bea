"""Real models, exported with PyTorch's stock calls."""

import functools

import timm
import torch
import transformers
from torch.export import Dim

from examples.minilm.export import NAME, SentenceEncoder
from tests.models.case import BATCH, Call, Case

SENTENCES = [
    "The ferry leaves at dawn.",
    "A boat departs early in the morning.",
    "Whisk the eggs before you add the flour.",
    "I loved every minute of this film!",
    "It was slow, loud and far too long.",
    "Größe isn't everything, said the café's owner.",
    "Interest rates fell again on Tuesday.",
    "Yes.",
]


@functools.cache
def tokenizer(name):
    loaded = transformers.AutoTokenizer.from_pretrained(name)
    loaded.pad_token = loaded.pad_token or loaded.eos_token
    return loaded


class Text(Case):
    dims = {**BATCH, 1: Dim("length", max=512)}
    dynamic_shapes = {"input_ids": dims, "attention_mask": dims}

    def call(self, rows):
        sentences = [SENTENCES[i] for i in torch.randint(len(SENTENCES), (rows,))]
        tokens = tokenizer(self.name)(sentences, padding=True, return_tensors="pt")
        return Call((), {key: tokens[key] for key in self.dynamic_shapes})


class MiniLM(SentenceEncoder, Text):
    name = NAME


class DistilBert(Text):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(self.name)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)


class DistilGpt2(Text):
    name = "distilbert/distilgpt2"

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(self.name)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False)


class ResNet18(Case):
    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.model = timm.create_model("resnet18.a1_in1k", pretrained=True)

    def forward(self, images):
        return self.model(images)

    def call(self, rows):
        return Call((torch.randn(rows, 3, 224, 224),))


ALL = [MiniLM, DistilBert, ResNet18, DistilGpt2]
