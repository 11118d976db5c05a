import subprocess
import sys

from .deployments import ROOT


def run(example):
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_demo_runs():
    assert run("demo.py").count("sold for") == 5


def test_the_textbook_results_hold():
    assert "exploded" in run("textbook.py")  # the last of them; the script checks each one
