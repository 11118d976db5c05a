"""The package as users get it: built from a clean copy, and run from outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tabkiln.sandbox import clean_environment, free_port

from .api import Api
from .deployments import ROOT, daemon, program
from .tables import QUICK, curve

FOLDERS = ["tabkiln", "service", "worker", "migrations"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    return source


def as_wheel(source):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ".", cwd=source)
    return str(next(source.glob("*.whl")))


def as_git_url(source):
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_does_the_main_job(source, tmp_path, package):
    prefix = tmp_path / "venv"
    venv.create(prefix)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    # Borrows the dependencies. A folder added this way does not bring the editable install along.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(prefix / "bin" / "python", *install, package(source), cwd=tmp_path)

    modules = {p.relative_to(site / "tabkiln") for p in (site / "tabkiln").rglob("*.py")}
    expected = {p.relative_to(ROOT) for folder in FOLDERS for p in (ROOT / folder).rglob("*.py")}
    assert modules == {Path(*p.parts[1:]) if p.parts[0] == "tabkiln" else p for p in expected}
    assert [p.name for p in site.iterdir() if not p.suffix] == ["tabkiln"]

    port = free_port()
    command = [prefix / "bin" / "tabkiln", "serve", f"--port={port}", "--home", "100% mine"]
    with daemon(command, cwd=tmp_path, env=clean_environment({})) as server, Api(port) as api:
        api.wait_until_ready(server)
        assert "dashboard/main.js" in api.get("/").text
        for file in (ROOT / "service" / "dashboard").rglob("*.*"):
            assert (
                api.get(file.relative_to(ROOT / "service").as_posix()).content == file.read_bytes()
            )
        model = api.train(api.upload(curve()), "y", params=QUICK)["model"]
        assert abs(api.predict(model, [{"x": 0, "z": 1}])["predictions"][0] - 0.5) < 0.15
    assert (tmp_path / "100% mine").stat().st_mode & 0o777 == 0o700


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tabkiln", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "serve" in ended.stdout
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "polars", "sqlalchemy", "celery"}
