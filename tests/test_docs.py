"""The examples of these docs, and of each release's, run. Their links and flags exist."""

import json
import re

import pytest

from tests.conftest import ROOT
from tests.processes import Process

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_every_example_runs(tmp_path):
    done = Process("tests.examples", cwd=tmp_path, HOME=str(tmp_path)).wait()
    assert done.returncode == 0, done.stderr
    faults = json.loads((tmp_path / "faults.json").read_text())
    assert {"researcher", "practitioner", "examples_1-audit", "examples_2-library"} <= set(faults)
    assert not any(faults.values()), "\n".join(filter(None, faults.values()))
    assert (tmp_path / "results/wines/corrected/wines.csv").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r'(?:\]\(|src=")([^)"#]*)#?([^)"]*)', prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles}


def test_the_benchmarks_commands_name_flags_that_exist():
    docs = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"python -m benchmarks\.(\w+)([^`#\n]*)", docs)
    assert len(commands) > 5
    for name, words in commands:
        if name == "scaling":  # It takes the sweep's flags.
            continue
        source = (ROOT / f"benchmarks/{name}.py").read_text()
        used_flags = set(re.findall(r"--(\w+)", words))
        defined_flags = set(re.findall(r'DEFINE_\w+\(\s*"(\w+)', source))
        assert used_flags <= defined_flags
