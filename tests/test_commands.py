"""The commands run in this process, but for what needs a terminal, a pipe or a signal."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tabkiln.cli import app
from tabkiln.sandbox import clean_environment

from .deployments import eventually
from .proxy import closed_port
from .tables import ENDLESS, QUICK, blank, blobs, sides

HOSTILE = "[bold red]\x1b[2J"


@pytest.fixture(autouse=True)
def _settings(api, monkeypatch, tmp_path):
    monkeypatch.setenv("TABKILN_URL", str(api.base_url))
    monkeypatch.delenv("TABKILN_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """Returns the standard output or, for a command that is to fail, the standard error."""

    def run(*arguments, exits=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            app(arguments)
        printed = capfd.readouterr()
        assert ended.value.code == exits, printed.err
        return printed.err if exits else printed.out

    return run


@pytest.fixture
def pipe(monkeypatch):
    """Puts these bytes on standard input."""
    reader, writer = os.pipe()

    def fill(content):
        os.write(writer, content)
        os.close(writer)

    with os.fdopen(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield fill


@pytest.fixture(scope="module")
def model(api):
    table = blobs(("=1+1", "07")).rename({"z": HOSTILE})
    return api.train(api.upload(table), "y", params=QUICK)["model"]


def started(api, *arguments, **options):
    environment = clean_environment({"TABKILN_URL": str(api.base_url), "TERM": "xterm"})
    command = [sys.executable, "-m", "tabkiln", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options)


def newest(api, kind):
    return api.call("GET", f"/v1/{kind}?limit=1")["items"]


def test_from_a_file_to_a_model_and_a_shift_report(run, api):
    name = uuid4().hex
    sides().write_csv("old.csv")
    sides(seed=1).drop("y").with_columns(pl.col("x") + 1).write_parquet("new.parquet")
    train = ("train", "old.csv", "--target", "y", "--name", name, "--set", "params.epochs=5")
    assert f"{name}@1" in run(*train)
    report = json.loads(run(*train, "--json", "--ignore", "city", "--set", "cv.folds=2"))
    assert (report["version"], len(report["cv"]["folds"]), report["params"]["epochs"]) == (2, 2, 5)
    assert "version 2" in run("models", "promote", f"{name}@2")
    assert "version 1" in run("models", "rollback", name)
    assert "log_loss" in run("jobs", "show", report["job"])
    assert run("models", "list", name).count(name) == 2

    [dataset] = newest(api, "datasets")
    run("shift", name, "new.parquet", "--correction", "none", "--check", exits=8)
    assert "covariate" in run("jobs", "show", newest(api, "jobs")[0]["id"])
    assert json.loads(run("shift", name, "old.csv", "--check", "--json"))["verdict"] == "none"
    assert "IMPORTANCE" in run("evaluate", name, "old.csv")
    assert f"{name}@3" in run("finetune", name, "old.csv", "--set", "epochs=1")
    listed = json.loads(run("datasets", "list", "--limit=2", "--json"))
    assert listed[1] == dataset  # only what was trained on has stayed


@pytest.mark.parametrize("keep", [[], ["x"]])
def test_predict_writes_the_predict_jobs_table(run, api, model, keep, tmp_path, pipe):
    table = blobs(rows=6).drop("y").rename({"z": HOSTILE})
    table.write_csv("new.csv")
    job = api.run("predict", model=model, dataset=api.upload(table), keep=keep)["job"]
    expected = api.get(f"/v1/jobs/{job}/output").text
    assert "'=1+1" in expected
    before, flags = (newest(api, "datasets"), newest(api, "jobs")), [f"--keep={x}" for x in keep]
    pipe(table.write_csv().encode())
    assert run("predict", model, "-", *flags) == run("jobs", "output", job) == expected
    assert run("predict", model, "new.csv", "--output", "out.csv", *flags) == ""
    assert (tmp_path / "out.csv").read_text() == expected
    summary = run("predict", model, "new.csv", "-o", "out.parquet", "--json", *flags)
    assert json.loads(summary)["rows"] == 6
    rows = pl.DataFrame(json.loads(run("predict", model, "new.csv", "--json", *flags)))
    assert_frame_equal(rows, pl.read_parquet("out.parquet"))
    assert rows["y"].to_list() == ["=1+1", "07"] * 3
    assert (newest(api, "datasets"), newest(api, "jobs")) == before


@pytest.mark.parametrize("output", ["./new.csv", "out.xlsx", "nowhere/out.csv"])
def test_an_output_that_would_mislead_or_lose_the_input_is_refused(run, model, tmp_path, output):
    (table := tmp_path / "new.csv").write_text("x\n1\n")
    assert "--output" in run("predict", model, "new.csv", "-o", output, exits=2)
    assert ([*tmp_path.iterdir()], table.read_text()) == ([table], "x\n1\n")


def test_a_users_text_is_shown_and_not_obeyed(run, model):
    shown = run("models", "show", model)
    assert r"[bold red]\x1b[2J (number)" in shown
    assert "\x1b" not in shown


def test_update_reads_a_file_as_an_upload_would(run, api):
    sides(50).with_columns(x=-999).write_csv("rows.csv", separator=";", decimal_comma=True)
    command = ("update", blank(api), "rows.csv", "--read", "missing=-999", "--stream", "june")
    assert [json.loads(run(*command, "--json"))["learned"] for _ in range(2)] == [50, 0]
    assert "colour" in run(*command, "--read", "colour=red", exits=3)


def test_a_new_class_from_csv_has_the_type_of_the_others(run, api, pipe, tmp_path):
    name = blank(api, classes=[0, 1])
    (tmp_path / "rows.csv").write_text("x,z,city,y\n1,2,a,2\n")
    pipe(b"x,z,city,Y\n1,2,a,3\n")
    for source in ("rows.csv", "-"):
        run("update", name, source, "--new-classes")
    assert api.call("GET", f"/v1/models/{name}")["classes"] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("content", "words", "step"),
    [
        (b'\xef\xbb\xbfx;z;y;city\r\n1;2;no;"a\nb"\r\n;;;\r\n1;2;no\r\n1;b;no;a', "Line 6, col", 2),
        (b"\nx,z,city,y\n1,2,a,no\n1,2,a,no,3\n", "Line 4 has 5 cells", 1),
        (b'x,z,city,y\n1,2,a,no\n1,2,"a,no\n', "Line 3 is not valid CSV", 1),
        (b"x,z,city,y\n1,2,a,no\n1,2,\xe9,no\n", "Line 3 is not UTF-8", 1),
        (b"x;z;city;y\n1;2;a;no\n16.885;2;a;no\n", "Line 3: column 'x' has numbers such", 1),
        (b"x;z;city;y\n0.5;2;a;no\n16.885;2;a;no\n1;b;a;no", "Line 4, column 'z'", 2),
        (b"x;z;city;y\n16.885;2,5;a;no\n", "Line 2 has decimal commas", 0),
        (b"Sales\nx,z,city,y\n1,2,a,no\n", "Line 1 looks like a title", 0),
        (b'\n{"x": 1, "z": 2, "city": "a", "y": "no"}\n\n{"x": ', "Line 4 is not valid JSON", 1),
    ],
)
def test_a_bad_line_of_a_pipe_is_named_and_those_before_it_stay(
    run, api, pipe, content, words, step
):
    pipe(content)
    message = run("update", name := blank(api), exits=3)
    assert words in message
    assert f"acknowledged: {step}." in message
    assert api.call("GET", f"/v1/models/{name}")["step"] == step


@pytest.mark.parametrize("ending", [b"Line 3, column 'y'", b"Interrupted"])
def test_a_pipe_is_learned_and_ended_while_it_is_still_open(api, ending):
    name, pipes = blank(api), {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with started(api, "update", name, **pipes) as process:
        process.stdin.write(b"x,z,city,y\n1,2,a,no\n")
        eventually(lambda: api.call("GET", f"/v1/models/{name}")["step"] == 1)
        if is_interrupted := ending == b"Interrupted":
            process.send_signal(signal.SIGINT)
        else:
            process.stdin.write(b"1,2,a,maybe\n")
        assert process.wait(60) == (130 if is_interrupted else 3)
        assert process.stderr.read().startswith(b"tabkiln: " + ending)


def test_a_terminal_gets_a_bar_and_ctrl_c_cancels_the_job(api):
    blobs().write_csv("table.csv")
    before, (screen, terminal) = newest(api, "datasets"), pty.openpty()
    command = ("train", "table.csv", "--target=y", f"--set=params={json.dumps(ENDLESS)}", "--json")
    with started(api, *command, stderr=terminal) as process, os.fdopen(screen, "rb", 0) as shown:
        os.close(terminal)
        seen = b""
        while b"train job running" not in seen:
            seen += shown.read(1000)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # which is how a terminal ends
            while more := shown.read(1000):
                seen += more
        assert json.load(process.stdout)["error"]["code"] == "interrupted"
    assert process.returncode == 130
    assert "━".encode() in seen
    assert b"Traceback" not in seen
    assert newest(api, "jobs")[0]["status"] == "cancelled"
    assert newest(api, "datasets") == before


def test_a_job_can_be_left_running_and_then_cancelled(run):
    blobs().write_csv("table.csv")
    params = f"--set=params={json.dumps(ENDLESS)}"
    job = run("train", "table.csv", "--target=y", params, "--no-wait").strip()
    assert job in run("jobs", "list", "--kind=train")
    assert "Cancel it" in run("jobs", "delete", job, exits=5)
    assert json.loads(run("jobs", "cancel", job, "--json"))["status"] == "cancelled"
    assert "was cancelled" in run("jobs", "wait", job, exits=1)
    run("jobs", "delete", job)
    assert job in run("jobs", "show", job, exits=4)


def test_a_policy_decides_learns_and_is_judged(run):
    name, heir = uuid4().hex, uuid4().hex
    run("policies", "create", name, "a", "07", "--feature", "x=number", "--set", "exploration=1")
    assert "a, 07, b" in run("policies", "add-actions", name, "b")
    blobs(rows=300).write_csv("contexts.csv")
    run("policies", "decide", name, "contexts.csv", "-o", "made.csv")
    made = pl.read_csv("made.csv").with_columns(reward=pl.col("action") == "07")
    made.write_csv("rewards.csv")
    assert json.loads(run("policies", "reward", name, "rewards.csv", "--json"))["learned"] == 300
    assert "doubly robust" in run("policies", "evaluate", name, "--action", "07")
    assert "MEAN REWARD" in run("policies", "metrics", name)
    run("policies", "log", name, "-o", "log.parquet")
    log = pl.read_parquet("log.parquet")
    log[:200].write_parquet("early.parquet")
    log[200:].write_parquet("late.parquet")
    assert json.loads(run("policies", "start", heir, "early.parquet", "--json"))["step"] == 200
    judged = run("policies", "evaluate", "--log=late.parquet", "--candidate", heir, "--json")
    assert json.loads(judged)["estimates"]["self_normalised"]["value"] > 0.7
    assert heir in run("policies", "list")
    run("policies", "delete", heir)
    run("policies", "show", heir, exits=4)


def test_a_log_that_was_saved_as_csv_has_the_same_actions(run):
    name, heir = uuid4().hex, uuid4().hex
    run("policies", "create", name, "+5%", "=x", "--set", "exploration=1")
    blobs(rows=60).write_csv("contexts.csv")
    run("policies", "decide", name, "contexts.csv", "-o", "made.csv")
    pl.read_csv("made.csv").with_columns(reward=pl.col("action") == "'=x").write_csv("rewards.csv")
    run("policies", "reward", name, "rewards.csv")
    run("policies", "log", name, "-o", "log.csv")
    pl.read_csv("log.csv").rename(str.upper).write_csv("log.csv")
    started = json.loads(run("policies", "start", heir, "log.csv", "--json"))
    assert (started["actions"], started["features"]) == (["+5%", "=x"], {})
    judged = json.loads(run("policies", "evaluate", "--log=log.csv", "--action==x", "--json"))
    assert judged["estimates"]["self_normalised"]["value"] == 1


def test_each_kind_of_failure_has_its_exit_code(run, cluster, monkeypatch):
    blobs().write_csv("table.csv")
    assert "NAME=VALUE" in run("train", "table.csv", "--target=y", "--set=seed", exits=2)
    assert "absent.csv: No such file" in run("train", "absent.csv", "--target=y", exits=3)
    assert "sead: unknown field" in run("train", "table.csv", "--target=y", "--set=sead=1", exits=3)
    blobs().write_csv("earlier.csv")
    assert "'absent'" in run("predict", "absent", "table.csv", "-o", "earlier.csv", exits=4)
    assert len(pl.read_csv("earlier.csv")) == 200
    monkeypatch.setenv("TABKILN_URL", str(cluster.api.base_url))
    assert "TABKILN_API_KEY" in run("models", "list", exits=6)
    monkeypatch.setenv("TABKILN_API_KEY", cluster.key)
    made = json.loads(run("keys", "create", "a test", "--scope=predict", "--json"))
    assert made["id"] in run("keys", "list")
    run("keys", "revoke", made["id"])
    with closed_port() as port:
        monkeypatch.setenv("TABKILN_URL", f"http://127.0.0.1:{port}")
        assert "tabkiln serve" in run("models", "list", exits=7)
