import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from itertools import count, islice
from uuid import uuid4

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tabkiln import Client, File, TabkilnError, specs
from tabkiln.client import (
    AccessError,
    BadRowError,
    BusyError,
    ConflictError,
    InvalidInputError,
    JobError,
    NotFoundError,
    TabkilnWarning,
    UnavailableError,
    options,
    policies,
    streaming,
)
from tabkiln.errors import ConfigurationError
from tabkiln.reading.options import ReadOptions
from tabkiln.sandbox import client_at

from .deployments import eventually
from .proxy import closed_port, flaky
from .tables import ENDLESS, QUICK, blank, blobs, curve, sides


@pytest.fixture(scope="module")
def client(api):
    with client_at(api.base_url.port) as client:
        yield client


@pytest.fixture(scope="module")
def codes(client):
    """Its labels look like numbers, and are not."""
    return client.train(blobs(("07", "7")), "y", params=QUICK)


@pytest.fixture
def pupil(client, api):
    return client.model(blank(api))


@pytest.fixture
def proxy(api):
    with flaky(api.base_url.port) as proxy:
        yield proxy


@pytest.fixture
def distant(proxy):
    with client_at(proxy.port) as client:
        yield client


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(streaming, "_PART_BYTES", 8000)


def held(client):
    return [[each.id for each in kind.list(5)] for kind in (client.datasets, client.jobs)]


def test_importing_it_brings_in_nothing_of_the_server():
    code = "import sys; from tabkiln import Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tabkiln.client" in modules
    assert not {"torch", "pandas", "sqlalchemy", "celery", "fastapi"} & set(modules)


@pytest.mark.parametrize(
    ("typed", "spec", "differing"),
    [
        (options.TrainOptions, specs.TrainSpec, {"kind", "dataset", "target"}),
        (options.FinetuneOptions, specs.FinetuneSpec, {"kind", "dataset", "model"}),
        (options.ShiftOptions, specs.ShiftSpec, {"kind", "dataset", "model"}),
        (options.PredictOptions, specs.PredictSpec, {"kind", "dataset", "model", "remember"}),
        (options.PolicyOptions, specs.PolicySpec, {"name", "actions", "features"}),
        (options.LogOptions, specs.StartPolicySpec, {"kind", "name", "dataset"}),
        (options.OffPolicyOptions, specs.OffPolicySpec, {"kind", "policy", "dataset"}),
        (options.WatchOptions, specs.WatchSpec, set()),
        (options.FileOptions, ReadOptions, {"day_first"}),
    ],
)
def test_the_typed_options_are_the_specs_fields(typed, spec, differing):
    assert typed.__optional_keys__ ^ spec.model_fields.keys() == differing


def test_pandas_in_gives_pandas_out_with_its_index(client):
    x, z, y = curve().to_numpy().T
    frame = pd.DataFrame({0: x, 1: z, 2: y}, index=[f"row {n // 2}" for n in range(len(x))])
    model = client.train(frame, target=2, params=specs.Params(**QUICK), seed=np.int64(1))
    answers = model.predict(frame[::-1], interval=0.9)
    assert answers.columns.tolist() == ["2", "2_lower", "2_upper"]
    assert answers.index.equals(frame.index[::-1])
    assert np.abs(answers["2"].to_numpy() - y[::-1]).mean() < 0.2
    assert model.report.cv.mean < model.report.baselines.linear


def test_every_kind_of_table_gives_the_same_answers(client, codes, tmp_path):
    frame = blobs(("07", "7"), 6, seed=1)
    frame.write_csv(path := tmp_path / "new.csv", separator=";")
    expected = codes.predict(frame)
    assert expected["y"].equals(frame["y"])
    rows = [{"x": np.float64(x), "z": Decimal(z), "n": np.int8(1)} for x, z, _ in frame.rows()]
    tables = [path, str(path), path.read_bytes(), File(path, separator=";"), frame.lazy(), rows]
    for table in [*tables, client.datasets.upload(frame)]:
        assert_frame_equal(client.predict(codes.name, table), expected)
    assert_frame_equal(codes.predict(pl.concat([frame] * 500)).head(6), expected, abs_tol=1e-5)
    assert codes.predict(rows[0], probabilities=False).rows() == [("07",)]
    assert codes.predict(pd.DataFrame(rows))["y"].tolist() == frame["y"].to_list()


