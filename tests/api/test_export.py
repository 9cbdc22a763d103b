"""Exports, read back by astropy, pandas and the csv module."""

import csv
import datetime
import gzip
import io
import shutil
import subprocess
from decimal import Decimal

import astropy.units as u
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits, votable
from astropy.table import Table

from acid.api.interop.libraries import to_dask, to_lsdb
from acid.catalog.targets import open_targets
from acid.columns import Position
from acid.errors import ExecutionError, OutputError, ValidationError
from acid.io.formats.export import export
from acid.io.formats.text_writers import write_delimited
from tests.skies import brute_force, points, scattered, whole_sky, write_catalog

IDS = [2**62 + 1, None, 2**62 + 3]
ASTRONOMICAL = ["fits", "ecsv", "vot"]
SCALARS = pa.table(
    {
        "name": ["#1", 'a "b", c', "Müller <β>"],
        "id": IDS,
        "lowest": [-(2**63), None, -(2**63) + 1],
        "default_fill": [999999, None, 0],
        "tiny": pa.array([-128, 127, None], pa.int8()),
        "byte": pa.array([0, None, 255], pa.uint8()),
        "wide": pa.array([0, 2**32 - 1, None], pa.uint32()),
        "unsigned": pa.array(IDS, pa.uint64()),
        "mag": pa.array([16.5, None, 2.0], pa.float32()),
        "x (y)": [0.1 + 0.2, 1e-300, None],
        "flag": [True, False, True],
        "maybe": [True, None, False],
        "note": ["007", None, "x"],
        "band": pa.array(["g", "r", "g"]).dictionary_encode(),
    }
)


def scalars(suffix):
    """FITS holds only ASCII."""
    return SCALARS.set_column(0, "name", [["#1", 'a "b", c', "~"]]) if "fits" in suffix else SCALARS


def exported(table, path, **options):
    return export([table.slice(0, 1), table.slice(1)], table.schema, path, **options)


def by_astropy(path):
    if path.suffix == ".vot":
        return votable.parse_single_table(path, verify="ignore").to_table(use_names_over_ids=True)
    return Table.read(path, **({"unit_parse_strict": "silent"} if path.suffix == ".fits" else {}))


def read_back(path):
    return open_targets(path, ra=None, dec=None).table


def never_started():
    pytest.fail("the query ran")
    yield


@pytest.mark.parametrize("suffix", ASTRONOMICAL)
def test_astropy_reads_every_value_and_null(tmp_path, suffix):
    table = by_astropy(exported(given := scalars(suffix), tmp_path / f"out.{suffix}"))
    assert table.colnames == SCALARS.column_names
    for name in table.colnames:
        assert [value or None if isinstance(value, str) else value for value in table[name].tolist()] == given[
            name
        ].to_pylist(), name


@pytest.mark.parametrize(
    "suffix", [*ASTRONOMICAL, *"csv tsv parquet arrow csv.gz tsv.bz2 csv.xz csv.zst fits.gz vot.gz".split()]
)
@pytest.mark.parametrize("rows", [3, 0])
def test_an_export_opens_again_unchanged(tmp_path, suffix, rows):
    table = scalars(suffix).slice(0, rows)
    assert read_back(exported(table, tmp_path / f"out.{suffix}")).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("suffix", [*ASTRONOMICAL, "parquet", "arrow"])
def test_units_and_descriptions_are_kept(tmp_path, suffix):
    about = {"pm": ("mas / yr", "Proper motion, as it's measured: " + "long " * 20 + "text"), "n": ("widgets", "Count")}
    schema = pa.schema(
        pa.field(name, pa.float64(), metadata={"unit": unit, "description": text})
        for name, (unit, text) in about.items()
    )
    path = exported(pa.table([[1.0], [2.0]], schema=schema), tmp_path / f"out.{suffix}")
    assert read_back(path).schema.equals(schema, check_metadata=True)
    if suffix in [*ASTRONOMICAL, "parquet"]:
        assert by_astropy(path)["pm"].unit == "mas / yr"


@pytest.mark.parametrize("suffix", ASTRONOMICAL)
def test_lists_and_nested_columns(tmp_path, suffix):
    table = pa.table(
        {
            "ids": [IDS[::2], [], [5]],
            "gaps": [IDS, [1, 2, 3], [None, 4, 5]],
            "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
            "lc": [{"mjd": [1.5, 2.5], "ok": [True, False]}, {"mjd": [], "ok": []}, {"mjd": [3.5], "ok": [True]}],
        }
    )
    path = exported(table, tmp_path / f"out.{suffix}")
    assert read_back(path).to_pydict() == table.flatten().to_pydict()
    assert [list(row) for row in by_astropy(path)["lc.mjd"]] == [[1.5, 2.5], [], [3.5]]
    assert read_back(exported(table.slice(0, 0), path)).column_names == table.flatten().column_names


