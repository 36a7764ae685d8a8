"""The progress bar of both jobs."""

from tqdm.auto import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}, {elapsed} gone, {remaining} left"


def progress_bar(description: str, steps: int, shown: bool) -> tqdm:
    """A bar on standard error over so many run-steps, with the time left."""
    return tqdm(
        desc=description,
        total=steps,
        bar_format=_BAR,
        smoothing=0,
        mininterval=1,
        disable=not shown,
    )