def test_every_pandas_column_keeps_its_meaning(client):
    day, noon = "2024-02-01T00:00:00", "2024-02-01T12:00:00"
    columns = {
        "float": ([1.5, np.nan], 1.5),
        "half": (np.array([1.5, np.nan], np.float16), 1.5),
        "nullable": (pd.array([2**53 + 1, pd.NA], "Int64"), 2**53 + 1),
        "flag": (pd.array([True, pd.NA], "boolean"), True),
        "text": (pd.array(["07", pd.NA], "string"), "07"),
        "category": (pd.Categorical(["b", None], ["a", "b"]), "b"),
        "numbered": (pd.Categorical([3, None]), 3),
        "bins": (pd.cut([1, 9], [0, 2]), "(0, 2]"),
        "time": (pd.to_datetime([day, None]).as_unit("s"), day),
        "zoned": (pd.to_datetime(["2024-02-01 13:00+01:00", None]), noon),
        "date": ([date(2024, 2, 1), pd.NaT], day),
        "span": (pd.to_timedelta(["90s", None]), 90),
        "objects": (np.array([np.int32(4), np.nan], object), 4),
        "flags": (np.array([False, None], object), False),
        "decimal": ([Decimal("1.25"), Decimal("NaN")], 1.25),
        "sparse": (pd.arrays.SparseArray([2.5, np.nan]), 2.5),
    }
    frame = pd.DataFrame({name: cells for name, (cells, _) in columns.items()})
    frame["mixed"] = [True, np.arange(2)]
    first, second = client.datasets.rows(client.datasets.upload(frame).id).to_dicts()
    assert first == {name: value for name, (_, value) in columns.items()} | {"mixed": "true"}
    assert second == dict.fromkeys(columns) | {"mixed": "[0 1]"}
    with pytest.raises(InvalidInputError, match="repeats the column names '1'"):
        client.datasets.upload(pd.DataFrame({1: [0], "1": [0]}))


def test_rows_may_hold_what_numpy_and_pandas_put_there(client):
    moments = [datetime(2024, 2, 1), np.datetime64("2024-02-01", "ns"), pd.Timestamp("2024-02-01")]
    gaps = [pd.NaT, np.datetime64("NaT", "s"), pd.NA, np.float32("nan")]
    dataset = client.datasets.upload([{"at": x, "on": np.True_} for x in moments + gaps])
    understood = client.datasets.rows(dataset.id)
    assert understood["at"].to_list() == ["2024-02-01T00:00:00"] * 3 + [None] * 4
    assert understood["on"].all()


def test_a_table_past_the_request_limit_goes_by_a_job_that_leaves_nothing(distant, proxy, codes):
    frame, before = blobs(("07", "7")), held(distant)
    proxy.fail(413)
    assert_frame_equal(distant.predict(codes.name, frame), codes.predict(frame))
    assert ("POST", "/v1/jobs") in [request[:2] for request in proxy.requests]
    assert held(distant) == before


def test_the_servers_warnings_are_python_warnings(pupil):
    pupil.update(sides(40))
    with pytest.warns(TabkilnWarning, match="city") as caught:
        pupil.predict({"x": 0, "z": 0, "city": "elsewhere"})
    assert caught[0].filename == __file__


def test_errors_carry_the_servers_reason(client, codes):
    before = held(client)
    with pytest.raises(InvalidInputError, match="Did you mean 'y'") as refused:
        client.train(blobs(), "Y ")
    assert (refused.value.status, refused.value.code) == (422, "invalid_input")
    assert held(client) == before
    with pytest.raises(BadRowError, match="Row 2, column 'x'") as bad:
        codes.predict([{"x": 1, "z": 1}, {"x": "abc", "z": 1}])
    assert bad.value.row == 2
    with pytest.raises(NotFoundError, match=re.escape("'a?b#c %41'")):
        client.model("a?b#c %41").describe()
    with pytest.raises(InvalidInputError, match="cannot be a name"):
        client.model("../jobs").describe()
    with pytest.raises(InvalidInputError, match="'intervall'"):
        codes.predict(blobs(), intervall=0.9)


