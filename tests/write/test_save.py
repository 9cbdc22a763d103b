import errno
import json
import os
import queue
import resource
import sys
import threading

import astropy.units as u
import duckdb
import hats
import lsdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from acid.errors import ExecutionError, OutputError, ValidationError
from acid.write import disk
from acid.write.commit import LocalSink
from acid.write.journal import Part
from acid.write.leaves import Layout, write_partition
from tests import skies
from tests.saved import assert_margin_is_whole, awkward_sky, checked_rows, index_of, leaves

ROWS = awkward_sky(1)
BRIGHT = ROWS.filter(np.asarray(ROWS["mag"]) < 15)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return skies.write_catalog(tmp_path_factory.mktemp("sources") / "sky", ROWS, per_file=60)


@pytest.fixture
def sky(db, source):
    return db.open(source)


def rows_at(path):
    return checked_rows(path).sort_by("id")


@pytest.mark.parametrize("partition_bytes", [3000, 100_000, 1 << 28])
def test_a_saved_catalog_is_true_hats_with_a_whole_margin(db, sky, tmp_path, partition_bytes):
    skies.shrink(db, partition_bytes)
    saved = sky.save(tmp_path / "copy")
    assert rows_at(tmp_path / "copy") == saved.sort("id").to_arrow() == ROWS
    assert_margin_is_whole(tmp_path / "copy/copy", tmp_path / "copy/copy_margin_10arcs", 10)
    assert "from the cache copy_margin_10arcs" in sky.crossmatch(saved, radius=10 * u.arcsec).explain()
    assert os.listdir(tmp_path) == ["copy"]


def test_it_is_registered(db, sky, tmp_path):
    sky.where("mag < 15").save(tmp_path / "bright")
    sky.save(tmp_path / "other", name="everything", margin=None)
    assert db.sql("SELECT COUNT(*) AS n FROM bright").to_pylist() == [{"n": len(BRIGHT)}]
    assert db.open("everything").count() == len(ROWS)
    assert hats.read_hats(tmp_path / "other").all_margins is None


@pytest.mark.parametrize("columns", ["id, mag", 'id, ra AS "R.A.", dec AS "Dec (deg)"', "id, ra + 0 AS ra"])
def test_lsdb_matches_it_after_the_coordinates_are_dropped_or_renamed(db, sky, tmp_path, columns):
    skies.shrink(db, 20_000)
    north = ROWS.filter(np.asarray(ROWS["dec"]) > 0)  # so that some partners lie across the footprint's edge
    probes = awkward_sky(2, count=8)
    db.open(probes, ra="ra", dec="dec").select("id AS probe").save(tmp_path / "probes")
    sky.where("dec > 0").select(columns).save(tmp_path / "north")
    left, right = lsdb.open_catalog(tmp_path / "probes"), lsdb.open_catalog(tmp_path / "north")
    pairs = left.crossmatch(right, radius_arcsec=9, suffixes=("", "_b"), suffix_method="all_columns")
    found = pairs.compute(progress_bar=False)
    expected = [pair[:2] for pair in skies.brute_force(probes, north, 9, 1)]
    assert sorted(zip(found["probe"], found["id_b"], strict=True)) == expected


def flipped(table):
    return table.set_column(2, "dec", pa.array(-table["dec"].to_numpy()))


def test_rows_that_have_left_their_tiles(db, source, sky, tmp_path):
    skies.shrink(db, 6000, task_bytes=1 << 20)
    by_mag = ROWS.sort_by("mag")
    cases = {
        "sorted": (sky.sort("mag"), ROWS),
        "best": (sky.sort("mag").limit(100), by_mag[:100].sort_by("id")),
        "listed": (db.open(by_mag, ra="ra", dec="dec"), ROWS),
        "moved": (sky.map_partitions(flipped, schema=ROWS.schema), flipped(ROWS)),
        "first": (sky.limit(70, offset=5), sky.limit(70, offset=5).to_arrow().sort_by("id")),
    }
    for name, (query, expected) in cases.items():
        query.save(tmp_path / name)
        assert rows_at(tmp_path / name) == expected
    assert_margin_is_whole(tmp_path / "listed/listed", tmp_path / "listed/listed_margin_10arcs", 10)
    db.register_catalog("windowed", source)
    db.sql("SELECT id, COUNT(*) OVER (PARTITION BY id % 20) AS n FROM windowed", output=tmp_path / "window")
    assert rows_at(tmp_path / "window").select(["id", "ra", "dec"]) == ROWS.drop_columns("mag")


