import csv
import io
import os
import pty
import re
import signal
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.table import Table
from distributed import LocalCluster
from tqdm import tqdm

import acid
from acid.cli import arguments, commands
from acid.cli.main import main
from acid.io.formats import export
from acid.runtime import progress
from tests.saved import assert_index_is_exact, checked_rows
from tests.skies import brute_force, distances, points, scattered, write_catalog

RNG = np.random.default_rng(5)
COUNT = 20_000  # more text than a pipe holds
STARS = points(RNG.uniform(44, 46, COUNT), RNG.uniform(-1, 1, COUNT), first_id=2**62, mag=RNG.uniform(10, 20, COUNT))
TARGETS = points(*scattered(RNG, STARS["ra"][:20], STARS["dec"][:20], 0.3))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self, delimiter="\t"):
        assert (self.status, self.err) == (0, "")
        return list(csv.reader(io.StringIO(self.out), delimiter=delimiter))


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    root = tmp_path_factory.mktemp("sky")
    write_catalog(root / "stars", STARS, order=2)
    write_catalog(root / "few", TARGETS, order=2, margins=[5])
    TARGETS.rename_columns(["id", "RA", "DEC"]).to_pandas().to_csv(root / "a,b=c.csv", index=False)
    return root


@pytest.fixture
def run(sky, capsys, monkeypatch, tmp_path):
    """The program in this process, with the sky as its default source."""
    monkeypatch.setenv("ACID_PATH", str(sky))
    monkeypatch.chdir(tmp_path)

    def run(*argv, stdin=b"", terminal=False):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            patch.setattr(sys.stdout, "isatty", lambda: terminal)
            try:
                status = main(list(map(str, argv)))
            except SystemExit as exit:
                status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


def start(*argv, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([sys.executable, "-m", "acid", *map(str, argv)], text=True, **pipes)


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "acid", "--help"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "query" in done.stdout
    assert not re.search(r"\| +(numpy|pyarrow|dask|astropy|sqlglot)", done.stderr)


def test_version(run):
    assert run("--version") == (0, f"acid {acid.__version__}\n", "")


def test_a_pipe_gets_every_row_and_digit(run):
    names, *rows = run("query", "SELECT id, ra FROM stars").rows()
    assert names == ["id", "ra"]
    assert sorted((int(id), float(ra)) for id, ra in rows) == list(
        zip(*STARS.select(names).to_pydict().values(), strict=True)
    )


def test_a_terminal_gets_a_table_that_says_when_there_is_more(run):
    assert run("query", "SELECT COUNT(*) AS n FROM few", terminal=True).out == " n\n--\n20\n[1 row x 1 column]\n"
    lines = run("query", "SELECT id FROM stars", terminal=True).out.splitlines()
    assert len(lines) == 204
    assert "more rows" in lines[-1]


def test_a_format_overrides_the_terminal(run):
    sql = "SELECT id, 'a,b' AS text FROM few WHERE id = 3"
    assert run("query", sql, "--format", "csv", terminal=True).rows(",") == [["id", "text"], ["3", "a,b"]]
    assert len(run("query", "SELECT id FROM stars LIMIT 300", "--format", "table").out.splitlines()) == 303


@pytest.mark.parametrize("argv", [[], ["-"], ["-f", "-"], ["-f", "query.sql"]])
def test_the_query_may_come_from_stdin_or_a_file(run, tmp_path, argv):
    text = '-- saved on Windows\r\nSELECT id AS "é"\r\nFROM few;\r\n'.encode("utf-8-sig")
    (tmp_path / "query.sql").write_bytes(text)
    assert run("validate", *argv, stdin=b"" if "query.sql" in argv else text).rows()[1] == ["é", "int64", "", ""]


def test_open_names_a_file_or_a_catalog(run, sky):
    sql = "SELECT t.id, s.id FROM t JOIN s ON XMATCH(radius_arcsec => 1.0)"
    found = run("query", sql, "--open", f"t={sky}/a,b=c.csv,ra=RA,dec=DEC", "--open", f"s={sky}/stars").rows()
    assert [tuple(map(int, row)) for row in found[1:]] == [pair[:2] for pair in brute_force(TARGETS, STARS, 1, 1)]


@pytest.mark.parametrize("radius", ["0.25", "15arcmin", "900arcsec"])
def test_a_cone(run, radius):
    inside = (distances([45], [-0.1], STARS["ra"], STARS["dec"]) <= 900).sum()
    assert run("query", "SELECT COUNT(*) FROM stars", "--cone", f"45,-0.1,{radius}").rows()[1] == [str(inside)]


def test_output_writes_a_file_by_its_suffix_or_the_format(run):
    assert run("query", "SELECT id FROM few", "--output", "few.parquet", "--workers", 1) == (0, "", "")
    assert sorted(pq.read_table("few.parquet")["id"].to_pylist()) == list(range(20))
    assert run("query", "SELECT id FROM few", "-o", "few.dat", "--format", "fits").status == 0
    assert sorted(Table.read("few.dat", format="fits")["id"]) == list(range(20))
    assert set(arguments.WRITTEN_FORMATS) == {"hats", *export.FORMATS}


def test_output_with_no_suffix_is_a_catalog_that_only_overwrite_replaces(run):
    assert run("query", "SELECT * FROM few", "-o", "kept").status == 0
    again = ["query", "SELECT * FROM few WHERE id < 5", "-o", "kept"]
    refused = run(*again)
    assert refused.status == 1
    assert "--overwrite" in refused.err
    assert run(*again, "--overwrite", "--cone", "45,0,0.8").status == 0
    inside = (distances([45], [0], TARGETS["ra"][:5], TARGETS["dec"][:5]) <= 0.8 * 3600).sum()
    assert 0 < inside < 5
    assert run("query", "SELECT COUNT(*) FROM kept", "--db", ".").rows()[1] == [str(inside)]


def test_a_scheduler_runs_the_query(run):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **local) as cluster:
        assert run("query", "SELECT MAX(id) FROM few", "--scheduler", cluster.scheduler_address).rows()[1] == ["19"]
        assert cluster.scheduler.n_tasks > 0


