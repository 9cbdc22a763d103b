"""An append copies the row groups that get no new row, and the file is as sound as one that pyarrow wrote whole."""

import duckdb
import lsdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upath import UPath

from acid.errors import AcidError
from acid.io.parquet import encoding
from acid.io.parquet.footers import span_of
from acid.io.parquet.leaf import LeafFile
from acid.write import saving
from tests import skies
from tests.saved import assert_margin_is_whole, checked_rows, index_of


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(encoding, "_GROUP_ROWS", 40)
    monkeypatch.setattr(encoding, "_PAGE_ROWS", 16)


def field(rows, first_id=0):
    """Rows of many types in sky order, close enough for the margins to have some."""
    rng = np.random.default_rng(rows)
    ra, dec = rng.uniform([45.001, 19.99], [45.03, 20.02], (rows, 2)).T
    order, ids = np.argsort(index_of({"ra": ra, "dec": dec})), np.arange(rows) + first_id
    return skies.points(
        ra[order],
        dec[order],
        flux=pa.array(rng.normal(size=rows), mask=ids % 3 == 0),
        unknown=np.full(rows, np.nan),  # which has no column index
        band=pa.array(["g", "r"]).take(ids % 2),
        name=ids.astype(str),
        curve=pa.array([[{"mjd": float(id)}] * (id % 3) for id in ids]),
    ).set_column(0, "id", pa.array(ids))


def group_bytes(table):
    """Return the pages of each row group of a table's files."""
    found = []
    for file in table.rglob("Npix=*"):
        about, data = pq.read_metadata(file), file.read_bytes()
        for group in map(about.row_group, range(about.num_row_groups)):
            found.append(b"".join(data[slice(*span_of(group.column(at)))] for at in range(group.num_columns)))
    return found


@pytest.mark.parametrize("groups", [1, 14, 15, 130])  # the length of a list of 15 or more is stored apart
def test_a_spliced_file_is_byte_for_byte_what_pyarrow_writes(tmp_path, groups):
    rows = field(40 * (groups + 2)).drop_columns("band").append_column("flag", pa.array([7] * 40 * (groups + 2)))
    encoding.write_parquet([rows], str(tmp_path / "stored"), is_sorted=True)
    encoding.write_parquet([rows[40 : 40 * (groups + 2)]], str(tmp_path / "whole"), is_sorted=True)
    stored = encoding.reusable_groups(LeafFile(UPath(tmp_path), "stored"), rows.schema)
    runs = [rows[40:80], *(stored[number + 2] for number in range(groups))]
    encoding.write_parquet(runs, str(tmp_path / "spliced"), is_sorted=True)
    assert (tmp_path / "spliced").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"write_page_index": False}, pa.duration("s")),
        ({"write_page_index": True, "bloom_filter_options": {"id": True}}, pa.duration("s")),
        ({"write_page_index": True}, pa.duration("ms")),  # which Parquet stores alike
    ],
)
def test_groups_that_would_lose_or_change_something_are_not_copied(tmp_path, options, dtype):
    rows = pa.table({"id": [1, 2], "exposure": pa.array([3, 4], pa.duration("s"))})
    pq.write_table(rows, tmp_path / "file", **options)
    assert not encoding.reusable_groups(
        LeafFile(UPath(tmp_path), "file"), rows.schema.set(1, pa.field("exposure", dtype))
    )


@pytest.mark.parametrize("file_rows", [1000, 400], ids=["grown", "split"])
def test_only_the_groups_with_new_rows_are_encoded_again(db, tmp_path, monkeypatch, file_rows):
    out, old = tmp_path / "out", field(400)
    monkeypatch.setattr(saving, "_FILE_ROWS", 1000)
    db.open(old, ra="ra", dec="dec").save(out)
    monkeypatch.setattr(saving, "_FILE_ROWS", file_rows)
    # They fall on the first and last rows of the catalog, and on either side of the end of a group.
    new = old.take([0, 79, 80, 399]).set_column(0, "id", pa.array(np.arange(4) + 1000))
    encoded, encode = [], encoding._encode
    monkeypatch.setattr(encoding, "_encode", lambda rows, *args: encoded.append(rows) or encode(rows, *args))
    before = group_bytes(out / "out")
    catalog = db.open(new, ra="ra", dec="dec").save(out, append=True)
    copied = len(set(before) & set(group_bytes(out / "out")))
    assert len(before) == 10 and (copied == 6 if file_rows == 1000 else 0 < copied <= 6)
    assert file_rows == 400 or sum(map(len, encoded)) == 4 * 41

    both, files = pa.concat_tables([old, new]).drop_columns("unknown"), f"{out}/out/dataset/*/*/*.parquet"
    assert checked_rows(out).drop_columns("unknown").sort_by("id").to_pydict() == both.to_pydict()
    assert_margin_is_whole(out / "out", out / "out_margin_10arcs", 10)
    wanted = both.filter(pa.compute.field("id").isin([5, 150, 390, 1001])).select(["id", "flux", "name"]).to_pylist()
    query = "id IN (5, 150, 390, 1001)"
    assert catalog.where(query).select("id, flux, name").sort("id").to_pylist() == wanted
    assert duckdb.sql(f"SELECT id, flux, name FROM '{files}' WHERE {query} ORDER BY id").pl().to_dicts() == wanted
    assert polars.read_parquet(files)["id"].sort().to_list() == both["id"].to_pylist()
    assert sorted(lsdb.open_catalog(out).compute()["id"]) == both["id"].to_pylist()


def test_damage_in_a_copied_group_still_shows(db, tmp_path):
    out, old = tmp_path / "out", field(400)
    db.open(old, ra="ra", dec="dec").save(out)
    [file] = (out / "out").rglob("Npix=*")
    data = bytearray(file.read_bytes())
    data[span_of(pq.read_metadata(file).row_group(5).column(2))[1] - 1] ^= 1
    file.write_bytes(data)
    with pytest.raises(AcidError, match="Npix="):
        db.open(old[:1], ra="ra", dec="dec").save(out, append=True).to_arrow()