@pytest.mark.parametrize(("suffix", "expected"), [("ecsv", [["g", "Ks"], ["r"]]), ("fits", [["g", "Ks"], ["r", ""]])])
def test_lists_of_text(tmp_path, suffix, expected):
    path = exported(pa.table({"n": [1, 2], "band": [["g", "Ks"], ["r"]]}), tmp_path / f"out.{suffix}")
    assert [[item or "" for item in row] for row in read_back(path)["band"].to_pylist()] == expected


@pytest.mark.parametrize("suffix", ASTRONOMICAL)
def test_a_missing_list_reads_as_no_items(tmp_path, suffix):
    path = exported(pa.table({"n": [1, 2, 3], "mjd": [[1.5], None, [2.5, 3.5]]}), tmp_path / f"out.{suffix}")
    assert [row or [] for row in read_back(path)["mjd"].to_pylist()] == [[1.5], [], [2.5, 3.5]]


@pytest.mark.parametrize("suffix", [*ASTRONOMICAL, "csv"])
def test_values_with_no_type_in_the_format_are_exact_text(tmp_path, suffix):
    table = pa.table(
        {
            "huge": pa.array([2**64 - 1, None], pa.uint64()),
            "sum": [Decimal(10**25 + 1), None],
            "when": pa.array([datetime.datetime(2024, 1, 2, 3, 4, 5), None], pa.timestamp("s")),
            "nothing": pa.nulls(2),
            "n": [1, 2],
        }
    )
    first, second = read_back(exported(table, tmp_path / f"out.{suffix}")).to_pylist()
    assert [str(first[name]) for name in ("huge", "sum", "when")] == [
        str(2**64 - 1),
        str(10**25 + 1),
        "2024-01-02T03:04:05",
    ]
    assert list(second.values()) == [None, None, None, None, 2]


@pytest.mark.parametrize("text", [["a", "Müller"], ["a", "two\nlines"], [["a"], ["b", "\x7f"]]])
def test_fits_refuses_text_that_the_standard_forbids(tmp_path, text):
    with pytest.raises(OutputError, match=r"column 'note' has .* \(1 such(?s:.*)VOTable"):
        exported(pa.table({"note": text}), tmp_path / "out.fits")
    assert not list(tmp_path.iterdir())


def test_fits_and_votable_obey_their_standards(tmp_path):
    table = SCALARS.drop_columns(["name", "x (y)"])
    with fits.open(exported(table, tmp_path / "out.fits")) as parts:
        parts.verify("exception")
    assert votable.validate(str(exported(table, tmp_path / "out.vot")), output=io.StringIO())


UNITS = ["mag", "mag(AB)", "dex", "dex(cm / s2)", "log(cm.s**-2)", "mas / yr", "electron / s", "%", "uas", "Jy / beam"]


