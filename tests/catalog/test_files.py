"""Many files, a large file and other libraries' lazy tables, each as one catalog."""

import gzip
from functools import partial

import astropy.units as u
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import Table
from distributed import Client

import acid
from acid.api.opened import whole_scan
from acid.catalog.files import FileSource
from acid.catalog.memory import TableSource
from acid.cli.main import main
from acid.errors import AcidError, OutputError, RegistryError, ValidationError
from acid.tuning import Tuning, tuned
from tests import saved, skies
from tests.servers import http_server, isolated, s3_server  # noqa: F401

POSITION = {"ra": "ra", "dec": "dec"}
LARGE = Tuning(whole_file_bytes=0, typed_text_bytes=0)  # every file is taken for a large one


def by_astropy(table, path, **options):
    Table({name: np.array(table[name].to_pylist()) for name in table.column_names}).write(path, **options)


WRITERS = {
    "parquet": partial(pq.write_table, row_group_size=700),
    "csv": pyarrow.csv.write_csv,
    "csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.to_pandas().to_csv(index=False).encode())),
    "fits": by_astropy,
    "fits.gz": by_astropy,
    "ecsv": by_astropy,
    "txt": partial(by_astropy, format="ascii.commented_header"),
    "vot": partial(by_astropy, format="votable"),
    "arrow": pyarrow.feather.write_feather,
}


def survey(count, seed=1):
    rng = np.random.default_rng(seed)
    band = pa.array(list("ugr")).take(rng.integers(0, 3, count))
    return skies.points(rng.uniform(44, 46, count), rng.uniform(-1, 1, count), mag=rng.normal(18, 1, count), band=band)


def write_tiles(directory, table, suffix, files=3):
    directory.mkdir(exist_ok=True)
    step = -(-len(table) // files)
    for number in range(files):
        WRITERS[suffix](table.slice(number * step, step), directory / f"tile{number}.{suffix}")
    return directory


def write_texts(directory, *texts):
    for number, text in enumerate(texts):
        (directory / f"t{number}.csv").write_text(text)
    return directory / "*.csv"


def source_of(catalog):
    return whole_scan(catalog.relation.node).source


def failure(action, kind=AcidError):
    with pytest.raises(kind) as caught:
        action()
    return str(caught.value)


@pytest.mark.parametrize("suffix", WRITERS)
def test_files_of_every_format_give_their_rows_in_order(db, tmp_path, suffix):
    table = survey(1200)
    tiles = skies.shrink(db, 20_000).open(write_tiles(tmp_path, table, suffix) / f"*.{suffix}", **POSITION)
    assert tiles.to_arrow().to_pydict() == table.to_pydict()
    assert tiles.where("mag < 18").count() == (table["mag"].to_numpy() < 18).sum()


def test_a_pattern_a_list_and_a_directory_name_the_same_files(db, tmp_path, monkeypatch):
    table = survey(30)
    directory = write_tiles(tmp_path / "tiles", table, "fits")
    for name in ("README.txt", "._tile0.fits", "_SUCCESS"):
        (directory / name).write_text("no table")
    monkeypatch.chdir(tmp_path)
    files = sorted(directory.glob("tile*"))
    for given in (directory, "tiles", "tiles/tile[0-2].fits", "**/*.fits", files, [files[0], "tiles/tile?.fits"]):
        assert db.open(given, **POSITION).to_arrow()["id"] == table["id"]
    db.register_file("tiles_by_name", files, filename=True, **POSITION)
    found = db.sql.query("SELECT filename, COUNT(*) AS n FROM tiles_by_name GROUP BY 1 ORDER BY 1").to_arrow()
    assert found.to_pydict() == {"filename": list(map(str, files)), "n": [10] * 3}
    assert db.open("tiles_by_name").describe()["rows"] == 30
    assert "No table file matches" in failure(lambda: db.open("tiles/*.csv"))
    assert "no file" in failure(lambda: db.open([files[0], "tiles/lost.fits"]))
    assert "empty" in failure(lambda: db.open([]))
    (directory / "log.csv").write_text("a\n1\n")
    assert "several formats" in failure(lambda: db.open(directory))


def test_directories_named_by_key_and_value_give_columns(db, tmp_path):
    table = survey(50).append_column("night", pa.array([7, 12] * 25))
    pq.write_to_dataset(table, tmp_path, partition_cols=["band", "night"])
    for given in (tmp_path, tmp_path / "*/*/*.parquet", pyarrow.dataset.dataset(tmp_path, partitioning="hive")):
        assert db.open(given, **POSITION).sort("id").to_arrow().to_pydict() == table.to_pydict()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "fits", "ecsv", "txt"])
