"""Tiny models with random weights, saved as the hub holds them, and awkward inputs for them."""

import io
import json
import string

import numpy as np
import safetensors.torch
import soundfile
import timm
import tokenizers
import torch
import transformers
from PIL import ExifTags, Image, ImageOps
from sentence_transformers import (
    CrossEncoder,
    MultiVectorEncoder,
    SentenceTransformer,
    SparseEncoder,
)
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
    numbers = {label: i for i, label in enumerate(labels)}
    return bert(folder, model_class, id2label=dict(enumerate(labels)), label2id=numbers, **config)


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


def decoder(folder, length=MAX_LENGTH, template=None, **config):
    """A Qwen3, whose tokenizer pads on the left."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [("y", "e"), ("ye", "s"), ("n", "o")]
    words = [*letters, *map("".join, merges), "<|endoftext|>"]
    tokenizer = transformers.Qwen2Tokenizer(
        {word: i for i, word in enumerate(words)},
        merges,
        padding_side="left",
        chat_template=template,
    )
    tokenizer.save_pretrained(folder)
    sizes = _SIZES | {"num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": length}
    config = transformers.Qwen3Config(vocab_size=len(words), **sizes | config)
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    return folder


def decoder_embedder(folder, **settings):
    model = SentenceTransformer(str(decoder(folder, **settings)), device="cpu", prompts=PROMPTS)
    model.save(str(folder), create_model_card=False)
    return folder


def decoder_reranker(folder, length=200):
    template = (
        "{% for m in messages %}<{{ m.role }}>: {{ m.content }}\n{% endfor %}<|endoftext|>Answer:"
    )
    prompts = {"prompts": {"judge": "Is it so?"}, "default_prompt_name": "judge"}
    model = CrossEncoder(str(decoder(folder, length, template)), device="cpu", **prompts)
    model.save(str(folder), create_model_card=False)
    return folder


def bart(folder):
    words = len(transformers.AutoTokenizer.from_pretrained(bert(folder)))
    edit_json(
        folder / "tokenizer_config.json",
        model_input_names=["input_ids", "attention_mask"],
        eos_token="[SEP]",
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    labels = ["contradiction", "neutral", "entailment"]
    config = transformers.BartConfig(
        vocab_size=words,
        d_model=16,
        init_std=0.5,
        max_position_embeddings=MAX_LENGTH,
        eos_token_id=3,
        id2label=dict(enumerate(labels)),
        label2id={label: i for i, label in enumerate(labels)},
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
    )
    transformers.BartForSequenceClassification(config).save_pretrained(folder)
    return folder


def tagger(folder):
    labels = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    return bert(folder, transformers.BertForTokenClassification, id2label=labels)


def sparse_embedder(folder):
    model = SparseEncoder(str(bert(folder, transformers.BertForMaskedLM)), device="cpu")
    model.save(str(folder), create_model_card=False)
    return folder


def multi_vector_embedder(folder):
    model = MultiVectorEncoder(
        str(bert(folder)), device="cpu", prompts={"query": "q ", "document": "d "}
    )
    model[0].query_expansion = {"strategy": "fixed", "length": 12}
    model[0].document_length = 30
    model[2].skiplist_words = list(".,!")
    model.save(str(folder), create_model_card=False)
    return folder


def clip(folder, kind="CLIP"):
    """CLIP or Siglip."""
    words = len(transformers.AutoTokenizer.from_pretrained(bert(folder)))
    names = ["input_ids", *["attention_mask"] * (kind == "CLIP")]
    edit_json(folder / "tokenizer_config.json", model_input_names=names)
    sizes = {key: size for key, size in _SIZES.items() if key != "initializer_range"}
    text = {
        "vocab_size": words,
        "max_position_embeddings": 64,
        "eos_token_id": 3,
        "pad_token_id": 1,
    }
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | text | {"bos_token_id": 2},
        vision_config=sizes | {"image_size": 32, "patch_size": 16},
    )
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32).save_pretrained(
        folder
    )
    return folder


def detector(folder, kind="Detr"):
    """Detr, or ConditionalDetr, which has no class for the background."""
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        layer_type="basic",
        out_features=["stage2"],
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=backbone,
        d_model=32,
        num_queries=40,
        init_std=0.3,
        id2label={0: "cat", 1: "dog", 2: "żubr"},
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
    )
    getattr(transformers, f"{kind}ForObjectDetection")(config).save_pretrained(folder)
    size = {"shortest_edge": 128, "longest_edge": 200}
    getattr(transformers, f"{kind}ImageProcessorPil")(size=size).save_pretrained(folder)
    return folder


def listener(folder, **config):
    """With `feat_extract_norm="layer"` and no layers, it hears only what is near each moment."""
    folder.mkdir(parents=True, exist_ok=True)
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDE"]
    (folder / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=not config).save_pretrained(folder)
    convolutions = {"conv_dim": [8, 8], "conv_kernel": [40, 16], "conv_stride": [20, 16]}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(
        vocab_size=len(letters), **_SIZES | convolutions | positions | config
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


# A model for each task.
OF_TASK = {
    "automatic-speech-recognition": listener,
    "embedding": decoder_embedder,
    "fill-mask": lambda folder: bert(folder, transformers.BertForMaskedLM),
    "image-classification": lambda folder: timm_model(folder, 5),
    "image-features": lambda folder: timm_model(folder, 0),
    "multi-vector-embedding": multi_vector_embedder,
    "object-detection": detector,
    "question-answering": lambda folder: bert(folder, transformers.BertForQuestionAnswering),
    "rerank": decoder_reranker,
    "sparse-embedding": sparse_embedder,
    "text-classification": lambda folder: classifier(folder, ["sad", "glad"]),
    "token-classification": tagger,
    "zero-shot-classification": lambda folder: classifier(
        folder, ["contradiction", "neutral", "entailment"]
    ),
    "zero-shot-image-classification": clip,
}


def sound_file(samples, rate=16000, form="WAV", **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=form, **options)
    return file.getvalue()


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
