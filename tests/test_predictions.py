import gzip
import json

import numpy as np
import polars as pl
import pytest

from .tables import QUICK, assert_refused, blobs, curve, mixed

ROW = {"x": 0.5, "gappy": 0.1, "city": "a", "shop": "s1", "open": True, "day": "2024-03-05"}


@pytest.fixture(scope="module", params=["tuned", "plain"])
def model(api, request):
    return api.train(api.upload(mixed(600)), "y", params={"recipe": request.param})["model"]


def values(api, model, *rows):
    return api.predict(model, list(rows))["predictions"]


def test_unseen_and_missing_categories_get_a_middling_answer_and_a_warning(api):
    city = np.tile(["a", "b"], 100)
    frame = pl.DataFrame({"city": city, "y": 100.0 + 10 * (city == "b") + curve(200)["z"] / 10})
    model = api.train(api.upload(frame), "y", params={"family": "linear"})["model"]
    reply = api.predict(model, [{"city": "a"}, {"city": "zzz"}, {"city": None}])
    assert reply["predictions"] == pytest.approx([100, 105, 105], abs=0.5)
    [warning] = reply["warnings"]
    assert "'city'" in warning
    assert "'zzz'" in warning


def test_rows_get_the_same_answers_alone_and_together(api, model):
    rows = json.loads(mixed(300, seed=1).write_json())
    together = values(api, model, *rows)
    for place in (0, 1, 255, 256, 299):
        assert values(api, model, rows[place]) == pytest.approx([together[place]], abs=1e-5)


def test_only_the_used_columns_matter_in_any_order(api, model):
    expected = values(api, model, ROW)
    assert values(api, model, dict(reversed(ROW.items()))) == expected
    assert values(api, model, ROW | {"extra": {"any": ["thing"]}, "y": "junk"}) == expected
    assert api.predict(model, pl.DataFrame([{"y": 1} | ROW])[:, ::-1])["predictions"] == expected


def test_a_missing_column_is_named(api, model):
    path, partial = f"/v1/models/{model}/predict", {k: v for k, v in ROW.items() if k != "city"}
    assert_refused(api.post(path, json={"rows": [ROW, partial]}), 422, "Row 2", "'city'")
    assert_refused(api.post(path, content=pl.DataFrame([partial]).write_csv()), 422, "'city'")


def test_a_gap_where_training_had_none_is_read_as_a_typical_value(api, model):
    gap, typical = values(api, model, ROW | {"x": None}, ROW | {"x": mixed(600)["x"].median()})
    assert gap == pytest.approx(typical, abs=0.1)


def test_a_value_means_the_same_however_it_is_spelled(api):
    frame = curve().with_columns(code=np.arange(600) % 3, ok=np.arange(600) % 2 == 0)
    frame = frame.with_columns(y=pl.col("y") + pl.col("code"), x=pl.col("x") * 20)
    model = api.train(api.upload(frame), "y", types={"code": "category"}, params=QUICK)["model"]
    spellings = [(30, 1, True), (30.0, 1.0, "TRUE"), ("30", "1", 1), (" 3e1 ", "1.0", "true")]
    rows = [{"x": x, "z": 0, "code": code, "ok": ok} for x, code, ok in spellings]
    text = "x,z,code,ok\n" + "".join(f"{x},0,{code},{ok}\n" for x, code, ok in spellings)
    path = f"/v1/models/{model}/predict"
    replies = [
        api.predict(model, rows),
        api.call("POST", path, content=json.dumps({"rows": rows})),  # with no content type
        api.call("POST", path, content=text, headers={"Content-Type": "text/csv"}),
        api.call("POST", path, content=gzip.compress(text.encode())),
        api.call("POST", path, files={"file": ("rows.csv", text)}),
    ]
    [expected] = values(api, model, rows[0])
    for reply in replies:
        assert (reply["predictions"], reply["warnings"]) == (
            pytest.approx([expected] * 4, abs=1e-5),
            [],
        )
    assert values(api, model, rows[0] | {"code": 2})[0] > expected + 0.5


