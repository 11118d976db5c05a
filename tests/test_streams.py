"""NDJSON and WebSocket connections."""

import json
import socket
from contextlib import contextmanager

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tabkiln.storage import schema, streams

from .deployments import Deployment, eventually
from .tables import assert_refused, blank, error_of, sides

NDJSON = {"Content-Type": "application/x-ndjson"}


def lines(rows, **options):
    return sides(rows, **options).write_ndjson().encode().splitlines(keepends=True)


def step(api, name):
    return api.call("GET", f"/v1/models/{name}")["step"]


@contextmanager
def open_body(deployment, path):
    """Yields a function that sends a chunk of the body, and the reply's JSON lines as they come."""
    head = [f"POST {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {deployment.key}"]
    head += ["Content-Type: application/x-ndjson", "Transfer-Encoding: chunked", "", ""]
    address = ("127.0.0.1", deployment.api.base_url.port)
    with socket.create_connection(address, 60) as connection, connection.makefile("rb") as reply:
        connection.sendall("\r\n".join(head).encode())
        yield (
            lambda chunk: connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk)),
            (json.loads(line) for line in reply if line.startswith(b"{")),
        )


def test_a_stream_may_be_longer_than_any_body_and_need_not_be_read_until_it_ends(tmp_path):
    with Deployment(tmp_path, max_request_bytes=10_000) as deployment:
        api = deployment.serve("--workers=0")
        name, text = blank(api), b"".join(lines(60_000))
        receipts = api.flow(name, (text[i : i + 9999] for i in range(0, len(text), 9999)))
        steps = [receipt["step"] for receipt in receipts]
        assert steps == sorted(steps)
        assert len(steps) > 1
        assert sum(receipt["learned"] for receipt in receipts) == steps[-1] == 60_000
        assert receipts[-1]["metrics"]["accuracy"] > 0.92
        assert not any(receipt["drift"] for receipt in receipts)


def test_each_line_is_acknowledged_while_the_body_is_open_and_a_lost_one_is_resumed(either):
    api, name, rows = either.api, blank(either.api), lines(100)
    with open_body(either, f"/v1/models/{name}/updates?stream=s") as (send, receipts):
        for count, row in enumerate(rows[:3], start=1):
            send(row)
            assert next(receipts)["offset"] == api.predict(name, sides(1))["step"] == count
        send(b"".join(rows[3:40]) + rows[40].rstrip())  # whole JSON, but its line never ends
    eventually(lambda: step(api, name) == 40)
    assert api.flow(name, b"", stream="s")[-1]["offset"] == 40
    [refusal] = api.flow(name, rows[50:], stream="s", offset=50)
    assert (refusal["status"], "Resume from 40" in refusal["detail"]) == (409, True)
    last = api.flow(name, rows[3:], stream="s", offset=3)[-1]
    assert (last["step"], last["offset"]) == (100, 100)
    assert api.flow(name, rows, stream="s")[-1]["step"] == 100
    assert api.update(name, sides(101), stream="s")["learned"] == 1
    assert api.flow(name, rows, stream="another")[-1]["step"] == 201


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"x": ', "not valid JSON"),
        (b"[1]", "not an object"),
        (b'{"x": "\xff"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"x": 1, "z": 1, "city": "a"}', "'y'"),
        (b'{"x": 1, "z": "abc", "city": "a", "y": "no"}', "'abc'"),
        (b" " * 3_000_000, "limit"),
    ],
    ids=range(7),
)
def test_a_bad_line_ends_the_stream_and_the_lines_before_it_stay(api, bad, cause):
    name, later_fault = blank(api), b'{"x": "?!", "z": 1, "city": "a", "y": "maybe"}\n'
    body = [b"\xef\xbb\xbf", *lines(5), b"\r\n", bad + b"\n", later_fault, *lines(50_000)]
    *receipts, error = api.flow(name, b"".join(body), stream="s")
    assert (error["line"], error["status"], error["step"]) == (7, 422, 5)
    assert error["detail"].startswith("Line 7")
    assert cause in error["detail"]
    assert receipts[-1]["offset"] == step(api, name) == 5


