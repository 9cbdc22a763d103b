"""Users' Python functions, in every form, on the connection's cluster."""

import os
import threading
import uuid

import astropy.units as u
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import acid
from tests import oracle, skies
from tests.oracle import FIRST_ID

DET = oracle.survey()["det"]
MJD = np.asarray(DET["mjd"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return skies.write_catalog(tmp_path_factory.mktemp("functions") / "det", DET)


@pytest.fixture
def det(db, path):
    return skies.shrink(db, 20_000_000).open(path)


def by_id(catalog, name):
    return catalog.to_arrow().sort_by("id")[name]


def test_a_lambda_with_a_closure(det):
    epoch = 59000
    found = by_id(det.with_columns("t", lambda mjd, i: mjd - epoch + i, columns=["mjd", "id"]), "t")
    assert found.to_pylist() == list(MJD - epoch + np.arange(500))


@pytest.mark.parametrize(
    "both",
    [lambda x: (x + 1, x > 59010), lambda x: {"late": x > 59010, "next": x + 1}],
    ids=["tuple", "mapping"],
)
def test_several_columns_at_once(det, both):
    rows = det.with_columns(["next", "late"], both, columns="mjd", schema={"next": "float32", "late": bool})
    table = rows.where("late").to_arrow().sort_by("id")
    assert table.schema.field("next").type == pa.float32()
    assert table["next"].to_pylist() == list(MJD[MJD > 59010] + 1)


def test_polars_mode_and_replacing_a_column(det):
    rows = det.with_columns("band", lambda band: band.str.to_uppercase(), columns="band", mode="polars")
    assert rows.columns == det.columns
    assert by_id(rows, "band").to_pylist() == [band and band.upper() for band in DET["band"].to_pylist()]


@pytest.mark.parametrize("mode", ["numpy", "polars"])
def test_ids_stay_exact_beside_nulls(det, mode):
    found = by_id(det.with_columns("next", lambda ids: ids + 1, columns="obj_id", mode=mode), "next")
    assert found.to_pylist() == [value and value + 1 for value in DET["obj_id"].to_pylist()]
    assert found.null_count


def test_a_list_arrives_as_an_array_of_arrays(det):
    curves = det.where(f"obj_id = {FIRST_ID}").group_by("obj_id").collect_lists("mjd")
    span = curves.with_columns("span", lambda mjd: [np.ptp(one) for one in mjd], columns="mjd", schema=float)
    wanted = oracle.expected(f"SELECT max(mjd) - min(mjd) FROM det WHERE obj_id = {FIRST_ID}")
    assert oracle.rows_of(span.select("span").execute()) == wanted


def test_a_decorated_function_on_both_surfaces(db, det, path):
    @acid.function(columns=["mjd"], schema="int32")
    def night_of(mjd):
        return np.floor(mjd)

    assert night_of(1.5) == 1
    assert by_id(det.with_columns("night", night_of), "night").to_pylist() == list(np.floor(MJD))
    counted = db.sql(f'SELECT NIGHT_OF(mjd) AS night, COUNT(*) FROM "{path}" WHERE night_of(mjd) < 59002 GROUP BY 1')
    assert sorted(oracle.rows_of(counted)) == [(59000, 4), (59001, 4)]
    assert counted.schema.field("night").type == pa.int32()


def test_a_registered_lambda_in_sql(db, path):
    db.register_function("halved", lambda x: x / 2)
    assert oracle.rows_of(db.sql(f'SELECT SUM(halved(id + 1)) FROM "{path}"')) == [(500 * 501 / 4,)]


def test_a_class_is_set_up_once_in_each_process(db, det):
    @acid.function(columns="id", schema=str)
    class Stamp:
        def __init__(self, prefix):
            self.mark = f"{prefix} {os.getpid()} {uuid.uuid4()}"

        def __call__(self, ids):
            return [self.mark] * len(ids)

    skies.shrink(db, 8_000)
    marks = [mark.split() for mark in set(by_id(det.with_columns("mark", Stamp("x")), "mark").to_pylist())]
    assert {prefix for prefix, _, _ in marks} == {"x"}
    assert len({process for _, process, _ in marks}) == len(marks)


def test_map_partitions_on_both_surfaces(db, det, path):
    def early(table):
        return pl.from_arrow(table).filter(pl.col("mjd") < 59001).to_pandas()

    wanted = sorted(np.flatnonzero(MJD < 59001))
    mapped = det.map_partitions(early, columns=["id", "mjd"], schema={"id": "int64", "mjd": "float64"})
    assert by_id(mapped, "id").to_pylist() == wanted
    db.register_function("sizes", lambda table: {"rows": [table.num_rows]})
    assert oracle.rows_of(db.sql(f'SELECT SUM("rows") FROM map_partitions(sizes, "{path}")')) == [(500,)]


def test_mapped_rows_are_matched_where_they_now_are(db, det):
    def moved(table):
        return {"ra": np.full(table.num_rows, 200.0), "dec": np.full(table.num_rows, -30.0)}

    target = db.open(skies.points([200.0], [-30.0]), ra="ra", dec="dec")
    assert det.map_partitions(moved).crossmatch(target, radius=1 * u.arcsec).count() == 500


def lift_the_last(table):
    return {"id": table["id"], "ra": table["ra"], "dec": np.where(np.asarray(table["id"]) == 29, 0.2, table["dec"])}


@pytest.fixture
def column_of_stars(db):
    """All but the last are within a degree of (10, 0)."""
    return db.open(skies.points([10.0] * 30, [0.5] * 29 + [-40]), ra="ra", dec="dec")


@pytest.mark.parametrize("declared", [False, True])
def test_a_cone_finds_the_one_row_that_a_function_moves_into_it(db, column_of_stars, declared):
    rows, schema = column_of_stars, column_of_stars.schema if declared else None
    db.register_catalog("column_of_stars", rows)
    db.register_function("lift", lift_the_last, schema=schema, moves_rows=True)
    with db.in_cone((10, 0), radius=1 * u.deg):
        with pytest.warns(UserWarning, match="moves_rows=False"):
            assert rows.map_partitions(lift_the_last, schema=schema).count() == 30
        assert len(db.sql("SELECT * FROM map_partitions(lift, column_of_stars)")) == 30
        assert rows.with_columns("dec", lambda dec: dec * 0, columns=["dec"], schema="float64").count() == 30
    with db.in_cone((10, -40), radius=1 * u.deg):
        assert rows.map_partitions(lift_the_last, schema=schema, moves_rows=True).count() == 0


def test_a_function_that_moves_no_row_gets_only_the_cone_and_is_held_to_its_word(db, column_of_stars):
    def sizes(table):
        return table.append_column("seen", pa.repeat(len(table), len(table)))

    with db.in_cone((10, -40), radius=1 * u.deg):
        assert oracle.rows_of(column_of_stars.map_partitions(sizes, moves_rows=False).select("id, seen")) == [(29, 1)]
        assert oracle.rows_of(column_of_stars.map_partitions(sizes, columns=["id"])) == [(29, 1)]
    with pytest.raises(acid.ExecutionError, match="moves_rows=True"):
        column_of_stars.map_partitions(lift_the_last, moves_rows=False).count()


def test_a_function_sees_only_rows_that_passed_the_filter(det):
    def root(x):
        assert (x >= 0).all()
        return np.sqrt(x)

    rows = det.select(x="id - 496").where("x >= 0").with_columns("root", root, columns="x").where("root >= 1")
    assert rows.count() == 3


def test_a_type_is_inferred_even_if_no_row_passes(det):
    rows = det.where("id < 0").with_columns("t", lambda mjd: mjd * 2, columns="mjd").to_arrow()
    assert (len(rows), rows.schema.field("t").type) == (0, pa.float64())


def test_an_exception_brings_its_traceback_and_pixel(det):
    def fragile(ids):
        return {}["missing"]

    with pytest.raises(acid.ExecutionError) as caught:
        det.with_columns("x", fragile, columns="id", schema=int).execute()
    for part in ("'fragile' raised KeyError", "Norder=0/Npix=", "test_user_functions.py", 'return {}["missing"]'):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ids: ids[1:], "values for"),
        (lambda ids: 5, "should return an array"),
        (lambda ids: ids + 0.5, "do not fit int64"),
    ],
)
def test_a_wrong_result_is_an_error(det, function, message):
    with pytest.raises(acid.ExecutionError, match=message):
        det.with_columns("x", function, columns="id", schema="int64").execute()


def test_a_function_that_cannot_travel_is_refused(det):
    lock = threading.Lock()
    with pytest.raises(acid.ValidationError, match="cannot be sent") as caught:
        det.with_columns("x", lambda ids: lock and ids, columns="id")
    assert "class" in caught.value.hint
