"""Runs the docs' examples in the current folder, on tiny stand-ins and for two steps each.

It is a program of its own, because it patches the package for good and writes many files. It leaves
`faults.json`, which has the traceback of each page that failed and null for each that ran.
"""

import dataclasses
import functools
import importlib
import json
import re
import shlex
import shutil
import sys
import traceback
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import noisyjax
from tests.conftest import ROOT, TINY_ENCODER
from tests.synthetic import make_blobs, save_photo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.S)
# The ways to start a command. The group is its name.
COMMAND_START = re.compile(r"(?:noisyjax |python -m noisyjax |python -m experiments\.)(\w+)")
SMALLER_VALUES = {
    "--train_size": "30",
    "--clean_size": "30",
    "--imbalance": "100",  # Each value is another number of rows, and so compiles anew.
    "--encoder": str(TINY_ENCODER),
}
# Where the docs ask the reader to save a class, by its name.
FILE_OF_CLASS = {"Bootstrap": "mine.py", "Mae": "mae.py"}
ROWS = 120


def read_pages():
    """Returns the (language, code) blocks of each page of these docs and of each release's."""
    pages = {path.stem: CODE_BLOCK.findall(path.read_text()) for path in PAGES}
    for path in sorted(ROOT.glob("tests/stored/examples_*.txt"), reverse=True):
        _, *parts = re.split(r"^# (\S+)\.md$", path.read_text(), flags=re.M)
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            pages[f"{path.stem}-{name}"] = CODE_BLOCK.findall(body)
    return pages


def without_repeats(pages):
    """Leaves out a page if all its blocks are on pages before it."""
    kept = {}
    seen_blocks = set()
    for name, blocks in pages.items():
        if not seen_blocks.issuperset(blocks):
            kept[name] = blocks
        seen_blocks.update(blocks)
    return kept


def write_tables(frame, x, y):
    """Writes a table for each kind of label, and one of text."""
    frame.assign(vendor=np.resize(["north", "south"], len(frame))).to_csv("mine.csv", index=False)
    mood_lists = np.array(["calm", "calm;sad", "happy;sad", "sad;calm", "happy"])
    moods = mood_lists[np.where(x[:, 0] > 0, y + 2, y)]
    frame.assign(moods=moods).to_csv("songs.csv", index=False)
    frame.assign(price=100 + 10 * x[:, 0].round(2)).to_csv("houses.csv", index=False)
    pd.DataFrame({"label": y}).to_csv("labels.csv", index=False)

    complaints = ["late parcel", "wrong bill", "lost key"]
    # The tiny encoder knows no digits, and would take all texts of a class for copies.
    texts = [
        f"{complaints[label]} {'x' * (row % 12)} {'y' * (row // 12)}" for row, label in enumerate(y)
    ]
    pd.DataFrame({"subject": texts, "body": texts, "team": y}).to_excel("tickets.xlsx", index=False)


def write_annotations(features, y):
    """Writes an export of Label Studio, and three annotators' votes in both layouts."""
    tasks = []
    for row, label in zip(features.to_dict("records"), y, strict=True):
        answer = {
            "from_name": "kind",
            "to_name": "a",
            "type": "choices",
            "value": {"choices": [str(label)]},
        }
        tasks.append({"data": row, "annotations": [{"result": [answer]}]})
    Path("project.json").write_text(json.dumps(tasks))

    items = features.assign(id=range(ROWS), ann=y, bo=y, cy=np.roll(y, 1))
    items.to_csv("items.csv", index=False)
    votes = items.melt("id", ["ann", "bo", "cy"], var_name="annotator", value_name="label")
    votes.to_csv("votes.csv", index=False)


