import polars as pl
import pytest

from .tables import QUICK, assert_refused, blank, curve, error_of, mixed, sides


def finetune(api, model, frame, **spec):
    return api.run("finetune", model=model, dataset=api.upload(frame), **spec)


def test_a_few_new_rows_move_the_model_further_than_they_could_train_one(either):
    def tilted(rows, seed):
        return curve(rows, seed).with_columns(pl.col("y") + pl.col("z") / 3 + 40)

    api, few, new = either.api, tilted(20, 1), tilted(1000, 2)
    name = api.train(api.upload(curve(3000)), "y")["model"]
    result = finetune(api, name, few)
    assert (result["version"], result["parent"], result["improved"]) == (2, 1, True)
    held_back = result["held_back"]
    assert (held_back["rows"], result["rows"]) == (4, 16)
    assert held_back["old"]["rmse"] == pytest.approx(40, abs=1)
    assert held_back["new"]["rmse"] < 0.3
    from_scratch = api.train(api.upload(few), "y")["model"]
    assert error_of(api, f"{name}@2", new) < min(0.2, error_of(api, from_scratch, new))
    described = api.call("GET", f"/v1/models/{name}@2")
    assert (described["kind"], described["aliases"]) == ("finetune", {"production": 1})


@pytest.mark.parametrize(
    "spec",
    [{"params": {"family": "perceptron"}}, {"params": {"recipe": "plain"}, "refit": True}],
    ids=["perceptron", "refit"],
)
def test_any_trained_model_can_learn_the_opposite(api, spec):
    name = api.train(api.upload(sides()), "y", metric="accuracy", **spec)["model"]
    result = finetune(api, name, sides(seed=1, flipped=True), promote=True)
    assert (
        result["held_back"]["old"]["accuracy"] < 0.4 < 0.6 < result["held_back"]["new"]["accuracy"]
    )
    assert error_of(api, name, sides(seed=2, flipped=True)) < 0.25


def test_new_levels_are_learned_whether_one_hot_or_embedded(api):
    def with_news(seed):
        place = pl.int_range(pl.len()) % 4
        return mixed(800, seed).with_columns(
            city=pl.when(place == 0).then(pl.lit("new")).otherwise("city"),
            shop=pl.when(place == 1).then(pl.lit("new")).otherwise("shop"),
            y=pl.when(place < 2).then(pl.col("x") + 3 - 6 * place).otherwise("y"),
        )

    name = api.train(api.upload(mixed(800)), "y")["model"]
    finetune(api, name, with_news(1), promote=True)
    assert error_of(api, name, with_news(2)) < 0.3
    assert api.predict(name, with_news(2))["warnings"] == []


def test_a_new_class_is_learned_only_on_request_and_an_online_version_is_the_one_to_beat(api):
    numbered = sides().with_columns(y=(pl.col("y") == "yes").cast(int))
    name = api.train(api.upload(numbered), "y", params=QUICK)["model"]
    api.update(name, numbered.head(5))
    three = numbered.with_columns(y=pl.when(pl.col("x") > 1).then(7).otherwise("y"))
    job = api.wait(api.start("finetune", model=name, dataset=api.upload(three)))
    assert (job["status"], "new_classes" in job["error"]["detail"]) == ("failed", True)
    result = finetune(api, name, three, new_classes=True)
    assert (result["parent"], "online" in result["warnings"][-1]) == (2, True)
    assert api.predict(f"{name}@3", [{"x": 3, "z": 0, "city": "a"}])["predictions"] == [7]


def test_what_is_known_to_be_wrong_is_refused_and_the_model_is_kept_for_the_job(api):
    dataset = api.upload(sides())
    name = api.train(dataset, "y", params=QUICK)["model"]
    for change, cause in [
        ({"model": "nothing"}, "model: "),
        ({"model": blank(api)}, "from nothing"),
        ({"dataset": api.upload(sides().drop("y", "z"))}, "'z', 'y'"),
        ({"epoch": 3}, "epoch: unknown field"),
    ]:
        spec = {"kind": "finetune", "model": name, "dataset": dataset} | change
        assert_refused(api.post("/v1/jobs", json=spec), 422, cause)
    job = api.start("finetune", model=name, dataset=dataset, epochs=10**6)
    assert_refused(api.delete(f"/v1/models/{name}"), 409, job)
    api.call("POST", f"/v1/jobs/{job}/cancel")
    assert api.delete(f"/v1/models/{name}").status_code == 204
