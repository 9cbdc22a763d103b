"""Index catalogs, and the other properties that LSDB goes by."""

import shutil

import hats
import lsdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hats.io.validation import is_valid_collection

from acid.errors import OutputError, ValidationError
from tests import skies
from tests.layouts import as_collection, as_directories
from tests.saved import assert_index_is_exact, awkward_sky

_SKY = awkward_sky(8, count=20)
ROWS = _SKY.append_column("name", pa.array([None if n % 7 == 0 else f"é{n % 50}" for n in range(len(_SKY))]))


def test_acid_and_lsdb_read_only_the_pixels_that_it_names(db, tmp_path):
    out = tmp_path / "out"
    source = skies.write_catalog(tmp_path / "sky", ROWS, per_file=40)
    skies.shrink(db, 1 << 14).open(source).save(out, index=["ID", "name"])
    assert is_valid_collection(out, strict=True) and hats.read_hats(out).default_index_field == "id"
    for column in ("id", "name"):
        assert_index_is_exact(out, column)
    files = [out / f"out_index_id/dataset/index/part.{n}.parquet" for n in range(len([*out.glob("*_id/*/index/*")]))]
    assert len(files) > 1 and [id for file in files for id in pq.read_table(file)["id"].to_pylist()] == [*range(260)]
    assert sorted(lsdb.open_catalog(out).id_search({"name": "é3"}).compute()["id"]) == [3, 53, 103, 153, 253]
    for file in (out / "out").rglob("Npix=*"):
        if 17 not in pq.ParquetFile(file).read()["id"].to_pylist():
            file.write_bytes(b"unreadable")
    assert db.open(out).where("id = 17").to_arrow() == ROWS[17:18]
    assert lsdb.open_catalog(out).id_search({"id": 17}).compute()["id"].tolist() == [17]


def test_one_is_built_for_a_stored_collection(db, tmp_path):
    out = as_collection(as_directories(skies.write_catalog(tmp_path / "sky", ROWS, order=0)))
    built = db.session.build_index(out, "name")
    assert hats.read_hats(out).all_indexes["name"] == built.name
    found = hats.read_hats(built).loc_partitions(["é3"])
    assert len(found) == len(lsdb.open_catalog(out).id_search({"name": "é3"}).get_healpix_pixels()) < 12
    assert sorted(db.open(out).where("name = 'é3'").to_arrow()["id"].to_pylist()) == [3, 53, 103, 153, 253]
    with pytest.raises(OutputError, match="already"):
        db.session.build_index(out, "name")
    assert db.session.build_index(out, "name", overwrite=True) == built


def test_one_of_another_version_is_passed_over(db, tmp_path):
    for name, rows in (("new/out", ROWS), ("old/out", ROWS[:1])):
        db.open(rows, ra="ra", dec="dec").save(tmp_path / name, index="id", margin=None)
    shutil.rmtree(index := tmp_path / "new/out/out_index_id")
    (tmp_path / "old/out/out_index_id").rename(index)
    assert db.open(tmp_path / "new/out").where("id = 200").count() == 1


def test_refusals(db, tmp_path):
    sky = db.open(ROWS, ra="ra", dec="dec").select('*, id AS "two words"')
    for index, reason in (("nmae", "name"), ("mag", "integers or text"), ("two words", "cannot list"), (True, "name")):
        with pytest.raises(ValidationError, match=reason):
            sky.save(tmp_path / "out", index=index)
    assert not list(tmp_path.iterdir())
    with pytest.raises(OutputError, match="single table"):
        db.session.build_index(skies.write_catalog(tmp_path / "sky", ROWS), "id")


def test_an_empty_catalog_has_all_its_metadata(db, tmp_path):
    catalog = db.open(ROWS, ra="ra", dec="dec").where("id < 0").save(out := tmp_path / "out", index="id")
    assert is_valid_collection(out, strict=True) and catalog.where("id = 3").count() == 0
    assert pyarrow.dataset.parquet_dataset(out / "out/dataset/_metadata").schema.names[1:] == ROWS.column_names


def test_the_type_and_default_columns_are_kept(db, tmp_path):
    source = skies.write_catalog(tmp_path / "sky", ROWS)
    about = hats.read_hats(source).catalog_info
    about.copy_and_update(catalog_type="source", default_columns=["id", "ra", "dec", "name"]).to_properties_file(source)
    for given, options in [
        (lsdb.open_catalog(source, columns="all"), {}),
        (source, {"overwrite": True}),
        (source, {"append": True}),
    ]:
        db.open(given).select("id, ra, dec, mag, mag * 2 AS twice").save(tmp_path / "out", **options)
        saved = lsdb.open_catalog(tmp_path / "out")
        assert saved.hc_structure.catalog_info.catalog_type == "source"
        assert np.array_equal(saved.columns, ["id", "ra", "dec", "twice"])