def write_images():
    """Writes two folders of photos, and a stand-in for CIFAR-10N with ten wrong labels."""
    for row in range(30):
        save_photo(Path(f"photos/kind{row % 3}/{row}.png"), row % 3, row)
    save_photo(Path("new_photos/new.png"), 0, 99)

    pixels = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    true_labels = np.arange(100) % 10
    noisy_labels = true_labels.copy()
    noisy_labels[:10] = (true_labels[:10] + 1) % 10
    np.savez(
        "cifar10.npz", x=pixels, y_train=true_labels, worst=noisy_labels, aggregate=noisy_labels
    )


def make_files():
    """Writes what the examples take for the reader's own files. Returns the reader's variables."""
    x, y = make_blobs(ROWS)
    features = pd.DataFrame(x, columns=list("abcdefgh"))
    frame = features.assign(species=np.array(["x", "y", "z"])[y])
    probabilities = 0.7 * np.eye(3)[y] + 0.1

    write_tables(frame, x, y)
    write_annotations(features, y)
    write_images()
    np.savez("features.npz", x=x, y_train=y)
    with np.load("digits.npz") as digits:  # Their sweeps then share the digits' programs.
        np.savez("mine.npz", **digits, crowd=digits["y_train"])
    np.save("held_out.npy", probabilities)
    return {
        "__name__": __name__,
        "noisyjax": noisyjax,
        "frame": frame,
        "jax": jax,
        "jnp": jnp,
        "optax": optax,
        "module": nn.Dense(10),
        "x": x,
        "x_test": x,
        "y_test": y,
        "X": x,
        "X_new": x,
        "y": y,
        "labels": y,
        "pred_probs": probabilities,
        "RandomForestClassifier": RandomForestClassifier,
        "LogisticRegression": LogisticRegression,
    }


def replace_everywhere(name, make_replacement):
    """Replaces an object of the package, in each module that has it under that name.

    So this file need not know where the object lives. It fails if nothing has that name.
    """
    holders = [
        module
        for module_name, module in sys.modules.items()
        if module_name.startswith("noisyjax.") and name in vars(module)
    ]
    assert holders, f"The package has no {name} any more. Update shrink() in tests/examples.py."
    replacement = make_replacement(getattr(holders[0], name))
    for module in holders:
        setattr(module, name, replacement)


def shrink():
    """Patches the package to train for two steps, with no figures or trees, on tiny stand-ins."""
    # These import all that is patched below.
    for name in (
        "cli.sweep",
        "cli.audit",
        "cli.review",
        "sweep.report.sweep_files",
        "data.encoders.text",
    ):
        importlib.import_module(f"noisyjax.{name}")

    def fewer_digits(samples):
        with np.load(samples["mnist_sample"]) as digits:
            np.savez("digits.npz", **{name: digits[name][:400] for name in digits})
        return samples | {"mnist_sample": Path("digits.npz")}

    def linear_networks(architectures):
        linear = functools.partial(architectures["mlp"].build, hidden=())
        return {name: entry._replace(build=linear) for name, entry in architectures.items()}

    def without_epochs(complete):  # They no longer count, but would keep equal programs apart.
        return lambda *args: dataclasses.replace(complete(*args), epochs=None)

    replace_everywhere("count_steps", lambda _: returning(2))
    replace_everywhere("complete_training", without_epochs)
    noisyjax.Trainer = with_two_steps(noisyjax.Trainer)
    replace_everywhere("with_footprint", lambda _: lambda plan, lane: plan)  # All are tiny.
    replace_everywhere("_serve", lambda _: lambda session, *_, **__: session.write_corrected())
    replace_everywhere("_plots", lambda _: returning([]))
    replace_everywhere("default_estimators", lambda _: returning([]))
    replace_everywhere("_EMBEDDED", fewer_digits)
    replace_everywhere("ARCHITECTURES", linear_networks)
    replace_everywhere("DEFAULT_TEXT_ENCODER", lambda _: str(TINY_ENCODER.with_name("bert")))

    images = importlib.import_module("noisyjax.data.encoders.images")
    encoder_class = images.Encoder
    images.Encoder = lambda *args, **kwargs: encoder_class(str(TINY_ENCODER), 14)


