"""Tasks that read from a server: they lend their cores while they wait, and progress counts their bytes."""

import re
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from distributed import LocalCluster

import acid
from acid.runtime import progress
from acid.runtime.clusters import remote_reads
from tests import clusters, skies
from tests.servers import http_server, isolated  # noqa: F401

ROWS = 48_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(1)
    table = skies.points(*skies.whole_sky(rng, ROWS), **{name: rng.random(ROWS) for name in "abcd"})
    skies.write_catalog(root / "sky", table, order=0, use_dictionary=False)
    return root


def opened(db, server, partition_bytes=1 << 18, **thresholds):
    """The catalog, by default with a task for each file. The server has shown that it sends ranges."""
    engine = skies.shrink(db, partition_bytes).session.engine
    engine.resources = replace(engine.resources, tuning=replace(engine.resources.tuning, **thresholds))
    catalog = db.open(f"{server.url}/sky")
    assert catalog.describe()["rows"] == ROWS
    return catalog.aggregate(total=acid.agg.sum("id"))


@pytest.mark.parametrize("partition_bytes", [1 << 18, 2 << 20])
def test_one_core_waits_for_many_files_at_once(site, partition_bytes):
    meeting = threading.Barrier(12, timeout=30)

    def meet(request):
        if request.headers["Range"] and not request.headers["Range"].startswith("bytes=-"):
            meeting.wait()

    with http_server(site) as server, acid.Connection([], workers=1) as db:
        total = opened(db, server, partition_bytes)
        server.fault = meet
        assert total.to_pylist() == [{"total": sum(range(ROWS))}] and not meeting.broken
    assert not remote_reads._aside


@pytest.mark.parametrize(("partition_bytes", "files"), [(1 << 18, 1), (2 << 20, 3)])
def test_a_task_that_reads_much_keeps_its_core(site, partition_bytes, files):
    inside, most = [], []

    def count(request):
        if request.headers["Range"] and not request.headers["Range"].startswith("bytes=-"):
            inside.append(request)
            most.append(len({other.path for other in inside}))
            time.sleep(0.02)
            inside.remove(request)

    with http_server(site) as server, acid.Connection([], workers=1) as db:
        total = opened(db, server, partition_bytes, waiting_bytes=1000)
        server.fault = count
        assert total.to_pylist() == [{"total": sum(range(ROWS))}]
    assert max(most) == files


def test_the_waiting_tasks_of_a_failed_query_read_no_further(site):
    failed, seen = threading.Event(), set()

    def fail_the_first(request):
        if "Npix" not in request.path:
            return None
        seen.add(request.path)
        if "Npix=0" in request.path:
            clusters.until(lambda: len(seen) == 12)
            return 404
        return None if failed.wait(60) else 500

    with http_server(site) as server, acid.Connection([], workers=1) as db:
        total = opened(db, server, waiting_bytes=1000)
        total.explain()
        server.fault = fail_the_first
        with pytest.raises(acid.ExecutionError, match="missing"):
            total.execute()
        server.requests.clear()
        assert db.open(site / "sky").sum("id") == sum(range(ROWS))  # on the core that they have left
        failed.set()
        clusters.until(lambda: not remote_reads._aside)
    assert len(server.requests) == 11  # their footers


@pytest.mark.parametrize("workers", ["threads", "processes", "outside"])
def test_progress_shows_the_bytes_fetched_and_their_rate(site, capsys, monkeypatch, workers):
    def hold_the_last_file(request):
        if "Npix=11" in request.path and not request.headers.get("Range", "bytes=-").startswith("bytes=-"):
            clusters.until(lambda: shown.append(capsys.readouterr().err) or "B/s" in "".join(shown))

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda _: (72, 24))  # a narrow terminal
    with ExitStack() as stack:
        server, shown = stack.enter_context(http_server(site)), []
        settings = {"threads": 1} if workers == "processes" else {}
        if workers == "outside":
            shape = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "protocol": "tcp://"}
            settings["cluster"] = stack.enter_context(LocalCluster(**shape, **clusters.LOOPBACK))
        total = opened(stack.enter_context(acid.Connection([], workers=2, **settings)), server)
        server.requests.clear()
        server.fault = hold_the_last_file
        total.execute(progress=True)
    (amount, unit), *_ = re.findall(r"([\d.]+) ([kM])B at [\d.e+]+ [kMG]?B/s", "".join(shown))
    assert 0 < float(amount) * {"k": 1e3, "M": 1e6}[unit] <= 1.01 * sum(request.sent for request in server.requests)


@pytest.mark.parametrize("opened_before", [0, 1, 11])
def test_a_table_that_is_replaced_before_any_file_is_opened_is_noticed(site, opened_before):
    """The check that overlaps the reads must not be one that began before the last file was opened."""
    openings, lock = [], threading.Lock()

    def replace_the_table(request):
        if "Npix" in request.path and request.headers["Range"].startswith("bytes=-"):
            with lock:
                openings.append(request.path)
                if len(openings) == opened_before + 1:
                    time.sleep(0.1)
                    (site / "sky/hats.properties").touch()

    with http_server(site) as server, acid.Connection([], workers=1) as db:
        total = opened(db, server)
        server.fault = replace_the_table
        with pytest.raises(acid.ExecutionError, match="changed"):
            total.to_arrow()


def test_the_planner_shares_a_footer_with_the_tasks_or_does_without(tmp_path):
    table = skies.points(np.arange(9.0), np.zeros(9), mags=[[1.0, 2.0]] * 9)
    skies.write_catalog(tmp_path / "lists", table, order=0)
    for ranges in (True, False):
        with http_server(tmp_path, ranges=ranges) as server, acid.Connection([], workers=1) as db:
            assert db.open(f"{server.url}/lists").sort("id").to_arrow()["mags"] == table["mags"]
            assert not ranges or sum("Npix" in request.path for request in server.requests) == 1


def test_a_target_far_from_every_edge_needs_no_margin(db, tmp_path):
    table = skies.points(np.array([10.0, 44.9999, 45.0001]), np.zeros(3))
    skies.write_catalog(tmp_path / "sky", table, order=0, margins=(5,))
    with http_server(tmp_path) as server:
        for row, partners in ((0, [0]), (1, [1, 2])):
            targets = db.open(table.slice(row, 1).drop_columns("id"), ra="ra", dec="dec")
            pairs = targets.crossmatch(db.open(f"{server.url}/sky"), radius=1 * u.arcsec, maxmatch=-1)
            assert pairs.to_arrow()["id"].to_pylist() == partners
            assert any("margin" in request.path for request in server.requests) == (len(partners) > 1)
