"""The fluent verbs for groups, joins and lists, judged by DuckDB."""

import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import Table

import acid
from acid import agg
from tests import oracle, skies
from tests.oracle import FIRST_ID
from tests.spoiling import spoil_chunks


@pytest.fixture(params=[("whole", False), ("mixed", True)], ids=lambda way: way[0])
def sky(request, surveys):
    return surveys[request.param]


def check(catalog, sql, *, ordered=False):
    oracle.assert_same_rows(oracle.rows_of(catalog.execute()), oracle.expected(sql), ordered=ordered)


def test_every_aggregate(sky):
    groups = (
        sky.open("obj")
        .group_by("band", odd="kind % 2")
        .aggregate(
            agg.count(),
            *(make("flux") for make in (agg.count, agg.sum, agg.mean, agg.min, agg.max, agg.std, agg.var, agg.median)),
            "MAX(id) - MIN(id) AS span",
            low=agg.quantile("flux", 0.1),
            names=agg.count_distinct("name"),
            always=agg.all("kind > 0"),
            ever=agg.any("good"),
            ids=agg.list("id", order_by="id", descending=True),
        )
    )
    assert groups.columns[:6] == ["band", "odd", "count", "count_flux", "sum_flux", "mean_flux"]
    check(
        groups.where("count > 20"),
        """SELECT band, kind % 2, count(*), count(f), sum(f), avg(f), min(f), max(f), stddev(f), variance(f), median(f),
        max(id) - min(id), quantile_cont(f, 0.1), count(DISTINCT name), bool_and(kind > 0), bool_or(good),
        list(id ORDER BY id DESC) FROM (SELECT *, known(flux) AS f FROM obj) GROUP BY 1, 2 HAVING count(*) > 20""",
    )


@pytest.mark.parametrize(
    ("name", "args", "theirs"),
    [
        ("count", (), "count(*)"),
        ("sum", ("kind",), "sum(kind)"),
        ("mean", ("mjd",), "avg(mjd)"),
        ("min", ("obj_id",), "min(obj_id)"),
        ("max", ("id",), "max(id)"),
        ("std", ("mjd",), "stddev(mjd)"),
        ("var", ("mjd",), "variance(mjd)"),
        ("all", ("id > 0",), "bool_and(id > 0)"),
        ("any", ("id = 0",), "bool_or(id = 0)"),
        ("median", ("mjd",), "median(mjd)"),
        ("quantile", ("mjd", 0.9), "quantile_cont(mjd, 0.9)"),
        ("count_distinct", ("obj_id",), "count(DISTINCT obj_id)"),
    ],
)
def test_a_shortcut_gives_a_number_or_groups(surveys, name, args, theirs):
    det = surveys["whole", True].open("det")
    oracle.assert_same_rows([(getattr(det, name)(*args),)], oracle.expected(f"SELECT {theirs} FROM det"))
    groups = getattr(det.group_by("band"), name)(*args)
    assert groups.columns == ["band", "_".join([name, *args[:1]])]
    check(groups, f"SELECT band, {theirs} FROM det GROUP BY band")


def test_verbs_act_in_the_order_written(sky):
    det = sky.open("det")
    assert det.limit(5).count() == 5
    check(
        det.sort("mjd", descending=True).limit(20, offset=2).where("kind = 1").select("id", t="mjd - 59000"),
        "SELECT id, mjd - 59000 FROM (FROM det ORDER BY mjd DESC LIMIT 20 OFFSET 2) WHERE kind = 1 ORDER BY mjd DESC",
        ordered=True,
    )
    check(det.select("band, kind").distinct(), "SELECT DISTINCT band, kind FROM det")
    with pytest.raises(acid.ValidationError, match="Unknown column 'mjd'"):
        det.select("mjd AS t").where("mjd > 0")


def test_collect_lists_runs_in_one_order(sky):
    check(
        sky.open("det").group_by("obj_id").collect_lists("mjd", "mag", order_by="mjd", descending=True),
        "SELECT obj_id, list(mjd ORDER BY mjd DESC), list(mag ORDER BY mjd DESC) FROM det GROUP BY obj_id",
    )


