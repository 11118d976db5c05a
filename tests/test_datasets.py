import datetime
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from .tables import ENDLESS, assert_refused, curve

CLEAN = """n,x,city,zip,ok,day
1,1.5,NA,01234,true,2024-01-31
2,,"Paris, TX",1234,FALSE,2024-02-01
NA,-2e3,None,99999,,
"""
ROWS = [
    {"n": 1, "x": 1.5, "city": "NA", "zip": "01234", "ok": True, "day": "2024-01-31T00:00:00"},
    {
        "n": 2,
        "x": None,
        "city": "Paris, TX",
        "zip": "1234",
        "ok": False,
        "day": "2024-02-01T00:00:00",
    },
    {"n": None, "x": -2000.0, "city": "None", "zip": "99999", "ok": None, "day": None},
]


TYPED = pl.DataFrame(ROWS).with_columns(pl.col("day").str.to_datetime())


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(frame, **options):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        book.add_worksheet("Empty")
        frame.write_excel(book, "Towns", **options)
    return buffer.getvalue()


def read(api, content, **query):
    dataset = api.call("POST", "/v1/datasets", content=content, params=query)
    return dataset, api.call("GET", f"/v1/datasets/{dataset['id']}/rows?limit=1000")["rows"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n2", "\n\n,,,,,\n2") + "\n",
        CLEAN.replace(",", ";").replace("Paris;", "Paris,"),
        CLEAN.replace("1,1.5,NA", " 1 , 1.5 , NA ").replace("n,x", "n, x "),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"),
        CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2024-02-01", '"February 1, 2024"'),
        CLEAN.replace("\n", "\r"),
        "sep=\t\n" + CLEAN.replace(",", "\t").replace("Paris\t", "Paris,"),
        "Towns, 2024\n\nExported,today,,,,\n" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        "\n".join(f",{line}" for line in CLEAN.splitlines()),
        *(
            first
            + "\n".join(f'"{n}",{line}' if n else line for n, line in enumerate(CLEAN.splitlines()))
            for first in ("", '"",')
        ),
        CLEAN.replace(",", ";")
        .replace("Paris;", "Paris,")
        .replace("1.5", "1,5")
        .replace("-2e3", "-2.000"),
        CLEAN.replace("-2e3", '"-2,000"'),
        CLEAN.replace("-2e3", "-2 000"),
        CLEAN.encode("utf-16"),
        json.dumps(ROWS),
        json.dumps({"rows": ROWS}, indent=2),
        "\n".join(json.dumps({k: x for k, x in row.items() if x is not None}) for row in ROWS),
        parquet(TYPED),
        TYPED.write_ipc(None).getvalue(),
        TYPED.write_ipc_stream(None).getvalue(),
        workbook(TYPED, position="B3"),
    ],
    ids=count(),
)
def test_every_form_of_a_table_reads_the_same(api, content):
    dataset, rows = read(api, content)
    assert rows == ROWS
    assert [(c["name"], c["type"], c["missing"], c["distinct"]) for c in dataset["columns"]] == [
        ("n", "number", 1, 2),
        ("x", "number", 1, 2),
        ("city", "category", 0, 3),
        ("zip", "category", 0, 3),
        ("ok", "boolean", 1, 2),
        ("day", "datetime", 1, 2),
    ]


def test_a_column_lists_its_values_if_they_are_few_and_short(api):
    rows = [f"{n},{flag},{n % 2 * 'long' * 26}x" for n, flag in enumerate(["1", "1.0", "NA"] * 4)]
    dataset, _ = read(api, "\n".join(["many,flag,note", *rows]))
    assert [column["levels"] for column in dataset["columns"]] == [None, ["1"], None]


def test_a_multipart_upload_is_named_after_its_file(api):
    dataset = api.call("POST", "/v1/datasets", files={"file": ("towns.csv", CLEAN)})
    assert (dataset["name"], dataset["rows"]) == ("towns.csv", 3)
    assert_refused(api.post("/v1/datasets", files={"table": ("t.csv", CLEAN)}), 422, "`file`")


def test_the_last_cell_of_a_long_column_decides_its_type(api):
    content = "a,b,c\n" + "1,1,1\n" * 50_000 + "1.5,n/a,many\n"
    dataset, _ = read(api, content)
    assert [column["type"] for column in dataset["columns"]] == ["number", "number", "category"]
    assert "row 50001 has 'many'" in dataset["warnings"][0]
    last = api.call("GET", f"/v1/datasets/{dataset['id']}/rows?offset=50000")["rows"]
    assert last == [{"a": 1.5, "b": None, "c": "many"}]
    assert api.call("GET", f"/v1/datasets/{dataset['id']}/rows?offset={10**30}")["rows"] == []


