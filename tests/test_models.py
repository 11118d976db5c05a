import hashlib
import json
from dataclasses import replace

import pytest
from sqlalchemy import select, update

from tabkiln.errors import UnreadableModelError
from tabkiln.model import stored
from tabkiln.storage.schema import versions

from .tables import QUICK, as_table, assert_refused, curve, fit, mixed

ROW = [{"x": 1, "z": 0}]


def test_a_new_version_goes_live_only_when_asked(either):
    api = either.api

    def train(level, **spec):
        frame = curve().with_columns(curve()["y"] / 100 + level)
        return api.train(api.upload(frame), "y", name="live", params={"epochs": 1}, **spec)[
            "version"
        ]

    def served(reference):
        reply = api.predict(reference, ROW)
        assert round(reply["predictions"][0]) == reply["version"]
        return reply["version"]

    assert [train(1), train(2)] == [1, 2]
    assert [served(r) for r in ("live", "live@production", "live@2", "live@latest")] == [1, 1, 2, 2]
    assert train(3, promote=True) == served("live") == 3
    api.call("PUT", "/v1/models/live/aliases/production", json={"version": 2})
    api.call("PUT", "/v1/models/live/aliases/old", json={"version": 1})
    assert [served("live"), served("live@old")] == [2, 1]
    [listed] = [item for item in api.call("GET", "/v1/models")["items"] if item["name"] == "live"]
    assert (listed["versions"], listed["aliases"]) == ([1, 2, 3], {"old": 1, "production": 2})

    for alias in ("latest", "7", "a b"):
        assert_refused(api.put(f"/v1/models/live/aliases/{alias}", json={"version": 1}), 422, alias)
    assert_refused(api.put("/v1/models/live/aliases/new", json={"version": 9}), 404, "'9'")
    for reference in ("live@9", "live@nope", "live@", "live@" + "9" * 30, "dead"):
        assert_refused(api.post(f"/v1/models/{reference}/predict", json={"rows": ROW}), 404)

    assert_refused(api.delete("/v1/models/live@1"), 409, "'old'")
    assert api.delete("/v1/models/live@3").status_code == 204
    assert served("live@latest") == 2
    assert api.delete("/v1/models/live").status_code == 204
    assert_refused(api.post("/v1/models/live@2/predict", json={"rows": ROW}), 404)
    assert train(4) == served("live") == 4


def test_jobs_that_end_together_get_different_versions(either):
    api, dataset = either.api, either.api.upload(curve())
    jobs = [api.submit(dataset, "y", name="twins", params={"epochs": 1}) for _ in range(4)]
    assert sorted(api.wait(job)["result"]["version"] for job in jobs) == [1, 2, 3, 4]


def test_a_version_records_where_it_came_from_and_outlives_its_dataset(either):
    api, content = either.api, curve().write_csv().encode()
    dataset = api.upload(content)
    result = api.train(dataset, "y", seed=7, params=QUICK)
    api.delete(f"/v1/datasets/{dataset}").raise_for_status()
    version = api.call("GET", f"/v1/models/{result['model']}")
    assert version["data_hash"] == hashlib.sha256(content).hexdigest()
    assert (version["seed"], version["spec"]["params"], version["job"]) == (7, QUICK, result["job"])
    assert (version["cv"], version["step"], version["target"]) == (result["cv"], 0, "y")
    assert api.predict(result["model"], ROW)["predictions"] == pytest.approx([0.91], abs=0.15)


def test_a_flipped_bit_in_the_database_is_never_served(either):
    name = either.api.train(either.api.upload(curve()), "y", params={"epochs": 1})["model"]
    with either.database().write() as connection:
        tensors = bytearray(
            connection.scalar(select(versions.c.tensors).where(versions.c.name == name))
        )
        tensors[-1] ^= 1
        connection.execute(update(versions).where(versions.c.name == name).values(tensors=tensors))
    assert_refused(
        either.api.post(f"/v1/models/{name}/predict", json={"rows": ROW}), 500, "checksum"
    )


@pytest.mark.parametrize(
    "params", [{}, {"recipe": "plain", "epochs": 2}, {"family": "linear", "degree": 2, "epochs": 2}]
)
def test_storing_a_model_changes_nothing(params):
    model, table = fit(mixed(), params=params)[0], as_table(mixed(seed=1))
    loaded = stored.load(stored.dump(model))
    before, after = model.predict(table, 0.8), loaded.predict(table, 0.8)
    assert (after.values, after.intervals.tolist()) == (before.values, before.intervals.tolist())
    assert stored.dump(loaded) == stored.dump(model)


def test_a_model_from_a_newer_release_is_refused():
    packed = stored.dump(fit(curve(), params={"epochs": 1})[0])
    newer = json.dumps(json.loads(packed.description) | {"format": stored.FORMAT + 1})
    checksum = hashlib.sha256(newer.encode() + packed.tensors).hexdigest()
    with pytest.raises(UnreadableModelError, match="newer"):
        stored.load(replace(packed, description=newer, checksum=checksum))