def test_a_failed_job_raises_with_its_reason(client):
    wild = {"recipe": "plain", "optimizer": "sgd", "learning_rate": 1e6, "epochs": 3}
    datasets = held(client)[0]
    with pytest.raises(JobError) as failed:
        client.train(curve(), "y", params=wild)
    assert failed.value.code == "diverged"
    assert failed.value.job.error.detail in failed.value.detail
    assert held(client)[0] == datasets


def test_the_environment_names_the_server_and_the_key(cluster, monkeypatch):
    monkeypatch.setenv("TABKILN_URL", f"{cluster.api.base_url}/")
    monkeypatch.setenv("TABKILN_API_KEY", cluster.key)
    with Client() as client, Client(api_key="wrong") as stranger:
        assert "tabkiln_" in client.prometheus_metrics()
        with pytest.raises(AccessError, match="TABKILN_API_KEY"):
            stranger.models.list()
    with pytest.raises(ConfigurationError, match="is not like http://"):
        Client("localhost")


def test_with_no_server_it_says_how_to_start_one():
    with closed_port() as port, client_at(port) as client:
        assert not client.is_ready()
        with pytest.raises(UnavailableError, match="tabkiln serve"):
            client.models.list()


def test_a_retry_sends_the_same_key_and_body_and_takes_effect_once(distant, proxy, tmp_path):
    curve(50_000).write_csv(path := tmp_path / f"{uuid4().hex}.csv")  # which is sent in pieces
    proxy.fail("cut request", 429, "lose reply", 503)
    dataset = distant.datasets.upload(path)
    assert len(proxy.requests) == 5
    assert {request.body for request in proxy.requests} == {path.read_bytes()}
    assert len({request.headers["Idempotency-Key"] for request in proxy.requests}) == 1
    assert [each.id for each in distant.datasets.list(3) if each.name == path.name] == [dataset.id]
    proxy.fail("lose reply")
    distant.datasets.delete(dataset.id)
    with pytest.raises(NotFoundError):
        distant.datasets.delete(dataset.id)


def test_retries_come_to_an_end(proxy):
    with Client(f"http://127.0.0.1:{proxy.port}", "", retry_seconds=0.2) as client:
        for fault, error in {429: BusyError, "cut request": UnavailableError}.items():
            proxy.fail(*[fault] * 100)
            with pytest.raises(error):
                client.jobs.list()
        for status in (200, 500):
            proxy.fail(status, status)
            with pytest.raises(TabkilnError, match=f"answered {status}, and not as tabkiln does"):
                client.jobs.list()
            assert len(proxy.requests) == 1


def test_a_job_is_followed_through_a_lost_connection(distant, proxy):
    dataset = distant.datasets.upload(blobs())
    job = distant.jobs.submit("train", dataset=dataset.id, target="y", params=ENDLESS)
    with pytest.raises(TimeoutError):
        distant.jobs.wait(job.id, timeout=0.05)
    proxy.fail("lose reply", 503, when=lambda request: request.target.endswith("/events"))
    events = distant.jobs.events(job.id)
    assert not next(events).has_ended
    distant.jobs.cancel(job.id)
    assert [*events][-1].status == "cancelled"
    assert not proxy.faults
    with pytest.raises(JobError, match="was cancelled"):
        distant.jobs.wait(job.id)


@pytest.mark.usefixtures("small_parts")
def test_a_stream_is_learned_exactly_once_whatever_is_lost(either):
    rows, name = sides(1000).iter_rows(named=True), blank(either.api)
    with (
        flaky(either.api.base_url.port) as proxy,
        client_at(proxy.port, either.key or "") as client,
    ):
        proxy.fail(None, "lose reply", None, "cut request", "cut reply", None, 503, "lose reply")
        receipt = client.model(name).update(rows)
    assert not proxy.faults
    assert (receipt.step, receipt.offset, receipt.learned) == (1000, 1000, 1000)
    assert receipt.metrics["accuracy"] > 0.8


