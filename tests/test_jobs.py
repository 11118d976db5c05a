import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from .deployments import eventually
from .tables import ENDLESS, QUICK, assert_refused, curve, mixed


def status(api, job):
    return api.call("GET", f"/v1/jobs/{job}")["status"]


def grid(**space):
    return {"search": {"method": "grid", "space": space}}


def test_a_job_is_accepted_followed_and_listed(either):
    api = either.api
    spec = {"kind": "train", "dataset": api.upload(curve()), "target": "y"}
    accepted = api.post(
        "/v1/jobs", json=spec | {"params": QUICK | {"epochs": 10**6}, "time_limit": 1}
    )
    assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
    with api.stream("GET", f"{accepted.headers['Location']}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    progress = [event["progress"] for event in events]
    assert progress == sorted(progress)
    assert any(0 < share < 1 for share in progress)
    last = events[-1]
    assert (last["status"], last["progress"], last["attempt"], last["error"]) == (
        "succeeded",
        1,
        1,
        None,
    )
    assert api.call("GET", "/v1/jobs?limit=1")["items"] == [last]
    assert_refused(api.post(f"/v1/jobs/{last['id']}/cancel"), 409, "succeeded")
    eventually(lambda: not (either.settings.home / "store" / "shelves" / last["id"]).exists())


def test_cancelling_frees_the_slots_and_registers_nothing(either):
    api, dataset = either.api, either.api.upload(curve())
    busy = [api.submit(dataset, "y", name="cancelled", params=ENDLESS) for _ in range(2)]
    eventually(lambda: {status(api, job) for job in busy} == {"running"})
    unstarted, wanted = (api.submit(dataset, "y", params=QUICK) for _ in range(2))
    assert api.call("GET", f"/v1/jobs/{wanted}?wait=0.3")["status"] == "queued"
    for job in [unstarted, *busy, busy[0]]:
        assert api.call("POST", f"/v1/jobs/{job}/cancel")["status"] == "cancelled"
    assert api.wait(wanted)["status"] == "succeeded"
    assert [api.wait(job)["attempt"] for job in [unstarted, *busy]] == [0, 1, 1]
    assert_refused(api.get("/v1/models/cancelled"), 404)


def test_concurrent_submissions_with_one_key_make_one_job(either):
    api = either.api
    spec = {"kind": "train", "dataset": api.upload(curve()), "target": "y", "params": QUICK}

    def submit(body):
        return api.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    assert_refused(submit(spec | {"target": "nope"}), 422)  # a refusal does not use the key up
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(submit, [spec] * 8))
    api.wait(replies[0].json()["id"])
    replies.append(submit(dict(reversed(spec.items()))))
    assert len({(r.status_code, r.headers["Location"], r.text) for r in replies}) == 1
    listed = api.call("GET", "/v1/jobs")["items"]
    assert sum(job["spec"].get("dataset") == spec["dataset"] for job in listed) == 1
    assert_refused(submit(spec | {"seed": 1}), 409, "Idempotency-Key")


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(mixed().with_columns(same=1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "dance"}, "kind"),
        ({"dataset": "nothing"}, "'nothing'"),
        ({"target": "Y"}, "Did you mean 'y'?"),
        ({"target": None}, "target"),
        ({"target": "same"}, "two different values"),
        ({"target": "city", "task": "regression"}, "'city'"),
        ({"task": "classification"}, "too many"),
        ({"epochs": 3}, "epochs: unknown field"),
        ({"name": "a@b"}, "name"),
        ({"metric": "accuracy"}, "accuracy"),
        ({"metric": "best"}, "metric"),
        ({"target_transform": "log"}, "above 0"),
        ({"positive_class": 1}, "positive_class"),
        ({"target": "open", "positive_class": "maybe"}, "positive_class: 'maybe' is not one"),
        ({"target": "city", "class_weights": {"zzz": 2}}, "class_weights: 'zzz' is not one"),
        ({"positive_class": [1]}, "positive_class: Input should be a valid boolean, or a valid"),
        ({"ignore": ["nope"]}, "'nope'"),
        ({"ignore": ["x", "gappy", "city", "shop", "open", "day"]}, "No column"),
        ({"include": ["y"]}, "is the target"),
        ({"weight_column": "x"}, "weight_column"),
        ({"time_limit": 0}, "time_limit"),
        ({"seed": -1}, "seed"),
        ({"cv": {"folds": 1}}, "cv.folds"),
        ({"cv": {"group_column": "city", "folds": 5}}, "3 groups"),
        ({"cv": {"time_column": "city"}}, "time_column"),
        ({"params": {"lr": 0.1}}, "params.lr: unknown field"),
        ({"params": {"dropout": 1}}, "params.dropout"),
        ({"params": {"hidden": [0]}}, "params.hidden"),
        ({"params": {"hidden": [8192, 8192]}}, "weights"),
        ({"params": {"epochs": True}}, "params.epochs"),
        ({"params": {"family": "perceptron"}}, "classification"),
        ({"effort": "best", "search": {}}, "effort"),
        (grid(), "needs a space"),
        (grid(speed=[1]), "'speed'"),
        (grid(dropout=[]), "dropout"),
        (grid(dropout=[0.1, 2]), "dropout cannot be '2'"),
        (grid(hidden={"low": 1, "high": 9, "step": 1}), "hidden"),
        (grid(dropout={"low": 0, "high": 0.5}), "step"),
        (grid(dropout={"low": 0.5, "high": 0, "step": 1}), "low is above high"),
        (grid(dropout={"low": 0, "high": 0.5, "step": 5e-324}), "more than 1000"),
        (grid(epochs=list(range(1, 41)), batch_size=list(range(1, 41))), "1,600"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_spec_that_is_already_known_to_be_wrong_is_refused(api, dataset, change, cause):
    before = api.call("GET", "/v1/jobs?limit=1")["items"]
    spec = {"kind": "train", "dataset": dataset, "target": "y"} | change
    assert_refused(api.post("/v1/jobs", json=spec), 422, cause)
    assert api.call("GET", "/v1/jobs?limit=1")["items"] == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f'"params": {{"learning_rate": {rate}}}', "learning_rate")
            for rate in ("NaN", "Infinity", "1e999", "1e39", "9" * 400)
        ),
        ('"search": {"space": {"learning_rate": [NaN]}}', "learning_rate"),
        ('"positive_class": NaN', "positive_class"),
        ('"ignore": ["\\ud800"]', "ignore"),
        ('"\\ud800": 1', ""),
        ('"seed": ', "not valid JSON"),
    ],
    ids=range(10),
)
def test_json_that_python_accepts_too_readily_is_refused(api, dataset, text, cause):
    body = f'{{"kind": "train", "dataset": "{dataset}", "target": "y", {text}}}'
    reply = api.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert_refused(reply, 422, cause)


