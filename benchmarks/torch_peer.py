"""The peer: a tuned PyTorch loop that trains the same networks, one model after another.

Tuned means data already on the device, channels-last tensors, fused AdamW and the pool before
the ReLU. On a GPU it may also replay the whole step as a CUDA graph. `benchmarks.speed` runs
this module in processes of its own, and takes the best of those variants.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.workload import CLASSES, NETWORKS, ROWS


def build(name: str) -> nn.Module:
    """The PyTorch twin of a built-in network."""
    (side, _, depth), channels, hidden, dropout = NETWORKS[name]
    layers: list[nn.Module] = []
    for features in channels:
        layers += [nn.Conv2d(depth, features, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(True)]
        side, depth = side // 2, features
    layers.append(nn.Flatten())
    size = side * side * depth
    for features in hidden:
        layers += [nn.Linear(size, features), nn.ReLU(True), nn.Dropout(dropout)]
        size = features
    return nn.Sequential(*layers, nn.Linear(size, CLASSES))


def trainer(
    name: str, batch_size: int, device: str, graph: bool
) -> tuple[Callable[[int], None], int]:
    """A function that trains a new model for so many steps, and the model's parameter count."""
    height, width, depth = NETWORKS[name].shape
    images = torch.randn(ROWS, height, width, depth, device=device)
    labels = torch.randint(CLASSES, (ROWS,), device=device)
    model = build(name).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=graph)

    def step() -> None:
        rows = torch.randint(ROWS, (batch_size,), device=device)
        optimizer.zero_grad()
        logits = model(images[rows].permute(0, 3, 1, 2))
        nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimizer.step()

    run = _captured(step) if graph else step

    def train(steps: int) -> None:
        for _ in range(steps):
            run()
        if device == "cuda":
            torch.cuda.synchronize()

    return train, sum(parameter.numel() for parameter in model.parameters())


def _captured(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):  # Capture must follow a warm-up on a side stream.
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def main() -> None:
    """Builds the models, says so, and then trains them once for each line of standard input."""
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    for name in ("batch_size", "models", "steps", "threads"):
        parser.add_argument(name, type=int)
    parser.add_argument("device")
    parser.add_argument("--graph", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    # TF32 products and tuned convolutions, which are JAX's defaults on a GPU.
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True

    trainers = [
        trainer(args.model, args.batch_size, args.device, args.graph) for _ in range(args.models)
    ]
    for train, _ in trainers:
        train(2)
    print(json.dumps({"parameters": trainers[0][1]}), flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        for train, _ in trainers:
            train(args.steps)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
