"""Parquet output of the columns that real corpora have: nested, empty, sparse, and of newer types."""

import json

import pytest

from support.compressed import save

pytestmark = pytest.mark.portable

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def save_rows(name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    else:
        save(name, "".join(json.dumps(row) + "\n" for row in rows).encode())


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl"])
@pytest.mark.parametrize(
    ("field", "meta", "left"),
    [
        ("meta.body", {"body": "a b", "n": 1}, {"n": 1}),
        ("meta.body", {"body": "a b"}, None),
        ("meta.page.body", {"page": {"body": "a b", "n": 1}, "m": 2}, {"page": {"n": 1}, "m": 2}),
    ],
)
def test_a_nested_text_is_not_repeated_for_each_word(invoke, name, field, meta, left):
    save_rows(name, [{"meta": meta}])
    invoke(f"score {name} --field {field} --by word -o out.parquet")
    found = pq.read_table("out.parquet").to_pylist()
    assert [(row["meta"], row["word"]) for row in found] == [(left, "a"), (left, "b")]
    invoke(f"score {name} --field {field} -o out.parquet")
    assert pq.read_table("out.parquet")["meta"].to_pylist() == [meta]


@pytest.mark.parametrize("command", ["score", "filter"])
def test_string_views_keep_their_type(invoke, command):
    try:
        pq.write_table(pa.table({"text": pa.array(["a", "b", "c"], pa.string_view())}), "in.parquet")
    except (AttributeError, NotImplementedError):
        pytest.skip("this pyarrow cannot write string views")
    invoke(f"{command} in.parquet --shard 0/2 -o out.parquet")
    found = pq.read_table("out.parquet")["text"]
    assert (found.to_pylist(), found.type) == (["a", "c"], pq.read_table("in.parquet")["text"].type)


def test_empty_objects_and_late_columns_with_our_names_are_kept(invoke):
    save_rows("in.jsonl", [{"text": "a", "meta": {}}, {"text": "b", "meta": {}, "start": "May", "loss": 3}])
    invoke("filter in.jsonl -o out.parquet")
    table = pq.read_table("out.parquet")
    assert table.to_pylist()[1] == {"text": "b", "meta": None, "start": "May", "loss": 3}
    assert table["loss"].type == pa.int64()


def test_a_name_that_is_not_unicode_is_an_error(invoke):
    save_rows("in.jsonl", [{"text": "a", "\ud800": 1}])
    assert "write JSON Lines instead" in invoke("filter in.jsonl -o out.parquet", 1).err