def test_a_body_sent_again_with_its_key_is_learned_once(api):
    name, rows = blank(api), lines(50)

    def send(body):
        headers = NDJSON | {"Idempotency-Key": "flow"}
        return api.post(f"/v1/models/{name}/updates", content=b"".join(body), headers=headers)

    assert [send(rows).json()["step"] for _ in range(2)] == [50, 50]
    assert_refused(send(lines(50, seed=1)), 409, "Idempotency-Key")
    assert "Idempotency-Key" in send(rows[:9]).text
    assert step(api, name) == 50


def test_a_key_is_forgotten_in_time_and_a_named_stream_never(either):
    api, name = either.api, blank(either.api)

    def send_both():
        headers = NDJSON | {"Idempotency-Key": name}
        api.post(f"/v1/models/{name}/updates", content=b"".join(lines(3)), headers=headers)
        return api.flow(name, b"".join(lines(10)), stream="s")[-1]["step"]

    def wait(days):
        table = schema.streams
        earlier = {"advanced_at": table.c.advanced_at - days * 86_400}
        with either.database().write() as connection:
            connection.execute(table.update().where(table.c.name == name).values(earlier))
            streams.forget_old(connection)

    assert send_both() == 13
    wait(6)
    assert send_both() == 13
    wait(2)
    assert send_both() == 16


def test_freezing_an_alias_stops_a_running_stream(embedded):
    api, name = embedded.api, blank(embedded.api)
    assert_refused(api.post("/v1/models/nothing/updates", content="{}", headers=NDJSON), 404)
    with open_body(embedded, f"/v1/models/{name}/updates") as (send, receipts):
        send(lines(1)[0])
        assert next(receipts)["step"] == 1
        api.call(
            "PUT", f"/v1/models/{name}/aliases/production", json={"version": 1, "frozen": True}
        )
        send(lines(1)[0])
        assert "frozen" in next(receipts)["error"]
    assert step(api, name) == 1


def websocket(deployment, name, **headers):
    address = f"ws://127.0.0.1:{deployment.api.base_url.port}/v1/models/{name}/stream"
    headers.setdefault("Authorization", f"Bearer {deployment.key}")
    return connect(address, additional_headers=headers, proxy=None)


def test_one_connection_predicts_and_updates(either):
    name, rows = blank(either.api), sides(500).to_dicts()
    with websocket(either, name) as connection:

        def ask(kind, **message):
            connection.send(json.dumps({"type": kind, **message}))
            return json.loads(connection.recv())

        made = ask("predict", rows=rows[:1], remember=True, id=7)
        assert (made["type"], made["id"], made["step"]) == ("predict", 7, 0)
        assert ask("update", labels=[{"id": made["ids"][0], "label": "no"}])["step"] == 1
        assert ask("update", rows=rows, key=name) == ask("update", rows=rows, key=name)
        refusal = ask("update", rows=[{"x": 1}], id="b")
        assert (refusal["type"], refusal["id"], refusal["status"]) == ("error", "b", 422)
        assert "type" in ask("dance")["detail"]
        connection.send(b"\xff")
        assert json.loads(connection.recv())["status"] == 422
        assert ask("predict", rows=rows[:1])["step"] == 501
    with websocket(either, name) as connection:
        for _ in range(2):
            assert ask("update", rows=rows[:9], stream="s", offset=0)["step"] == 510
    assert error_of(either.api, name, sides(seed=1)) < 0.12


def test_a_websocket_is_refused_as_any_request_would_be(embedded, cluster):
    for deployment, name, headers, status in [
        (cluster, blank(cluster.api), {"Authorization": "Bearer wrong"}, 401),
        (embedded, blank(embedded.api), {"Origin": "http://page.example"}, 403),
        (embedded, "nothing", {}, 404),
    ]:
        with pytest.raises(InvalidStatus) as refusal:
            websocket(deployment, name, **headers)
        assert refusal.value.response.status_code == status
