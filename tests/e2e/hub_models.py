"""Tiny models with random weights, saved as the hub holds them, and awkward inputs for them."""

import io
import json
import string

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from PIL import ExifTags, Image, ImageOps
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

MAX_LENGTH = 40
PROMPTS = {"query": "query: ", "passage": "the passage is: "}
TEXTS = [
    "The ferry leaves at dawn.",
    "",
    " \n\t",
    "Größe, naïve café 你好 🙂👩‍👩‍👧 مرحبا \u202e \ufeff e\u0301 \U0010ffff",
    "zero\0in the middle and at the end\0",
    "[SEP] [PAD] </s> <pad>",
    "It was slow, loud and far too long. " * 200,
    "x" * 3000 + " after one long word" * 300,
    " " * 40_000 + "after much space",
]

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "initializer_range": 0.5,  # With the usual 0.02, every input gets nearly the same answer.
}


def bert(folder, model_class=transformers.BertModel, **config):
    characters = string.ascii_lowercase + string.digits + string.punctuation
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "the", "ferry", "query", "passage"]
    words += [*characters, *(f"##{character}" for character in characters)]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    config = _SIZES | {"max_position_embeddings": MAX_LENGTH, "pad_token_id": 1} | config
    model_class(model_class.config_class(vocab_size=len(words), **config)).save_pretrained(folder)
    return folder


def classifier(folder, labels, **config):
    model_class = transformers.BertForSequenceClassification
    return bert(folder, model_class, id2label=dict(enumerate(labels)), **config)


def decoder_classifier(folder, pad_id):
    """Its tokenizer pads with another id."""
    bert(folder)
    edit_json(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": MAX_LENGTH}
    config = transformers.GPT2Config(
        vocab_size=vocabulary, pad_token_id=pad_id, initializer_range=0.5, **sizes
    )
    transformers.GPT2ForSequenceClassification(config).save_pretrained(folder)
    return folder


def drop_weights(folder, part):
    file = folder / "model.safetensors"
    kept = {key: x for key, x in safetensors.torch.load_file(file).items() if part not in key}
    safetensors.torch.save_file(kept, file, {"format": "pt"})
    return folder


def embedder(
    folder, pooling="mean", include_prompt=True, length=MAX_LENGTH, sizes=None, **settings
):
    sizes = _SIZES | (sizes or {})
    encoder = modules.Transformer(str(bert(folder, max_position_embeddings=length, **sizes)))
    pool = modules.Pooling(sizes["hidden_size"], pooling, include_prompt=include_prompt)
    layers = [encoder, pool, modules.Dense(pool.get_embedding_dimension(), 12), modules.Normalize()]
    model = SentenceTransformer(modules=layers, device="cpu", prompts=PROMPTS, **settings)
    model.save(str(folder), create_model_card=False)
    return folder


def vit(folder, processor, model_class=transformers.ViTForImageClassification):
    labels = {0: "cat", 1: "dog, or wolf", 2: "żubr"}
    config = transformers.ViTConfig(image_size=32, patch_size=16, id2label=labels, **_SIZES)
    model_class(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def timm_model(folder, classes, **preparation):
    model = timm.create_model("test_resnet", num_classes=classes, zero_init_last=False)
    model.pretrained_cfg |= {"input_size": (3, 32, 32), **preparation}
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return folder


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def strings(value):
    return np.array(value, dtype=object)


def encode(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def noise(width, height):
    return Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())


def variants(image):
    """Files of every colour mode and orientation, and of odd sizes."""
    files = [encode(image.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    files += [encode(image.convert(mode), "PNG") for mode in ("1", "P", "LA", "RGBA")]
    for orientation in (3, 6, 7):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        files.append(encode(image, "JPEG", exif=exif))
    files += [encode(image, form) for form in ("WEBP", "GIF", "BMP", "TIFF")]
    return files + [encode(image.resize(size), "PNG") for size in [(2, 2), (5, 90), (301, 207)]]


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def timm_answers(name, files, **options):
    model = timm.create_model(name, pretrained=True, **options).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([prepare(upright(file)) for file in files]))


def pipeline_scores(pipeline, inputs, **options):
    """The best label of each input, and all its scores from the highest down."""
    results = [pipeline(each, **options) for each in inputs]
    return [row[0]["label"] for row in results], [[c["score"] for c in row] for row in results]


def descending(scores):
    return -np.sort(-np.asarray(scores))