def with_units(*units):
    fields = [pa.field(f"c{n}", pa.float64(), metadata={"unit": unit}) for n, unit in enumerate(units)]
    return pa.table([[1.5, None]] * len(units), schema=pa.schema(fields))


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("suffix", [*ASTRONOMICAL, "parquet"])
@pytest.mark.parametrize("units", [UNITS, ["electron / s", "adu"], ["dex(cm / s2)", "dex", "%", "mas / yr"]])
def test_every_unit_comes_back(tmp_path, suffix, units):
    path = exported(with_units(*units), tmp_path / f"out.{suffix}")
    wanted = [u.Unit(unit, parse_strict="silent") for unit in units]
    theirs = [column.unit for column in Table.read(path).itercols()]
    ours = [field.metadata[b"unit"].decode() for field in read_back(path).schema]
    for found in (["dex" if unit == u.dex else str(unit) for unit in theirs], ours):
        assert [u.Unit(unit, parse_strict="silent") for unit in found] == wanted
    if suffix == "vot" and units is not UNITS:
        assert not any(isinstance(unit, u.UnrecognizedUnit) for unit in theirs)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_type_that_arrow_cannot_convert_is_refused(tmp_path, suffix):
    with pytest.raises(OutputError, match="month_day_nano_interval"):
        exported(pa.table({"x": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), tmp_path / f"out.{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_votable_has_names_ucds_and_a_frame(db, tmp_path):
    rows = db.open({"source_id": [7], "ICRS": [1], "alpha": [10.5], "delta": [-0.25]}, ra="alpha", dec="delta")
    rows.export(tmp_path / "a.vot")
    rows.execute().export(tmp_path / "b.vot")
    for path in (tmp_path / "a.vot", tmp_path / "b.vot"):
        assert Table.read(path).colnames == ["source_id", "ICRS", "alpha", "delta"]
        document = votable.parse(path, verify="exception")
        fields = document.get_first_table().fields
        assert [field.ucd for field in fields] == [None, None, "pos.eq.ra;meta.main", "pos.eq.dec;meta.main"]
        assert [document.get_coosys_by_id(field.ref).system for field in fields[2:]] == ["ICRS", "ICRS"]
    assert b"COOSYS" not in rows.select("source_id").export(tmp_path / "c.vot").read_bytes()


@pytest.mark.parametrize("suffix", ["fits", "vot"])
def test_rows_span_batches(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(f"acid.io.formats.{'fits' if suffix == 'fits' else 'votable'}_writer.BATCH_BYTES", 500)
    numbers = range(200)
    table = pa.table(
        {
            "n": [n if n % 7 else None for n in numbers],
            "text": [("abx" if suffix == "fits" else "é😀x")[: n % 3 + 1] for n in numbers],
            "mjd": [[n + 0.5] * (n % 4) for n in numbers],
            "flags": [[n % 2 == 0] * (n % 3) for n in numbers],
        }
    ).slice(3)
    assert read_back(exported(table, tmp_path / f"out.{suffix}")).to_pydict() == table.to_pydict()


def run(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("suffix", ["fits", "vot"])
def test_the_validators_pass_a_file_and_stilts_reads_it(tmp_path, suffix):
    table = SCALARS.drop_columns(["name", "x (y)", "maybe"]).slice(0, 2).append_column("mjd", [[[1.5, 2.5], [3.5]]])
    for field, values in zip(with_units(*UNITS).schema, with_units(*UNITS).columns, strict=True):
        table = table.append_column(field.with_metadata({**field.metadata, "description": "é <\x01 " * 30}), values)
    path = exported(table, tmp_path / f"out.{suffix}", position=Position("c0", "c1"))
    if suffix == "fits":
        assert "0 warning(s) and 0 error(s)" in run("fitsverify", path)
    else:
        assert not [line for line in run("stilts", "votlint", path).splitlines() if line.startswith(("ERROR", "WARN"))]
    found = pd.read_csv(io.StringIO(run("stilts", "tpipe", f"in={path}", "ofmt=csv")), dtype=str, keep_default_na=False)
    assert list(found) == table.column_names
    assert found.pop("mjd").tolist() == ["(1.5, 2.5)", "(3.5)"]
    for name in found:
        assert found[name].tolist() == ["" if x is None else str(x).lower() for x in table[name].to_pylist()], name


def test_csv_is_plain_for_other_readers(tmp_path):
    table = SCALARS.select(["name", "id", "mag"]).append_column("text", [["two\nlines", "", None]])
    path = exported(table, tmp_path / "out.csv.gz")
    assert gzip.decompress(path.read_bytes()).decode() == (
        f'name,id,mag,text\n"#1",{IDS[0]},16.5,"two\nlines"\n"a ""b"", c",,,""\nMüller <β>,{IDS[2]},2.0,\n'
    )
    assert pd.read_csv(path, dtype={"id": "Int64"})["id"].tolist() == [IDS[0], pd.NA, IDS[2]]


@pytest.mark.parametrize("suffix", ["csv", "ecsv"])
def test_infinities_are_spelled_for_stilts_too(tmp_path, suffix):
    table = pa.table({"n": [1, 2, 3], "x": [np.inf, -np.inf, 0.5]})
    path = exported(table, tmp_path / f"out.{suffix}")
    assert path.read_text().endswith("1,Infinity\n2,-Infinity\n3,0.5\n")
    assert read_back(path)["x"].to_pylist() == Table.read(path)["x"].tolist() == [np.inf, -np.inf, 0.5]


@pytest.mark.parametrize(
    "columns",
    [
        {"t": ["a", "", None, ""]},
        {"t": ["", None, None, "a"], "u": [None, None, "", None]},
        {"t": ["a", "x,y"], "u": ["b", None]},
        {"t": ["--", "a"], "u": [None, "-"]},
    ],
)
@pytest.mark.filterwarnings("ignore:The first line")
def test_csv_keeps_empty_text_and_dashes_apart_from_null(tmp_path, columns):
    path = exported(pa.table(columns), tmp_path / "out.csv")
    assert read_back(path).to_pydict() == columns
    assert Table.read(path)["t"].tolist() == [text or None for text in columns["t"]]


def test_no_line_of_an_ecsv_ends_the_table_for_stilts(tmp_path):
    path = exported(pa.table({"n": [1, None, 3]}), tmp_path / "out.ecsv")
    assert '""' not in path.read_text().splitlines()
    assert Table.read(path)["n"].tolist() == [1, None, 3]


def test_a_lone_null_is_still_a_row(tmp_path):
    path = exported(pa.table({"id": [1, None, 3]}), tmp_path / "out.csv")
    assert len(pd.read_csv(path)) == 3


@pytest.mark.parametrize("suffix", ["csv", "tsv", "ecsv"])
@pytest.mark.parametrize(
    "columns",
    [
        {"text": [" a ", "c\rd", None, "x\r\ny"], "n": [1, 2, None, 4]},
        {"text": ["a|b|c", None, "d|e|f"]},
        {"x": [None, 1.5, None], "y": [None, 2, None]},
    ],
)
@pytest.mark.filterwarnings("ignore:The first line")
def test_text_and_rows_of_nulls_come_back(tmp_path, suffix, columns):
    assert read_back(exported(pa.table(columns), tmp_path / f"out.{suffix}")).to_pydict() == columns


@pytest.mark.parametrize("suffix", ASTRONOMICAL)
def test_ucds_are_kept(tmp_path, suffix):
    ucds = {"id": "meta.id", "ra": "pos.eq.ra;meta.main"}
    table = pa.table([[1], [2]], pa.schema(pa.field(name, pa.int64(), metadata={"ucd": ucds[name]}) for name in ucds))
    path = exported(table, tmp_path / f"out.{suffix}")
    assert {field.name: field.metadata[b"ucd"].decode() for field in read_back(path).schema} == ucds
    assert b"COOSYS" not in path.read_bytes()


def test_a_spreadsheet_runs_no_cell(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "'=quoted"]
    harmless = ["-05:23:28.1", "+30 2512", "-", "'tis", "a=b", "-1e-3"]
    table = pa.table({"=name": formulas, "text": harmless, "x": [-1.5] * 6})
    path = exported(table, tmp_path / "out.csv")
    header, *rows = csv.reader(io.StringIO(path.read_text()))
    assert header == ["'=name", "text", "x"]
    assert rows == [["'" + formula, text, "-1.5"] for formula, text in zip(formulas, harmless, strict=True)]
    assert read_back(path).to_pydict() == table.to_pydict()


def test_a_stream_gets_each_piece_as_it_comes():
    table, stream = pa.table({"id": [1], "mags": [[1.5, None]], "raw": [b"\x01"]}), io.BytesIO()

    def pieces():
        yield table
        assert stream.getvalue() == b'id\tmags\traw\n1\t"[1.5,null]"\t01\n'
        yield table

    write_delimited(pieces(), table.schema, stream)
    assert stream.getvalue().count(b"\n") == 3


def test_small_pieces_share_a_row_group_and_need_not_share_a_dictionary(tmp_path):
    pieces = [pa.table({"band": pa.array([band]).dictionary_encode()}) for band in "gri"]
    parquet, arrow = (export(pieces, pieces[0].schema, tmp_path / name) for name in ("a.parquet", "a.arrow"))
    assert pq.ParquetFile(parquet).num_row_groups == 1
    assert pq.read_table(parquet)["band"].to_pylist() == ["g", "r", "i"]
    assert pa.ipc.open_file(arrow).read_all()["band"].to_pylist() == ["g", "r", "i"]


def test_the_format_can_be_named(tmp_path):
    path = exported(pa.table({"a": [1], "b": [2]}), tmp_path / "new" / "out.txt", format="TSV")
    assert path.read_text() == "a\tb\n1\t2\n"


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("out.csv", {"mags": [[1.5]]}, "cannot hold column 'mags'"),
        ("out.tsv", {"lc": [{"mjd": [1.5]}]}, "cannot hold column 'lc.mjd'"),
        ("out.fits", {"deep": [[[1]]]}, "cannot hold column 'deep'"),
        ("out.vot", {"bands": [["g"]]}, "cannot hold column 'bands'"),
        ("out.vot", {"a\x01": [1]}, "cannot name a column"),
        ("out.fits", {"β": [1]}, "cannot name a column 'β'"),
        ("out.fits", {f"c{n}": [1] for n in range(1000)}, "at most 999"),
        ("out.xlsx", {"a": [1]}, "Cannot tell a format"),
        ("out", {"a": [1]}, r"save\(\)"),
        ("out.parquet.gz", {"a": [1]}, "Drop the .gz"),
        ("folder.csv", {"a": [1]}, "is not a file"),
        ("file/out.csv", {"a": [1]}, "Cannot write"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, name, columns, message):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=message):
        export(never_started(), pa.table(columns).schema, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder.csv"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "fits"])
@pytest.mark.parametrize("failure", [ExecutionError("lost"), KeyboardInterrupt()])
def test_a_failure_leaves_the_old_file(tmp_path, suffix, failure):
    def pieces():
        yield SCALARS
        raise failure

    path = tmp_path / f"out.{suffix}"
    path.write_text("old")
    with pytest.raises(type(failure)):
        export(pieces(), SCALARS.schema, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_replacing_keeps_a_link_and_private_permissions(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(mode=0o600)
    link.symlink_to(real)
    exported(pa.table({"a": [1]}), link)
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("a\n1\n", 0o600)


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    """Two catalogs, in which every other row of the left has a partner."""
    rng, root = np.random.default_rng(3), tmp_path_factory.mktemp("sky")
    ra, dec = whole_sky(rng, 200)
    curves = [{"mjd": [1.5] * (row % 3)} for row in range(200)]
    left = points(ra, dec, lc=curves, band=pa.array(rng.choice(list("gri"), 200)).dictionary_encode())
    right = points(*scattered(rng, ra[::2], dec[::2], 0.2), first_id=2**62 + 1)
    write_catalog(root / "left", left)
    write_catalog(root / "right", right)
    return root, left, right


def test_to_dask_is_lazy_exact_and_of_one_type(db, sky):
    root, left, right = sky
    calls = []
    matched = db.open(root / "left").crossmatch(db.open(root / "right"), radius=2 * u.arcsec, how="left")
    matched = matched.with_columns("twice", lambda ra: calls.append(1) or 2 * ra, columns=["ra"], schema=float)
    frame = to_dask(matched._query())
    assert not calls
    parts = [part.compute(scheduler="synchronous") for part in frame.partitions]
    assert all(part.dtypes.equals(frame.dtypes) for part in parts)
    rows = frame.compute()
    assert len(rows) == 200
    paired = rows.dropna(subset="id_right").sort_values("id")
    assert list(zip(paired["id"], paired["id_right"], strict=True)) == [
        pair[:2] for pair in brute_force(left, right, 2)
    ]
    assert (
        frame.groupby("band").size().compute().to_dict() == pd.Series(left["band"].to_pylist()).value_counts().to_dict()
    )


def test_to_dask_keeps_order_limits_and_empty_results(db, sky):
    rows = db.open(sky[0] / "left")
    assert to_dask(rows.sort("id", descending=True).limit(3)._query()).compute()["id"].tolist() == [199, 198, 197]
    assert len(to_dask(rows.limit(5)._query())) == 5
    for nothing in (rows.where("id < 0"), rows.limit(0)):
        frame = to_dask(nothing._query()).compute()
        assert (len(frame), list(frame.columns)) == (0, sky[1].column_names)


def test_to_lsdb_and_back(db, sky):
    root, left, right = sky
    matched = db.open(root / "left").crossmatch(db.open(root / "right"), radius=2 * u.arcsec, how="left")
    catalog = to_lsdb(matched.select("id, id_right, lc")._query())
    assert catalog.nested_columns == ["lc"]
    opened = db.open(catalog)
    rows = opened.to_arrow().sort_by("id")
    assert opened.relation.position == ("ra", "dec")
    assert rows.select(["ra", "dec", "lc"]).to_pydict() == left.select(["ra", "dec", "lc"]).to_pydict()
    assert rows["id_right"].drop_null().to_pylist() == right["id"].to_pylist()


def test_to_lsdb_refuses_what_lsdb_cannot_hold(db):
    rows = db.open(pa.table({"ra": [1.0, None], "dec": [2.0, None]}), ra="ra", dec="dec")
    with pytest.raises(OutputError, match="without a position"):
        to_lsdb(rows._query())
    with pytest.raises(ValidationError, match="needs rows with a position"):
        to_lsdb(db.open(pa.table({"a": [1]}))._query())
    assert len(to_lsdb(rows.where("ra > 5")._query()).compute()) == 0