@pytest.mark.usefixtures("small_parts")
def test_an_endless_iterator_is_read_only_a_little_ahead(pupil):
    taken, good = count(), sides(1).row(0, named=True)
    rows = (good | {"x": "abc"} if n == 499 else good for n in taken)
    with pytest.raises(BadRowError, match="Row 500, column 'x'") as bad:
        pupil.update(rows)
    assert "acknowledged: 499." in bad.value.__notes__[0]
    assert pupil.describe().step == 499
    assert next(taken) < 800


def test_a_slow_iterators_rows_are_not_held_back_nor_lost_when_it_fails(pupil):
    def slowly():
        for step, row in enumerate(sides(3).to_dicts()):
            eventually(lambda step=step: pupil.describe().step == step)
            yield row
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        pupil.update(slowly())
    assert pupil.describe().step == 3


def test_an_iterator_is_read_on_the_callers_thread(pupil):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        cursor = database.execute("SELECT 1 AS x, 2 AS z, 'a' AS city, 'yes' AS y")
        assert pupil.update(map(dict, cursor)).learned == 1


def test_a_named_stream_goes_on_from_an_earlier_run(pupil):
    frame = sides(100)
    pupil.update(islice(frame.iter_rows(named=True), 60), stream="june")
    assert pupil.update(pd.DataFrame(frame.to_dicts()), stream="june").learned == 40
    with pytest.raises(ConflictError, match="gap"):
        pupil.update(frame, stream="june", offset=101)


@pytest.mark.parametrize("rows", [5, 50])
def test_the_rows_before_a_bad_one_stay_unless_the_update_is_atomic(pupil, rows):
    frame = sides(rows)
    frame[3, "y"] = "maybe"
    for atomic, step in [(True, 0), (False, 3)]:
        with pytest.raises(BadRowError, match="Row 4, column 'y'"):
            pupil.update(frame, atomic=atomic)
        assert pupil.describe().step == step
    assert pupil.update(frame, new_classes=True).learned == rows


def test_a_file_teaches_what_its_frame_does(client, api, tmp_path):
    frame = sides(100).with_columns(pl.col("x", "z").round(2), city=pl.lit("Orléans"))
    saved = "Sales\n\n" + frame.write_csv(separator=";", decimal_comma=True)
    (tmp_path / "saved.csv").write_text(saved, "cp1252", newline="\r\n")
    frame.write_excel(tmp_path / "book.xlsx")
    frame.write_parquet(tmp_path / "packed.parquet")
    files, before = sorted(tmp_path.iterdir()), held(client)
    with pytest.warns(TabkilnWarning, match="as a title"):
        losses = [client.model(blank(api)).update(table).loss for table in [frame, *files]]
    assert losses == pytest.approx([losses[0]] * 4)
    assert (sorted(tmp_path.iterdir()), held(client)) == (files, before)


def test_decisions_and_rewards_of_any_number_go_in_batches(distant, proxy, monkeypatch):
    monkeypatch.setattr(policies, "MAX_BATCH_ROWS", 4)
    policy = distant.policies.create(uuid4().hex, ["07", "7", "8"], {"x": "number"})
    contexts = pd.DataFrame({"x": range(10)}, index=list("abcdefghij"))
    proxy.fail(None, "lose reply")
    made = policy.decide(contexts, actions=["07", "7"])
    assert made.index.equals(contexts.index)
    assert set(made["action"]) <= {"07", "7"}
    assert policy.reward({made["id"].iloc[0]: np.float32(1)}).learned == 1
    counted = policy.reward(made.assign(Reward=True))
    assert (counted.learned, counted.repeated, policy.describe().decisions) == (9, 1, 10)
    with pytest.raises(BadRowError, match="Row 6, column 'x'"):
        policy.decide([{"x": 1}] * 5 + [{"x": "abc"}])


@pytest.mark.parametrize(
    ("actions", "dtype", "first"), [([10, "free"], pl.String, "10"), ([10, 9.5], pl.Float64, 10)]
)
def test_a_column_of_actions_has_one_type_whichever_were_chosen(client, actions, dtype, first):
    policy = client.policies.create(uuid4().hex, actions)
    for frame in (policy.decide([{}], actions=[10]), policy.log()):
        assert (frame["action"].dtype, frame["action"].to_list()) == (dtype, [first])


