import re
import subprocess
import sys

from .deployments import ROOT


def run(example):
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_demo_tells_a_true_story():
    story = run("demo.py")
    first, shifted, corrected, drifted, *_, followed = map(
        float, re.findall(r"(?i:accuracy).*: ([\d.]+)%", story)
    )
    assert "Verdict: label" in story
    assert first > shifted + 5 < corrected
    assert followed > drifted + 20


def test_the_textbook_results_hold():
    assert "exploded" in run("textbook.py")  # the last of them; the script checks each one
