"""An append gives the catalog that one save of all the rows would, and writes only what the new rows change."""

import shutil
import tarfile
from pathlib import Path

import astropy.units as u
import hats
import lsdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from acid.errors import OutputError, ValidationError
from acid.write import saving
from acid.write.commit import LocalSink
from acid.write.journal import Journal
from tests import skies
from tests.catalog.test_stored_formats import ROWS as RELEASED_ROWS
from tests.layouts import as_collection
from tests.saved import assert_index_is_exact, assert_margin_is_whole, awkward_sky, checked_rows, leaves

ROWS = awkward_sky(7, count=12)
OLD, NEW = ROWS[:100], ROWS[100:]


@pytest.fixture
def sky(db):
    return lambda rows: db.open(rows, ra="ra", dec="dec")


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(saving, "_FILE_ROWS", 25)


def inodes(path):
    return {file.relative_to(path): file.stat().st_ino for file in path.rglob("Npix=*")}


def test_batches_in_any_order_split_pixels_and_keep_every_table_right(db, sky, tmp_path, small_files):
    out, shuffled = tmp_path / "out", np.random.default_rng(0).permutation(len(ROWS))
    # The repeated positions are later detections, which must join the earlier ones in every margin.
    again = ROWS[:96:3].set_column(0, "id", pa.array(np.arange(32) + 1000))
    sofar = ROWS[:0]
    for batch in (ROWS.take(shuffled[:30]), ROWS.take(shuffled[30:]), again, ROWS[:0]):
        sofar = pa.concat_tables([sofar, batch])
        catalog = sky(batch).save(out, append=True, index="id")
        assert checked_rows(out).sort_by("id") == sofar.sort_by("id")
        assert_margin_is_whole(out / "out", out / "out_margin_10arcs", 10)
        assert_index_is_exact(out, "id")
    assert max(map(len, leaves(out / "out").values())) <= 2 * 25
    pairs = catalog.crossmatch(catalog, radius=9 * u.arcsec, maxmatch=-1)
    assert "from the cache out_margin_10arcs" in pairs.explain()
    assert pairs.count() == len(skies.brute_force(sofar, sofar, 9))


def test_only_the_files_round_the_new_rows_are_written(sky, tmp_path, small_files):
    out = tmp_path / "out"
    sky(ROWS).save(out, index="id")
    (out / "notes.txt").write_text("mine")
    before, index = inodes(out), (out / "out_index_id/dataset/index/part.0.parquet").stat().st_ino
    sky(ROWS[-1:].set_column(0, "id", pa.array([-1]))).save(out, append=True)
    written = [path.parts[0] for path, inode in inodes(out).items() if before.get(path) != inode]
    assert written.count("out") == 1 and len(written) <= 3 and len(before) > 20
    assert (out / "out_index_id/dataset/index/part.0.parquet").stat().st_ino == index
    assert (out / "notes.txt").read_text() == "mine"
    assert lsdb.open_catalog(out).id_search({"id": [-1, 5]}).compute()["id"].sort_values().tolist() == [-1, 5]


def test_pixels_that_still_fit_a_file_keep_their_bounds_and_their_index_entries(sky, tmp_path, monkeypatch):
    out, rows = tmp_path / "out", ROWS.append_column("name", pa.array(np.arange(len(ROWS)).astype(str)))
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_FILE_ROWS", 8)
        sky(rows).save(out, index="name")
    first = out / "out_index_name/dataset/index/part.0.parquet"
    before = leaves(out / "out").keys(), first.stat().st_ino
    names = pa.array([[name.as_py(), None, "new"][at % 3] for at, name in enumerate(rows["name"])])
    sky(rows.drop_columns("name").append_column("name", names)).save(out, append=True)
    assert (leaves(out / "out").keys(), first.stat().st_ino) == before
    assert_index_is_exact(out, "name")


def test_the_catalog_keeps_its_margins_and_gains_only_those_asked_for(db, sky, tmp_path):
    out = tmp_path / "out"
    sky(OLD).save(out, margin=None)
    sky(NEW[:10]).save(out, append=True)
    assert not hats.read_hats(out).all_margins
    db.session.build_margin(out, 3)
    sky(NEW[10:]).save(out, append=True, margin=2 * u.deg, index="id")
    assert hats.read_hats(out).all_margins == ["out_margin_3arcs", "out_margin_7200arcs"]
    for radius in (3, 7200):
        assert_margin_is_whole(out / "out", out / f"out_margin_{radius}arcs", radius)
    assert_index_is_exact(out, "id")


def test_a_stale_margin_and_index_are_built_again(sky, tmp_path):
    out, other = tmp_path / "out", tmp_path / "other/out"
    sky(OLD).save(out, index="id")
    sky(OLD[:20]).save(other, index="id")
    for table in ("out_margin_10arcs", "out_index_id"):
        shutil.rmtree(out / table)
        shutil.copytree(other / table, out / table)
    sky(NEW).save(out, append=True)
    assert_margin_is_whole(out / "out", out / "out_margin_10arcs", 10)
    assert_index_is_exact(out, "id")


