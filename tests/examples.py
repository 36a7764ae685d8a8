"""Runs the docs' examples in the current folder, on tiny stand-ins and for two steps each.

It is a program of its own, since the three commands cannot share a process's flags.
"""

import functools
import importlib
import json
import re
import shlex
import shutil
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags
from absl.testing import flagsaver
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import noisyjax
from experiments import shared_flags  # noqa: F401  Two of the commands share its flags.
from noisyjax.audit.beliefs import crossfit
from noisyjax.data import reading
from noisyjax.data.encoders import images, text
from noisyjax.fitting import job
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.sweep.report import sweep_files
from tests.conftest import ROOT, TINY_ENCODER
from tests.synthetic import make_blobs, save_photo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.S)
SMALLER = {"--train_size": "30", "--clean_size": "30", "--encoder": str(TINY_ENCODER)}


def pages():
    """Each page's blocks. A released page is left out if a later one has them all."""
    found = {path.stem: BLOCK.findall(path.read_text()) for path in PAGES}
    for path in sorted(ROOT.glob("tests/stored/examples_*.txt"), reverse=True):
        _, *parts = re.split(r"^# (\S+)\.md$", path.read_text(), flags=re.M)
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            found[f"{path.stem}-{name}"] = BLOCK.findall(body)
    seen = set()
    for name, blocks in found.items():
        if {*blocks} - seen:
            yield name, blocks
        seen |= {*blocks}


def make_files():
    """What the examples take for the reader's own files. Returns the reader's variables."""
    x, y = make_blobs(120)
    frame = pd.DataFrame(x, columns=[*"abcdefgh"]).assign(species=np.array([*"xyz"])[y])
    frame.to_csv("mine.csv", index=False)
    moods = np.array(["calm", "calm;sad", "happy;sad", "sad;calm", "happy"])[y + 2 * (x[:, 0] > 0)]
    frame.assign(moods=moods).to_csv("songs.csv", index=False)
    frame.assign(price=100 + 10 * x[:, 0].round(2)).to_csv("houses.csv", index=False)
    asked = {"from_name": "kind", "to_name": "a", "type": "choices"}
    tasks = [
        {"data": row, "annotations": [{"result": [asked | {"value": {"choices": [str(k)]}}]}]}
        for row, k in zip(frame.drop(columns="species").to_dict("records"), y, strict=True)
    ]
    Path("project.json").write_text(json.dumps(tasks))
    for name in ("mine.npz", "features.npz"):
        np.savez(name, x=x, y_train=y, crowd=y)
    pd.DataFrame({"label": y}).to_csv("labels.csv", index=False)
    np.save("held_out.npy", p := 0.7 * np.eye(3)[y] + 0.1)
    words = [f"{['late parcel', 'wrong bill', 'lost key'][k]} number {i}" for i, k in enumerate(y)]
    pd.DataFrame({"subject": words, "body": words, "team": y}).to_excel("tickets.xlsx", index=False)
    items = frame.drop(columns="species").assign(id=range(120), ann=y, bo=y, cy=np.roll(y, 1))
    items.to_csv("items.csv", index=False)
    votes = items.melt("id", ["ann", "bo", "cy"], var_name="annotator", value_name="label")
    votes.to_csv("votes.csv", index=False)
    for row in range(30):
        save_photo(Path(f"photos/kind{row % 3}/{row}.png"), row % 3, row)
    save_photo(Path("new_photos/new.png"), 0, 99)
    pixels = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    ten, given = np.arange(100) % 10, (np.arange(100) + (np.arange(100) < 10)) % 10
    np.savez("cifar10.npz", x=pixels, y_train=ten, worst=given, aggregate=given)
    names = {"frame": frame, "X": x, "X_new": x, "y": y, "labels": y, "pred_probs": p}
    return names | {c.__name__: c for c in (RandomForestClassifier, LogisticRegression)}


