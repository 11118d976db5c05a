"""The manual's examples, and the OpenAPI schema's, against a running server.

A page's `sh` and `python` blocks run in order. A `bash` block is one that cannot run here.
"""

import gc
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter
from tabkiln.service import examples

from tabkiln.settings import Settings
from tabkiln.specs import JOB_KINDS, JobSpec

from .deployments import ROOT, Deployment, program
from .tables import QUICK

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def houses(rows):
    """With a few of the columns of Kaggle's House Prices."""
    random = np.random.default_rng(0)
    area, kind = random.integers(500, 3000, rows), random.choice([20, 60, 120], rows)
    price = area * np.where(kind == 60, 130, 100) * random.lognormal(0, 0.1, rows)
    columns = {"MSSubClass": kind, "GrLivArea": area, "Alley": random.choice(["NA", "Pave"], rows)}
    return pl.DataFrame(columns | {"SalePrice": price.round()}).with_row_index("Id", 1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("manual")) as deployment:
        api, deployment.folder = deployment.serve(), tmp_path_factory.mktemp("tables")
        made_up = [sys.executable, ROOT / "examples" / "made_up.py"]
        subprocess.run(made_up, cwd=deployment.folder, check=True)
        houses(600).head(300).write_csv(deployment.folder / "train.csv")
        houses(600).tail(300).drop("SalePrice").write_csv(deployment.folder / "test.csv")
        deployment.dataset = api.upload((deployment.folder / "churn.csv").read_bytes())
        api.train(deployment.dataset, "churned", name="churn", params=QUICK)
        yield deployment


@pytest.fixture
def api(server):
    """With what the last test added undone, as far as the next could tell."""
    api = server.api
    api.call("PUT", "/v1/models/churn/aliases/production", json={"version": 1})
    for kind in ("models", "policies"):
        for item in api.call("GET", f"/v1/{kind}")["items"]:
            if (kind, item["name"]) != ("models", "churn"):
                api.delete(f"/v1/{kind}/{item['name']}")
    return api


@pytest.mark.filterwarnings("ignore::tabkiln.client.TabkilnWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.name
)
def test_a_pages_examples_run(server, api, page, monkeypatch):
    monkeypatch.chdir(server.folder)
    monkeypatch.delenv("TABKILN_API_KEY", raising=False)
    monkeypatch.setenv("TABKILN_URL", str(api.base_url))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    strict = f'curl() {{ {program("curl")} -sS --fail-with-body --noproxy "*" "$@"; }}\n'
    strict += f'jq() {{ {program("jq")} --exit-status "$@"; }}\n'
    names = {}
    for language, text in blocks(page, "sh", "python"):
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", api.base_url.netloc.decode(), text)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            command = ["bash", "-eo", "pipefail", "-c", strict + code]
            ended = subprocess.run(command, capture_output=True, text=True)
            assert ended.returncode == 0, (code, ended.stdout[-1000:], ended.stderr)
    names.clear()
    gc.collect()  # the examples leave their clients open, as a script may
    if page.name == "tutorial.md":
        submission, truth = pl.read_csv("submission.csv"), houses(600).tail(300)
        assert submission.columns == ["Id", "SalePrice"]
        assert submission["Id"].to_list() == truth["Id"].to_list()
        assert (submission["SalePrice"] / truth["SalePrice"]).log().std() < 0.15


def test_the_job_specs_that_are_shown_are_valid():
    shown = [
        code for page in PAGES for _, code in blocks(page, "json") if code.startswith('{"kind"')
    ]
    assert len(shown) > 5
    for code in shown:
        TypeAdapter(JobSpec).validate_json(code.replace("…", "id"))


def test_every_link_leads_somewhere():
    links = [(page, x) for page in PAGES for x in re.findall(r"\]\(([^)]+)\)", page.read_text())]
    assert len(links) > 50
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], link


def test_every_setting_is_described():
    described = set(re.findall(r"`TABKILN_(\w+)`", (ROOT / "docs" / "settings.md").read_text()))
    assert described == {name.upper() for name in Settings.model_fields} | {"URL"}


def operations(schema):
    return {
        operation["operationId"]: (method, path, operation)
        for path, methods in schema["paths"].items()
        for method, operation in methods.items()
    }


def test_every_route_has_examples_that_fit_its_schemas_and_says_how_it_fails(api):
    schema = api.call("GET", "/openapi.json")
    found = operations(schema)
    assert len(found) == sum(map(len, schema["paths"].values()))
    for name, (_, _, operation) in found.items():
        parts = {"request": operation.get("requestBody", {})} | operation["responses"]
        assert parts.pop("4XX")["content"], name
        for status, part in parts.items():
            shown = 0
            for kind, body in part.get("content", {}).items():
                values = [each["value"] for each in body.get("examples", {}).values()]
                values += [body["example"]] if "example" in body else []
                shown += len(values)
                for value in values if kind.endswith("/json") or kind.endswith("+json") else []:
                    jsonschema_rs.validate(
                        body["schema"] | {"components": schema["components"]}, value
                    )
            assert shown or status == "204" or not part, (name, status)


def test_the_schemas_example_requests_work(server, api):
    found, known = operations(api.call("GET", "/openapi.json")), {}
    later = ["decide", "reward", "add_actions", "update_model", "restore_snapshot", "roll_back"]
    # A key would close this server, so that example is held only to its schema.
    for name in [x for x in examples.REQUESTS if x not in (*later, "make_key")] + later:
        method, path, operation = found[name]
        given = {x["name"]: x["example"] for x in operation["parameters"] if x["in"] == "path"}
        body = operation["requestBody"]["content"]["application/json"]["example"]
        if name == "reward":
            body["rewards"][0]["id"] = known["decide"]["decisions"][0]["id"]
        known[name] = api.call(method.upper(), path.format(**given), json=body)
    for name in ("invoke", "infer"):
        assert known[name].keys() == examples.REPLIES[name].keys()

    assert {spec["kind"] for spec in examples.JOBS} == set(JOB_KINDS)
    log = api.run("export_decisions", policy="offers")["dataset"]
    for spec in examples.JOBS:
        dataset = log if spec["kind"] == "start_policy" else server.dataset
        text = json.dumps(spec).replace(examples.PARAMETERS["dataset_id"], dataset)
        api.post(f"/v1/jobs/{api.call('POST', '/v1/jobs', json=json.loads(text))['id']}/cancel")
