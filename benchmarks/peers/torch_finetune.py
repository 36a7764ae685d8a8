"""A sweep that fine-tunes a BERT encoder, as a tuned PyTorch script would run it.

    python -m benchmarks.peers.torch_finetune SETTINGS.json

It computes the frozen blocks once, on batches of texts of similar length. A training batch is cut
to its longest text, and the last block computes only the first token. It has fused attention and
AdamW, and a process for each core. The recipe is noisyjax's, with its rates given in the settings.
"""

import json
import math
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import tokenizers
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks.peers.torch_peer import use_fast_gpu_kernels

Weights = dict[str, torch.Tensor]

_BATCH_SIZE = 32
_MOST_TOKENS = 128
_RANK = 8
_WEIGHT_DECAY = 0.05
_ADAPTED = ("attention.self.query", "attention.self.value")
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_shared: dict[str, Any] = {}  # What the forked processes inherit.


def _in_precision() -> torch.autocast:
    is_bfloat16 = _shared["settings"]["precision"] == "bfloat16"
    return torch.autocast(_DEVICE, torch.bfloat16, enabled=is_bfloat16)


def _dense(weights: Weights, name: str, x: torch.Tensor) -> torch.Tensor:
    y = functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
    if f"{name}.down" in weights:
        y = y + x @ weights[f"{name}.down"] @ weights[f"{name}.up"]
    return y


def _norm(weights: Weights, name: str, x: torch.Tensor) -> torch.Tensor:
    scale = weights[f"{name}.LayerNorm.weight"]
    return functional.layer_norm(x, scale.shape, scale, weights[f"{name}.LayerNorm.bias"], 1e-12)


def _block(weights: Weights, x: torch.Tensor, mask: torch.Tensor, is_last: bool) -> torch.Tensor:
    def by_head(name: str, x: torch.Tensor) -> torch.Tensor:
        projected = _dense(weights, f"attention.self.{name}", x)
        return projected.unflatten(-1, (_shared["heads"], -1)).transpose(1, 2)

    kept = x[:, :1] if is_last else x
    attended = functional.scaled_dot_product_attention(
        by_head("query", kept), by_head("key", x), by_head("value", x), mask[:, None, None]
    )
    attended = _dense(weights, "attention.output.dense", attended.transpose(1, 2).flatten(2))
    x = _norm(weights, "attention.output", kept + attended)
    hidden = functional.gelu(_dense(weights, "intermediate.dense", x))
    return _norm(weights, "output", x + _dense(weights, "output.dense", hidden))


