"""A Result's conversions and printing."""

import gc
from decimal import Decimal

import astropy.units as u
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import Table

from acid.api.query import Query
from acid.errors import ValidationError
from tests import oracle
from tests.skies import points, write_catalog

IDS = [2**62 + 1, None, 2**62 + 3]


@pytest.fixture(scope="module")
def matched(_connection, tmp_path_factory):
    """A left match whose middle row has no partner."""
    path = tmp_path_factory.mktemp("result") / "stars"
    mag = pa.field("mag", pa.float32(), metadata={"unit": "mag", "description": "G band"})
    stars = pa.table(
        {
            "source": IDS[::2],
            "ra": [10.0, 200.0],
            "dec": [5.0, -5.0],
            "good": [True, False],
            "band": pa.array(["g", "Ks"]).dictionary_encode(),
            "lc": [{"mjd": [1.5, 2.5], "visit": IDS[:2]}, {"mjd": [], "visit": []}],
        }
    )
    write_catalog(path, stars.append_column(mag, pa.array([16.5, 9.0], mag.type)))
    targets = _connection.open(points([10.0, 100.0, 200.0], [5.0, 0.0, -5.0]), ra="ra", dec="dec")
    rows = targets.crossmatch(_connection.open(path), radius=1 * u.arcsec, how="left")
    return rows.select("id, source, good, band, mag, lc")


@pytest.fixture(scope="module")
def result(matched):
    return matched.execute()


def test_pandas_holds_ids_exactly(result):
    frame = result.to_pandas()
    assert list(frame.columns) == result.column_names
    assert [str(frame[name].dtype) for name in ("id", "source", "good", "mag")] == [
        "int64",
        "Int64",
        "boolean",
        "float32",
    ]
    assert frame["source"].tolist() == [IDS[0], pd.NA, IDS[2]]
    assert frame["lc"][0]["visit"] == IDS[:2]


def test_astropy_has_masks_units_and_flat_names(result):
    table = result.to_astropy()
    assert table.colnames == ["id", "source", "good", "band", "mag", "lc.mjd", "lc.visit"]
    assert table["source"].tolist() == IDS
    assert table["band"].tolist() == ["g", None, "Ks"]
    assert (table["mag"].unit, table["mag"].description, table["mag"].dtype) == (u.mag, "G band", np.float32)
    assert table["lc.visit"][0].tolist() == IDS[:2]
    table["id"][0] = 99
    assert result["id"][0].as_py() == 0


def test_arrow_polars_and_python_hold_ids_exactly(result):
    assert result.to_arrow()["source"].to_pylist() == IDS
    assert result.to_polars()["source"].to_list() == IDS
    assert [row["source"] for row in result.to_pylist()] == IDS


def test_other_libraries_take_a_result_or_a_stream(matched, result):
    assert pa.table(result) == result.to_arrow()
    assert pl.DataFrame(result)["source"].to_list() == IDS
    assert duckdb.from_arrow(matched.stream()).select("source").fetchall() == [(value,) for value in IDS]


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "vot"])
def test_ids_survive_an_export(matched, result, tmp_path, suffix):
    for rows in (matched, result):
        path = rows.export(tmp_path / f"out.{suffix}")
        table = Table.read(path, **({"use_names_over_ids": True} if suffix == "vot" else {}))
        assert (table["source"].tolist(), table["mag"].unit) == (IDS, u.mag)


def test_ids_survive_a_user_function(matched):
    rows = matched.with_columns("next", lambda source: source + 1, columns=["source"], schema=np.int64)
    assert rows.execute()["next"].to_pylist() == [IDS[0] + 1, None, IDS[2] + 1]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([Decimal(10**25 + 1), None]),
        pa.array([[{"visit": IDS[0]}, {"visit": None}], None]),
        pa.array([[IDS], None]),
        pa.array([[("a", IDS[0]), ("b", None)], None], pa.map_(pa.string(), pa.int64())),
        pa.array(IDS[:2]).dictionary_encode(),
        pa.array([{"visit": IDS[0]}, None]),
        pa.array([IDS[:2], None], pa.list_(pa.int64(), 2)),
    ],
    ids=lambda values: str(values.type),
)
def test_no_type_passes_through_a_float(db, values):
    result = db.open(pa.table({"x": values})).execute()
    digits = max(filter(str.isdigit, "".join(c if c.isdigit() else " " for c in str(values[0])).split()), key=len)
    assert digits in str(result.to_pandas()["x"][0])
    assert digits in str(result.to_astropy().columns[0][0])