@pytest.mark.parametrize("how", ["inner", "left"])
def test_a_nested_join_and_back(sky, how):
    curves = sky.open("obj").join(sky.open("det"), on=("id", "obj_id"), how=how, nested=True, order_by="mjd")
    lists = ", ".join(f"coalesce(list({c} ORDER BY mjd) FILTER (d.id IS NOT NULL), [])" for c in ("mjd", "d.mag"))
    check(
        curves.select("id, mjd, mag_det"),
        f"SELECT o.id, {lists} FROM obj o {how} JOIN det d ON o.id = obj_id GROUP BY o.id",
    )
    check(
        curves.select("id, mjd, mag_det").explode("mjd", "mag_det").where("mjd > 59010"),
        "SELECT o.id, mjd, d.mag FROM obj o JOIN det d ON o.id = obj_id WHERE mjd > 59010",
    )


def test_a_nested_match_lists_the_nearest_first(sky):
    matched = sky.open("obj").crossmatch(sky.open("ir"), radius=3 * u.arcsec, maxmatch=-1, dist_col="d", nested=True)
    check(
        matched.select("id, id_ir, d"),
        "SELECT obj_id, list(ir_id ORDER BY d), list(d ORDER BY d) FROM pairs WHERE d <= 3 GROUP BY obj_id",
    )


def test_a_filter_on_lists_sees_whole_lists(sky):
    curves = sky.open("obj").select("id").join(sky.open("det"), on=("id", "obj_id"), nested=True, order_by="mjd DESC")
    statistics = ", ".join(f"LIST_{name}(mag)" for name in ("MIN", "MAX", "MEAN", "STD", "MEDIAN", "COUNT"))
    check(
        curves.where("LIST_LENGTH(mjd) > 3 AND LIST_STD(mag) > 0.8").select(
            f"id, {statistics}, mjd[1], mjd[-1], LIST_ELEMENT(mjd, 99), LIST_QUANTILE(mjd, 0.25), LIST_MODE(id_det)"
        ),
        """SELECT obj_id, min(m), max(m), avg(m), stddev(m), median(m), count(m), max(mjd), min(mjd), NULL,
        quantile_cont(mjd, 0.25), min(id) FROM (SELECT *, known(mag)::DOUBLE AS m FROM det WHERE obj_id IS NOT NULL)
        GROUP BY obj_id HAVING count(*) > 3 AND stddev(m) > 0.8""",
    )


def test_composite_keys_and_within(sky):
    obj, det = sky.open("obj"), sky.open("det")
    check(
        obj.join(det, on=[("id", "obj_id"), "band"], how="left", within=4 * u.arcsec).select("id, mjd"),
        """SELECT o.id, mjd FROM obj o LEFT JOIN det d
        ON o.id = obj_id AND o.band = d.band AND arcsec(o.ra, o.dec, d.ra, d.dec) <= 4""",
    )


def test_sources_far_from_their_objects(db, tmp_path):
    """As many sources as would be lost by a join that looked only in each object's pixel."""
    rng = np.random.default_rng(3)
    objects = skies.points(*skies.whole_sky(rng, 131))
    owner = rng.permutation(np.repeat(np.arange(131), 131))
    near = skies.scattered(rng, np.asarray(objects["ra"])[owner], np.asarray(objects["dec"])[owner], 20_000)
    left = skies.write_catalog(tmp_path / "objects", objects)
    right = skies.write_catalog(tmp_path / "sources", skies.points(*near, owner=owner))
    pairs = skies.shrink(db, 100_000).open(left).join(db.open(right), on=("id", "owner")).to_arrow()
    assert sorted(pairs["id_sources"].to_pylist()) == list(range(17_161))
    assert pairs["id"].equals(pairs["owner"])


