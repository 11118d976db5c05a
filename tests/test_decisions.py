"""Policies, through a running server."""

import io
import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import polars as pl
import pytest

from .deployments import eventually, family, signal_all
from .tables import assert_refused

FEATURES = {"x": "number", "city": "category"}
ACTIONS = ["low", "high", "b-only"]


class Policy:
    def __init__(self, api, name=None, **spec):
        self.api, self.name = api, name or uuid4().hex
        self.path = f"/v1/policies/{self.name}"
        if name is None:
            spec = {"name": self.name, "actions": ACTIONS, "features": FEATURES} | spec
            assert api.post("/v1/policies", json=spec).status_code == 201

    def post(self, route, key=None, **body):
        headers = {"Idempotency-Key": key} if key else {}
        return self.api.post(f"{self.path}/{route}", json=body, headers=headers)

    def decide(self, rows, **more):
        return self.post("decisions", rows=rows, **more).raise_for_status().json()["decisions"]

    def reward(self, decisions, rewards):
        given = [{"id": d["id"], "reward": r} for d, r in zip(decisions, rewards, strict=True)]
        return self.post("rewards", rewards=given).raise_for_status().json()

    def play(self, rows, pay, size=25):
        """Returns the rewards."""
        rewards = []
        for start in range(0, len(rows), size):
            made = self.decide(part := rows[start : start + size])
            rewards += [pay(row, each["action"]) for row, each in zip(part, made, strict=True)]
            self.reward(made, rewards[start:])
        return rewards

    def get(self, route=""):
        return self.api.call("GET", self.path + route)

    def export(self):
        result = self.api.run("export_decisions", policy=self.name)
        output = self.api.get(f"/v1/jobs/{result['job']}/output?format=parquet")
        return result["dataset"], pl.read_parquet(io.BytesIO(output.content))


def contexts(rows, seed=0):
    random = np.random.default_rng(seed)
    columns = {"x": random.normal(size=rows), "city": random.choice(["a", "b"], rows)}
    return pl.DataFrame(columns).to_dicts()


def pay(row, action):
    """`b-only` earns 0.5 on average, the other two 0.25, and the best choice 1."""
    return float(action == ("b-only" if row["city"] == "b" else ACTIONS[row["x"] > 0]))


def share(policy, rows):
    made = policy.decide(rows)
    return np.mean([pay(row, each["action"]) for row, each in zip(rows, made, strict=True)])


def failure(api, kind, **spec):
    return api.wait(api.start(kind, **spec))["error"]


def test_with_no_features_the_best_action_wins_and_a_reward_counts_once(either):
    policy = Policy(either.api, actions=[1, 2, 3, 4], features={})
    random = np.random.default_rng(0)
    policy.play([{}] * 600, lambda _, action: float(random.random() < 0.3 + 0.5 * (action == 3)))
    assert Counter(each["action"] for each in policy.decide([{}] * 200))[3] > 160

    (made,) = either.api.post(f"{policy.path}/decisions").json()["decisions"]
    first, again = (policy.reward([made, made], [1, True]) for _ in range(2))
    assert (first["learned"], first["repeated"], first["step"]) == (1, 1, 601)
    assert (again["learned"], again["repeated"], again["step"]) == (0, 2, 601)
    assert_refused(policy.post("rewards", rewards=[{"id": made["id"], "reward": 2}]), 409)
    (other,) = policy.decide([{}])
    for unknown in (
        "nonsense",
        made["id"][:12] + "0" * 20,
        Policy(either.api).decide(contexts(1))[0]["id"],
    ):
        rewards = [{"id": each, "reward": 1} for each in (other["id"], unknown)]
        assert_refused(policy.post("rewards", rewards=rewards), 404, "Row 2", unknown)
    assert [policy.get()[name] for name in ("decisions", "rewards", "step")] == [802, 601, 601]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e6, -1e9), (1e-7, 0)])
