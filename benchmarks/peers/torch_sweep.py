"""A sweep of `small_cnn` on the embedded digits, as a tuned PyTorch script would run it.

It has the recipe of noisyjax's default sweep, the tuning of `torch_peer`, and a process per core.
"""

import functools
import itertools
import math
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.torch_peer import build, use_fast_gpu_kernels
from benchmarks.workload import CLASSES, SWEEP

_DIGITS = Path(__file__).parents[2] / "noisyjax/data/sample/mnist_sample.npz"
_STEPS, _BATCH_SIZE, _EVALUATIONS, _WARM_UP = 250, 128, 10, 25
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@functools.cache
def _digits() -> list[torch.Tensor]:
    """Standardised images and their labels, for training and then for testing."""
    arrays = {name: torch.from_numpy(x).to(_DEVICE) for name, x in np.load(_DIGITS).items()}
    x, test = (arrays[name].float()[:, None] for name in ("x_train", "x_test"))
    x, test = ((pixels - x.mean()) / x.std() for pixels in (x, test))
    return [x, arrays["y_train"].long(), test, arrays["y_test"].long()]


def _loss(method: str, logits: torch.Tensor, labels: torch.Tensor, level: float) -> torch.Tensor:
    if method == "plain":
        return torch.nn.functional.cross_entropy(logits, labels)
    p = logits.softmax(1).gather(1, labels[:, None]) + 1e-9
    if method == "gce":
        return ((1 - p**0.7) / 0.7).mean()
    return -((1 - level) * p + level * (1 - p) / (CLASSES - 1)).log().mean()


def _rate(step: int) -> float:
    if step < _WARM_UP:
        return (step + 1) / (_WARM_UP + 1)
    return (1 + math.cos(math.pi * (step - _WARM_UP) / (_STEPS - _WARM_UP))) / 2


def _accuracy(method: str, level: float, seed: int) -> float:
    torch.manual_seed(seed)
    x, y, x_test, y_test = _digits()
    flipped = torch.rand(len(y), device=_DEVICE) < level
    y = (y + flipped * torch.randint_like(y, 1, CLASSES)) % CLASSES
    model = build("small_cnn").to(_DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _rate)
    epochs = math.ceil(_STEPS * _BATCH_SIZE / len(y))
    order = torch.cat([torch.randperm(len(y), device=_DEVICE) for _ in range(epochs)])
    for step, rows in enumerate(order.split(_BATCH_SIZE)[:_STEPS], 1):
        optimizer.zero_grad()
        _loss(method, model(x[rows]), y[rows], level).backward()
        optimizer.step()
        schedule.step()
        if step % (_STEPS // _EVALUATIONS) == 0:
            with torch.inference_mode():
                found = torch.cat([model(some).argmax(1) for some in x_test.split(_BATCH_SIZE)])
    return float((found == y_test).float().mean())


def main() -> None:
    """Writes `results.csv` to the folder that the first argument names."""
    runs = list(itertools.product(*SWEEP.values()))
    torch.set_num_threads(1)
    use_fast_gpu_kernels()
    if _DEVICE == "cpu":
        with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
            found = pool.starmap(_accuracy, runs, chunksize=1)
    else:
        found = list(itertools.starmap(_accuracy, runs))
    lines = [",".join(map(str, [*run, x])) for run, x in zip(runs, found, strict=True)]
    header = "method,noise_level,seed,test_accuracy"
    Path(sys.argv[1], "results.csv").write_text("\n".join([header, *lines]))


if __name__ == "__main__":
    main()
