"""Raw HTTP, for the tests of the server. The client would hide what they look for."""

import json

import httpx
import polars as pl

from tabkiln.sandbox import wait_until_ready


class Api(httpx.Client):
    def __init__(self, port, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=600, trust_env=False
        )

    def call(self, method, path, **options):
        response = self.request(method, path, **options)
        if response.is_error:
            raise RuntimeError(f"{method} {path}: {response.text}")
        return response.json()

    def upload(self, table):
        content = table.write_csv() if isinstance(table, pl.DataFrame) else table
        return str(self.call("POST", "/v1/datasets", content=content)["id"])

    def submit(self, dataset, target, **spec):
        return self.start("train", dataset=dataset, target=target, **spec)

    def start(self, kind, **spec):
        return str(self.call("POST", "/v1/jobs", json={"kind": kind, **spec})["id"])

    def wait(self, job_id):
        while (job := self.call("GET", f"/v1/jobs/{job_id}?wait=60"))["finished_at"] is None:
            pass
        return job

    def train(self, dataset, target, **spec):
        return self.run("train", dataset=dataset, target=target, **spec)

    def run(self, kind, **spec):
        """The job's result, with its id as `job`."""
        job = self.wait(self.start(kind, **spec))
        if job["status"] != "succeeded":
            raise RuntimeError(f"The job {job['status']}: {job['error']}")
        return job["result"] | {"job": job["id"]}

    def trials(self, job_id):
        return self.call("GET", f"/v1/jobs/{job_id}/trials")["items"]

    def predict(self, model, rows, **query):
        path = f"/v1/models/{model}/predict"
        if isinstance(rows, pl.DataFrame):
            return self.call("POST", path, content=rows.write_csv(), params=query)
        return self.call("POST", path, json={"rows": rows, **query})

    def update(self, model, rows, **more):
        records = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
        return self.call("POST", f"/v1/models/{model}/updates", json={"rows": records, **more})

    def flow(self, model, lines, **query):
        """Send NDJSON, and return the lines of the reply."""
        headers = {"Content-Type": "application/x-ndjson"}
        reply = self.post(
            f"/v1/models/{model}/updates", content=lines, headers=headers, params=query
        )
        return [json.loads(line) for line in reply.text.splitlines()]

    def wait_until_ready(self, server):
        wait_until_ready(self, server)