def test_what_the_release_stored_can_be_appended_to(sky, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "catalog/stored/saved_by_0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    out, new = tmp_path / "stars", RELEASED_ROWS[:3].set_column(0, "id", pa.array([40, 41, 42]))
    sky(new).save(out, append=True)
    rows = checked_rows(out).sort_by("id").drop_columns(["ra", "dec"])
    assert rows == pa.concat_tables([RELEASED_ROWS, new]).drop_columns(["ra", "dec"])
    for radius in (10, 30):
        assert_margin_is_whole(out / "stars", out / f"stars_margin_{radius}arcs", radius)


def test_columns_go_by_name_and_no_value_changes(db, sky, tmp_path):
    out = tmp_path / "out"
    with_unit = OLD.cast(OLD.schema.set(3, pa.field("mag", pa.float64(), metadata={"unit": "mag"})))
    sky(with_unit).select("CAST(id AS INT) AS id, ra, dec, mag").save(out)
    before, new = inodes(out), sky(NEW)
    for query, error, reason in (
        (new.select("*, 1 AS extra"), ValidationError, "no column extra"),
        (new.select("id, ra, dec"), ValidationError, "lack mag"),
        (new.select("id, ra, dec, 'x' AS mag"), ValidationError, "mag"),
        (
            sky(NEW.cast(NEW.schema.set(3, pa.field("mag", pa.float64(), metadata={"unit": "Jy"})))),
            ValidationError,
            "Jy",
        ),
        (new.with_position(ra="mag", dec="dec"), ValidationError, "tiled by"),
        (new.select("id + 5000000000 AS id, ra, dec, mag"), OutputError, "stores 'id' as int32"),
    ):
        with pytest.raises(error, match=reason):
            query.save(out, append=True)
    with pytest.raises(ValidationError, match="both"):
        new.save(out, append=True, overwrite=True)
    with pytest.raises(OutputError, match="single table"):
        new.save(skies.write_catalog(tmp_path / "plain", OLD), append=True)
    assert inodes(out) == before
    new.select("mag AS MAG, id").execute().save(out, append=True)
    assert checked_rows(out).sort_by("id").to_pydict() == ROWS.to_pydict()


def test_categories_can_outgrow_the_codes_that_pandas_gave_them(db, sky, tmp_path):
    out, names = tmp_path / "out", pa.array(np.arange(len(ROWS)).astype(str))
    nights = [
        rows.append_column("name", names.take(rows["id"]).cast(pa.dictionary(pa.int8(), pa.string())))
        for rows in (OLD, NEW)
    ]
    for number, night in enumerate(nights):
        pq.write_table(night, tmp_path / f"{number}.parquet")
    as_collection(skies.write_catalog(narrow := tmp_path / "narrow", nights[0]))
    with pytest.raises(OutputError, match="categorical column 'name'"):
        sky(nights[1]).save(narrow, append=True)
    db.open(narrow).save(out)
    for catalog in (sky(nights[1]).save(out, append=True), sky(tmp_path / "*.parquet").save(tmp_path / "both")):
        assert len(names) > 128 and catalog.sort("id").to_arrow()["name"].to_pylist() == names.to_pylist()


def test_a_catalog_can_be_appended_to_from_itself(db, sky, tmp_path):
    sky(OLD).save(tmp_path / "out").where("id < 5").select("id + 500 AS id, mag").save(tmp_path / "out", append=True)
    assert sorted(checked_rows(tmp_path / "out")["id"].to_pylist()) == [*range(100), *range(500, 505)]


def stopped(query, path, monkeypatch, owner, method, calls):
    """Interrupt an append just after the last of so many calls."""
    real, made = getattr(owner, method), []

    def stopping(*args):
        made.append(real(*args))
        if len(made) == calls:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, method, stopping)
        query.save(path, append=True)


@pytest.mark.parametrize("step", [(Journal, "record", 2), (LocalSink, "place", 1), (LocalSink, "commit", 1)])
def test_a_retry_doubles_no_row(sky, tmp_path, monkeypatch, step):
    out = tmp_path / "out"
    sky(OLD).save(out)
    stopped(sky(NEW), out, monkeypatch, *step)
    assert checked_rows(out).sort_by("id") == (ROWS if step[1] == "commit" else OLD)
    sky(NEW).save(out, append=True)
    assert checked_rows(out).sort_by("id") == ROWS and not (tmp_path / ".out.saving").exists()


def test_a_retry_is_known_after_other_appends_and_a_repeat_on_purpose_is_not_one(sky, tmp_path, monkeypatch):
    out = tmp_path / "out"
    stopped(sky(OLD), out, monkeypatch, LocalSink, "commit", 1)
    assert sky(NEW).save(out, append=True).count() == sky(OLD).save(out, append=True).count() == len(ROWS)
    stopped(sky(NEW), out, monkeypatch, Journal, "record", 1)
    assert sky(NEW).save(out, append=True).count() == len(ROWS) + len(NEW)


def test_other_writers_are_refused_meanwhile(db, sky, tmp_path):
    out = tmp_path / "out"
    sky(OLD).save(out)
    with LocalSink(out).held():
        for write in (lambda: sky(NEW).save(out, append=True), lambda: db.session.build_index(out, "id")):
            with pytest.raises(OutputError, match="Another save"):
                write()
    assert sorted(file.name for file in out.iterdir()) == ["collection.properties", "out", "out_margin_10arcs"]


@pytest.mark.parametrize("exists", [True, False])
def test_rows_that_a_writer_without_the_lock_saved_meanwhile_are_not_lost(sky, tmp_path, monkeypatch, exists):
    out, place = tmp_path / "out", LocalSink.place
    sky(OLD[:2]).save(tmp_path / "theirs/out", margin=None)
    if exists:
        sky(OLD[:1]).save(out, margin=None)

    def intruded(*args):
        place(*args)
        shutil.rmtree(out, ignore_errors=True)
        (tmp_path / "theirs/out").rename(out)

    monkeypatch.setattr(LocalSink, "place", intruded)
    with pytest.raises(OutputError, match="Another save changed" if exists else "already"):
        sky(NEW[:1]).save(out, append=True, margin=None)
    assert checked_rows(out).sort_by("id") == OLD[:2]
