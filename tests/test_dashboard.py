from contextlib import ExitStack
from uuid import uuid4

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from .browsing import Visit, chromium
from .deployments import eventually
from .tables import ENDLESS, QUICK, assert_refused, blank, curve, sides

MARKUP = "<img src=//x.invalid onerror=f()>"
TEMPLATE = "<b>%{x}</b>&lt;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Every test also shows that there was no error, and no request to another host."""
    visits = []

    def begin(api, width=1200, **options):
        options |= {"viewport": {"width": width, "height": 800}, "reduced_motion": "reduce"}
        context = stack.enter_context(browser.new_context(**options))
        visits.append(Visit(context.new_page(), api))
        return visits[-1]

    with ExitStack() as stack:
        yield begin
    assert [fault for each in visits for fault in each.faults] == []


def hostile(frame):
    labels = pl.col("y").replace({"yes": TEMPLATE})
    return frame.with_columns(labels).rename({"x": MARKUP, "z": TEMPLATE, "y": "__proto__"})


def test_the_whole_path_on_a_phone_with_hostile_names(visit, api):
    user, name = visit(api, width=375), uuid4().hex
    user.open()
    user.choose_file(hostile(sides()).write_csv(), f"{MARKUP}.csv")
    user.button("Upload").click()
    user.sees("600 rows and 4 columns")
    expect(user.page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}.csv")
    expect(user.page.get_by_role("region", name="Columns")).to_contain_text(f"{MARKUP}Number")

    user.field("Column to predict").select_option("__proto__")
    user.field("Model name").fill(name)
    user.button("Train").click()
    user.sees(f"Version 1 of {name} is ready.")
    trials = api.trials(user.page.url.rpartition("/")[2])
    assert len(user.points("Learning curves")) == 2 * len(trials[0]["curve"])
    assert len(user.points("Trials against their settings")) == len(trials)
    expect(user.picture("Gradient norms by layer")).to_contain_text("Layer 3")

    user.link("Try a prediction").click()
    expect(user.field("city").get_by_role("option")).to_have_text(["Not known", "a", "b"])
    for value, label in [("2", TEMPLATE), ("-2", "no")]:
        user.field(MARKUP).fill(value)
        user.field(TEMPLATE).fill(value)
        user.button("Predict").click()
        expect(user.page.locator(".answer")).to_have_text(label)

    user.link("Quality").click()
    user.button("Check the quality").click()
    user.sees("The model learned from these rows")
    expect(user.picture("Confusion matrix")).to_contain_text(TEMPLATE)
    expect(user.picture("Importance")).to_contain_text(TEMPLATE)
    assert "stated" in user.points("Calibration")[0]

    new = sides(900, seed=1).filter((pl.col("y") == "yes") | (pl.int_range(900) < 150))
    new = hostile(new).drop("__proto__").with_row_index("id")
    user.link("Score a file").click()
    user.choose_file(new.write_csv())
    user.button("Score the rows").click()
    with user.page.expect_download() as download:
        user.button("Download CSV").click()
    scored = pl.read_csv(download.value.path())
    assert scored["id"].to_list() == new["id"].to_list()
    assert scored["__proto__"].to_list() == api.predict(name, new)["predictions"]

    user.link("Shift").click()
    user.sees("Find out whether")
    user.field("Rows").select_option(index=1)  # the file that was just scored
    user.button("Check for shift").click()
    user.sees("The class shares have shifted")
    user.page.reload()  # the report is still there
    expect(user.picture("Class shares")).to_contain_text(TEMPLATE)
    assert len(user.points(f"Old against new: {MARKUP}")) == 40

    user.link("Open version 2").click()
    user.sees("This version corrects for a shift.")
    user.button("Put in production").click()
    expect(user.page.locator(".heading .badge")).to_have_text("production")
    user.link("Versions").click()
    assert user.points("Lineage") == [
        "Version 1: trained",
        "Version 2: corrected for shift from version 1, production",
    ]
    user.sees("Train further")
    assert user.refusals == set()