def test_the_context_is_learned_from_rewards_on_any_scale(api, scale, offset):
    policy = Policy(api)
    policy.play(contexts(600), lambda row, action: offset + scale * pay(row, action))
    assert share(policy, contexts(400, seed=1)) > 0.9


def test_actions_come_as_often_as_their_probability_says_and_only_if_allowed(api):
    policy = Policy(api, exploration=0.3)
    policy.play(contexts(100), pay)
    made = policy.decide([{"x": 1, "city": "a"}] * 20_000)
    stated = {each["action"]: each["probability"] for each in made}
    assert sum(stated.values()) == pytest.approx(1)
    for action, count in Counter(each["action"] for each in made).items():
        assert count / len(made) == pytest.approx(stated[action], abs=0.02)
    some = policy.decide(contexts(300), actions=["low", "b-only"])
    assert {each["action"] for each in some} == {"low", "b-only"}
    assert policy.decide(contexts(1), actions=["high"])[0]["probability"] == 1


def test_an_action_that_is_added_later_is_tried_and_keeps_its_type(either):
    policy = Policy(either.api)
    policy.play(contexts(300), pay)
    assert policy.post("actions", actions=["low", 7]).json()["actions"] == [*ACTIONS, 7]
    policy.play(contexts(300), lambda row, action: 2 if action == 7 else pay(row, action))
    assert Counter(each["action"] for each in policy.decide(contexts(100)))[7] > 85
    metrics = policy.get("/metrics?points=7")
    assert metrics["actions"][3]["mean_reward"] == 2
    first, *_, last = history = metrics["history"]
    assert (len(history), last["decisions"], first["action_shares"][3]) == (7, 700, 0)
    assert last["action_shares"][3] > 0.85
    assert f'tabkiln_rewards_total{{policy="{policy.name}"}} 600' in either.api.get("/metrics").text


def test_the_default_reward_applies_when_the_wait_ends(either):
    policy = Policy(either.api, wait_seconds=1.5, default_reward=-1)
    made = policy.decide(contexts(10))
    policy.reward([made[7], made[2]], [4, 4])
    eventually(lambda: policy.get()["rewards"] == 10)
    late = policy.reward([made[0], made[2]], [4, 4])
    assert (late["late"], late["repeated"], late["step"]) == (1, 1, 10)
    _, log = policy.export()
    assert log["reward"].to_list() == [4 if place in (2, 7) else -1 for place in range(10)]
    assert log["defaulted"].equals(log["reward"] == -1)


def test_bad_input_is_named_and_logs_nothing(api):
    policy, row = Policy(api), contexts(1)[0]
    for body, words in [
        ({"rows": [row, {"x": "abc", "city": "a"}]}, ["Row 2", "'x'"]),
        ({"rows": [{"x": 1}]}, ["Row 1", "'city'"]),
        ({"rows": [row], "actions": ["medium"]}, ["'medium'", "actions"]),
        ({"rows": [row], "actions": []}, ["actions"]),
        ({"row": row}, ["row: unknown"]),
    ]:
        assert_refused(policy.post("decisions", **body), 422, *words)
    assert policy.get()["decisions"] == 0
    (made,) = policy.decide([row])
    for reward in ("NaN", "1e999", '"1"', "null"):
        body = f'{{"rewards": [{{"id": "{made["id"]}", "reward": {reward}}}]}}'
        assert_refused(api.post(f"{policy.path}/rewards", content=body), 422, "rewards.0.reward")
    for spec, status, word in [
        ({"name": policy.name}, 409, "already"),
        ({"actions": [1, "1"]}, 422, "differ"),
        ({"features": {"reward": "number"}}, 422, "'reward'"),
        ({"default_reward": 1}, 422, "wait_seconds"),
    ]:
        reply = api.post("/v1/policies", json={"name": "bad", "actions": [1, 2]} | spec)
        assert_refused(reply, status, word)