@pytest.mark.parametrize(
    ("column", "value"), [("x", "abc"), ("x", True), ("x", [1]), ("open", "maybe"), ("day", "soon")]
)
def test_a_value_of_the_wrong_type_is_refused_with_its_row_and_column(api, model, column, value):
    reply = api.post(f"/v1/models/{model}/predict", json={"rows": [ROW, ROW | {column: value}]})
    assert_refused(reply, 422, "Row 2", f"'{column}'")


def test_values_that_only_look_alike_or_missing_stay_distinct(api):
    rows = [
        ("01234", "NA", "None"),
        ("1234", "NA", "NA"),
        ("01234", None, "null"),
        ("1234", None, "x"),
    ]
    frame = pl.DataFrame(rows, ["zip", "country", "y"], orient="row")
    result = api.train(api.upload(pl.concat([frame] * 30)), "y", params=QUICK)
    assert (result["rows"], result["warnings"]) == (120, [])
    assert values(api, result["model"], *frame.to_dicts()) == frame["y"].to_list()
    # In this file every zip looks like a number, but the model's rules decide.
    assert api.predict(result["model"], frame[1])["predictions"] == ["NA"]


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-1e999", "1e39", "-1.7e308", "9" * 400])
def test_no_number_gives_an_answer_that_is_not_one(api, model, number):
    as_json = json.dumps({"rows": [ROW]}).replace("0.5", number)
    as_csv = pl.DataFrame([ROW]).write_csv().replace("0.5", number)
    for body in (as_json, as_csv):
        [answer] = api.call("POST", f"/v1/models/{model}/predict", content=body)["predictions"]
        assert np.isfinite(answer)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"rows": []}', "rows"),
        ('{"rows": [1]}', "rows.0"),
        ('{"rows": [{}], "row": 1}', "row: unknown field"),
        ('{"rows": [{}], "interval": 1}', "interval"),
        ('[{"x": 1}]', "lacks the columns"),
        ('{"rows": [', "JSON"),
        ('{"rows": [{"x": "\\ud800"}]}', "JSON"),
        ('{"rows": ' + "[" * 5000, "JSON"),
        ("", "empty"),
        ("x,city\n", "no rows"),
    ],
    ids=range(10),
)
def test_a_malformed_body_is_refused(api, model, body, cause):
    assert_refused(api.post(f"/v1/models/{model}/predict", content=body), 422, cause)


def test_dates_are_read_by_the_rule_that_training_found(api):
    days = pl.date_range(pl.date(2018, 1, 1), pl.date(2018, 12, 31), eager=True)
    frame = pl.DataFrame({"day": days.dt.strftime("%d-%m-%Y"), "y": days.dt.ordinal_day()})
    model = api.train(api.upload(frame), "y", params={"family": "linear"})["model"]
    answers = values(api, model, {"day": "01-09-2018"}, {"day": "2018-09-01"})
    assert answers == pytest.approx([244, 244], abs=5)


def test_probabilities_follow_the_classes(api):
    model = api.train(api.upload(blobs(("c", "a", "b"))), "y", params=QUICK)["model"]
    reply = api.predict(model, [{"x": 0, "z": 0}, {"x": 16, "z": 0}])
    assert (reply["classes"], reply["predictions"]) == (["a", "b", "c"], ["c", "b"])
    np.testing.assert_allclose(reply["probabilities"], [[0, 0, 1], [0, 1, 0]], atol=0.1)
    np.testing.assert_allclose(np.sum(reply["probabilities"], axis=1), 1)
    body = {"rows": [{"x": 0, "z": 0}], "interval": 0.9}
    assert_refused(api.post(f"/v1/models/{model}/predict", json=body), 422, "regression")


def test_intervals_cover_the_share_of_new_rows_that_was_asked_for(api):
    def skewed(rows, seed):
        return curve(rows, seed, noise=0.3).with_columns(pl.col("y").exp())

    model = api.train(api.upload(skewed(2000, 0)), "y", target_transform="log")["model"]
    new = skewed(5000, 1)
    for asked, least, most in [(0.9, 0.88, 0.94), (0.5, 0.46, 0.55)]:
        low, high = np.array(api.predict(model, new, interval=asked)["intervals"]).T
        assert low.min() > 0
        assert (
            least <= np.mean((low <= new["y"].to_numpy()) & (new["y"].to_numpy() <= high)) <= most
        )
