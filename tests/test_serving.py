"""Formats, load, the registry under load, and what the server says of itself."""

import io
import json
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tabkiln.errors import InvalidInputError
from tabkiln.reading import records
from tabkiln.sandbox import free_port, running
from tabkiln.storage import references, registry

from .api import Api
from .deployments import Deployment, eventually
from .tables import ENDLESS, QUICK, assert_refused, blank, blobs, curve, mixed, sides

READERS = {
    "text/csv": pl.read_csv,
    "application/vnd.apache.parquet": pl.read_parquet,
    "application/vnd.apache.arrow.stream": pl.read_ipc_stream,
    "application/vnd.apache.arrow.file": pl.read_ipc,
}
ROW = [{"x": 1, "z": 0}]


@pytest.fixture(scope="module")
def model(api):
    return api.train(api.upload(sides()), "y", params=QUICK)["model"]


@pytest.mark.parametrize("accept", READERS)
def test_any_body_gives_the_same_answers_in_any_format(api, model, accept):
    frame, parquet = sides(20, seed=1).with_columns(city=pl.lit("new")), io.BytesIO()
    expected = api.predict(model, frame.to_dicts())
    frame.write_parquet(parquet)
    bodies = [
        parquet.getvalue(),
        frame.write_ipc(None).getvalue(),
        frame.write_ipc_stream(None).getvalue(),
    ]
    bodies += [frame.write_json(), frame.write_ndjson(), json.dumps({"rows": frame.to_dicts()})]
    untidy = frame.rename({"x": " X", "city": "CITY"})
    bodies += [json.dumps({"rows": untidy.to_dicts()})]
    bodies += ["New rows\n" + untidy.write_csv(separator=";", decimal_comma=True)]
    for body in bodies:
        headers = {"Accept": f"application/json;q=0.5, image/png, {accept}"}
        reply = api.post(f"/v1/models/{model}/predict", content=body, headers=headers)
        assert reply.headers["content-type"].startswith(accept), reply.text
        assert (reply.headers["tabkiln-version"], "'new'" in reply.headers["tabkiln-warnings"]) == (
            "1",
            True,
        )
        table = READERS[accept](io.BytesIO(reply.content))
        assert table.columns == ["y", "probability_no", "probability_yes"]
        assert table["y"].to_list() == expected["predictions"]
        np.testing.assert_allclose(table[:, 1:], expected["probabilities"], atol=1e-6)


def test_dates_in_another_spelling_are_read_if_they_can_mean_only_one_thing(api):
    name = api.train(api.upload(mixed()["day", "y"]), "y", params=QUICK)["model"]

    def ask(*days):
        return api.post(f"/v1/models/{name}/predict", json={"rows": [{"day": day} for day in days]})

    expected = ask("2024-03-02", "2024-03-13").json()
    assert ask("02/03/2024", "13/03/2024").json() == ask("3/2/2024", "3/13/2024").json() == expected
    assert_refused(ask("02/03/2024"), 422, "day first or month first")


def test_columns_that_training_told_apart_by_case_stay_apart(api):
    name = api.train(api.upload(curve().rename({"z": "X"})), "y", params=QUICK)["model"]
    reply = api.post(f"/v1/models/{name}/predict", json={"rows": [{"x": 1, "x ": 2}]})
    assert_refused(reply, 422, "'X'")


def test_csv_escapes_text_that_a_spreadsheet_would_run_and_no_other_format_does(api):
    frame = blobs(("=1+1", "-5")).rename({"y": "@y"})
    path = f"/v1/models/{api.train(api.upload(frame), '@y', params=QUICK)['model']}/predict"
    body = frame.head(2).write_csv()
    lines = api.post(path, content=body, headers={"Accept": "text/csv"}).text.splitlines()
    assert [line.split(",")[0] for line in lines] == ["'@y", "'=1+1", "-5"]
    assert api.post(path, content=body).json()["predictions"] == ["=1+1", "-5"]