def test_a_wild_value_leaves_the_policy_usable(api):
    policy = Policy(api)
    policy.reward(policy.decide([{"x": 1e30, "city": None}, {"x": None, "city": 7}]), [-1e30, 0])
    policy.play(contexts(1500), pay, size=50)
    assert share(policy, contexts(400, seed=1)) > 0.75


def test_a_policy_is_no_model_and_its_name_is_free_once_it_is_deleted(either):
    api, policy = either.api, Policy(either.api)
    old = policy.decide(contexts(3))
    policy.reward(old, [1, 0, 1])
    assert policy.name in [each["name"] for each in api.call("GET", "/v1/policies")["items"]]
    for reference in (policy.name, f"@{policy.name}", f"@{policy.name}@1"):
        assert_refused(api.get(f"/v1/models/{reference}"), 404)
    assert api.delete(policy.path).status_code == 204
    assert_refused(policy.post("decisions", rows=contexts(1)), 404, policy.name)
    assert api.call("POST", "/v1/policies", json={"name": policy.name, "actions": [1]})["step"] == 0
    assert policy.decide([{}])[0]["action"] == 1
    assert_refused(policy.post("rewards", rewards=[{"id": old[0]["id"], "reward": 1}]), 404)


def test_nothing_is_lost_or_doubled_by_repeats_and_kill_9(fresh):
    policy = Policy(fresh.serve("--processes=2", "--workers=0"), exploration=0.5)

    def one(number):
        rows = contexts(1, seed=number % 200)
        made = policy.post("decisions", f"key {number % 200}", rows=rows).json()["decisions"]
        return made[0]["id"], policy.reward(made, [pay(rows[0], made[0]["action"])])["learned"]

    def chances():
        made = policy.decide([{"x": 0.5, "city": "a"}] * 300)
        return {each["action"]: round(each["probability"], 6) for each in made}

    with ThreadPoolExecutor(16) as pool:
        ids, learned = zip(*pool.map(one, sorted(range(300), key=lambda n: n % 200)), strict=True)
    assert (len(set(ids)), sum(learned)) == (200, 200)
    assert_refused(policy.post("decisions", "key 0", rows=contexts(2)), 409)
    before, waiting = chances(), policy.decide(contexts(1))
    signal_all(family(fresh.server), signal.SIGKILL)
    policy.api = fresh.serve("--workers=0")
    assert (policy.get()["decisions"], policy.get()["rewards"], chances()) == (501, 200, before)
    assert policy.reward(waiting, [1])["step"] == 201


@pytest.fixture(scope="module")
def explorer(api):
    policy = Policy(api, exploration=0.6)
    policy.play(contexts(1500), pay, size=100)
    return policy


def test_the_export_has_every_decision_as_it_was_made(either):
    features = FEATURES | {"day": "datetime", "new": "boolean"}
    policy = Policy(either.api, features=features, actions=["01", "1"])
    rows = [
        {"x": "2.5", "CITY": "=a", "day": "13/01/2024", "new": True, "secret": 1},
        {"x": None, "city": 7, "day": "01/13/2024", "new": None},
    ]
    made = policy.decide(rows[:1]) + policy.decide(rows[1:], actions=["1"])
    policy.reward(made[::-1], [3, 4])
    policy.post("actions", actions=["2"])
    made += policy.decide(rows[:1])
    dataset, log = policy.export()
    assert (
        log.select(id="decision_id", action="action", probability="probability").to_dicts() == made
    )
    assert log.select("x", "city", pl.col("day").dt.to_string("%F"), "new", "reward").rows() == [
        (2.5, "=a", "2024-01-13", True, 4),
        (None, "7", "2024-01-13", None, 3),
        (2.5, "=a", "2024-01-13", True, None),
    ]
    assert [x and json.loads(x) for x in log["allowed_actions"]] == [["01", "1"], ["1"], None]
    assert [
        c["name"] for c in either.api.call("GET", f"/v1/datasets/{dataset}")["columns"]
    ] == log.columns