def test_dates_that_could_be_either_way_are_named_and_can_be_settled(api):
    dataset, _ = read(api, "when\n01/02/2024\n03/04/2024\n")
    assert "'when'" in dataset["warnings"][0]
    dataset, rows = read(api, "when\n01/02/2024\n03/04/2024\n", day_first=False)
    assert (dataset["warnings"], rows[0]) == ([], {"when": "2024-01-02T00:00:00"})


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1252", "Zürich €"), ("gb18030", "北京市"), ("utf-8", "Łódź"), ("utf-16", "Łódź")],
)
def test_text_is_decoded_even_if_it_shows_its_encoding_late(api, encoding, word):
    content = ("city,n\n" + "Paris,1\n" * 200_000 + f"{word},2\n").encode(encoding)
    dataset = api.call("POST", "/v1/datasets", content=content)
    assert dataset["reading"]["encoding"] == encoding
    last = api.call("GET", f"/v1/datasets/{dataset['id']}/rows?offset=200000")["rows"]
    assert last == [{"city": word, "n": 2}]


@pytest.mark.parametrize(
    ("content", "query", "first"),
    [
        ("1.5,a\n2.5,b\n", {}, {"column_1": 1.5, "column_2": "a"}),
        ("0,1,y\n5,6,a\n7,8,b\n", {}, {"0": 5, "1": 6, "y": "a"}),
        ("a,b\nc,d\n", {"header_row": 0}, {"column_1": "a", "column_2": "b"}),
        ("x\n1,5\n2,5\n3\n", {}, {"x": 1.5}),
        (
            "1,,,\n2,3,4,5\n6,7,8,9\n",
            {},
            {"column_1": 1} | dict.fromkeys(f"column_{n}" for n in "234"),
        ),
        ("10,20\n1,2\n", {"header_row": 1}, {"10": 1, "20": 2}),
        ("a,b\nkg,m\n1,2\n3,4\n", {"first_row": 3}, {"a": 1, "b": 2}),
        ("a,b\nkg,m\n1,2\n3,4\n", {"header_row": 2}, {"kg": 1, "m": 2}),
        ("a b\n1 2\n", {"separator": " "}, {"a": 1, "b": 2}),
        ("a;b\n1,234;2\n", {"decimal": ","}, {"a": 1.234, "b": 2}),
        ("a;b\n1,234;2\n", {"decimal": "."}, {"a": 1234, "b": 2}),
        ("a;b;c\n1,234;1.234;0,5\n", {}, {"a": 1.234, "b": 1234, "c": 0.5}),
        ("a;b\n1.234;0.5\n", {}, {"a": 1.234, "b": 0.5}),
        ("a;b\n-99,0;x\n2,5;y\n", {"missing": ["-99", "x"]}, {"a": None, "b": None}),
        ("a\nЖ\n".encode("koi8-r"), {"encoding": "koi8-r"}, {"a": "Ж"}),
        ('"a","b"\n"Ann",1,2\n"Bob",3,4\n', {}, {"column_1": "Ann", "a": 1, "b": 2}),
        (
            workbook(pl.DataFrame({"a": [0.1234567890123456], "b": [1e-12]})),
            {"sheet": "2"},
            {"a": 0.1234567890123456, "b": 1e-12},
        ),
    ],
    ids=count(),
)
def test_each_guess_is_made_or_can_be_overridden(api, content, query, first):
    assert read(api, content, **query)[1][0] == first


def test_the_reply_says_how_the_file_was_read_and_what_was_skipped(api):
    dataset, _ = read(api, "Prices\n\na;b\n1,5;é\n;\n2,5;è\n".encode("cp1252"))
    assert dataset["reading"] == {
        "format": "csv", "encoding": "cp1252", "separator": ";", "header_row": 3,
        "sheet": None, "decimal": ",", "missing": None,
    }  # fmt: skip
    assert ["title" in dataset["warnings"][0], "1 empty" in dataset["warnings"][1]] == [True, True]
    for query, cause in [({"encoding": "zip"}, "encoding"), ({"header_row": 9}, "row 9")]:
        assert_refused(api.post("/v1/datasets", content=CLEAN, params=query), 422, cause)
    assert_refused(api.post("/v1/datasets?sheet=x", content=workbook(TYPED)), 422, "'Towns'")


def test_a_column_that_is_nearly_dates_or_numbers_is_named(api):
    lines = [f"2024-01-{day},${day}.50" for day in range(10, 30)]
    dataset, _ = read(api, "\n".join(["day,price", *lines, "Total,$400"]))
    assert [
        "row 21 has 'Total'" in dataset["warnings"][0],
        "no unit" in dataset["warnings"][1],
    ] == [True, True]


def test_a_row_of_totals_is_left_out_only_if_it_adds_up(api):
    lines = "shop;sales\na;1,5\nb;2\nc;4\n"
    dataset, rows = read(api, lines + "Total;7,5\n\n")
    assert rows == [
        {"shop": "a", "sales": 1.5},
        {"shop": "b", "sales": 2},
        {"shop": "c", "sales": 4},
    ]
    assert "totals" in dataset["warnings"][-1]
    assert [len(read(api, lines + last)[1]) for last in ("Total;3", "d;7,5")] == [4, 4]