def test_signing_in_training_and_deleting_by_keyboard_alone(visit, cluster, tmp_path):
    user, api, name = visit(cluster.api, color_scheme="dark"), cluster.api, uuid4().hex
    assert user.open().status == 401
    user.sign_in("not the key")
    user.sees("That key was not accepted.")
    user.sign_in(cluster.key)

    curve(250).write_csv(tmp_path / "curve.csv")
    with user.page.expect_file_chooser() as chooser:
        user.tab_to(user.field("File")).press("Space")
    chooser.value.set_files(tmp_path / "curve.csv")
    user.tab_to(user.button("Upload")).press("Enter")
    user.tab_to(user.field("Column to predict")).type("y")
    user.tab_to(user.field("Model name")).type(f"{name}\n")
    user.tab_to(user.link("Try a prediction")).press("Enter")
    user.tab_to(user.field("x")).type("0\n")
    user.sees("the real value is between")

    api.run("evaluate", model=name, dataset=api.upload(curve(50, seed=1)))
    user.tab_to(user.link("Quality")).press("Enter")
    expect(user.picture("Predicted against actual").locator(".point")).to_have_count(50)
    expect(user.page.get_by_text("Checked on")).to_have_text("Checked on 50 rows of dataset.")

    for answer, status in [("Keep it", 200), ("Delete", 404)]:
        user.tab_to(user.button("Delete this model")).press("Enter")
        user.tab_to(user.button(answer)).press("Enter")
        expect(user.page.get_by_role("dialog")).to_have_count(0)
        assert api.get(f"/v1/models/{name}").status_code == status

    user.tab_to(user.button("Sign out")).press("Enter")
    user.sees("Sign in to tabkiln")
    assert (user.page.context.cookies(), user.page.evaluate("sessionStorage.length")) == ([], 0)
    assert user.refusals == {401}


def test_a_key_for_predicting_opens_the_reference_but_not_the_dashboard(visit, cluster):
    key = cluster.api.call("POST", "/v1/keys", json={"name": "tests", "scope": "predict"})["key"]
    user = visit(cluster.api, width=375)
    user.open()
    user.sign_in(key)
    user.sees("That key can only make predictions.")
    assert user.open().status == 403
    user.page.context.clear_cookies()
    user.open("docs")
    user.sign_in(key)
    expect(user.page.locator('[data-path="/v1/models/{reference}/predict"]')).to_be_visible()


def test_a_revoked_key_leads_to_signing_in_and_then_back(visit, cluster):
    key = cluster.api.call("POST", "/v1/keys", json={"name": "tests", "scope": "write"})
    user, name = visit(cluster.api), blank(cluster.api)
    user.open(f"#/models/{name}")
    user.sign_in(key["key"])
    user.sees("This version learns as answers arrive")
    cluster.api.delete(f"/v1/keys/{key['id']}")
    user.link("Online").click()
    user.sign_in(cluster.key)
    user.sees("No answers have come in")


def test_the_cookie_is_not_the_key_and_opens_only_pages(cluster):
    made = cluster.api.call("POST", "/v1/keys", json={"name": "tests", "scope": "write"})
    pages = ["/", "/dashboard/main.js", "/docs", "/openapi.json"]
    for key in (cluster.key, made["key"]):
        with httpx.Client(base_url=cluster.api.base_url, trust_env=False) as tab:
            assert {tab.get(page).status_code for page in pages} == {401}
            reply = tab.post("/session", headers={"Authorization": f"Bearer {key}"})
            assert "HttpOnly; Path=/; SameSite=strict" in reply.headers["set-cookie"]
            assert {tab.get(page).status_code for page in pages} == {200}
            for call in [("GET", "/v1/models"), ("GET", "/metrics"), ("POST", "/session")]:
                assert_refused(tab.request(*call), 401)
            [cookie] = tab.cookies.values()
            as_key = {"Authorization": f"Bearer {cookie}"}
            assert_refused(tab.get("/v1/models", headers=as_key), 401)
            if key == made["key"]:
                cluster.api.delete(f"/v1/keys/{made['id']}")
                assert_refused(tab.get("/"), 401)


