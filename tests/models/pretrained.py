"""Real models, exported with PyTorch's stock calls."""

import functools

import timm
import torch
import transformers
from torch.export import Dim

from examples.minilm.export import NAME, SentenceEncoder
from tests.models.case import BATCH, Call, Case, HelperCase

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


class OptimisedResNet18(HelperCase, ResNet18):
    pass


class E5(Text):
    """Under Dim.AUTO nothing says that its three inputs have the same shape."""

    name = "intfloat/e5-small-v2"
    dims = {0: Dim.AUTO, 1: Dim.AUTO}
    dynamic_shapes = {"input_ids": dims, "attention_mask": dims, "token_type_ids": dims}

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(self.name)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask, token_type_ids)


class CrossEncoder(Text):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    dynamic_shapes = dict.fromkeys(E5.dynamic_shapes, Text.dims)

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(self.name)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask, token_type_ids)

    def call(self, rows):
        pairs = [[SENTENCES[i] for i in pair] for pair in torch.randint(len(SENTENCES), (rows, 2))]
        tokens = tokenizer(self.name)(pairs, padding=True, return_tensors="pt")
        return Call((), {key: tokens[key] for key in self.dynamic_shapes})


class BFloat16Encoder(Text):
    """It computes in bfloat16, and one of its outputs does not show that."""

    name = NAME

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(self.name, dtype=torch.bfloat16)

    def forward(self, input_ids, attention_mask):
        states = self.model(input_ids, attention_mask).last_hidden_state
        return {"states": states, "first": states[:, 0].float()}


class WhisperEncoder(Case):
    dynamic_shapes = (BATCH,)

    def __init__(self):
        super().__init__()
        self.model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder

    def forward(self, features):
        return self.model(features)

    def call(self, rows):
        return Call((torch.randn(rows, 80, 3000) / 2,))


ALL = [MiniLM, DistilBert, ResNet18, DistilGpt2]