def test_a_spec_sent_as_a_form_says_what_is_missing(api):
    assert_refused(api.post("/v1/jobs", data={"kind": "train"}), 422, "Content-Type")


def test_a_job_that_does_not_exist_is_not_found(either):
    for path in ("", "?wait=5", "/events", "/trials"):
        assert_refused(either.api.get(f"/v1/jobs/nothing{path}"), 404, "'nothing'")
    assert_refused(either.api.post("/v1/jobs/nothing/cancel"), 404)
    assert_refused(either.api.get("/v1/jobs/%00"), 400, "NUL")
    assert_refused(either.api.get("/v1/jobs?cursor=x"), 422, "cursor")


def test_a_curve_grows_while_its_trial_runs_and_outlives_a_cancel(either):
    api, params = either.api, ENDLESS | {"early_stopping": 10**6}  # which checks every epoch
    job = api.submit(api.upload(curve()), "y", params=params)

    def shown():
        return api.call("GET", f"/v1/jobs/{job}/trials?running=true")["items"]

    [first] = eventually(shown)
    eventually(lambda: shown()[0]["curve"][-1]["epoch"] > first["curve"][-1]["epoch"])
    assert (first["status"], first["score"], api.trials(job)) == ("running", None, [])
    assert len(first["gradient_norms"]) == len(first["curve"]) + 1
    api.call("POST", f"/v1/jobs/{job}/cancel")
    assert ([trial["status"] for trial in shown()], api.trials(job)) == (["stopped"], [])


def test_jobs_are_listed_by_kind_status_and_version(api):
    dataset = api.upload(curve(100))
    name = api.train(dataset, "y", params=QUICK)["model"]
    evaluated, scored = (api.run(k, model=name, dataset=dataset) for k in ("evaluate", "predict"))

    def listed(**query):
        return [job["id"] for job in api.call("GET", "/v1/jobs", params=query)["items"]]

    assert listed(model=f"{name}@1") == [scored["job"], evaluated["job"]]
    assert listed(model=f"{name}@1", kind="evaluate", status="succeeded") == [evaluated["job"]]
    assert listed(model=f"{name}@1", status="failed") == listed(model=f"{name}@2") == []
