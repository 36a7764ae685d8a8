"""Writes the tiny encoders here, and what transformers returns for them and for real ones.

Run it as `python -m tests.encoders.make`, with the `benchmark` extra.
"""

import json
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
MEAN, SPREAD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CASES = {"dinov2": 42, "resnet": 37, "facebook/dinov2-small": 168, "microsoft/resnet-50": 96}
REAL_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = ["My card has not arrived", "", "返金をお願いします", "so long " * 100]
READOUT = np.cos(np.arange(24), dtype=np.float32)
# Some weights of each tiny encoder: their place in a fine-tuned network, and their name in PyTorch.
GRADIENTS = {
    "bert": {
        ("blocks", 0, "query", "kernel"): "encoder.layer.0.attention.self.query.weight",
        ("blocks", 0, "fc1", "kernel"): "encoder.layer.0.intermediate.dense.weight",
        ("blocks", 0, "norm1", "scale"): "encoder.layer.0.attention.output.LayerNorm.weight",
        ("blocks", 1, "key", "kernel"): "encoder.layer.1.attention.self.key.weight",
        ("blocks", 1, "value", "kernel"): "encoder.layer.1.attention.self.value.weight",
    },
    "dinov2": {
        ("blocks", 0, "key", "kernel"): "encoder.layer.0.attention.k_proj.weight",
        ("blocks", 1, "query", "kernel"): "encoder.layer.1.attention.q_proj.weight",
        ("blocks", 1, "norm1", "bias"): "encoder.layer.1.norm1.bias",
        ("norm", "scale"): "layernorm.weight",
    },
    "resnet": {
        ("encoder.stages.1.layers.0.layer.1", "bias"): (
            "encoder.stages.1.layers.0.layer.1.normalization.bias"
        ),
    },
}


def picture(size):
    y, x, channel = np.indices((size, size, 3))
    return (127 + 127 * np.sin(x / (3 + channel)) * np.cos(y / (7 - channel))).astype(np.uint8)


def main():
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 2}
    tiny = {
        "dinov2": hf.Dinov2Model(hf.Dinov2Config(image_size=35, patch_size=7, **sizes)),
        "resnet": hf.ResNetModel(
            hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 24], depths=[1, 2])
        ),
    }
    for name, model in tiny.items():
        for key, array in model.state_dict().items():  # No scale stays 1, and no bias 0.
            if array.is_floating_point():
                array.add_(0.2 * (torch.rand_like(array) - 0.5 * ("var" not in key)))
        model.save_pretrained(HERE / name)
        scaling = json.dumps({"image_mean": MEAN, "image_std": SPREAD})
        (HERE / name / "preprocessor_config.json").write_text(scaling + "\n")
    expected = {}
    for name, size in CASES.items():
        model = hf.AutoModel.from_pretrained(HERE / name if name in tiny else name)
        x = torch.tensor((picture(size) / 255 - MEAN) / SPREAD).float().permute(2, 0, 1)
        expected[name] = model(x[None]).pooler_output.detach().numpy().ravel()
    np.savez(HERE / "expected.npz", **expected)


def make_text_encoder():
    import tokenizers
    import torch
    import transformers as hf

    torch.manual_seed(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.BertConfig(
        vocab_size=len(words), intermediate_size=24, max_position_embeddings=40, **sizes
    )
    model = hf.BertModel(config, add_pooling_layer=False)
    for array in model.state_dict().values():
        array.add_(0.4 * (torch.rand_like(array) - 0.5))
    model.save_pretrained(HERE / "bert")
    tokenizer.save(str(HERE / "bert/tokenizer.json"), pretty=False)
    expected = {}
    for name, longest in (("bert", 40), (REAL_TEXT_ENCODER, 128)):
        source = HERE / name if name == "bert" else name
        model, split = (
            hf.AutoModel.from_pretrained(source),
            hf.AutoTokenizer.from_pretrained(source),
        )
        tokens = (split(x, truncation=True, max_length=longest, return_tensors="pt") for x in TEXTS)
        expected[name] = [model(**x).last_hidden_state[0].mean(0).detach().numpy() for x in tokens]
    np.savez(HERE / "expected_text.npz", **expected)


def make_gradients():
    """For each tiny encoder: its embeddings, and the gradients of their sum.

    The sum has the weights `READOUT`, since that of a layer norm's outputs would be constant.
    """
    import torch
    import transformers as hf

    tokens = hf.AutoTokenizer.from_pretrained(HERE / "bert", pad_token="[UNK]")(
        TEXTS, truncation=True, max_length=40, padding=True, return_tensors="pt"
    )
    expected = {}
    for name in ("bert", "dinov2", "resnet"):
        model = hf.AutoModel.from_pretrained(HERE / name)
        if name == "bert":
            output = model(**tokens)
            embeddings = output.last_hidden_state[:, 0]
        else:
            pixels = torch.tensor((picture(CASES[name]) / 255 - MEAN) / SPREAD).float()
            output = model(pixels.permute(2, 0, 1)[None])
            embeddings = output.pooler_output.flatten(1)
        (embeddings * torch.tensor(READOUT[: embeddings.shape[1]])).sum().backward()
        expected[name] = embeddings.detach().numpy()
        for key, weights in model.named_parameters():
            if key in GRADIENTS[name].values():
                expected[f"{name} {key}"] = weights.grad.numpy()
    np.savez_compressed(HERE / "expected_gradients.npz", **expected)


if __name__ == "__main__":
    main()
    make_text_encoder()
    make_gradients()