def test_a_large_file_is_read_in_pieces(db, tmp_path, suffix):
    table, path = survey(4000), tmp_path / f"all.{suffix}"
    WRITERS[suffix](table, path)
    assert isinstance(source_of(db.open(path, **POSITION)), TableSource)
    with tuned(LARGE):
        rows = skies.shrink(db, 40_000).open(path, **POSITION)
    assert isinstance(source_of(rows), FileSource) and len(source_of(rows).pieces(20_000)) > 5
    assert rows.to_arrow().to_pydict() == table.to_pydict()


def test_pieces_of_an_untidy_text_file_agree_with_the_whole(db, tmp_path):
    def line(row):
        note = '"two\r\nlines; one cell"' if row % 7 == 0 else " padded " if row % 911 == 0 else "12"
        flux = "nan" if row % 13 == 0 else f"{row},25" if row % 2 else str(row)
        return f"{row:05};12:30:{row % 60:02},5;-0,5;{flux};{note}\r\n" + "# seen twice\r\n;;;;\r\n" * (row % 997 == 5)

    path = tmp_path / "untidy.csv"
    path.write_bytes(("Night 3\r\nid;ra;dec;flux;note\r\n" + "".join(map(line, range(5000)))).encode("utf-8-sig"))
    whole = db.open(path, **POSITION).to_pandas()
    with tuned(LARGE):
        rows = skies.shrink(db, 30_000).open(path, **POSITION)
    assert rows.to_pandas().equals(whole)


def test_plain_csv_keeps_line_ends_in_quotes_and_long_integers(db, tmp_path):
    notes = ["a\nb\nc\nd\ne" if row % 3 else "x" for row in range(9000)]
    table = pa.table({"n": range(9000), "note": notes, "flux": [0.5] * 8999 + [1e33]})
    pyarrow.csv.write_csv(table, path := tmp_path / "notes.csv")
    with tuned(LARGE):
        assert skies.shrink(db, 20_000).open(path).to_arrow().equals(table)
        path.write_text(path.read_text() + '9000,"x",9007199254740993\n')
        assert "9007199254740993" in failure(db.open(path).to_arrow)


def test_the_table_of_a_fits_file_is_found_behind_an_image(db, tmp_path):
    columns = [fits.Column("RA", "D", array=[1.0, 2]), fits.Column("DEC", "D", array=[3.0, 4])]
    other = fits.BinTableHDU.from_columns([fits.Column("x", "2J", array=[[1, 2]])], name="META")
    varying = fits.Column("v", "PJ()", array=[[1], [2, 3]])
    for name, more in (("a.fits", []), ("b.fits", [varying])):
        hdus = [fits.PrimaryHDU(np.zeros((3, 5))), other, fits.BinTableHDU.from_columns(columns + more)]
        fits.HDUList(hdus).writeto(tmp_path / name)
    found = db.open(tmp_path, **POSITION).to_arrow().to_pydict()
    assert found == {"RA": [1, 2] * 2, "DEC": [3, 4] * 2, "v": [None, None, [1], [2, 3]]}
    assert db.open(tmp_path, table="META").to_arrow().to_pydict() == {"x": [[1, 2]] * 2}
    WRITERS["fits"](survey(500), cut := tmp_path / "c.fits")
    cut.write_bytes(cut.read_bytes()[:-3000])
    assert "c.fits" in failure(lambda: db.open(tmp_path, **POSITION).to_arrow())


def test_columns_are_aligned_by_name_and_widened(db, tmp_path):
    texts = ["ra,dec,flux,tile,gap\n1,2,3,7,\n", "tile,DEC,RA,flux,new,gap\n007,4,3,0.5,x,8\n", "ra,dec,flux\n"]
    found = db.open(write_texts(tmp_path, *texts), **POSITION).to_arrow()
    expected = {"ra": [1.0, 3], "dec": [2.0, 4], "flux": [3, 0.5], "tile": ["7", "007"], "gap": [None, 8]}
    assert found.equals(pa.table(expected | {"new": [None, "x"]}))
    pq.write_table(pa.table({"n": pa.array([1], pa.int16()), "x": pa.array([0.1], pa.float32())}), tmp_path / "a.pq")
    pq.write_table(pa.table({"x": [60000.123456], "n": [2**40]}), tmp_path / "b.pq")
    found = db.open(tmp_path / "*.pq").to_arrow().to_pydict()
    assert found == {"n": [1, 2**40], "x": [float(np.float32(0.1)), 60000.123456]}


