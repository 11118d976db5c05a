"""An acknowledged update is on disk, is learned once, and shows everywhere."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from sqlalchemy import func, select, text, update

from tabkiln.storage import log
from tabkiln.storage.schema import lessons

from .deployments import eventually
from .tables import QUICK, assert_refused, blank, sides

PROBE = sides(20, seed=9).to_dicts()


def send(api, name, number, row):
    headers = {"Idempotency-Key": f"{name} {number}"}
    return api.post(f"/v1/models/{name}/updates", json={"rows": [row]}, headers=headers)


def kill(server):
    server.send_signal(signal.SIGKILL)
    server.wait()


def logged(deployment):
    with deployment.database().read() as connection:
        return connection.scalar(select(func.count()).select_from(lessons))


def test_concurrent_updates_through_two_processes_are_each_learned_once(fresh):
    apis, servers = zip(
        *[(fresh.serve(f"--workers={n}"), fresh.server) for n in (1, 0)], strict=True
    )
    name = apis[0].train(apis[0].upload(sides()), "y", params=QUICK)["model"]
    rows = sides(200, seed=1, flipped=True).to_dicts()
    # The first hundred are sent twice: to the same process, or to the other.
    calls = [(apis[n % 2], n) for n in range(200)] + [(apis[n % 4 // 2], n) for n in range(100)]
    calls.sort(key=lambda call: call[1])

    def send_and_look(api, number):
        receipt = send(api, name, number, rows[number]).json()
        assert apis[api is apis[0]].predict(name, PROBE[:1])["step"] >= receipt["step"]
        return number, receipt["version"], receipt["step"], receipt["loss"]

    with ThreadPoolExecutor(16) as pool:
        receipts = set(pool.map(send_and_look, *zip(*calls, strict=True)))
    assert sorted(receipt[1:3] for receipt in receipts) == [(2, step) for step in range(1, 201)]
    before = apis[0].predict(name, PROBE)
    assert apis[1].predict(name, PROBE) == before

    for server in servers:
        kill(server)
    api = fresh.serve("--workers=0")
    assert api.predict(name, PROBE) == before
    assert (0, 2, *(send(api, name, 0, rows[0]).json()[x] for x in ("step", "loss"))) in receipts
    assert_refused(send(api, name, 0, rows[1]), 409, "Idempotency-Key")
    assert api.call("GET", f"/v1/models/{name}/metrics")["rows"] == 200


@pytest.mark.parametrize("fresh", ["embedded"], indirect=True)
def test_a_restart_changes_no_prediction(fresh):
    api, rows = fresh.serve("--workers=0"), sides(1000).to_dicts()
    straight, broken = blank(api), blank(api)
    for row in rows:
        api.update(straight, [row])
    for end, stop in [(500, signal.SIGKILL), (777, signal.SIGTERM), (1000, None)]:
        for row in rows[api.predict(broken, PROBE)["step"] : end]:
            api.update(broken, [row])
        if stop:
            fresh.server.send_signal(stop)
            fresh.server.wait()
            api = fresh.serve("--workers=0")
    assert api.predict(broken, PROBE) == api.predict(straight, PROBE) | {"model": broken}
    assert 777 in [s["step"] for s in api.call("GET", f"/v1/models/{broken}/snapshots")["items"]]


def test_a_stream_that_is_killed_midway_resumes_and_the_log_stays_short(fresh):
    api = fresh.serve("--workers=0")
    name, lines = blank(api), sides(40_000).write_ndjson().encode().splitlines(keepends=True)

    def until_killed():
        yield b"".join(lines[:30_000])
        eventually(lambda: api.call("GET", f"/v1/models/{name}")["step"])
        kill(fresh.server)

    with suppress(httpx.TransportError):
        api.flow(name, until_killed(), stream="s")
    api = fresh.serve("--workers=0")
    assert 0 < api.predict(name, PROBE)["step"] <= 30_000
    assert api.flow(name, b"".join(lines), stream="s")[-1]["step"] == 40_000
    for _ in range(log.KEPT_SNAPSHOTS):
        api.update(name, PROBE)
        api.call("POST", f"/v1/models/{name}/snapshots")
    steps = [s["step"] for s in api.call("GET", f"/v1/models/{name}/snapshots")["items"]]
    assert (len(steps), steps[0], steps[-1], logged(fresh)) == (log.KEPT_SNAPSHOTS, 40_400, 0, 0)
    assert any(0 < step < 40_000 for step in steps)


def test_an_update_whose_commit_fails_leaves_no_trace(embedded):
    api, database = embedded.api, embedded.database()
    failing, sound = blank(api), blank(api)
    with database.write() as connection:
        connection.execute(
            text(
                f"CREATE TRIGGER fail BEFORE INSERT ON lessons WHEN NEW.name = '{failing}' "
                "AND NEW.step = 20 AND NEW.description LIKE '%lost%' "
                "BEGIN SELECT RAISE(ABORT, 'refused'); END"
            )
        )
    for name in (failing, sound):
        api.update(name, PROBE)
    assert_refused(send(api, failing, 0, PROBE[0] | {"city": "lost"}), 500)
    for name in (failing, sound):
        api.update(name, PROBE)
    assert api.predict(failing, PROBE) == api.predict(sound, PROBE) | {"model": failing}


@pytest.mark.parametrize("fresh", ["cluster"], indirect=True)
def test_a_damaged_lesson_is_reported_and_a_snapshot_leads_past_it(fresh):
    api = fresh.serve("--workers=0")
    name = blank(api)
    api.update(name, sides(1000))
    api.update(name, PROBE)
    kill(fresh.server)
    with fresh.database().write() as connection:
        connection.execute(update(lessons).values(tensors=b"damaged"))
    api = fresh.serve("--workers=0")
    assert_refused(api.post(f"/v1/models/{name}/predict", json={"rows": PROBE}), 500, "checksum")
    api.call("POST", f"/v1/models/{name}/restore", json={"step": 1000})
    assert api.predict(name, PROBE)["step"] == 1000