def test_matches_and_light_curves(db, sky, tmp_path):
    skies.shrink(db, 30_000)
    query = sky.crossmatch(sky, radius=3 * u.arcsec, maxmatch=-1, nested=True, dist_col="d", suffix="_b")
    saved = query.save(tmp_path / "nested")
    assert saved.sort("id").to_arrow() == rows_at(tmp_path / "nested") == query.sort("id").to_arrow()
    assert saved.schema.field("d").metadata == {b"unit": b"arcsec"}


def test_rows_that_were_stored_in_the_wrong_pixel_move_to_the_right_one(db, tmp_path):
    path = skies.write_catalog(tmp_path / "in", ROWS, order=0, indexed=False)
    one, other = sorted(path.glob("dataset/*/*/*.parquet"))[:2]
    rows, others = pq.ParquetFile(one).read(), pq.ParquetFile(other).read()
    pq.write_table(rows[3:], one)
    pq.write_table(pa.concat_tables([others, rows[:3]]), other)
    skies.shrink(db, 20_000).open(path).save(tmp_path / "out")
    assert rows_at(tmp_path / "out") == ROWS
    assert_margin_is_whole(tmp_path / "out/out", tmp_path / "out/out_margin_10arcs", 10)


def test_slivers_are_merged_and_giants_split(db, tmp_path):
    rng = np.random.default_rng(3)
    rows = skies.points(rng.uniform(40, 50, 6000), rng.uniform(20, 30, 6000))
    skies.shrink(db, 1 << 20).open(skies.write_catalog(tmp_path / "fine", rows, order=6)).save(tmp_path / "merged")
    assert len(leaves(tmp_path / "fine")) > 100 and len(leaves(tmp_path / "merged/merged")) < 10
    skies.shrink(db, 32_000).open(skies.write_catalog(tmp_path / "coarse", rows)).save(tmp_path / "split")
    assert max(map(len, leaves(tmp_path / "split/split").values())) <= 1000
    assert rows_at(tmp_path / "merged") == rows_at(tmp_path / "split") == rows


def test_a_crowd_at_one_position_stays_in_one_file(db, tmp_path):
    rows = skies.points(np.full(500, 45.0), np.zeros(500))
    skies.shrink(db, 3000).open(rows, ra="ra", dec="dec").save(tmp_path / "crowd")
    assert rows_at(tmp_path / "crowd") == rows


def test_no_rows(db, sky, tmp_path):
    saved = sky.where("mag > 99").save(tmp_path / "none")
    assert saved.count() == sky.crossmatch(saved, radius=1 * u.arcsec).count() == 0
    assert rows_at(tmp_path / "none").schema == saved.schema == ROWS.schema
    assert len(lsdb.open_catalog(tmp_path / "none")) == 0


def test_types_and_units_survive_and_other_readers_agree(db, tmp_path):
    columns = {
        "big": pa.array([2**62 + 1, None, 2**62 + 3] * 20),
        "flags": pa.array([2**64 - 1, 0, 1] * 20, pa.uint64()),
        "small": pa.array(range(60), pa.int8()),
        "text": pa.array(["007", None, "é"] * 20),
        "band": pa.array(["g", "r", "g"] * 20).dictionary_encode(),
        "good": pa.array([True, None, False] * 20),
        "lc": pa.array([{"mag": [1.5, None], "band": ["g", "r"]}, None, {"mag": [], "band": []}] * 20),
        "lc.mag": pa.array(range(60)),
    }
    rows = skies.points(np.linspace(1, 2, 60, dtype="f4"), np.ones(60, "f4"), **columns)
    rows = rows.cast(rows.schema.set(1, rows.field("ra").with_metadata({"unit": "deg", "description": "East"})))
    saved = db.open(rows, ra="ra", dec="dec").save(tmp_path / "a name, with spaces")
    assert saved.schema == rows.schema and saved.schema.field("ra").metadata == rows.field("ra").metadata
    assert saved.sort("id").to_pylist() == rows.to_pylist()
    assert len(checked_rows(tmp_path / "a name, with spaces")) == 60
    (file,) = tmp_path.glob("*/*spaces/dataset/*/*/*.parquet")
    expected = pq.ParquetFile(file).read().to_pylist()
    assert pl.read_parquet(file).to_dicts() == expected
    assert duckdb.read_parquet(str(file), hive_partitioning=False).to_arrow_table().to_pylist() == expected
    group = pq.read_metadata(file).row_group(0)
    assert group.sorting_columns == (pq.SortingColumn(0),) and group.column(0).has_offset_index


@pytest.mark.parametrize("name", ["Rektaszension ä δ", "a\\b", "x\nhats_nrows=1", " lead=:#"])
def test_any_name_of_a_coordinate_stays_text(db, tmp_path, name):
    db.open(ROWS[:5].rename_columns({"ra": name}), ra=name, dec="dec").save(tmp_path / "out")
    assert checked_rows(tmp_path / "out").column_names == ["id", name, "dec", "mag"]


