"""Input past a limit, overload, and input made up at random."""

import gzip
import io
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from tabkiln.errors import InvalidInputError, TooLargeError
from tabkiln.reading import files
from tabkiln.reading.options import Limits, ReadOptions
from tabkiln.reading.source import Source
from tabkiln.tables.columns import describe, understood_rows

from .deployments import Deployment, eventually
from .tables import QUICK, assert_refused, blank, curve, sides
from .test_datasets import CLEAN, TYPED, parquet


def test_a_small_body_that_stands_for_a_huge_table_is_refused(api):
    path, rows = (
        f"/v1/models/{blank(api)}/predict",
        pl.select(x=pl.repeat(0, 6_000_000, dtype=pl.Int8)),
    )
    texts = pl.select(x=pl.repeat("a" * 1_000_000, 5000))
    with xlsxwriter.Workbook(corners := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", 1)
    for body, cause in [
        (parquet(rows), "5,000,000 rows"),
        (parquet(texts), "inflates"),
        (gzip.compress(bytes(130 << 20), 1), "inflates"),
        (corners.getvalue(), "3 GB"),
        (b'{"rows": [' + b"{}," * 6_000_000 + b"{}]}", "5,000,000 rows"),
        (b",".join(b"c%d" % n for n in range(10_001)) + b"\n1\n", "10,000 columns"),
    ]:
        assert_refused(api.post(path, content=body), 413, cause)
    deep = api.post("/v1/jobs", content="[" * 100_000, headers={"Content-Type": "application/json"})
    assert deep.is_client_error


def test_a_request_for_too_many_probabilities_is_refused(api):
    name = blank(api, classes=list(range(1000)))
    body = {"rows": sides(10_001).with_columns(y=1).to_dicts()}
    for route in ("predict", "updates"):
        assert_refused(api.post(f"/v1/models/{name}/{route}", json=body), 413, "10,000 rows")


def test_overload_is_refused_with_a_time_to_retry_and_passes(tmp_path):
    limits = {"max_queued_jobs": 2, "max_open_streams": 2, "max_request_bytes": 200_000}
    with Deployment(tmp_path, **limits) as deployment, ExitStack() as held:
        api = deployment.serve("--workers=0")
        name, dataset = blank(api), api.upload(curve())
        jobs = [api.submit(dataset, "y") for _ in range(2)]
        replies = [api.post("/v1/jobs", json={"kind": "train", "dataset": dataset, "target": "y"})]
        for job in jobs:
            held.enter_context(api.stream("GET", f"/v1/jobs/{job}/events"))
        replies.append(api.get(f"/v1/jobs/{jobs[0]}/events"))
        path = f"/v1/models/{name}/predict"
        large = sides(3000).write_csv()

        def crowd():
            """One more client sends part of a large body, and then nothing."""
            slow = held.enter_context(socket.create_connection(("127.0.0.1", api.base_url.port)))
            slow.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n".encode())
            slow.sendall(b"Content-Length: 200000\r\n\r\n" + bytes(60_000))
            reply = api.post(path, content=large)
            return reply.is_error and reply

        replies.append(eventually(crowd))
        for reply, status in zip(replies, (429, 429, 503), strict=True):
            assert_refused(reply, status)
            assert reply.headers["Retry-After"].isdigit()
        assert api.predict(name, sides(1))["step"] == 0
        held.close()
        eventually(lambda: api.post(path, content=large).is_success)
        eventually(lambda: api.post("/v1/datasets", content=large).is_success)


_PIECES = st.sampled_from(
    [
        *(bytes([byte]) for byte in b',;\t|"\n\r .-0179a\0\xe9\xff{}[]:'),
        b"sep=",
        b"NA",
        b"1,5",
        b"1/2/2024",
        b"\xff\xfe",
    ]
)
_SOUND = [
    CLEAN.encode(),
    TYPED.write_ndjson().encode(),
    TYPED.write_json().encode(),
    gzip.compress(CLEAN.encode(), mtime=0),
    b"",
]


@settings(max_examples=600)
@given(
    st.sampled_from(_SOUND),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 3), st.lists(_PIECES, max_size=12)), max_size=5
    ),
    st.builds(
        ReadOptions,
        header_row=st.none() | st.integers(0, 3),
        first_row=st.none() | st.integers(1, 4),
    ),
)
def test_the_reader_meets_any_damage_with_a_table_or_a_message(content, edits, options):
    for share, length, pieces in edits:
        place = round(share * len(content))
        content = content[:place] + b"".join(pieces) + content[place + length :]
    with suppress(InvalidInputError, TooLargeError):
        file = files.read(
            Source(content), options, Limits(1 << 20, 1000, ("utf_8", "utf_16", "cp1252"))
        )
        rows = understood_rows(file.table, describe(file.table)[0])
        assert len(rows) == file.table.rows > 0


@given(
    st.sampled_from([parquet(TYPED), TYPED.write_ipc(None).getvalue()]),
    st.floats(0.01, 1),
    st.integers(0, 255),
)
def test_a_damaged_binary_file_is_no_fault_of_the_server(api, content, share, byte):
    place = round(share * (len(content) - 1))
    reply = api.post("/v1/datasets", content=content[:place] + bytes([byte]) + content[place + 1 :])
    assert reply.status_code in (201, 413, 422), reply.text


@pytest.mark.parametrize("fresh", ["cluster"], indirect=True)  # PostgreSQL is the stricter
def test_no_request_that_schemathesis_makes_from_the_schema_gets_a_5xx(fresh, tmp_path):
    api = fresh.serve("--workers=1", api_key="key")
    api.headers["Authorization"] = "Bearer key"
    dataset = api.upload(sides())
    job = api.train(dataset, "y", name="m", params=QUICK)["job"]
    known = {"reference": "m", "name": "m", "job_id": job, "dataset_id": dataset, "version": "1"}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"path.{name}" = "{value}"\n' for name, value in known.items())
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--phases=fuzzing", "--max-examples=8", "--seed=0"]
    command += [
        "--exclude-method=DELETE",
        "--suppress-health-check=all",
        "--generation-database=none",
    ]
    ended = subprocess.run(
        [*command, "-H", "Authorization: Bearer key"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout
    assert "generated" in ended.stdout
