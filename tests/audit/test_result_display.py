"""How a result prints, and how it shows in a notebook."""

import numpy as np
import pandas as pd

from noisyjax import run_audit

TRUTH = np.arange(200) % 2
WRONG = np.arange(200) < 20
PROBABILITIES = 0.8 * np.eye(2)[TRUTH] + 0.1


def test_a_result_prints_as_a_few_lines(tmp_path):
    result = run_audit(labels=TRUTH ^ WRONG, probabilities=PROBABILITIES, out=tmp_path)
    lines = repr(result).splitlines()
    assert str(result) == repr(result) and len(lines) <= 7
    assert lines[0] == "AuditResult" and "200 rows, 2 classes" in lines[2]
    assert "20 of 200 look wrong" in lines[3] and str(tmp_path) in lines[-1]


def test_a_notebook_gets_the_top_suspects_with_the_users_text_escaped(tmp_path):
    classes = np.array(["<script>a</script>", "b & c"])
    frame = pd.DataFrame({"id": [f"<i>{row}" for row in range(200)], "x": np.arange(200) % 7})
    frame.assign(label=classes[TRUTH ^ WRONG]).to_csv(tmp_path / "<u>.csv", index=False)
    page = run_audit(tmp_path / "<u>.csv", probabilities=PROBABILITIES)._repr_html_()
    assert page.count("<table") == 2 and page.count("&lt;i&gt;") == 10
    assert "&lt;script&gt;a" in page and "b &amp; c" in page and "&lt;u&gt;.csv" in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<u>"))


def test_a_notebook_gets_no_empty_table_of_suspects():
    result = run_audit(labels=TRUTH, probabilities=PROBABILITIES)
    assert result._repr_html_().count("<table") == 1