def test_list_and_inspect(run, sky):
    assert run("list").rows()[1:] == [["few", "5", str(sky), "no"], ["stars", "", str(sky), "no"]]
    assert str(sky) in run("list", terminal=True).out
    assert "No catalogs" in run("list", "--db", ".").err
    facts = run("inspect", "stars").rows()
    assert ["rows", str(COUNT)] in facts
    assert ["mag", "double", "", ""] in facts


def test_the_command_that_explain_suggests_builds_a_margin(run, tmp_path):
    write_catalog(tmp_path / "own", STARS, order=2)
    explain = ["explain", "SELECT * FROM few JOIN own ON XMATCH(r => 2)", "--open", "own=./own"]
    suggested = re.search("to build one: acid (.*)", run(*explain).out)[1].split()
    assert os.path.isdir(run(*suggested).out.strip())
    assert "margin rows: from the cache" in run(*explain).out
    assert run(*suggested).status == 1
    assert run(*suggested, "--overwrite").status == 0


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["query", "SELECT magg FROM stars"], "Did you mean 'mag'"),
        (["validate", "SELECT FROM"], "SELECT FROM"),
        (["explain", "SELECT * FROM starz"], "Did you mean 'stars'"),
        (["query", "-f", "missing.sql"], "missing.sql: No such file"),
        (["query", "SELECT id FROM few", "--db", "missing"], "does not exist"),
        (["query", "SELECT id FROM few", "--cone", "0,95,1"], "not on the sky"),
        (["query", "SELECT id FROM few", "-o", "few.xyz"], "--format"),
        (["query", "SELECT id * id FROM stars"], "verflow"),
        (["query", "SELECT id FROM t", "--open", "t=missing.csv,ra=a,dec=b"], "missing.csv"),
        (["hats", "build-margin", "few", "--radius", "-1"], "not -1"),
        (["inspect", "nothing"], "no catalog named"),
    ],
)
def test_an_error_is_one_message(run, argv, said):
    status, out, err = run(*argv)
    assert (status, out) == (1, "")
    assert err.startswith("acid: error: ")
    assert said in err
    assert "Unexpected" not in err