def test_a_cone_is_saved_and_then_no_longer_applies(db, sky, tmp_path):
    with db.in_cone((45, 0), radius=1 * u.arcmin):
        saved = sky.save(tmp_path / "cone")
    assert saved.count() == (skies.distances([45], [0], ROWS["ra"], ROWS["dec"]) <= 60).sum()


def test_what_hats_cannot_hold_is_refused(db, sky, tmp_path):
    lost = db.open(skies.points([1.0, 2.0], [3.0, None]), ra="ra", dec="dec")
    for query in (sky.group_by("id").count(), sky.group_by("id").count().execute(), lost):
        with pytest.raises(OutputError, match=r"(?s)position.*export\(\)"):
            query.save(tmp_path / "out")
    with pytest.raises(OutputError, match=r"export\(\)"):
        sky.save(tmp_path / "out.parquet")
    with pytest.raises(OutputError, match="Norder"):
        sky.select("id AS Norder").save(tmp_path / "out")
    for options in ({"margin": 10}, {"margin": 0 * u.deg}, {"margin": 50 * u.deg}, {"name": ""}):
        with pytest.raises(ValidationError):
            sky.save(tmp_path / "out", **options)
    assert not os.listdir(tmp_path)


def test_only_a_catalog_is_overwritten_and_only_when_asked(sky, tmp_path):
    (tmp_path / "empty").mkdir()
    sky.save(tmp_path / "empty")
    with pytest.raises(OutputError, match="overwrite=True"):
        sky.save(tmp_path / "empty")
    with pytest.raises(OutputError, match="part of a collection"):
        sky.save(tmp_path / "empty/empty", overwrite=True)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/properties").write_text("of=matter")
    for path in (tmp_path / "thesis", tmp_path / "thesis/properties", tmp_path):
        with pytest.raises(OutputError, match="never replaced"):
            sky.save(path, overwrite=True)
    assert (tmp_path / "thesis/properties").read_text() == "of=matter"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_overwriting_its_own_input(db, tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(disk, "exchange", lambda *_: False)
    path = skies.write_catalog(tmp_path / "own", ROWS, margins=[5])
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(ExecutionError, match="overflow"):
        db.open(path).select("id * 9223372036854775807 AS id").save(path, overwrite=True)
    assert len(leaves(path)) == 12 and db.open(path).sort("id").to_arrow() == ROWS
    path.chmod(0o700)
    db.open(path).where("id = 7").save(tmp_path / "link", overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o700
    assert len(leaves(path / "own")) == 1 and rows_at(path) == db.open(path).to_arrow() == ROWS[7:8]
    assert sorted(os.listdir(tmp_path)) == ["link", "own", "own_margin_5"]


def test_a_catalog_is_on_disk_before_it_replaces_another_and_named_there_before_that_goes(sky, tmp_path, monkeypatch):
    out, flushed = tmp_path / "out", []
    sky.save(out)
    old = out.stat().st_ino

    def noting(file):
        flushed.append((os.fstat(file).st_ino, out.stat().st_ino != old, any(tmp_path.glob(".out.saving/*/out"))))

    monkeypatch.setattr(os, "fsync", noting)
    sky.save(out, overwrite=True)
    assert {(path.stat().st_ino, False, True) for path in [out, *out.rglob("*")]} <= set(flushed)
    assert flushed[-1][:2] == (tmp_path.stat().st_ino, True) and (flushed[-1][2] or sys.platform != "linux")


def test_the_journal_names_a_file_only_once_it_and_those_before_are_on_disk(tmp_path, monkeypatch):
    stage, flushed, slow_disk = LocalSink(tmp_path / "out"), queue.SimpleQueue(), threading.Event()
    monkeypatch.setattr(disk, "flush", lambda path: slow_disk.wait(20) if path.name == "a" else flushed.put(path))
    journal = stage.directory / "journal"
    with pytest.raises(KeyboardInterrupt), stage.held():
        stage.journal.begin("job")
        for name in "ab":
            stage.journal.record([Part("spool", name, 0, 0, [])])
        assert flushed.get(timeout=20).name == "b" and journal.read_text() == '"job"\n'
        slow_disk.set()
        raise KeyboardInterrupt
    assert [json.loads(line)[0][1] for line in journal.read_text().splitlines()[1:]] == ["a", "b"]


def test_a_write_that_the_disk_loses_later_fails_the_save(sky, tmp_path, monkeypatch):
    def failing_once(_):
        if faults:
            raise faults.pop()

    sky.save(tmp_path / "out")
    faults = [OSError(errno.EIO, "Input/output error")]
    monkeypatch.setattr(os, "fsync", failing_once)
    with pytest.raises(OutputError, match="Input/output error"):
        sky.where("mag < 15").save(tmp_path / "out", overwrite=True)
    assert rows_at(tmp_path / "out") == ROWS


def test_a_catalog_that_a_kill_left_aside_is_put_back(sky, tmp_path):
    sky.save(tmp_path / "out")
    (tmp_path / ".out.saving").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.saving/old")
    with pytest.raises(OutputError, match="already"):
        sky.where("mag < 15").save(tmp_path / "out")
    assert rows_at(tmp_path / "out") == ROWS


def test_two_saves_cannot_share_a_path(sky, tmp_path):
    with LocalSink(tmp_path / "out").held(), pytest.raises(OutputError, match="Another save"):
        sky.save(tmp_path / "out")


def test_a_failed_write_is_an_output_error_that_leaves_the_old_catalog(sky, tmp_path):
    sky.save(tmp_path / "out")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OutputError, match="Cannot write"):
            sky.where("mag < 15").save(tmp_path / "out", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert rows_at(tmp_path / "out") == ROWS and os.listdir(tmp_path) == ["out"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_arrow_reports_a_full_disk_in_a_way_that_is_recognised():
    with (
        pytest.raises(OutputError, match="disk is full"),
        disk.writing("there"),
        pa.OSFile("/dev/full", "w") as file,
    ):
        pq.write_table(ROWS, file)


def test_a_result_saves_the_rows_that_it_holds(db, tmp_path):
    path = skies.write_catalog(tmp_path / "in", ROWS)
    whole, bare = (db.open(path).where("mag < 15").select(names).execute() for names in ("*", "id, mag"))
    assert bare.save(tmp_path / "bare").columns == ["id", "mag", "ra", "dec"]
    assert rows_at(tmp_path / "bare").select(ROWS.column_names) == BRIGHT
    assert bare.head(3).save(tmp_path / "head").select("id, mag").sort("id").to_arrow() == bare.to_arrow()[:3].sort_by(
        "id"
    )
    db.open(path).select("id, ra, dec, mag - 1 AS mag").save(path, overwrite=True)
    whole.save(tmp_path / "whole")
    assert rows_at(tmp_path / "whole") == BRIGHT
    with pytest.raises(OutputError, match="other rows"):
        bare.save(tmp_path / "stale")


def test_sql_output(db, source, tmp_path):
    db.register_catalog("sky", source)
    result = db.sql("SELECT id, mag FROM sky WHERE mag < 15", output=tmp_path / "bright")
    assert rows_at(tmp_path / "bright").select(ROWS.column_names) == BRIGHT
    assert (len(result), result.column_names, len(result.head(3))) == (len(BRIGHT), ["id", "mag"], 3)
    assert "saved at" in repr(result) and "saved at" in result._repr_html_()
    assert result.to_arrow().sort_by("id") == BRIGHT.select(["id", "mag"])
    assert result.save(tmp_path / "again").count() == len(BRIGHT)

    best = "SELECT id FROM sky ORDER BY mag LIMIT 9"
    with pytest.raises(OutputError, match="already"):
        db.sql(best, output=tmp_path / "bright")
    expected = ROWS.sort_by("mag")[:9]
    assert db.sql(best, output=tmp_path / "bright", overwrite=True).to_arrow() == expected.select(["id"])
    assert rows_at(tmp_path / "bright") == expected.drop_columns("mag").sort_by("id")

    counted = db.sql("SELECT COUNT(*) AS n FROM sky", output=tmp_path / "n.parquet")
    assert pq.read_table(tmp_path / "n.parquet").to_pylist() == counted.to_pylist() == [{"n": len(ROWS)}]


def test_export_methods(sky, tmp_path):
    assert pq.read_table(sky.export(tmp_path / "a.parquet")).sort_by("id") == ROWS
    assert pq.read_table(sky.execute().export(tmp_path / "b", format="parquet")).sort_by("id") == ROWS


@pytest.mark.parametrize(("count", "order", "kind"), [(50, 14, "spool"), (100, 14, "leaf"), (50, 10, "leaf")])
def test_a_thin_pixel_that_is_mostly_margin_waits_to_join_its_siblings(tmp_path, count, order, kind):
    rows = skies.points(np.full(count, 200.0), np.full(count, 33.0))
    layout = Layout(tmp_path, rows.schema.insert(0, pa.field("_healpix_29", pa.int64())), ("ra", "dec"), 13, 400, 10**9)
    size = 4 ** (29 - order)
    start = int(index_of(rows)[0]) // size * size
    assert write_partition(rows, layout, start, start + size)[0].kind == kind