def test_every_route_is_within_reach(cluster, tmp_path):
    """One model's life, which has to take in each route that the server describes."""
    called = set()
    with client_at(cluster.api.base_url.port, cluster.key) as client:
        client.http.event_hooks["response"] = [
            lambda reply: (
                reply.is_success and called.add(f"{reply.request.method} {reply.url.path}")
            )
        ]
        model = _train_and_apply(client, tmp_path)
        _manage_versions(client, model)
        _learn_online(client, model)
        _decide(client)
        made = client.keys.create("a test", "predict")
        assert made.key.startswith("tk_")
        client.keys.revoke(made.id)
        assert next(key for key in client.keys.list() if key.id == made.id).revoked_at
    described = cluster.api.call("GET", "/openapi.json")["paths"]
    routes = {f"{method.upper()} {path}" for path in described for method in described[path]}
    patterns = {x: re.sub(r"\{\w+\}", "[^/]+", x) for x in routes if " /v1/" in x}
    missed = {x for x in patterns if not any(re.fullmatch(patterns[x], y) for y in called)}
    assert missed == {"POST /v1/models/{reference}/invocations"}  # which is for MLflow's clients


def _train_and_apply(client, folder):
    dataset = client.datasets.upload(sides(1200), "sides")
    assert client.datasets.get(dataset.id) == client.datasets.list(1)[0]
    assert len(client.datasets.rows(dataset.id, offset=100, limit=5000)) == 1100
    model = client.train(dataset, "y", params={"epochs": 3})
    [job] = client.jobs.list(1)
    assert len(client.jobs.trials(job.id, running=True)) == 1
    assert job not in client.jobs.list(kind="train", status="failed")
    assert model.name in [each.name for each in client.models.list()]
    assert model.evaluate(sides(seed=1)).metrics["accuracy"] > 0.8
    assert model.predict(sides(3), keep=["city"]).columns[:2] == ["city", "y"]
    model.export(file := folder / "model.onnx")
    assert len(onnxruntime.InferenceSession(file).get_inputs()) == 3
    assert model.watch(rows=100).rows == 100
    model.predict(sides(5))
    assert model.get_watch().model == model.name
    assert model.shift(correction="none").verdict == "too_little_data"
    model.stop_watching()
    queued = client.jobs.submit("train", dataset=dataset.id, target="y", params=ENDLESS)
    for state in client.jobs.events(queued.id):
        if not state.has_ended:
            client.jobs.cancel(state.id)
    return model


def _manage_versions(client, model):
    tuned = model.finetune(sides(seed=2), epochs=1)
    assert (tuned.report.version, tuned.report.parent) == (2, 1)
    with pytest.raises(ConflictError, match="never changes"):
        tuned.update(sides(1))
    assert [tuned.promote(alias).version for alias in ("production", "next")] == [2, 2]
    assert model.describe().version == model.rollback().version == 1
    model.delete_alias("next")
    client.model(f"{model.name}@latest").delete()
    assert [each.version for each in model.versions()] == [1]


def _learn_online(client, model):
    new = sides(4, seed=3)
    remembered = model.predict(new, remember=True)
    assert model.label(dict(zip(remembered["id"], new["y"], strict=True))).step == 4
    assert model.take_snapshot().step == model.snapshots()[0].step == 4
    assert model.update(new).step == model.metrics().step == 8
    assert model.restore(4).step == model.describe().step == 4
    scratch = client.models.create(uuid4().hex, target="y", features={"x": "number"})
    assert scratch.describe().task == "regression"


def _decide(client):
    policy = client.policies.create(uuid4().hex, [1, 2], exploration=1)
    assert policy.add_actions([3]).actions == [1, 2, 3]
    assert policy.choose(actions=[3]).action == 3
    made = policy.decide([{}] * 200)
    policy.reward(made.with_columns(reward=pl.col("action") == 2))
    assert policy.metrics().actions[1].mean_reward == 1
    assert client.policies.evaluate(policy, action=2).estimates.self_normalised.value == 1
    assert policy.export().rows == 201
    assert policy.describe() in client.policies.list()
    policy.delete()