def test_files_that_cannot_agree_are_refused_and_nothing_is_saved(db, tmp_path):
    pattern = write_texts(tmp_path, "ra,dec,flux\n1,2,3.5\n", "ra,dec,flux\n1,2,3\n\n1,2,bright\n")
    message = failure(lambda: db.open(pattern, **POSITION).save(tmp_path / "out"), ValidationError)
    assert "t1.csv, line 4, column 'flux': 'bright'" in message and not (tmp_path / "out").exists()
    assert db.open(pattern, types={"flux": "string"}).to_arrow()["flux"].to_pylist() == ["3.5", "3", "bright"]
    assert "no column" in failure(lambda: db.open(pattern, types={"flx": "string"}))
    assert "types=" in failure(lambda: db.open(pattern, types={"flux": "words"}))

    for name, value in {"a": 0.5, "b": 2**53 + 1, "c": "text"}.items():
        pq.write_table(pa.table({"x": [None, value]}), tmp_path / f"{name}.pq")
    assert "b.pq, row 2, column 'x': 9007199254740993" in failure(db.open(tmp_path / "[ab].pq").to_arrow)
    assert "c.pq" in failure(lambda: db.open(tmp_path / "*.pq"), ValidationError)
    for unit in ("Jy", "mJy"):
        Table({"flux": [1.0] * u.Unit(unit)}).write(tmp_path / f"{unit}.fits")
    assert "'mJy'" in failure(lambda: db.open(tmp_path / "*.fits"), ValidationError)


@pytest.mark.parametrize(("bad", "words"), [("1,2,0.5", "'float64'"), ("1,95,1", "declination"), ("1,2,3,4", "cells")])
def test_an_error_deep_in_a_text_file_names_its_line(db, tmp_path, bad, words):
    rows = "10.0000001,20.0000001,3\n" * 7000
    (path := tmp_path / "deep.csv").write_text(f"# a note\nra,dec,n\n{rows}{bad}\n{rows[:2400]}")
    with tuned(LARGE):
        message = failure(skies.shrink(db, 50_000).open(path, **POSITION).to_arrow, ValidationError)
    assert "line 7003" in message and words in message
    if bad == "1,2,0.5":  # in less text, every cell has a say
        assert db.open([path], **POSITION).schema.field("n").type == pa.float64()


@pytest.mark.parametrize("rows", [1, 7000])
def test_a_text_file_that_was_cut_short_is_refused(db, tmp_path, rows):
    text, path = "ra,dec,n\n" + "10.0000001,20.0000001,3\n" * rows, tmp_path / "tile.csv"
    path.write_text(text + "10.0000001,20.")
    assert "tile.csv ends in the middle of a row" in failure(lambda: db.open([path], **POSITION).count(), RegistryError)
    for last, count in [("10,20\n", 1), ("10,20,3", 1), ("10,20,", 1), ("# the end", 0)]:
        path.write_text(text + last)
        assert db.open([path], **POSITION).count() == rows + count


def test_a_file_that_changes_after_it_was_opened_is_an_error(db, tmp_path):
    tiles = db.open(write_tiles(tmp_path, survey(30), "csv"), **POSITION)
    WRITERS["csv"](survey(12, seed=2), tmp_path / "tile1.csv")
    assert "tile1.csv has changed" in failure(tiles.to_arrow, RegistryError)


@pytest.mark.parametrize("dense", [False, True])
def test_an_import_holds_every_row_and_matches_as_brute_force_does(db, tmp_path, dense):
    rng, table = np.random.default_rng(3), survey(1500)
    if dense:
        table = skies.points(*skies.scattered(rng, np.full(1500, 45.0), np.zeros(1500), 60))
    others = skies.points(*skies.scattered(rng, table["ra"].to_numpy()[:300], table["dec"].to_numpy()[:300], 2))
    tiles = skies.shrink(db, 20_000).open(write_tiles(tmp_path / "tiles", table, "fits", 5), **POSITION)
    imported, listed = tiles.save(tmp_path / "survey"), db.open(others, **POSITION)
    assert saved.checked_rows(tmp_path / "survey").sort_by("id").to_pydict() == table.to_pydict()
    expected = sorted(pair[:2] for pair in skies.brute_force(others, table, 3))
    for rows in (tiles, imported):
        found = listed.crossmatch(rows, radius=3 * u.arcsec, maxmatch=-1, suffix="_t").to_arrow()
        assert sorted(zip(found["id"].to_pylist(), found["id_t"].to_pylist(), strict=True)) == expected
    assert tiles.crossmatch(listed, radius=3 * u.arcsec, how="left").to_arrow()["id"] == table["id"]
    assert listed.in_region(tiles).count() == listed.in_region(db.open(table, **POSITION)).count()