def test_files_are_cached_and_come_only_from_the_dashboards_folder(api):
    first = api.get("/dashboard/plotly.min.js")
    assert api.get(first.url, headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert "default-src 'none'" in api.get("/").headers["content-security-policy"]
    for path in ("%2e%2e/gate.py", "charts", "nothing.js", "x" * 300):
        assert api.get(f"/dashboard/{path}").status_code == 404


def test_curves_grow_until_the_job_is_cancelled(visit, api):
    job = api.submit(api.upload(curve(2000)), "y", params=ENDLESS | {"early_stopping": 10**6})
    try:
        user = visit(api)
        user.open(f"#/jobs/{job}")
        first = user.points("Learning curves")[-1]
        eventually(lambda: user.points("Learning curves")[-1] != first)
        user.button("Cancel").click()
        user.sees("This job was cancelled")
    finally:
        api.post(f"/v1/jobs/{job}/cancel")


def test_failures_say_what_to_do_and_a_misread_file_can_be_put_right(visit, api):
    user = visit(api, width=375)
    user.open()
    user.choose_file("a;b\n" + "".join(f"1,{row:03};x\n" for row in range(15)))
    user.button("Upload").click()
    expect(user.page.get_by_role("alert")).to_contain_text("try again")
    user.field("Decimal mark").select_option(",")  # the options have opened
    user.button("Upload").click()
    rows = user.page.get_by_role("region", name="Rows")
    expect(rows).to_contain_text("1.009")
    user.button("Next").click()
    expect(rows.locator("tbody tr")).to_have_count(5)

    wild = QUICK | {"recipe": "plain", "optimizer": "sgd", "learning_rate": 1e9}
    job = api.submit(api.upload(curve(100)), "y", params=wild)
    user.page.context.set_offline(True)
    user.link("Jobs").click()
    user.sees("Check that it is running")
    user.page.context.set_offline(False)
    user.button("Try again").click()
    user.page.locator(f"a[href$='{job}']").click()
    user.sees("Start again with the standard settings.")
    user.open("#/models/never-made")
    user.sees("It may have been deleted.")
    assert user.refusals == {404, 422}


def test_online_scores_arrive_with_a_mark_for_drift(visit, api):
    user, name = visit(api, width=375), blank(api)
    user.open(f"#/models/{name}/1/online")
    user.sees("No answers have come in")
    api.flow(name, pl.concat([sides(1500), sides(500, seed=1, flipped=True)]).write_ndjson())
    user.sees("2,000 were scored")
    assert any(p.startswith("Drift after 1,600 rows") for p in user.points("Accuracy over time"))
    user.link("Try it").click()  # with no table to fill the form from
    user.button("Predict").click()
    expect(user.page.locator(".chances li")).to_have_count(2)


def test_a_frozen_model_can_be_opened_to_updates(visit, api):
    name, user = blank(api), visit(api)
    api.call("PUT", f"/v1/models/{name}/aliases/production", json={"version": 1, "frozen": True})
    user.open(f"#/models/{name}")
    user.button("Take updates again").click()
    expect(user.page.locator(".heading .badge")).to_have_text("production")
    assert api.update(name, sides(3))["step"] == 3


def test_a_policy_shows_its_reward_and_its_shares_and_answers_what_if(visit, api):
    name = uuid4().hex
    path = f"/v1/policies/{name}"
    api.call("POST", "/v1/policies", json={"name": name, "actions": [7, TEMPLATE]})
    for _ in range(8):
        made = api.call("POST", f"{path}/decisions", json={"rows": [{}] * 50})["decisions"]
        rewards = [{"id": each["id"], "reward": each["action"] == 7} for each in made]
        api.call("POST", f"{path}/rewards", json={"rewards": rewards})
    user = visit(api, width=375)
    user.open(f"#/policies/{name}")
    assert "after 400 decisions" in user.points("Reward over time")[-1]
    expect(user.picture("Action shares over time")).to_contain_text(TEMPLATE)
    user.sees("What if?")
    user.field("Last").fill("1")
    user.button("Estimate").click()
    user.sees("so no choice can be told apart")
    user.open(f"#/policies/{name}")
    user.button("Estimate").click()
    user.sees("always choosing “7”")
    expect(user.page.locator(".figures .value").nth(2)).to_have_text("1")
    user.open(f"#/jobs/{api.run('export_decisions', policy=name)['job']}")
    user.sees("Exported 400 decisions.")