def shrink():
    """No figures and no trees, and tiny stand-ins for the digits and the large networks."""
    job.count_steps, sweep_files._plots = lambda *_: 2, lambda *_: []
    crossfit.default_estimators = lambda *_: []
    with np.load(reading._EMBEDDED["mnist_sample"]) as digits:
        np.savez("digits.npz", **{name: digits[name][:400] for name in digits})
    reading._EMBEDDED["mnist_sample"] = Path("digits.npz")
    encoder = images.Encoder
    images.Encoder = lambda *_: encoder(str(TINY_ENCODER), 14)
    text.DEFAULT_TEXT_ENCODER = str(TINY_ENCODER.with_name("bert"))
    linear = functools.partial(ARCHITECTURES["mlp"].build, hidden=())
    ARCHITECTURES.update({k: v._replace(build=linear) for k, v in ARCHITECTURES.items()})


@functools.cache
def own_flags(module):
    """Imports a command, and takes its flags out of the process's until it runs."""
    before = {name: flags.FLAGS[name] for name in flags.FLAGS}
    clashing = (
        {"model", "dataset", "out", "encoder", "progress"} & {*before}
        if "predict" in module
        else ()
    )
    for name in clashing:
        delattr(flags.FLAGS, name)
    importlib.import_module(module)
    own = {
        name: flags.FLAGS[name] for name in flags.FLAGS if before.get(name) is not flags.FLAGS[name]
    }
    for name in own:
        delattr(flags.FLAGS, name)
    for name in clashing:
        flags.FLAGS[name] = before[name]
    return own


def run_command(module, words):
    values = dict(word.partition("=")[::2] for word in words)
    words = [
        f"{x.split('=')[0]}={SMALLER[x.split('=')[0]]}" if x.split("=")[0] in SMALLER else x
        for x in words
    ]
    if "--verified" in values:  # As the reader would, audit first and check a few rows.
        if not Path(values["--out"]).exists():
            run_command(module, [x for x in words if not x.startswith(("--verified", "--save"))])
        rows = pd.read_csv(f"{values['--out']}/labels.csv").head(3)
        path = Path(values["--verified"]).expanduser()
        path.parent.mkdir(exist_ok=True)
        rows.assign(label=rows["suggested_label"], sample="chosen")[
            ["id", "label", "sample"]
        ].to_csv(path, index=False)
    if module == "experiments.sweep" and "--experiment" in values:  # Presets have many runs.
        words.append("--seeds=0")
    own = own_flags(module)
    with flagsaver.flagsaver():
        for name, flag in own.items():
            if name in flags.FLAGS:
                delattr(flags.FLAGS, name)
            flags.FLAGS[name] = flag
        with flagsaver.flagsaver():
            sys.modules[module].main(flags.FLAGS([module, *words, "--noprogress"]))


def run_page(blocks, names, done):
    for kind, code in blocks:
        if kind == "python":
            exec(code, names)
            if found := re.search(r"^class (Bootstrap|Mae)", code, re.M):
                Path("mine.py" if found[1] == "Bootstrap" else "mae.py").write_text(code)
        lines = code.replace("\\\n", " ").replace("&&", "\n").splitlines() * (kind == "sh")
        for words in (shlex.split(line, comments=True) for line in lines):
            is_ours = words[:2] == ["python", "-m"] and words[2].startswith("experiments.")
            if is_ours and "--coordinator" not in str(words) and (key := tuple(words)) not in done:
                shutil.rmtree("corrected", ignore_errors=True)
                run_command(words[2], words[3:])
                done.add(key)


def main():
    """Writes what went wrong on each page, or None."""
    shrink()
    given, done, faults = make_files() | {"noisyjax": noisyjax, "__name__": __name__}, set(), {}
    for name, blocks in pages():
        shutil.rmtree("results/pair", ignore_errors=True)  # Two pages use it, for other data.
        try:
            faults[name] = run_page(blocks, dict(given), done)
        except (Exception, SystemExit):
            faults[name] = traceback.format_exc()
    Path("faults.json").write_text(json.dumps(faults))


if __name__ == "__main__":
    main()
