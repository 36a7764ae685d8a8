"""The `noisyjax` command itself: its help, its mistakes, and the folder that it starts in."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import noisyjax
from noisyjax.cli import audit, predict, sweep
from noisyjax.cli.main import COMMANDS, main
from noisyjax.cli.presets import PRESETS
from tests.conftest import ROOT
from tests.examples import commands_in
from tests.synthetic import make_blobs

# What pip writes for the entry point. As a script, it does not have the current folder on its path.
CONSOLE_SCRIPT = "import sys\nfrom noisyjax.cli.main import main\nsys.exit(main())\n"
OWN_NOISE = "def shifted(labels, classes):\n    return (labels + 1) % classes\n"


@pytest.mark.parametrize("words", [[], ["--help"], ["--version"], ["swep"]])
def test_the_first_answers_do_not_wait_for_jax(words):
    arguments = [sys.executable, "-X", "importtime", "-m", "noisyjax", *words]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert " jax" not in done.stderr and " numpy" not in done.stderr
    if words == ["swep"]:
        assert done.returncode == 1 and "Did you mean 'sweep'?" in done.stderr
    elif words == ["--version"]:
        assert done.stdout == f"noisyjax {noisyjax.__version__}\n"
    else:
        assert done.returncode == 0 and all(name in done.stdout for name in COMMANDS)


def test_a_flag_before_the_command_is_explained():
    with pytest.raises(SystemExit, match=r"noisyjax audit --dataset=a\.csv"):
        main(["--dataset=a.csv"])


@pytest.mark.parametrize("command", [sweep.COMMAND, audit.COMMAND, predict.COMMAND])
def test_help_leads_with_examples_and_few_flags_and_lists_them_all(command):
    text = command.help_text()
    start = text[: text.index("Most used:")]
    examples = list(commands_in(start))
    assert examples and len(command.flag_groups["Most used"]) <= 6
    for name, words in examples:
        assert name == command.name
        command.parse(words)
    for name in command.parse([]).values:
        assert f"\n  --{name} " in text or f"\n  --no{name} " in text
    assert max(map(len, text.splitlines())) <= 100


def test_help_lists_the_presets():
    assert all(name in sweep.COMMAND.help_text() for name in PRESETS)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--label-column=kind", "Did you mean --label_column?"),
        ("--no_progress", "Did you mean --noprogress?"),
        ("--folds=many", "--folds=many"),
        ("--noprogress=1", "does not take an argument"),
        ("--flagfile=gone.txt", "gone.txt"),
    ],
)
def test_a_mistyped_flag_gets_one_line(word, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        audit.COMMAND.run([word])
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_one_command_line_leaves_nothing_behind_for_the_next():
    assert sweep.COMMAND.parse(["--param=q=1", "--steps=3"]).param == ["q=1"]
    options = sweep.COMMAND.parse([])
    assert options.param == [] and options.steps is None and not options.explicit


def test_the_examples_are_found_in_every_spelling():
    script = (
        "noisyjax audit --seed=1  # A comment.\n"
        "pip install noisyjax && python -m noisyjax sweep \\\n  --seeds=0\n"
        "python -m experiments.predict\n"
    )
    expected = [("audit", ("--seed=1",)), ("sweep", ("--seeds=0",)), ("predict", ())]
    assert list(commands_in(script)) == expected


@pytest.mark.parametrize("has_init_file", [True, False])
def test_the_script_finds_modules_in_a_folder_with_its_own_experiments(tmp_path, has_init_file):
    script = tmp_path / "bin/noisyjax"
    script.parent.mkdir()
    script.write_text(CONSOLE_SCRIPT)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/mine.py").write_text(OWN_NOISE)
    if has_init_file:
        (tmp_path / "experiments/__init__.py").touch()
    x, y = make_blobs(100)
    np.savez(tmp_path / "blobs.npz", x=x, y=y)
    (tmp_path / "flags.txt").write_text("--methods=plain\n--seeds=0\n--steps=2\n--noplots\n")

    words = ["--flagfile=flags.txt", "--dataset=blobs.npz", "--noise=experiments.mine:shifted"]
    done = subprocess.run(
        [sys.executable, script, "sweep", *words, "--noise_levels=1", "--out=out"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    [run] = noisyjax.load_results(tmp_path / "out").runs
    assert run.spec.noise == "shifted" and run.realised_noise == 1


def test_the_three_lists_of_public_names_agree():
    tree = ast.parse(Path(noisyjax.__file__).read_text())
    for_type_checkers = next(node for node in tree.body if isinstance(node, ast.If))
    module_of = {}
    for statement in for_type_checkers.body:
        for alias in statement.names:
            module_of[alias.name] = statement.module
    assert module_of == noisyjax._MODULE_OF
    assert set(noisyjax.__all__) == {*module_of, "__version__"}
    assert set(noisyjax.__all__) <= set(dir(noisyjax))
    assert all(hasattr(noisyjax, name) for name in noisyjax.__all__)
    assert not hasattr(noisyjax, "run_swep")
