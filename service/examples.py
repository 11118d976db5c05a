"""What the OpenAPI schema shows of each route. Tests send the requests and check the replies."""

from typing import Any

_ID, _JOB_ID = "7c1f0e5a9b2d4c6e8f30a1b2c3d4e5f6", "d41b6c0e2f8a4b7d9c35e6f708192a3b"
_DECISION_ID, _TIME = "00000000002a5e1c9b7d3f20a4c68e1b", "2026-03-02T09:30:00Z"
_ROW = {"tenure": 3, "plan": "basic", "monthly": 29.5}
_FEATURES = {"tenure": "number", "plan": "category", "monthly": "number"}
_CSV = "tenure,plan,monthly\n3,basic,29.5\n"
_SCORES = {"accuracy": 0.83, "log_loss": 0.41}
_TENSORS = [
    {"name": "tenure", "shape": [1], "datatype": "FP64", "data": [3]},
    {"name": "plan", "shape": [1], "datatype": "BYTES", "data": ["basic"]},
    {"name": "monthly", "shape": [1], "datatype": "FP64", "data": [29.5]},
]

PARAMETERS = {
    "dataset_id": _ID,
    "job_id": _JOB_ID,
    "key_id": _ID,
    "reference": "churn",
    "name": "churn",
    "alias": "staging",
    "version": "1",
}

JOBS: list[dict[str, Any]] = [
    {"kind": "train", "dataset": _ID, "target": "churned", "name": "churn"},
    {"kind": "predict", "model": "churn", "dataset": _ID, "keep": ["customer"]},
    {"kind": "evaluate", "model": "churn", "dataset": _ID},
    {"kind": "shift", "model": "churn", "dataset": _ID},
    {"kind": "finetune", "model": "churn", "dataset": _ID},
    {"kind": "export", "model": "churn@1"},
    {"kind": "export_decisions", "policy": "offers"},
    {"kind": "off_policy", "policy": "offers", "action": "discount"},
    {"kind": "start_policy", "name": "new-offers", "dataset": _ID},
]

# By the endpoint's name. Text is for its bodies that are not JSON.
REQUESTS: dict[str, Any] = {
    "predict": {"rows": [_ROW]},
    "invoke": {"dataframe_records": [_ROW]},
    "infer": {"inputs": _TENSORS},
    "infer_with_version": {"inputs": _TENSORS},
    "update_model": {"rows": [_ROW | {"churned": "yes"}]},
    "create_model": {
        "name": "visits",
        "task": "regression",
        "target": "visits",
        "features": _FEATURES,
    },
    "set_alias": {"version": 1},
    "roll_back": {"alias": "production"},
    "restore_snapshot": {"step": 0},
    "watch_model": {"rows": 5000, "every_seconds": 3600},
    "create_policy": {"name": "offers", "actions": ["none", "discount"], "features": _FEATURES},
    "add_actions": {"actions": ["upgrade"]},
    "decide": {"rows": [_ROW]},
    "reward": {"rewards": [{"id": _DECISION_ID, "reward": 29.5}]},
    "make_key": {"name": "web shop", "scope": "predict"},
}
OTHER_REQUESTS = {
    "application/octet-stream": _CSV,
    "text/csv": _CSV,
    "application/x-ndjson": '{"tenure": 3, "plan": "basic", "monthly": 29.5, "churned": "yes"}\n',
}

_VERSION = {"model": "churn", "version": 2, "step": 4096}
_RUNNING = {
    "rows": 4096,
    "metrics": _SCORES,
    "baselines": {"parent": {"accuracy": 0.74, "log_loss": 0.58}, "last_label": {"accuracy": 0.61}},
    "alarms": 1,
}
_TOTALS = {"decisions": 1200, "rewards": 1150, "mean_reward": 12.4}
_KEY = {"id": _ID, **REQUESTS["make_key"], "created_at": _TIME, "revoked_at": None}
_INFERRED = {
    "model_name": "churn",
    "model_version": "1",
    "outputs": [
        {"name": "predict", "datatype": "BYTES", "shape": [1], "data": ["yes"]},
        {"name": "predict_proba", "datatype": "FP64", "shape": [1, 2], "data": [0.2, 0.8]},
    ],
}
_DESCRIBED = {
    "name": "churn",
    "versions": ["1"],
    "platform": "tabkiln",
    "inputs": [{"name": "tenure", "datatype": "FP64", "shape": [-1]}],
    "outputs": [{"name": "predict", "datatype": "BYTES", "shape": [-1]}],
}