def _padded(rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the rows as one batch, and the mask of its tokens."""
    x = pad_sequence(rows, batch_first=True)
    lengths = torch.tensor([len(row) for row in rows], device=_DEVICE)
    return x, torch.arange(x.shape[1], device=_DEVICE) < lengths[:, None]


@torch.no_grad()
def _frozen_part(texts: list[str], folder: Path, finetune: str) -> None:
    """Keeps the tuned blocks' weights, and each text's input to them."""
    config = json.loads((folder / "config.json").read_text())
    _shared["heads"] = config["num_attention_heads"]
    weights = safetensors.torch.load_file(folder / "model.safetensors", _DEVICE)
    blocks = []
    for layer in range(config["num_hidden_layers"]):
        prefix = f"encoder.layer.{layer}."
        names = [name for name in weights if name.startswith(prefix)]
        blocks.append({name.removeprefix(prefix): weights[name] for name in names})
    first_tuned = 0 if finetune == "lora" else len(blocks) - int(finetune)

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    ids = [torch.tensor(tokenizer.encode(text).ids, device=_DEVICE) for text in texts]
    by_length = sorted(range(len(ids)), key=lambda row: len(ids[row]))
    hidden = {}
    for start in range(0, len(ids), _BATCH_SIZE):
        rows = by_length[start : start + _BATCH_SIZE]
        batch, mask = _padded([ids[row] for row in rows])
        x = weights["embeddings.word_embeddings.weight"][batch]
        x += weights["embeddings.position_embeddings.weight"][: batch.shape[1]]
        x = _norm(weights, "embeddings", x + weights["embeddings.token_type_embeddings.weight"][0])
        for block in blocks[:first_tuned]:
            x = _block(block, x, mask, is_last=False)
        for row, vectors in zip(rows, x, strict=True):
            hidden[row] = vectors[: len(ids[row])].clone()
    _shared.update(blocks=blocks[first_tuned:], hidden=hidden)


def _trainable_blocks(with_adapters: bool) -> tuple[list[Weights], list[torch.Tensor]]:
    """Returns a run's own blocks, and those of their weights that it trains."""
    blocks = []
    trained = []
    for pretrained in _shared["blocks"]:
        if with_adapters:
            width = len(pretrained["output.dense.bias"])
            own = {}
            for name in _ADAPTED:
                own[f"{name}.down"] = torch.randn(width, _RANK, device=_DEVICE) / math.sqrt(width)
                own[f"{name}.up"] = torch.zeros(_RANK, width, device=_DEVICE)
        else:
            own = {name: weights.clone() for name, weights in pretrained.items()}
        trained += [weights.requires_grad_() for weights in own.values()]
        blocks.append(pretrained | own)
    return blocks, trained


def _loss(method: str, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if method == "plain":
        return functional.cross_entropy(logits, labels)
    p = logits.softmax(1).gather(1, labels[:, None]) + 1e-9
    return ((1 - p**0.7) / 0.7).mean()


def _accuracy(run: dict[str, Any]) -> float:
    """Trains a run, which has a `method`, a `seed`, and the `rows` and `labels` to train on."""
    torch.manual_seed(run["seed"])
    settings = _shared["settings"]
    truth = _shared["labels"]
    classes = int(truth.max()) + 1
    train_rows = torch.tensor(run["rows"])
    labels = truth.clone()
    labels[train_rows] = torch.tensor(run["labels"], device=_DEVICE)

    blocks, trained = _trainable_blocks(with_adapters=settings["finetune"] == "lora")
    head = torch.nn.Linear(len(blocks[0]["output.dense.bias"]), classes, device=_DEVICE)
    torch.nn.init.normal_(head.weight, std=0.02)
    groups: list[dict[str, Any]] = [
        {"params": head.parameters(), "lr": settings["learning_rate"]},
        {"params": trained, "lr": settings["backbone_rate"]},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    steps = settings["steps"]
    warm_up = steps // 10

    def share_of_peak(step: int) -> float:
        if step < warm_up:
            return (step + 1) / (warm_up + 1)
        return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2

    def logits_of(rows: torch.Tensor) -> torch.Tensor:
        x, mask = _padded([_shared["hidden"][row] for row in rows.tolist()])
        with _in_precision():
            for block in blocks:
                x = _block(block, x, mask, is_last=block is blocks[-1])
            return head(x[:, 0]).float()

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    epochs = math.ceil(steps * _BATCH_SIZE / len(train_rows))
    order = torch.cat([train_rows[torch.randperm(len(train_rows))] for _ in range(epochs)])
    for rows in order.split(_BATCH_SIZE)[:steps]:
        optimizer.zero_grad()
        _loss(run["method"], logits_of(rows), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    test_rows = _shared["test_rows"]
    with torch.inference_mode():
        predicted = torch.cat([logits_of(rows).argmax(1) for rows in test_rows.split(_BATCH_SIZE)])
    return float((predicted == truth[test_rows]).float().mean())


def main() -> None:
    """Writes `results.csv` beside the settings, which `benchmarks.finetuning` has written."""
    path = Path(sys.argv[1])
    settings = json.loads(path.read_text())
    table = pd.read_csv(settings["table"])
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    use_fast_gpu_kernels()
    _shared["settings"] = settings
    with _in_precision():
        _frozen_part(table["text"].tolist(), Path(settings["encoder"]), settings["finetune"])
    test_rows = sorted(settings["test_rows"], key=lambda row: len(_shared["hidden"][row]))
    _shared.update(
        labels=torch.tensor(table["label"].tolist(), device=_DEVICE),
        test_rows=torch.tensor(test_rows),
    )

    runs = settings["runs"]
    torch.set_num_threads(1)
    if _DEVICE == "cpu":
        with multiprocessing.get_context("fork").Pool(cores) as pool:
            accuracies = pool.map(_accuracy, runs, chunksize=1)
    else:
        accuracies = [_accuracy(run) for run in runs]
    pd.DataFrame({"test_accuracy": accuracies}).to_csv(path.with_name("results.csv"))


if __name__ == "__main__":
    main()