LABELS = {"id": np.array([FIRST_ID + 1, FIRST_ID + 3, 5]), "label": np.array(["one", "three", "none"])}
FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "astropy": Table,
    "numpy": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_table_is_broadcast(surveys, kind):
    obj, frame = surveys["mixed", True].open("obj").select("id"), FRAMES[kind](LABELS)
    assert "broadcast" in obj.join(frame, on="id").explain()
    found = obj.join(frame, on="id").select("id, label").sort("id").execute()
    assert oracle.rows_of(found) == [(FIRST_ID + 1, "one"), (FIRST_ID + 3, "three")]
    nested = obj.join(frame, on="id", how="left", nested=True).sort("id").head(2)
    assert nested["label"].to_pylist() == [[], ["one"]]


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("kind", pa.array([1, 2**40, None])),
        ("kind", pa.array([1.0, 2.5, np.nan])),
        ("flux", pa.array([1, 7], pa.int8())),
        ("mag", pa.array([15.0, 16.1])),
        ("big", pa.array([-1, 3, 2**53 + 1])),
        ("id", pa.array([FIRST_ID + 1, 2**63 + 1], pa.uint64())),
        ("name", pa.array(["ab", "Vega"], pa.large_string())),
        ("band", pa.array(["g", "g", "x"]).dictionary_encode()),
        ("good", pa.array([True])),
    ],
)
def test_a_short_list_of_another_type_filters_the_scan_and_loses_nothing(surveys, column, keys):
    listed = pa.table({"key": keys})
    wanted = sum(
        value == key for value in oracle.survey()["obj"][column].to_pylist() for key in keys.drop_null().to_pylist()
    )
    for optimized in (True, False):
        assert surveys["whole", optimized].open("obj").join(listed, on=(column, "key")).count() == wanted > 0


def test_a_short_list_filters_only_a_side_whose_other_rows_are_dropped(surveys):
    obj, listed = surveys["whole", True].open("obj"), pa.table({"kind": [1, 2**40]})
    assert "filter: in(kind, [1])" in obj.join(listed, on="kind").explain()
    assert "filter:" not in obj.join(listed, on="kind", how="left").explain()
    assert obj.join(listed, on="kind", how="left").count() == 240


def test_ids_that_went_through_floats_are_refused(surveys):
    blurred = pd.DataFrame({"id": [FIRST_ID + 1, None]}, dtype=float)
    with pytest.raises(acid.ExecutionError, match="too large for a float") as caught:
        surveys["whole", True].open("obj").join(blurred, on="id").count()
    assert "Int64" in caught.value.hint


MJD, MAG = [[1.0, 2.0, 3.0], [], None, [4.0]], [[15.0, np.nan, 17.0], [], None, [None]]
POINTS = [
    None if t is None else [{"mjd": a, "mag": b} for a, b in zip(t, m, strict=True)]
    for t, m in zip(MJD, MAG, strict=True)
]
NESTED = {
    "struct of lists": ({"lc": pa.StructArray.from_arrays([pa.array(MJD), pa.array(MAG)], ["mjd", "mag"])}, ["lc"]),
    "list of structs": ({"lc": pa.array(POINTS)}, ["lc"]),
    "large list of structs": ({"lc": pa.array(POINTS, pa.large_list(pa.array(POINTS).type.value_type))}, ["lc"]),
    "plain lists": ({"lc.mjd": MJD, "lc.mag": MAG}, ["lc.mjd", "lc.mag"]),
}


@pytest.mark.parametrize("form", NESTED)
def test_a_published_light_curve_is_read_by_field(db, tmp_path, form):
    columns, lists = NESTED[form]
    table = skies.points([10.0, 100.0, 100.1, 250.0], [0.0] * 4, **columns)
    path = skies.write_catalog(tmp_path / "curves", table)
    for catalog in (db.open(table, ra="ra", dec="dec"), db.open(path)):
        flat = catalog.explode(lists).select("id", "lc.mjd", "lc.mag").execute()
        oracle.assert_same_rows(
            oracle.rows_of(flat), [(0, 1.0, 15.0), (0, 2.0, np.nan), (0, 3.0, 17.0), (3, 4.0, None)]
        )
    spoil_chunks(path, lambda _, column: column.startswith("lc.") and "mag" not in column)
    for catalog in (db.open(table, ra="ra", dec="dec"), db.open(path)):
        found = catalog.sort("id").select("lc.mag, LIST_MEAN(lc.mag), LENGTH(lc.mag)").execute()
        assert found.column_names[0] == "lc.mag"
        oracle.assert_same_rows(
            oracle.rows_of(found), list(zip(MAG, [16.0, None, None, None], [3, 0, None, 1], strict=True))
        )
        matched = catalog.crossmatch(catalog, radius=1 * u.arcsec, suffix="_b").where("LIST_MAX(lc.mag) > 16")
        assert matched.select("id").to_pylist() == [{"id": 0}]
    with pytest.raises(acid.ExecutionError):
        db.open(path).select("lc.mjd").execute()


