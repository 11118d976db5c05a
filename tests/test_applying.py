"""The predict, evaluate and export jobs."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve

from .tables import QUICK, as_table, assert_refused, blank, curve, fit, mixed, sides

THREE_CLASSES = pl.format("c{}", pl.col("y").floor().clip(-1, 1))


def output(api, result, form="csv"):
    return api.get(f"/v1/jobs/{result['job']}/output?format={form}")


def train(api, frame, **spec):
    return api.train(api.upload(frame), "y", **{"params": QUICK} | spec)["model"]


def test_a_predict_job_writes_a_submission_file_for_any_number_of_rows(either):
    api, new = either.api, curve(120_000, seed=1).with_row_index("Id", 1461)
    name, dataset = train(api, curve()), api.upload(new)
    result = api.run("predict", model=name, dataset=dataset, keep=["Id"])
    table = pl.read_csv(output(api, result).content)
    assert (table.columns, result["rows"], result["version"]) == (["Id", "y"], 120_000, 1)
    assert table["Id"].to_list() == new["Id"].to_list()
    np.testing.assert_allclose(table["y"], api.predict(name, new)["predictions"], atol=1e-6)

    result = api.run("predict", model=name, dataset=dataset, keep=["y"], interval=0.9)
    table = pl.read_parquet(io.BytesIO(output(api, result, "parquet").content))
    assert table.columns == ["y_", "y", "y_lower", "y_upper"]
    assert table["y_"].equals(new["y"])
    assert api.delete(f"/v1/jobs/{result['job']}").status_code == 204
    assert not list((either.settings.home / "store" / "outputs").glob(f"{result['job']}*"))


def test_a_predict_job_reads_its_file_by_the_models_rules(api):
    days = ["13-09-2018", "01-09-2018", "09-01-2018"] * 40
    old = pl.DataFrame({"zip": ["01234", "1234"] * 60, "day": days}).with_columns(
        y=pl.concat_str("zip", "day")
    )
    name = train(api, old)
    dataset = api.upload("ZIP,day\n1234,01-09-2018\n999,01-09-2018\n")
    result = api.run("predict", model=name, dataset=dataset, keep=["ZIP"], probabilities=False)
    assert output(api, result).text.splitlines()[:2] == ["ZIP,y", "1234,123401-09-2018"]
    assert "'999'" in result["warnings"][0]
    job = api.wait(
        api.start("predict", model=name, dataset=api.upload("zip,day\n1,2018-09-01\n2,soon\n"))
    )
    assert "Row 2, column 'day'" in job["error"]["detail"]
    assert_refused(api.get(f"/v1/jobs/{job['id']}/output"), 409, "failed")
    for change, cause in [({"keep": ["id"]}, "'id'"), ({"interval": 0.9}, "regression")]:
        spec = {"kind": "predict", "model": name, "dataset": dataset} | change
        assert_refused(api.post("/v1/jobs", json=spec), 422, cause)


@pytest.mark.parametrize("is_online", [False, True])
def test_evaluating_classes_agrees_with_scikit_learn(api, is_online):
    name, new = (
        blank(api) if is_online else train(api, sides(), positive_class="yes"),
        sides(2000, seed=1),
    )
    if is_online:
        api.update(name, sides())
    unlabelled = sides(3).with_columns(y=pl.Series([None, "maybe", None]))
    result = api.run("evaluate", model=name, dataset=api.upload(pl.concat([unlabelled, new])))
    reply, truth = api.predict(name, new), new["y"].to_numpy()
    said, chances = reply["predictions"], np.array(reply["probabilities"])[:, 1]
    assert result["metrics"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, said),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, said),
            "log_loss": metrics.log_loss(truth, chances),
            "auc": metrics.roc_auc_score(truth, chances),
            "f1": metrics.f1_score(truth, said, pos_label="yes"),
        },
        abs=1e-4,
    )
    assert result["confusion_matrix"] == metrics.confusion_matrix(truth, said).tolist()
    points = [(point["observed"], point["expected"]) for point in result["calibration"]]
    np.testing.assert_allclose(
        np.transpose(points), calibration_curve(truth == "yes", chances, n_bins=10), atol=1e-4
    )
    assert (result["rows"], "'maybe'" in result["warnings"][0]) == (2000, True)
    assert result["importance"][-1]["name"] == "city"


def test_evaluating_a_regression_gives_residuals_and_the_importance_that_theory_does(api):
    def plane(rows, seed):
        return curve(rows, seed).with_columns(y=pl.col("x") * 2 + pl.col("z") + 1)

    name, new = train(api, plane(600, 0), params={"family": "linear"}), plane(3000, 1)
    result = api.run(
        "evaluate", model=name, dataset=api.upload(new.with_columns(pl.col("y") + 0.01))
    )
    assert result["residuals"]["mean"] == pytest.approx(0.01, abs=0.002)
    swapped = (2 * 4**2 / 12) ** 0.5  # the root mean square of the difference of two uniforms
    found = {each["name"]: each["importance"] for each in result["importance"]}
    assert found == pytest.approx({"x": 2 * swapped, "z": swapped}, rel=0.05)
    spec = {"kind": "evaluate", "model": name, "dataset": api.upload(new.drop("y"))}
    assert_refused(api.post("/v1/jobs", json=spec), 422, "'y'")


def awkward(rows, seed):
    frame = mixed(rows, seed).with_columns(
        pl.col("day").cast(pl.Datetime) + pl.duration(hours=pl.int_range(rows))
    )
    frame[3, "day"], frame[4, "city"], frame[5, "open"] = None, None, None
    return frame.rename({"x": "prediction"})


@pytest.mark.parametrize(
    ("target", "spec"),
    [
        (pl.col("y").exp(), {"target_transform": "log1p", "params": {}}),
        (pl.col("y") > 1.5, {"metric": "f1", "ignore": ["city", "shop"]}),
        (THREE_CLASSES, {"params": {"family": "perceptron", "epochs": 3}}),
        (pl.col("y").round().clip(-1, 2), {"ignore": ["prediction", "gappy", "open", "day"]}),
    ],
    ids=["log", "threshold", "temperature", "categories"],
)
def test_an_exported_model_answers_as_the_service_does(api, target, spec):
    name = train(api, awkward(300, 0).with_columns(y=target), **spec)
    new = awkward(200, 1).with_columns(pl.col("shop").replace("s1", "unseen"))
    result = api.run("export", model=name)
    content = output(api, result).content
    onnx.checker.check_model(content, full_check=True)
    raw = new.with_columns(pl.col("day").dt.epoch("s"), pl.col(pl.String).fill_null(""))
    raw = raw.with_columns(pl.exclude(pl.String).cast(pl.Float64))
    session = onnxruntime.InferenceSession(content)
    answers = session.run(
        result["outputs"], {x["name"]: raw[x["name"]].to_numpy() for x in result["inputs"]}
    )
    expected = api.predict(name, new)
    if "classes" not in expected:
        np.testing.assert_allclose(answers[0], expected["predictions"], rtol=1e-4, atol=1e-5)
    else:
        assert answers[0].tolist() == expected["predictions"]
        np.testing.assert_allclose(answers[1], expected["probabilities"], atol=1e-5)


def test_a_model_keeps_the_missing_marks_that_it_was_trained_with(api):
    def gaps(number, city):
        is_gap = pl.int_range(300) % 5 == 0
        return curve(300).with_columns(
            x=pl.when(is_gap).then(pl.lit(number, pl.Float64)).otherwise("x"),
            y=pl.when(pl.int_range(300) == 7).then(pl.lit(number, pl.Float64)).otherwise("y"),
            city=pl.when(is_gap).then(pl.lit(city, pl.String)).otherwise(pl.lit("a")),
        )

    marked, plain = gaps(-200, "?"), gaps(None, None)
    query = {"missing": ["-200", "?"]}
    trained_on = api.call("POST", "/v1/datasets", content=marked.write_csv(), params=query)["id"]
    name, dataset = api.train(trained_on, "y", params=QUICK)["model"], api.upload(marked)
    expected = pytest.approx(api.predict(name, plain)["predictions"], abs=1e-4)
    for rows, options in [(marked, {}), (marked.to_dicts(), {}), (marked, {"remember": True})]:
        assert api.predict(name, rows, **options)["predictions"] == expected
    with ThreadPoolExecutor(16) as pool:  # so that requests are joined
        replies = pool.map(lambda row: api.predict(name, [row]), marked.to_dicts())
    assert [reply["predictions"][0] for reply in replies] == expected
    job = api.run("predict", model=name, dataset=dataset, keep=["X"])
    table = pl.read_csv(output(api, job).content)
    assert (table["y"].to_list(), table["X"][0]) == (expected, -200)
    session = onnxruntime.InferenceSession(output(api, api.run("export", model=name)).content)
    assert session.run(None, {x.name: x.to_numpy() for x in marked.drop("y")})[0] == expected
    scores = [api.run("evaluate", model=name, dataset=x)["metrics"] for x in (dataset, trained_on)]
    assert scores[0] == scores[1]
    assert api.run("shift", model=name, dataset=dataset)["verdict"] == "none"
    api.update(name, plain[:1])
    reply = api.post(f"/v1/models/{name}/updates", json={"rows": marked[7].to_dicts()})
    assert_refused(reply, 422, "the target needs")


def test_an_online_version_is_not_exported(api):
    assert_refused(
        api.post("/v1/jobs", json={"kind": "export", "model": blank(api)}), 422, "online"
    )


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"params": {"recipe": "plain", "activation": "tanh", "degree": 2, "epochs": 5}},
        {"params": {"activation": "sigmoid", "epochs": 5}, "refit": True},
        {"params": {"recipe": "plain", "epochs": 5}, "types": {"x": "category"}},
    ],
    ids=["blend", "polynomial", "refit", "pooled"],
)
def test_the_served_graph_computes_what_the_trained_networks_do(spec):
    model = fit(mixed(1100).with_columns(y=THREE_CLASSES), **spec)[0]
    new = pl.concat(
        [mixed(1100), mixed(100, seed=1).with_columns(city=pl.lit("?"), shop=pl.lit("?"))]
    )
    encoded = model.encode(as_table(new))
    rows = [torch.from_numpy(each[None]) for each in (encoded.numbers, encoded.codes)]
    pooled = [
        model.target.pool(network.forward(*rows).double().numpy()) for network in model.networks
    ]
    np.testing.assert_allclose(model.answer(encoded), model.readout.blend(pooled), atol=1e-5)