def test_an_empty_result_keeps_its_columns(matched):
    empty = matched.where("id < 0").execute()
    assert (len(empty), empty.schema) == (0, matched.execute().schema)
    assert list(empty.to_pandas().columns) == empty.to_polars().columns == empty.column_names
    assert empty.to_astropy()["mag"].unit == u.mag
    assert "0 rows x 6 columns" in repr(empty)


def test_columns_heads_and_batches(result):
    assert result["SOURCE"].to_pylist() == IDS
    assert result.head(2).to_pylist() == result.to_pylist()[:2]
    assert [batch["id"].to_pylist() for batch in result.batches(1)] == [[0], [1], [2]]
    with pytest.raises(ValidationError, match="Did you mean 'source'"):
        result["sorce"]
    with pytest.raises(ValidationError, match="at least 1"):
        result.batches(0)


def test_printing(result, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "48")
    result.show(2)
    assert capsys.readouterr().out.splitlines() == [
        "id               source  good  band   mag",
        "--  -------------------  ----  ----  ----",
        " 0  4611686018427387905  True  g     16.5",
        " 1                 null  null  null  null",
        "[3 rows x 6 columns, the first 2 shown; no room for lc]",
    ]


def test_a_value_cannot_command_the_terminal(db):
    text = repr(db.open(pa.table({"a\x1b[2J": ["\x1b]0;title\x07\nmore"]})).execute())
    assert all(line.isprintable() for line in text.split("\n"))
    assert len(text.split("\n")) == 4


def test_ordered_rows_are_saved_by_the_workers_and_read_back_in_order(db, tmp_path):
    db.register_catalog("five", db.open(points(np.arange(5.0), np.zeros(5)), ra="ra", dec="dec"))
    db.register_function("noise", lambda ids: np.random.default_rng().random(len(ids)), schema="float64")
    path = tmp_path / "noisy"
    result = db.sql("SELECT id, noise(id) AS x FROM five ORDER BY x DESC", output=path)
    assert "saved at" in repr(result)
    assert result.to_pylist() == sorted(db.open(path).select("id, x").to_pylist(), key=lambda row: -row["x"])
    result = db.sql(f'SELECT id, -id AS x FROM "{path}" WHERE id > 1 ORDER BY id DESC', output=path, overwrite=True)
    assert "saved at" in repr(result) and result["id"].to_pylist() == [4, 3, 2]
    hidden = f'SELECT MAX(id) AS id, 1 AS one, ra, dec FROM "{path}" GROUP BY x, ra, dec ORDER BY one, x'
    result = db.sql(hidden, output=path, overwrite=True)
    assert "saved at" in repr(result) and result["id"].to_pylist() == [4, 3, 2]
    assert db.open(path).columns == result.column_names == ["id", "one", "ra", "dec"]


def test_saved_rows_that_tie_keep_the_order_that_they_have_unsaved(db, tmp_path):
    db.register_catalog("six", db.open(points(np.arange(6.0) * 50, np.zeros(6)), ra="ra", dec="dec"))
    db.register_function("odd", lambda ids: ids % 2, schema="int64")
    query = "SELECT odd(id) AS odd, id, 360 - ra AS ra FROM six ORDER BY odd"
    assert db.sql(query, output=tmp_path / "mirrored").to_pylist() == db.sql(query).to_pylist()


def test_rows_in_the_order_of_a_hidden_user_function_are_saved_by_the_workers(db, tmp_path, monkeypatch):
    db.register_catalog("five", db.open(points(np.arange(5.0), np.zeros(5)), ra="ra", dec="dec"))
    db.register_function("mixed", lambda ids: ids * 2 % 5, schema="int64")
    with monkeypatch.context() as patch:
        patch.delattr(Query, "pieces")  # by which all rows reach the client
        result = db.sql("SELECT id FROM five ORDER BY mixed(id) LIMIT 4", output=tmp_path / "new/mixed")
    assert result.to_pylist() == [{"id": id} for id in (0, 3, 1, 4)]
    assert oracle.rows_of(db.open(tmp_path / "new/mixed").sort("id")) == [(id, id, 0) for id in (0, 1, 3, 4)]
    del result
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