def test_lists_of_different_lengths_do_not_explode_together(db):
    with pytest.raises(acid.ExecutionError, match="differ in length"):
        db.open(pa.table({"ra": [0.0], "dec": [0.0], "a": [[1]], "b": [[1, 2]]})).explode("a", "b").execute()


def test_odd_names_are_reachable_and_kept(db, tmp_path):
    odd = {
        name: [place] for place, name in enumerate(["BP-RP", "2MASS", "order", "raMean", "lc.mag", "offset", "range"])
    }
    table = pa.table({"R.A.": [10.0], "Dec (deg)": [20.0], **odd, "lc": [{"mag": [7.0]}]})
    path = skies.write_catalog(tmp_path / "odd", table, ra="R.A.", dec="Dec (deg)")
    wanted = table.drop_columns("lc").to_pylist()
    assert db.open(path).select(list(wanted[0])).to_pylist() == wanted
    quoted = ", ".join(f'"{name}"' for name in wanted[0])
    assert db.sql(f'SELECT {quoted} FROM "{path}" WHERE "order" = 2 AND "BP-RP" = 0').to_pylist() == wanted
    found = db.sql(f'SELECT 2MASS, RAMEAN, lc.mag[1] AS first, "lc.mag", offset, range FROM "{path}" WHERE range < 9')
    assert found.to_pylist() == [{"2MASS": 1, "raMean": 3, "first": 7.0, "lc.mag": 4, "offset": 5, "range": 6}]


def test_a_second_match_overwrites_nothing(surveys):
    obj = surveys["whole", True].open("obj")
    once = obj.crossmatch(obj, radius=1 * u.arcsec, dist_col="d")
    twice = once.crossmatch(obj, radius=1 * u.arcsec)
    assert len(set(twice.columns)) == len(twice.columns) == 3 * len(obj.columns) + 1
    with pytest.raises(acid.ValidationError, match="already the name"):
        once.crossmatch(obj, radius=1 * u.arcsec, dist_col="d")


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("SELECT MEDIAN(mjd) FROM det", "OVER ()"),
        ("SELECT MEDIAN(mjd) FROM det GROUP BY id >= 0", "smaller groups"),
        ("SELECT RANK() OVER (PARTITION BY id >= 0 ORDER BY mjd) FROM det", "smaller groups"),
    ],
)
def test_a_group_too_large_for_a_task_is_refused(survey_root, query, hint):
    with oracle.connect(survey_root, "mixed") as db:
        skies.shrink(db, 8_000, task_bytes=2_000)
        with pytest.raises(acid.ExecutionError, match="has 500 rows, and one task has room for") as caught:
            db.sql(query)
        assert hint in caught.value.hint
        assert len(db.sql("SELECT MEDIAN(mjd) FROM det GROUP BY obj_id")) > 100


@pytest.mark.parametrize("longest", [2, 40])
def test_keys_that_come_in_runs_and_come_again(db, longest):
    rng = np.random.default_rng(5)
    keys = np.repeat(rng.integers(0, 60, 200), rng.integers(1, longest, 200))
    left, right = pa.table({"key": rng.integers(0, 80, 50)}), pa.table({"key": keys, "row": np.arange(len(keys))})
    pairs = db.open(left).join(db.open(right), on="key").to_arrow()
    assert pairs["row"].to_pylist() == [row for key in left["key"].to_numpy() for row in np.flatnonzero(keys == key)]
