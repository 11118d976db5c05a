"""Other tools' protocols, through the clients that their makers wrote."""

import json
import os
import warnings

import numpy as np
import pytest
import tritonclient.http as triton

from .tables import QUICK, curve, sides

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
with warnings.catch_warnings(action="ignore"):
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

NEW = sides(5, seed=1).drop("y")


@pytest.fixture(scope="module")
def model(api):
    return api.train(api.upload(sides()), "y", params=QUICK)["model"]


@pytest.fixture(scope="module")
def line(api):
    return api.train(api.upload(curve()), "y", params=QUICK)["model"]


@pytest.fixture
def client(api):
    with triton.InferenceServerClient(f"127.0.0.1:{api.base_url.port}") as client:
        yield client


def tensor(name, array, is_binary):
    made = triton.InferInput(name, list(array.shape), triton.np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, binary_data=is_binary)
    return made


def test_tritons_client_finds_the_server_and_the_model(client, model):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata()["name"] == "tabkiln"
    assert [client.is_model_ready(*x) for x in [(model,), (model, "1"), (model, "2"), ("no",)]] == [
        True,
        True,
        False,
        False,
    ]
    described = client.get_model_metadata(model, "1")
    assert described["versions"] == ["1"]
    assert [(x["name"], x["datatype"]) for x in described["inputs"] + described["outputs"]] == [
        ("x", "FP64"), ("z", "FP64"), ("city", "BYTES"),
        ("predict", "BYTES"), ("predict_proba", "FP64"),
    ]  # fmt: skip


@pytest.mark.parametrize("is_binary", [True, False])
def test_tritons_client_gets_the_same_answers(api, client, model, line, is_binary):
    inputs = [tensor(x.name, x.to_numpy().reshape(-1, 1), is_binary) for x in NEW]
    result, expected = client.infer(model, inputs, request_id="7"), api.predict(model, NEW)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", "1")
    assert result.as_numpy("predict").tolist() == expected["predictions"]
    np.testing.assert_allclose(
        result.as_numpy("predict_proba"), expected["probabilities"], atol=1e-6
    )
    only = client.infer(model, inputs, outputs=[triton.InferRequestedOutput("predict_proba")])
    assert only.as_numpy("predict") is None

    whole = tensor("input-0", NEW["x", "z"].to_numpy().astype(np.float32), is_binary)
    values = client.infer(line, [whole], "1").as_numpy("predict")
    np.testing.assert_allclose(values, api.predict(line, NEW)["predictions"], atol=1e-5)
    with pytest.raises(triton.InferenceServerException, match="3 values"):
        client.infer(model, [whole])


def test_v2_takes_nested_data_and_nulls_and_names_what_is_wrong(api, line):
    def infer(*inputs, name=line, **more):
        tensors = [
            {"name": n, "shape": shape, "datatype": "FP64", "data": data}
            for n, shape, data in inputs
        ]
        return api.post(f"/v2/models/{name}/infer", json={"inputs": tensors, **more})

    expected = api.predict(line, [{"x": 1, "z": None}])["predictions"]
    assert infer(("all", [1, 2], [[1, None]])).json()["outputs"][0]["data"] == expected
    x, z = ("x", [1], [1]), ("z", [1], [None])
    for reply, status, cause in [
        (infer(x), 400, "'z'"),
        (infer(x, ("z", [2], [1, 2])), 400, "length"),
        (infer(x, ("z", [2], [1])), 400, "shape"),
        (infer(("all", [2, 2], [[1], [2, 3, 4]])), 400, "shape"),
        (infer(x, ("z", [1], ["abc"])), 400, "'abc'"),
        (infer(x, z, outputs=[{"name": "predict_proba"}]), 400, "'predict_proba'"),
        (infer(), 400, "inputs"),
        (infer(x, z, name="nothing"), 404, "'nothing'"),
    ]:
        assert (reply.status_code, list(reply.json())) == (status, ["error"])
        assert cause in reply.json()["error"]


def test_mlflows_client_gets_the_same_answers(api, model, line):
    import pandas as pd

    def invoke(name, data):
        client = ScoringServerClient("127.0.0.1", api.base_url.port)
        client.url_prefix += f"/v1/models/{name}"
        return client.invoke(data)["predictions"]

    expected = api.predict(model, NEW)["predictions"]
    assert invoke(model, pd.DataFrame(NEW.to_dicts())) == expected
    assert invoke(model, {column.name: column.to_numpy() for column in NEW}) == expected
    values = invoke(line, NEW["x", "z"].to_numpy())
    np.testing.assert_allclose(values, api.predict(line, NEW)["predictions"], atol=1e-6)


def test_mlflow_takes_every_form_and_names_what_is_wrong(api, model):
    def invoke(body, kind="application/json", name=model):
        content = body if isinstance(body, str) else json.dumps(body)
        return api.post(
            f"/v1/models/{name}/invocations", content=content, headers={"Content-Type": kind}
        )

    expected = {"predictions": api.predict(model, NEW)["predictions"]}
    assert invoke(NEW.write_csv(), "text/csv").json() == expected
    for form in ("dataframe_records", "instances", "inputs"):
        assert invoke({form: NEW.to_dicts()}).json() == expected
    assert invoke({"dataframe_split": {"data": NEW.rows()}}).json() == expected
    for reply, status, code, cause in [
        (
            invoke({"instances": NEW.rows(), "inputs": NEW.rows()}),
            400,
            "BAD_REQUEST",
            "exactly one",
        ),
        (
            invoke({"dataframe_split": {"columns": ["x"], "data": [[1, 2]]}}),
            400,
            "BAD_REQUEST",
            "Row 1",
        ),
        (invoke("{"), 400, "BAD_REQUEST", "JSON"),
        (
            invoke({"inputs": NEW.rows()}, name="nothing"),
            404,
            "RESOURCE_DOES_NOT_EXIST",
            "'nothing'",
        ),
    ]:
        assert (reply.status_code, reply.json()["error_code"]) == (status, code)
        assert cause in reply.json()["message"]
