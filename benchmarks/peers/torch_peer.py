"""The PyTorch peers, which train the same networks. The benchmarks run each in a process.

tutorial  A DataLoader, default tensors and optimiser, and the ReLU before the pool.
tuned     Data on the device, channels-last tensors, fused AdamW and the pool before the ReLU.
compile   Tuned, with the model under `torch.compile`.
graph     Tuned, with the whole step replayed as a CUDA graph.
vmap      All models at once, through `torch.func`.
"""

import argparse
import functools
import itertools
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.workload import CLASSES, MAX_POOL, NETWORKS, RELU, ROWS, Layer

Step = Callable[[], None]


class _Sum(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x) + self[1](x)


class _Signal(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, 0].mT.contiguous()


class _Tokens(nn.Module):
    """[B, C, T], which lies in memory as [B, T, C]."""

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(x[0, 0].numel(), x.shape[1]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x.flatten(2).mT + self.places).mT


class _Transposed(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x.mT).mT


def use_fast_gpu_kernels() -> None:
    """Turns on TF32 products and timed convolutions, which are JAX's defaults on a GPU."""
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True


def build(name: str, pool_first: bool = True) -> nn.Module:
    """The PyTorch twin of a workload's network."""
    (height, width, depth), layers, _ = NETWORKS[name]
    layers = [*layers, ("dense", CLASSES)]
    for place in range(0 if pool_first else len(layers)):
        if layers[place : place + 2] == [MAX_POOL, RELU]:
            layers[place : place + 2] = RELU, MAX_POOL
    return _sequence(layers, torch.zeros(2, depth, height, width))


def _sequence(layers: Sequence[Layer], x: torch.Tensor) -> nn.Module:
    modules = []
    for layer in layers:
        modules.append(_module(layer, x))
        x = modules[-1](x)
    return nn.Sequential(*modules)


def _module(layer: Layer, x: torch.Tensor) -> nn.Module:
    """For inputs like `x`."""
    image = x.ndim == 4
    match layer:
        case ("patches", features, size):
            return nn.Conv2d(x.shape[1], features, size, size)
        case ("tokens",):
            return _Tokens(x)
        case ("attend", heads, hidden):
            options = {"batch_first": True, "norm_first": True}
            return _Transposed(
                nn.TransformerEncoderLayer(x.shape[1], heads, hidden, 0, "gelu", **options)
            )
        case ("conv", features, size, stride, groups, bias):
            return (nn.Conv2d if image else nn.Conv1d)(
                x.shape[1], features, size, stride, size // 2, groups=groups, bias=bias
            )
        case ("dense", features):
            return nn.Linear(x.shape[1], features)
        case ("dropout", rate):
            return nn.Dropout(rate)
        case ("sum", *branches):
            return _Sum(_sequence(branch, x) for branch in branches)
    return {
        "norm": (nn.BatchNorm2d if image else nn.BatchNorm1d)(x.shape[1]),
        "relu": nn.ReLU(inplace=True),
        "max_pool": (nn.MaxPool2d if image else nn.MaxPool1d)(2),
        "mean_pool": nn.AvgPool2d(2),
        "mean": nn.Sequential(
            (nn.AdaptiveAvgPool2d if image else nn.AdaptiveAvgPool1d)(1), nn.Flatten()
        ),
        "signal": _Signal(),
        "flatten": nn.Flatten(),
    }[layer[0]]


def _data(name: str, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.randn(ROWS, *NETWORKS[name].shape, device=device)
    return images, torch.randint(CLASSES, (ROWS,), device=device)


def _precision(args: argparse.Namespace) -> Any:
    return torch.autocast(
        args.device, torch.bfloat16, args.precision == "bfloat16", cache_enabled=False
    )


def _tutorial(args: argparse.Namespace) -> Step:
    images, labels = _data(args.network, "cpu")
    rows = torch.utils.data.TensorDataset(images.permute(0, 3, 1, 2).contiguous(), labels)
    loader = torch.utils.data.DataLoader(rows, args.batch_size, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    model = build(args.network, pool_first=False).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        x, y = (tensor.to(args.device) for tensor in next(batches))
        optimizer.zero_grad()
        with _precision(args):
            loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()

    return step


def _tuned(args: argparse.Namespace) -> Step:
    images, labels = _data(args.network, args.device)
    model = build(args.network).to(args.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=args.style == "graph")
    forward = torch.compile(model) if args.style == "compile" else model

    def step() -> None:
        rows = torch.randint(ROWS, (args.batch_size,), device=args.device)
        optimizer.zero_grad()
        with _precision(args):
            logits = forward(images[rows].permute(0, 3, 1, 2)).float()
        nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimizer.step()

    return _captured(step) if args.style == "graph" else step


def _captured(step: Step) -> Step:
    with torch.cuda.stream(torch.cuda.Stream()):  # Capture must follow a warm-up on a side stream.
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda keep=step: graph.replay()  # type: ignore[misc]  # `step` owns the tensors.


def _vmapped(args: argparse.Namespace) -> Step:
    images, labels = _data(args.network, args.device)
    models = [build(args.network).to(args.device) for _ in range(args.models)]
    params, buffers = torch.func.stack_module_state(models)
    optimizer = torch.optim.AdamW(params.values(), fused=True)
    one = functools.partial(torch.func.functional_call, models[0])
    forward = torch.func.vmap(one, randomness="different")

    def step() -> None:
        rows = torch.randint(ROWS, (args.models, args.batch_size), device=args.device)
        optimizer.zero_grad()
        # Under `vmap`, the gradient of PyTorch's fused attention fails on a GPU.
        with _precision(args), sdpa_kernel(SDPBackend.MATH):
            logits = forward((params, buffers), images[rows].permute(0, 1, 4, 2, 3)).float()
        nn.functional.cross_entropy(logits.flatten(0, 1), labels[rows].flatten()).backward()
        optimizer.step()

    return step


def main() -> None:
    """Builds the models, says so, and then trains them once for each line of standard input."""
    parser = argparse.ArgumentParser()
    for name in ("style", "network", "device", "precision"):
        parser.add_argument(name)
    for name in ("batch_size", "models", "steps", "threads"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    use_fast_gpu_kernels()

    each = _tutorial if args.style == "tutorial" else _tuned
    steps = [_vmapped(args)] if args.style == "vmap" else [each(args) for _ in range(args.models)]

    def train(count: int) -> None:
        for step, _ in itertools.product(steps, range(count)):
            step()
        if args.device == "cuda":
            torch.cuda.synchronize()

    train(2)
    print(json.dumps(sum(p.numel() for p in build(args.network).parameters())), flush=True)
    for _ in sys.stdin:
        train(args.steps)
        print("done", flush=True)


if __name__ == "__main__":
    main()