# By the name of the reply's schema or, where it has none, of the endpoint.
REPLIES: dict[str, Any] = {
    "Dataset": {
        "id": _ID,
        "name": "churn.csv",
        "reading": {"format": "csv", "encoding": "utf-8", "separator": ",", "header_row": 1},
        "sha256": _ID + _JOB_ID,
        "rows": 2000,
        "columns": [{"name": "plan", "type": "category", "missing": 0, "distinct": 3}],
        "warnings": [],
        "created_at": _TIME,
    },
    "Rows": {"rows": [_ROW]},
    "Job": {
        "id": _JOB_ID,
        "kind": "train",
        "status": "running",
        "progress": 0.4,
        "attempt": 1,
        "spec": JOBS[0],
        "result": None,
        "error": None,
        "created_at": _TIME,
        "started_at": _TIME,
        "finished_at": None,
    },
    "TrialReport": {
        "number": 1,
        "params": {"hidden": [64, 64, 64], "learning_rate": 0.008},
        "status": "succeeded",
        "score": 0.41,
        "std": 0.01,
        "folds": [0.4, 0.42],
        "train_score": 0.39,
        "curve": [{"epoch": 1, "train_loss": 0.55, "validation_loss": 0.56}],
        "gradient_norms": [[0.1, 0.2, 0.2, 0.5]],
    },
    "Version": {
        "name": "churn",
        "version": 2,
        "kind": "online",
        "parent": 1,
        "task": "classification",
        "target": "churned",
        "classes": ["no", "yes"],
        "inputs": [{"name": name, "type": kind} for name, kind in _FEATURES.items()],
        "step": 4096,
        "job": None,
        "checksum": _JOB_ID + _ID,
        "created_at": _TIME,
        "versions": [1, 2],
        "aliases": {"production": 2},
        "frozen": [],
        "lineage": [1],
        "shift": None,
    },
    "Alias": {"model": "churn", "alias": "production", "version": 1, "frozen": False},
    "Predictions": _VERSION
    | {
        "predictions": ["yes"],
        "classes": ["no", "yes"],
        "probabilities": [[0.2, 0.8]],
        "warnings": [],
    },
    "Receipt": _VERSION
    | {"learned": 1, "loss": 0.22, "metrics": _SCORES, "drift": False, "offset": None},
    "RunningScores": _VERSION | _RUNNING | {"history": [_RUNNING | {"step": 4096, "at": _TIME}]},
    "Snapshot": {"step": 4096, "created_at": _TIME},
    "Watch": {"model": "churn", **REQUESTS["watch_model"], "sampled_rows": 1200},
    "PolicyState": REQUESTS["create_policy"]
    | {"exploration": 0.01, "wait_seconds": None, "default_reward": 0, "dataset": None}
    | {"step": 1150, "created_at": _TIME, **_TOTALS},
    "PolicyMetrics": {
        "policy": "offers",
        "step": 1150,
        **_TOTALS,
        "actions": [{"action": "discount", **_TOTALS}],
        "history": [{"decisions": 1200, "at": _TIME, "mean_reward": 12.4, "action_shares": [1]}],
    },
    "Choices": {
        "policy": "offers",
        "step": 1150,
        "decisions": [{"id": _DECISION_ID, "action": "discount", "probability": 0.99}],
        "action_type": "str",
        "warnings": [],
    },
    "Counted": {"policy": "offers", "step": 1151, "learned": 1, "repeated": 0, "late": 0},
    "Key": _KEY,
    "NewKey": _KEY | {"key": "tk_…"},
    "invoke": {"predictions": ["yes"]},
    "infer": _INFERRED,
    "infer_with_version": _INFERRED,
    "describe_model": _DESCRIBED,
    "describe_version": _DESCRIBED,
    "model_is_ready": {"name": "churn", "ready": True},
    "version_is_ready": {"name": "churn", "ready": True},
    "describe_server": {"name": "tabkiln", "version": "0.1.0", "extensions": []},
    "is_live": {"live": True},
    "is_ready": {"ready": True},
    "alive": {"status": "ok"},
    "ready": {"status": "ok"},
}
OTHER_REPLIES = {
    "text/csv": "churned,probability_no,probability_yes\nyes,0.2,0.8\n",
    "text/event-stream": f'data: {{"id": "{_JOB_ID}", "status": "running", "progress": 0.4}}\n\n',
    "text/plain": "tabkiln_queue_depth 0.0\n",
}
