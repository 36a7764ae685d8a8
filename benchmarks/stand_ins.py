"""A random encoder and random texts, for timing fine-tuning on a machine with no network.

They have the shapes of the default encoder's blocks and of news paragraphs, so the arithmetic is
the same. Accuracies on them mean nothing.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import tokenizers

_WORDS = [f"w{number}" for number in range(1000)]
_CLASSES = 4
_MEAN_WORDS = 60
_WORDS_DEVIATION = 18
_LAYERS = 12
_WIDTH = 384
_HIDDEN_WIDTH = 1536
_CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 12,
    "hidden_size": _WIDTH,
    "intermediate_size": _HIDDEN_WIDTH,
}
# Each dense layer of a block, with its numbers of outputs and of inputs.
_DENSE_LAYERS = {
    "attention.self.query": (_WIDTH, _WIDTH),
    "attention.self.key": (_WIDTH, _WIDTH),
    "attention.self.value": (_WIDTH, _WIDTH),
    "attention.output.dense": (_WIDTH, _WIDTH),
    "intermediate.dense": (_HIDDEN_WIDTH, _WIDTH),
    "output.dense": (_WIDTH, _HIDDEN_WIDTH),
}


def random_texts(rows: int) -> pd.DataFrame:
    """Returns a table with the columns `text` and `clean`."""
    random = np.random.default_rng(0)
    lengths = random.normal(_MEAN_WORDS, _WORDS_DEVIATION, rows).clip(5, 126).astype(int)
    texts = [" ".join(random.choice(_WORDS, length)) for length in lengths]
    return pd.DataFrame({"text": texts, "clean": random.integers(_CLASSES, size=rows)})


def write_random_encoder(folder: Path) -> None:
    """Writes the three files of a BERT encoder, in Hugging Face's layout."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_CONFIG))

    vocabulary = {word: number for number, word in enumerate(["[CLS]", "[UNK]", *_WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A", special_tokens=[("[CLS]", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))

    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.word_embeddings.weight": (len(vocabulary), _WIDTH),
        "embeddings.position_embeddings.weight": (512, _WIDTH),
        "embeddings.token_type_embeddings.weight": (2, _WIDTH),
    }
    norms = ["embeddings"]
    for layer in range(_LAYERS):
        block = f"encoder.layer.{layer}"
        norms += [f"{block}.attention.output", f"{block}.output"]
        for name, (outputs, inputs) in _DENSE_LAYERS.items():
            shapes[f"{block}.{name}.weight"] = (outputs, inputs)
            shapes[f"{block}.{name}.bias"] = (outputs,)

    random = np.random.default_rng(0)
    weights = {
        name: 0.02 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()
    }
    for name in norms:
        weights[f"{name}.LayerNorm.weight"] = np.ones(_WIDTH, np.float32)
        weights[f"{name}.LayerNorm.bias"] = np.zeros(_WIDTH, np.float32)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