def test_no_digit_of_a_long_number_is_lost(api):
    _, rows = read(api, "a,b\n9007199254740993,123456789012345678901\n1,2\n")
    assert rows[0] == {"a": 9007199254740993, "b": "123456789012345678901"}


def test_column_names_are_only_names(either):
    names = ["*", "^a.*$", "a", 'x"; DROP TABLE jobs; --', "<b>é</b>", "cell", "count"]
    frame = pl.DataFrame([[i, i + 1] for i in range(len(names))], schema=names, orient="col")
    assert read(either.api, frame.write_csv())[1] == frame.to_dicts()


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "whole": st.integers(-(10**15), 10**15),
                "real": st.floats(allow_nan=False, allow_infinity=False),
                "word": st.text('ab ,;"\né').map(lambda text: f"w{text}w"),
                "flag": st.booleans(),
                "time": st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1)),
            }
        ),
        min_size=1,
        max_size=8,
    ),
    st.booleans(),
)
def test_values_come_back_as_they_went_in(api, records, as_parquet):
    frame = pl.DataFrame(records)
    _, rows = read(api, parquet(frame) if as_parquet else frame.write_csv())
    assert [r | {"time": datetime.datetime.fromisoformat(r["time"])} for r in rows] == records


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (gzip.compress(b""), "empty"),
        (b"a,b\n", "no rows"),
        (b"a,b", "no rows"),
        (b"a,b\n,\n\n", "no rows"),
        (parquet(pl.DataFrame({"a": []})), "no rows"),
        (b"a,b,a\n1,2,3\n", "'a'"),
        (b"a,b\n1,2\n1,2,3\n", "Line 3 has 3 cells"),
        (b'a,b\n1,2\n3,"4\n5,6\n', "Line 3 has a quote"),
        (b'Sales\n\na,b\n"x\ny",2\n1,2,3\n', "Line 6 has 3 cells"),
        (b"a,b\n" + b"1,2\n" * 99_999 + b"1,2,3\n", "Line 100001 has 3 cells"),
        (b'a,b\n1,x\n2,5" nail\n3,y\n', "Line 3 has a quote"),
        (b"a,b\nkg,m\n1,2\n3,4\n", "first_row"),
        (b'a,b\n"1,234",2\n', "`decimal`"),
        (b"a;b\n16.885;2\n", "the point could mark"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a table"),
        (b"PK\x03\x04 and no more", "workbook"),
        (gzip.compress(gzip.compress(CLEAN.encode())), "gzip"),
        (b'[{"a": 1}, {"a": [1]}]', "Row 2"),
        (b'{"a": 1}\n{"a": 2}\n{"a": }', "Line 3"),
        (gzip.compress(CLEAN.encode())[:-12], "gzip"),
        (parquet(curve())[:-30], "Parquet"),
        (parquet(pl.DataFrame({"tags": [[1], [2]]})), "'tags'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause_and_leaves_nothing(embedded, content, cause):
    def stored():
        files = sorted((embedded.settings.home / "store").glob("[ds][ac]*/*"))
        return files, embedded.api.call("GET", "/v1/datasets?limit=1")

    before = stored()
    assert_refused(embedded.api.post("/v1/datasets", content=content), 422, cause)
    assert stored() == before


def test_datasets_are_listed_newest_first_a_page_at_a_time(either):
    ids = [either.api.upload(CLEAN) for _ in range(3)]
    first = either.api.call("GET", "/v1/datasets?limit=2")
    second = either.api.call("GET", f"/v1/datasets?limit=1&cursor={first['next']}")
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]


def test_a_dataset_can_be_deleted_once_no_job_needs_it(either):
    api = either.api
    dataset = api.upload(curve())
    file = either.settings.home / "store" / "datasets" / f"{dataset}.parquet"
    assert pl.read_parquet(file).shape == (600, 3)
    job = api.submit(dataset, "y", params=ENDLESS)
    assert_refused(api.delete(f"/v1/datasets/{dataset}"), 409, job)
    api.call("POST", f"/v1/jobs/{job}/cancel")
    assert api.delete(f"/v1/datasets/{dataset}").status_code == 204
    assert_refused(api.get(f"/v1/datasets/{dataset}"), 404, dataset)
    assert not file.exists()


def test_concurrent_uploads_with_one_key_store_one_dataset(either):
    def upload(content):
        return either.api.post("/v1/datasets", content=content, headers={"Idempotency-Key": "up"})

    folder = either.settings.home / "store" / "datasets"
    before = set(folder.iterdir())
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(upload, [CLEAN] * 6))
    assert {(reply.status_code, reply.text) for reply in replies} == {(201, replies[0].text)}
    assert_refused(upload("a\n1\n"), 409, "Idempotency-Key")
    assert {file.stem for file in set(folder.iterdir()) - before} == {replies[0].json()["id"]}