def test_an_interrupted_import_resumes_unless_a_file_has_changed(db, tmp_path):
    table = survey(3000)
    directory = write_tiles(tmp_path / "tiles", table, "parquet")
    for name, changes in (("same", False), ("changed", True)):
        saved.interrupt(skies.shrink(db, 30_000).open(directory, **POSITION), tmp_path / name, 2)
        written = {file.stat().st_ino: file.read_bytes() for file in tmp_path.glob(f".{name}*/**/leaf-*")}
        if changes:
            write_tiles(directory, table := table.set_column(0, "id", pa.array(np.arange(3000) + 5)), "parquet")
        db.open(directory, **POSITION).save(tmp_path / name)
        assert saved.checked_rows(tmp_path / name).sort_by("id").equals(table)
        kept = [file for file in (tmp_path / name).rglob("*.parquet") if file.stat().st_ino in written]
        assert any(file.read_bytes() == written[file.stat().st_ino] for file in kept) != changes


def test_rows_with_no_position_are_counted_and_the_hinted_filter_leaves_them_out(db, tmp_path, capsys):
    pattern = write_texts(tmp_path, "id,RA (deg),dec\n1,1,2\n2,,2\n", "id,RA (deg),dec\n3,nan,4\n4,200,\n5,200,-3\n")
    tiles = skies.shrink(db, 10).open(pattern, ra="RA (deg)", dec="dec")
    message = failure(lambda: tiles.save(tmp_path / "out"), OutputError)
    assert "3 rows" in message and tiles.count() == 5
    condition = message.split("where('")[1].split("')")[0]
    command = ["import", str(pattern), "--ra", "RA (deg)", "--dec", "dec", "-o", str(tmp_path / "out"), "--filename"]
    assert main([*command, "--workers", "1"]) == 1 and condition in capsys.readouterr().err
    assert main([*command, "--workers", "1", "--where", condition, "--type", "id=int16"]) == 0
    rows = saved.checked_rows(tmp_path / "out").sort_by("id")
    assert rows["id"] == pa.chunked_array([[1, 5]], pa.int16()) and rows["filename"][1].as_py().endswith("t1.csv")


@pytest.mark.parametrize("ranges", [True, False])
def test_remote_files(db, tmp_path, ranges):
    table, site = survey(900), tmp_path / "site"
    site.mkdir()
    for suffix in ("fits", "parquet", "csv"):
        write_tiles(site / suffix, table, suffix)
    skies.shrink(db, 20_000)
    with http_server(site, listing=True, ranges=ranges) as server:
        for given in ("fits/*.fits", "parquet", "c*/tile*.csv"):
            assert db.open(f"{server.url}/{given}", **POSITION).to_arrow().to_pydict() == table.to_pydict()
    if ranges:
        with s3_server(site) as endpoint:
            login = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
            for given in ("**/tile*.fits", "csv/"):  # moto keeps what other tests have saved
                assert db.open(f"s3://private/{given}", storage_options=login).to_arrow()["id"] == table["id"]


def test_a_dask_dataframe_is_computed_by_the_workers(db, tmp_path):
    table, computed = survey(400), []

    def part(number):
        computed.append(number)
        return table.slice(100 * number, 100).to_pandas()

    frame = dd.from_map(part, range(4), meta=table.slice(0, 0).to_pandas())
    rows = db.open(frame, **POSITION)
    assert computed == [0]
    assert rows.to_arrow().to_pydict() == table.to_pydict()
    db.register_file("shuffled", frame[frame.id >= 150].shuffle("band").persist(), **POSITION)
    db.open("shuffled").save(tmp_path / "out")
    assert saved.checked_rows(tmp_path / "out").sort_by("id").to_pydict() == table.slice(150).to_pydict()


def test_a_dataframe_that_is_persisted_on_the_cluster(tmp_path):
    table = survey(300)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, protocol="tcp://", **options) as client, acid.Connection([], cluster=client) as db:
        frame = dd.from_pandas(table.to_pandas(), npartitions=3).shuffle("band")
        for given in (frame, frame.persist()):
            assert db.open(given, **POSITION).sort("id").to_arrow().to_pydict() == table.to_pydict()
        tiles = db.open(write_tiles(tmp_path / "tiles", table, "csv"), **POSITION)
        assert tiles.save(tmp_path / "out").count() == 300