def with_two_steps(trainer_class):
    """Returns a stand-in for `Trainer` that overrules its number of steps."""
    return lambda *args, **kwargs: trainer_class(*args, **kwargs | {"steps": 2})


def returning(value):
    """Returns a function that ignores its arguments and returns `value`."""
    return lambda *args, **kwargs: value


def commands_in(script):
    """Yields the name and the flags of each of our commands in a shell script."""
    for line in script.replace("\\\n", " ").replace("&&", "\n").splitlines():
        start = COMMAND_START.match(line.strip())
        if start is None or "--coordinator" in line or "--help" in line:
            continue
        words = shlex.split(line.strip()[start.end() :], comments=True)
        yield start[1], tuple(words)


def run_command(name, words):
    """Runs a command of the docs in this process, with smaller values where they are large."""
    values = {}
    smaller_words = []
    for word in words:
        flag, _, value = word.partition("=")
        values[flag] = value
        if flag in SMALLER_VALUES:
            smaller_words.append(f"{flag}={SMALLER_VALUES[flag]}")
        else:
            smaller_words.append(word)

    if name == "review":
        if "--verified" in values:
            write_verified_rows(Path(words[0]), Path(values["--verified"]).expanduser())
    elif "--verified" in values:  # As the reader would, audit first and check a few rows.
        if not Path(values["--out"]).exists():
            later_flags = ("--verified", "--save")
            run_command(name, [word for word in words if not word.startswith(later_flags)])
        write_verified_rows(Path(values["--out"]), Path(values["--verified"]).expanduser())
    if name == "sweep" and not {"--seeds", "--config"} & values.keys():
        smaller_words.append("--seeds=0")
    command = importlib.import_module(f"noisyjax.cli.{name}").COMMAND
    command.run([*smaller_words, "--noprogress"])


def write_verified_rows(audit_folder, path):
    """Writes the export of a review that accepted the audit's first three suggestions."""
    rows = pd.read_csv(audit_folder / "labels.csv").head(3)
    decisions = rows.assign(label=rows["suggested_label"], sample="chosen")
    path.parent.mkdir(exist_ok=True)
    decisions[["id", "label", "sample"]].to_csv(path, index=False)


def run_python(code, variables, finished_blocks):
    """Runs a block. If another page has run it, that run's variables are taken over.

    A block that writes a result folder always runs, since later blocks may read the folder.
    """
    if code not in finished_blocks or "out=" in code:
        before = dict(variables)
        exec(code, variables)
        finished_blocks[code] = {
            name: value for name, value in variables.items() if value is not before.get(name)
        }
    variables.update(finished_blocks[code])


def run_page(blocks, variables, finished_commands, finished_blocks):
    """Runs a page's blocks in order. What another page has run is not run again."""
    for language, code in blocks:
        if language == "python":
            run_python(code, variables, finished_blocks)
            for class_name, file_name in FILE_OF_CLASS.items():
                if re.search(rf"^class {class_name}", code, re.M):
                    Path(file_name).write_text(code)
            continue
        for command in commands_in(code):
            if command not in finished_commands:
                shutil.rmtree("corrected", ignore_errors=True)
                run_command(*command)
                finished_commands.add(command)


def main():
    """Runs every page, and writes what went wrong on each."""
    shrink()
    variables = make_files()
    finished_commands = set()
    finished_blocks = {}
    faults = {}
    for name, blocks in without_repeats(read_pages()).items():
        shutil.rmtree("results/pair", ignore_errors=True)  # Two pages use it, for other data.
        try:
            run_page(blocks, dict(variables), finished_commands, finished_blocks)
            faults[name] = None
        except (Exception, SystemExit):
            faults[name] = traceback.format_exc()
    Path("faults.json").write_text(json.dumps(faults))


if __name__ == "__main__":
    main()