def test_requests_that_arrive_together_each_get_their_own_answer(api, model):
    rows = sides(300, seed=1).to_dicts()
    expected = api.predict(model, rows)["probabilities"]
    changes = [{}, {}, {}, {}, {}, {"city": "new"}, {"x": "abc"}]

    def check(place):
        change = random.Random(place).choice(changes[: 5 + place // 100])
        asked = [rows[place - 1], rows[place] | change]
        reply = api.post(f"/v1/models/{model}/predict", json={"rows": asked})
        if "x" in change:
            return assert_refused(reply, 422, "Row 2")
        assert len(reply.json()["warnings"]) == len(change)
        return np.testing.assert_allclose(
            reply.json()["probabilities"][0], expected[place - 1], atol=1e-6
        )

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(check, range(300)))


def test_a_large_request_is_answered_in_order_and_a_fault_in_it_is_placed(api, model):
    frame = sides(60_000, seed=1).with_columns(note=pl.lit('"},{'))
    rows = frame.to_dicts()
    assert api.predict(model, rows)["predictions"] == api.predict(model, frame)["predictions"]
    assert (
        api.predict(model, rows)["predictions"][-50:]
        == api.predict(model, rows[-50:])["predictions"]
    )
    rows[55_554]["z"] = "abc"
    path = f"/v1/models/{model}/predict"
    assert_refused(api.post(path, json={"rows": rows}), 422, "Row 55555,")
    assert_refused(
        api.post(
            path, content=pl.DataFrame(rows, strict=False, infer_schema_length=None).write_csv()
        ),
        422,
        "Row 55555,",
    )


_VALUES = st.recursive(
    st.sampled_from(["},{", '"},{"', "\\", 1, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(st.sampled_from("ab"), _VALUES), max_size=30), _VALUES, st.booleans()
)
def test_json_parsed_in_pieces_is_the_same_as_parsed_whole(rows, more, is_bare):
    document = rows if is_bare else {"rows": rows, "more": [{"a": more}] * 9}
    text = json.dumps(document).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_PIECE_BYTES", 8)
        assert records.parse(text) == document
        with pytest.raises(InvalidInputError):
            records.parse(text[:-1])


def train_levels(api, name, count):
    """Version n always answers about n."""
    for level in range(1, count + 1):
        frame = curve().with_columns(pl.col("y") / 100 + level)
        api.train(api.upload(frame), "y", name=name, params={"epochs": 1}, promote=True)


def test_a_moved_alias_shows_at_once_in_every_process_and_fails_no_request(fresh):
    apis, stop = [fresh.serve(f"--workers={n}") for n in (1, 0)], threading.Event()
    train_levels(apis[0], "m", 2)

    def served(api):
        reply = api.predict("m", ROW)
        assert round(reply["predictions"][0]) == reply["version"]
        return reply["version"]

    def load(api):
        return {served(api) for _ in iter(stop.is_set, True)}

    with ThreadPoolExecutor(6) as pool:
        seen = pool.map(load, apis * 3)
        try:
            for version in [1, 2] * 20:
                apis[0].call("PUT", "/v1/models/m/aliases/production", json={"version": version})
                assert [served(api) for api in apis] == [version, version]
        finally:
            stop.set()
        assert set().union(*seen) == {1, 2}


def test_rolling_back_walks_an_alias_through_its_past(either):
    api, path = either.api, "/v1/models/rolled"
    train_levels(api, "rolled", 3)
    api.update("rolled", [ROW[0] | {"y": 3}])
    assert api.call("GET", path)["lineage"] == [3]
    listed = api.call("GET", f"{path}/versions?limit=3")
    assert [(v["version"], v["kind"]) for v in listed["items"]] == [
        (4, "online"),
        (3, "train"),
        (2, "train"),
    ]
    assert api.delete(f"{path}@2").status_code == 204
    steps = [api.call("POST", f"{path}/rollback") for _ in range(2)]
    assert [(step["version"], step["frozen"]) for step in steps] == [(3, True), (1, True)]
    assert api.predict("rolled", ROW)["version"] == 1
    assert_refused(api.post(f"{path}/rollback"), 409, "no other version")
    api.call("PUT", f"{path}/aliases/old", json={"version": 3})
    assert_refused(api.delete(f"{path}/aliases/production"), 409)
    assert [
        api.delete(f"{path}{x}").status_code for x in ("/aliases/old", "/aliases/old", "@3")
    ] == [204, 404, 204]


def test_many_models_are_served_from_a_bounded_cache_and_deleting_them_frees_the_disk(tmp_path):
    with Deployment(tmp_path, cache_bytes=20 << 20) as deployment:
        api, database = deployment.serve("--workers=1"), deployment.database()
        api.train(api.upload(curve()), "y", name="m", params={"hidden": [256, 256], "epochs": 1})
        with database.write() as connection:
            key = references.VersionKey("m", 1)
            summary, packed = registry.summary(connection, key), registry.fetch(connection, key)
            for _ in range(99):
                registry.register(connection, "m", summary, packed)
        memory = []
        for version in range(1, 101):
            assert api.predict(f"m@{version}", ROW)["version"] == version
            memory.append(psutil.Process(deployment.server.pid).memory_info().rss)
        assert memory[-1] - memory[30] < 60 * len(packed.tensors)
        assert api.delete("/v1/models/m").status_code == 204
        assert sum(file.stat().st_size for file in tmp_path.glob("tabkiln.db*")) < len(
            packed.tensors
        )


def samples(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def test_metrics_count_the_requests_of_every_process_and_read_the_rest_from_the_database(cluster):
    api, name = cluster.api, blank(cluster.api)
    counted = ("tabkiln_requests_total", "/v1/models/{reference}/predict", "200", "POST")
    before = samples(api).get(counted, 0)

    def predict(_):
        with Api(
            api.base_url.port, cluster.key
        ) as own:  # on a connection that any process may take
            own.predict(name, sides(1).to_dicts())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(predict, range(20)))
    eventually(lambda: samples(api)[counted] == before + 20, 5)
    api.update(name, sides(7))
    dataset = api.upload(sides())
    trained = api.train(dataset, "y", params=QUICK)["model"]
    api.run("shift", model=trained, dataset=api.upload(sides(5)))
    jobs = [api.submit(dataset, "y", params=ENDLESS) for _ in range(3)]
    eventually(lambda: samples(api).get(("tabkiln_jobs", "running", "train")) == 2)
    found = samples(api)
    for job in jobs:
        api.call("POST", f"/v1/jobs/{job}/cancel")
    assert (found["tabkiln_queue_depth",], found["tabkiln_queue_age_seconds",] > 0) == (1, True)
    assert found["tabkiln_online_steps_total", *sorted(["1", name])] == 7
    assert found["tabkiln_shift_verdict", trained, "too_little_data"] == 1
    assert found["tabkiln_request_duration_seconds_count", counted[1], "POST"] >= 20


def test_logs_are_json_with_a_request_id_and_hold_no_rows_or_keys(tmp_path):
    port, environment = free_port(), Deployment(tmp_path, api_key="sesame").environment
    command = ("serve", f"--port={port}", "--workers=0")
    with (
        running(*command, env=environment, stderr=subprocess.PIPE, text=True) as server,
        Api(port, "sesame") as api,
    ):
        api.wait_until_ready(server)
        path, rows = (
            f"/v1/models/{blank(api)}/predict",
            [{"x": "private", "z": 1, "city": "private"}],
        )
        refused = api.post(path, json={"rows": rows}, headers={"X-Request-ID": "mine-1"})
        made_up = api.get("/healthz", headers={"X-Request-ID": "not an id"}).headers["x-request-id"]
        server.terminate()
        log = server.stderr.read()
    lines = {line.get("request_id"): line for line in map(json.loads, log.splitlines())}
    assert (refused.headers["x-request-id"], lines["mine-1"]["status"]) == ("mine-1", 422)
    assert (lines[made_up]["path"], "private" in log, "sesame" in log) == ("/healthz", False, False)
