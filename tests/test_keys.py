import json

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from .api import Api
from .deployments import Deployment, eventually
from .tables import assert_refused, blank, sides

ROWS = {"rows": sides(1).to_dicts()}


def make(api, scope, **options):
    return api.post("/v1/keys", json={"name": "tests", "scope": scope}, **options)


def test_each_scope_opens_its_own_routes_until_the_key_is_revoked(cluster):
    path = f"/v1/models/{blank(cluster.api)}"
    calls = [
        ("POST", f"{path}/predict"),
        ("POST", f"{path}/updates"),
        ("GET", "/v1/datasets"),
        ("GET", "/v1/keys"),
    ]
    for scope, allowed in [("predict", 1), ("write", 3), ("admin", 4)]:
        key = make(cluster.api, scope).json()
        with Api(cluster.api.base_url.port, key["key"]) as holder:
            statuses = [holder.request(*call, json=ROWS).status_code for call in calls]
            assert statuses == [200] * allowed + [403] * (4 - allowed)
            assert cluster.api.delete(f"/v1/keys/{key['id']}").status_code == 204
            assert {holder.request(*call, json=ROWS).status_code for call in calls} == {401}
    listed = cluster.api.call("GET", "/v1/keys?limit=1")["items"][0]
    assert (listed["id"], "key" in listed, listed["revoked_at"] is None) == (
        key["id"],
        False,
        False,
    )


def test_a_key_for_predicting_gets_decisions_but_gives_no_rewards(cluster):
    cluster.api.call("POST", "/v1/policies", json={"name": "keyed", "actions": ["a", "b"]})
    with Api(cluster.api.base_url.port, make(cluster.api, "predict").json()["key"]) as holder:
        [made] = holder.call("POST", "/v1/policies/keyed/decisions", json={"rows": [{}]})[
            "decisions"
        ]
        rewards = {"rewards": [{"id": made["id"], "reward": 1}]}
        assert_refused(holder.post("/v1/policies/keyed/rewards", json=rewards), 403, "write")


def test_a_websocket_is_held_to_its_keys_scope_and_ends_with_it(cluster):
    key, name = make(cluster.api, "predict").json(), blank(cluster.api)
    address = f"ws://127.0.0.1:{cluster.api.base_url.port}/v1/models/{name}/stream"
    with connect(
        address, additional_headers={"Authorization": f"Bearer {key['key']}"}, proxy=None
    ) as socket:

        def ask(kind):
            socket.send(json.dumps({"type": kind} | ROWS))
            return json.loads(socket.recv())

        assert (ask("update")["status"], ask("predict")["step"]) == (403, 0)
        cluster.api.delete(f"/v1/keys/{key['id']}")
        with pytest.raises(ConnectionClosed):
            ask("predict")


def test_a_stream_whose_key_is_revoked_ends_with_an_error(cluster):
    key, name = make(cluster.api, "write").json(), blank(cluster.api)

    def lines():
        yield sides(3).write_ndjson().encode()
        eventually(lambda: cluster.api.call("GET", f"/v1/models/{name}")["step"] == 3)
        cluster.api.delete(f"/v1/keys/{key['id']}")
        yield sides(3).write_ndjson().encode()

    with Api(cluster.api.base_url.port, key["key"]) as holder:
        last = holder.flow(name, lines())[-1]
    assert (last["step"], "key" in last["error"]) == (3, True)


def test_the_first_key_closes_an_open_server_and_is_stored_only_as_a_hash(tmp_path):
    with Deployment(tmp_path) as deployment:
        api, once = deployment.serve("--workers=0"), {"headers": {"Idempotency-Key": "first"}}
        assert_refused(make(api, "write"), 409, "admin")
        key = make(api, "admin", **once).json()
        assert_refused(api.get("/v1/models"), 401)
        with Api(api.base_url.port, key["key"]) as admin:
            assert make(admin, "admin", **once).json() == key | {"key": None}
            assert_refused(admin.delete(f"/v1/keys/{key['id']}"), 409, "admin")
        stored = b"".join(
            file.read_bytes() for file in tmp_path.glob("tabkiln.db*") if file.is_file()
        )
        assert (key["id"].encode() in stored, key["key"].encode() in stored) == (True, False)