def test_a_fixed_action_is_judged_from_the_log_or_its_export(api, explorer):
    dataset, log = explorer.export()
    truth = (log["city"] == "b").mean()
    weights = (log["action"] == "b-only") / log["probability"]
    for source in ({"policy": explorer.name}, {"dataset": dataset}):
        result = api.run("off_policy", action="b-only", **source)
        values = {name: each["value"] for name, each in result["estimates"].items()}
        assert values["inverse_propensity"] == pytest.approx((weights * log["reward"]).mean())
        assert values["self_normalised"] == pytest.approx(
            weights.dot(log["reward"]) / weights.sum()
        )
        assert values["doubly_robust"] == pytest.approx(truth, abs=0.03)
        assert result["effective_rows"] == pytest.approx(weights.sum() ** 2 / weights.dot(weights))
        assert result["logged"] == pytest.approx(log["reward"].mean())


def test_a_policy_starts_from_a_log_and_is_judged_only_on_what_it_has_not_seen(api, explorer):
    dataset, log = explorer.export()
    started = Policy(api, name=uuid4().hex)
    result = api.run("start_policy", name=started.name, dataset=api.upload(log.head(700)))
    assert (result["rows"], result["features"]) == (700, FEATURES)
    assert share(started, contexts(400, seed=1)) > 0.9
    result = api.run("off_policy", policy=explorer.name, candidate=started.name)
    assert (result["decisions"], "700 decisions" in result["warnings"][0]) == (800, True)
    assert result["estimates"]["doubly_robust"]["value"] > 0.9 > result["logged"]

    assert (
        "learned from"
        in failure(api, "off_policy", dataset=dataset, candidate=explorer.name)["detail"]
    )
    own = {"kind": "off_policy", "policy": explorer.name, "candidate": explorer.name}
    assert_refused(api.post("/v1/jobs", json=own), 422, "learned from")


def test_a_policy_starts_from_a_log_that_was_kept_elsewhere(api):
    rows = [r | {"Offer": a, "Paid": pay(r, a)} for a in ACTIONS for r in contexts(200)]
    dataset = api.upload(pl.DataFrame(rows).with_row_index("id"))
    spec = {"kind": "start_policy", "name": uuid4().hex, "dataset": dataset}
    assert_refused(api.post("/v1/jobs", json=spec), 422, "action_column")
    api.run(**spec, action_column="offer", reward_column="Paid")
    assert share(Policy(api, name=spec["name"]), contexts(400, seed=1)) > 0.9


def test_an_evaluation_is_refused_where_the_log_has_no_support(api):
    policy = Policy(api, exploration=1)
    policy.reward(policy.decide(contexts(20), actions=["low", "high"]), [1] * 20)
    policy.play(contexts(200), pay, size=200)
    spec = {"policy": policy.name, "action": "b-only"}
    error = failure(api, "off_policy", **spec)
    assert (error["code"], "`last` to 200" in error["detail"]) == ("no_support", True)
    assert api.run("off_policy", last=200, **spec)["decisions"] == 200

    rule = pl.DataFrame(contexts(200)).with_columns(action="city", reward="x", probability=1)
    error = failure(api, "off_policy", dataset=api.upload(rule), action="a")
    assert (error["code"], "certain" in error["detail"]) == ("no_support", True)
    greedy = api.upload(rule.with_columns(probability=0.9999))
    assert "hardly ever" in failure(api, "off_policy", dataset=greedy, action="a")["detail"]
    error = failure(
        api, "off_policy", dataset=api.upload(rule.with_columns(probability=0)), action="a"
    )
    assert "Row 1, column 'probability'" in error["detail"]


def test_rewards_that_came_early_are_not_taken_for_a_fair_sample(api):
    policy = Policy(api, wait_seconds=3600)
    policy.reward(policy.decide(contexts(100))[:30], list(range(30)))
    assert "waiting" in failure(api, "off_policy", policy=policy.name, action="low")["detail"]
