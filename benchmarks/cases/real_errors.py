"""The data sets whose errors were really made: by people, language models, rules and sensors.

Each public function is a group of cases, which `--groups` names. It takes the folder that
docs/audit-accuracy.md describes.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import noisyjax
from benchmarks.cases.case import Case, array_case, table_case, table_loader
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER


def real(folder: Path) -> Iterator[Case]:
    """The sets on which the audit's models are designed."""
    yield _classes(folder / "real_errors/entities_llm.csv.gz", "a language model")
    yield _classes(folder / "text/news.csv.gz", "people")
    yield _classes(folder / "text/yoruba.csv.gz", "keyword rules")
    frame = pd.read_csv(folder / "text/news_annotators.csv.gz")
    texts = frame[["text"]]
    yield table_case("news_annotators", "people", texts, frame["clean"], frame["annotator2"])
    yield _checked(folder / "real_errors/checked_20news.npz")
    yield _tags(folder / "real_errors/mentions_llm.csv.gz", "a language model")
    yield _numbers(folder / "real_errors/air_nmhc.csv.gz", "a sensor")
    yield _numbers(folder / "real_errors/politeness_wiki.csv.gz", "people")
    arrays = np.load(folder / "cifar10n/features.npz")
    for name in ("aggregate", "random1", "worst"):
        yield array_case(name, "people", arrays["x_train"], arrays["y_train"], arrays[name])


def real_held_out(folder: Path) -> Iterator[Case]:
    """A third of the sets, which is kept out of the design. Choose nothing on them."""
    yield _classes(folder / "real_errors/entities_expert.csv.gz", "people")
    yield _one_vote_on_polarity(folder)
    yield _one_vote_on_cifar10h(folder)
    yield _checked(folder / "real_errors/checked_mnist.npz")
    yield _tags(folder / "real_errors/mentions_crowdbest.csv.gz", "people")
    yield _numbers(folder / "real_errors/air_co.csv.gz", "a sensor")


def crowds(folder: Path) -> Iterator[Case]:
    """Votes alone, and beside text. The label that is audited is their majority."""
    for name in ("bluebird", "dog", "rte", "web", "product"):
        votes = pd.read_csv(folder / f"crowd/{name}.votes.csv.gz")
        known = pd.read_csv(folder / f"crowd/{name}.truth.csv.gz")
        rows = votes[["id"]].drop_duplicates()
        truth = rows["id"].map(known.set_index("id")["label"].astype(str))
        load = functools.partial(noisyjax.load_dataset, rows, votes=votes)
        yield Case(name, "votes", load, truth.to_numpy(object, na_value=None))
    with_text: dict[str, dict[str, Any]] = {
        "polarity": {"votes": folder / "text/polarity.votes.csv.gz"},
        "news_annotators": {"annotator_columns": [f"annotator{i}" for i in (1, 2, 3)]},
    }
    for name, options in with_text.items():
        frame = pd.read_csv(folder / f"text/{name}.csv.gz")
        load = functools.partial(
            noisyjax.load_dataset, frame.drop(columns="clean"), progress=False, **options
        )
        yield Case(name, "votes", load, frame["clean"].to_numpy(str))


def photos(folder: Path) -> Iterator[Case]:
    """Lossless CIFAR-10 through the encoder, under CIFAR-10N's labels: a few rows, and all."""
    truth = np.load(folder / "cifar10.npz")["y_train"].astype(str)

    def part(name: str, labels: str, start: int, stop: int) -> Case:
        load = functools.partial(
            noisyjax.load_dataset,
            folder / "cifar10.npz",
            label_column=labels,
            split=f"train[{start}:{stop}]",
            encoder=DEFAULT_ENCODER,
            progress=False,
        )
        rows = truth[start:stop]
        return Case(name, f"people, {len(rows):,} rows", load, rows)

    for start, stop in ((0, 5000), (5000, 5600), (6000, 6200)):
        yield part("photos", "random1", start, stop)
    for labels in ("aggregate", "random1", "worst"):
        yield part(f"{labels} photos", labels, 0, len(truth))


def _name(path: Path) -> str:
    return path.name.split(".")[0]


def _classes(path: Path, noise: str) -> Case:
    frame = pd.read_csv(path)
    return table_case(_name(path), noise, frame[["text"]], frame["clean"], frame["noisy"])


def _tags(path: Path, noise: str) -> Case:
    frame = pd.read_csv(path, keep_default_na=False)  # An empty cell is a set of no tags.
    tag_lists: list[list[str]] = [cell.split(";") if cell else [] for cell in frame["noisy"]]
    load = table_loader(frame[["text"]], tag_lists, task="tags")
    return Case(_name(path), noise, load, frame["clean"].to_numpy(str))


def _numbers(path: Path, noise: str) -> Case:
    """Hardly any reading is exact, so the file marks those that are far enough off to be wrong."""
    frame = pd.read_csv(path)
    features = frame.drop(columns=["noisy", "clean", "wrong"])
    load = table_loader(features, frame["noisy"], task="number")
    truth = frame["clean"].to_numpy(float)
    return Case(_name(path), noise, load, truth, wrong=frame["wrong"].to_numpy(bool))


def _checked(path: Path) -> Case:
    """A published test set. People checked only cleanlab's suspects. The rest counts as right."""
    arrays = np.load(path)
    labels = arrays["noisy"]
    wrong = arrays["wrong"]
    no_features = np.zeros((len(labels), 1), np.float32)
    load = functools.partial(noisyjax.Dataset.from_arrays, no_features, labels)
    truth = np.where(wrong, "unknown", labels.astype(str))
    return Case(_name(path), "people", load, truth, wrong, arrays["probabilities"])


def _one_vote_on_polarity(folder: Path) -> Case:
    frame = pd.read_csv(folder / "text/polarity.csv.gz")
    votes = pd.read_csv(folder / "text/polarity.votes.csv.gz")
    one_vote = votes.sample(frac=1, random_state=0).groupby("id")["label"].first()
    labels = frame["id"].map(one_vote)
    return table_case("polarity", "people", frame[["text"]], frame["clean"], labels)


def _one_vote_on_cifar10h(folder: Path) -> Case:
    counts = np.load(folder / "real_errors/cifar10h.npz")["counts"]  # [N, K], of people's votes.
    shares = counts / counts.sum(axis=1, keepdims=True)
    one_vote = np.random.default_rng(0).multinomial(1, shares).argmax(axis=1)
    arrays = np.load(folder / "cifar10n/features.npz")
    return array_case("cifar10h", "people", arrays["x_test"], arrays["y_test"], one_vote)