def test_the_hints_of_an_import_name_options_that_work(run, tmp_path):
    (tmp_path / "a.csv").write_text("ra,dec,flux\n10,20,1\n,,2\n")
    (tmp_path / "b.csv").write_text("ra,dec,flux\n11,21,faint\n")
    argv = ["import", "a.csv", "b.csv", "--ra", "ra", "--dec", "dec", "-o", "survey"]
    for _ in range(2):
        argv += re.search(r"Hint: .*(--\w+) '(.*)'", run(*argv).err).groups()
    assert run(*argv).status == 0


def test_a_directory_of_catalogs_does_not_open_as_the_table_beside_them(run, sky, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/few").symlink_to(sky / "few")
    (tmp_path / "root/targets.csv").write_text("ra,dec\n1,2\n")
    assert "a directory of catalogs" in run("inspect", "root").err


def test_an_unforeseen_error_is_one_message_too(run, monkeypatch):
    monkeypatch.setattr(commands, "run", lambda args: 1 / 0)
    assert run("list").err.startswith("acid: error: Unexpected ZeroDivisionError")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "hats",
        "hats build-margin few",
        "query q -f q.sql",
        "query q --cone 1,2",
        "query q --open t.csv",
        "query q --open t=t.csv,ra=RA",
        "query q --open t=a.csv --open t=b.csv",
        "query q --format fits",
        "query q --format table -o x",
        "query q --overwrite",
        "query q --workers 0",
        "query q --workers 2 --scheduler file.json",
    ],
)
def test_a_mistake_of_usage_exits_with_2(run, line):
    status, out, err = run(*line.split())
    assert (status, out) == (2, "")
    assert err.startswith("usage: acid")


def test_no_query_on_a_terminal_does_not_wait_for_one():
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal, start("query", stdin=terminal) as program:
        assert "give a query" in program.communicate()[1]
    assert program.returncode == 2


@pytest.mark.parametrize(
    ("stop", "status", "said"),
    [(None, 0, ""), (signal.SIGINT, 130, "acid: interrupted\n"), (signal.SIGTERM, 143, "")],
    ids=["closed pipe", "Ctrl-C", "terminated"],
)
def test_stopping_midway_is_clean(sky, tmp_path, stop, status, said):
    with start("query", "SELECT * FROM stars", "--db", sky, env=os.environ | {"TMPDIR": str(tmp_path)}) as program:
        assert program.stdout.readline().startswith("id\t")
        if stop:
            program.send_signal(stop)
        else:
            program.stdout.close()
        assert (program.communicate()[1], program.returncode) == (said, status)
    assert not list(tmp_path.iterdir())


def test_import_appends_and_indexes_are_built(run, tmp_path):
    out = tmp_path / "survey"
    for night, rows in enumerate((STARS[:20], STARS[20:30])):
        pq.write_table(rows.append_column("night", [[night] * len(rows)]), file := tmp_path / f"{night}.parquet")
        options = [file, "--ra", "ra", "--dec", "dec", "--output", out, "--append", "--index", "id"]
        assert run("import", *map(str, options)).status == 0
    build = ("hats", "build-index", str(out), "--column", "night")
    assert run(*build) == (0, f"{out}/survey_index_night\n", "")
    assert "--overwrite" in run(*build).err
    assert checked_rows(out).select(STARS.column_names).sort_by("id") == STARS[:30]
    for column in ("id", "night"):
        assert_index_is_exact(out, column)


@pytest.mark.parametrize("surface", ["save", "import"])
def test_an_import_shows_its_reading_and_then_its_writing(db, run, capsys, tmp_path, monkeypatch, surface):
    for name in ("QUIET_SECONDS", "_LOOK_SECONDS"):
        monkeypatch.setattr(progress, name, 0)
    monkeypatch.setattr("tqdm.auto.tqdm", partial(tqdm, mininterval=0))  # so that every update is drawn
    for tile in range(2):
        pq.write_table(STARS[tile::2], tmp_path / f"{tile}.parquet")
    files, out = str(tmp_path / "*.parquet"), str(tmp_path / "out")
    if surface == "save":
        db.open(files, ra="ra", dec="dec").save(out, progress=True)
        shown = capsys.readouterr().err
    else:
        shown = run("import", files, "--ra", "ra", "--dec", "dec", "--output", out, "--progress").err
    assert re.search(rf"%\|.* left, 0 rows.*%\|.* left, {COUNT:,} rows written", shown, re.DOTALL)
