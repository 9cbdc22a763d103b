"""The embedded cluster, streams, names and progress."""

import asyncio
import gc
import importlib
import logging
import os
import re
import socket
import ssl
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing
from urllib.parse import urljoin

import aiohttp
import cloudpickle
import dask
import numpy as np
import psutil
import pyarrow as pa
import pytest
from astropy import units as u

import acid
from acid.physical.statistics import gil
from acid.runtime import progress
from acid.runtime.clusters import embedded
from acid.runtime.reader import ClosingReader
from acid.tuning import Tuning
from tests import clusters, skies
from tests.clusters import match, pairs, pids, scheduler_of, through, until


@pytest.fixture(scope="module")
def db(sky):
    with acid.Connection(sky[0], workers=2, progress=False) as connection:
        yield skies.shrink(connection, 1 << 20)


def ran_in(catalog):
    return set(through(catalog, pids).to_arrow()["out"].to_pylist())


def test_user_functions_get_processes_and_other_queries_get_threads(db, sky):
    for _ in range(2):
        assert pairs(through(match(db), pids)) == sky[1]
        assert [worker.address[:6] for worker in scheduler_of(db).running] == ["tls://"] * 2
        assert pairs(match(db)) == sky[1]
        assert [worker.address[:6] for worker in scheduler_of(db).running] == ["inproc"]


def test_a_small_table_fills_every_core_with_its_own_random_numbers(db, tmp_path):
    def meet(ids):
        (tmp_path / str(os.getpid())).touch()
        until(lambda: len(list(tmp_path.iterdir())) == 2)
        return np.random.randint(1 << 62, size=len(ids))

    drawn = through(db.open(pa.table({"id": range(2000)})), meet).to_arrow()["out"]
    assert len(drawn.unique()) == 2000
    assert {int(file.name) for file in tmp_path.iterdir()} == {worker.pid for worker in clusters.workers_of(db)}


def test_a_filter_on_a_user_function_runs_in_processes_too(db):
    assert through(db.open("stars"), pids).where(f"out <> {os.getpid()}").count() == clusters.ROWS


def test_a_unit_larger_than_one_of_dasks_shards_comes_back_from_a_process(db):
    big = db.open(pa.table({"n": [9_000_000]})).map_partitions(
        lambda t: {"x": np.arange(t["n"][0].as_py())}, schema={"x": "i8"}
    )
    assert np.array_equal(big.to_arrow()["x"], np.arange(9_000_000))


def test_an_open_stream_survives_the_change_to_processes(db, sky):
    reader = match(db).stream()
    first = reader.read_next_batch()
    assert os.getpid() not in ran_in(db.open("stars"))
    assert pairs(pa.Table.from_batches([first, *reader])) == sky[1]


def test_workers_follow_the_path_the_directory_and_reloaded_modules(sky, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    module = tmp_path / "my_functions.py"
    module.write_text("def f(ids): return ids * 0 + int(open('number').read())")
    (tmp_path / "number").write_text("7")
    with acid.Connection(sky[0], workers=1) as db:
        ran_in(db.open("ir"))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.chdir(tmp_path)
        mine = importlib.import_module("my_functions")
        assert through(db.open("ir"), mine.f).max("out") == 7
        module.write_text("def f(ids): return ids * 0 + 8")
        assert through(db.open("ir"), importlib.reload(mine).f).max("out") == 8


def test_processes_save_files_with_the_current_umask(sky, tmp_path):
    with acid.Connection(sky[0], workers=1, threads=1) as db:
        before = os.umask(0o022)
        try:
            db.open("ir").max("id")
            os.umask(0o077)
            db.open("ir").save(tmp_path / "private")
        finally:
            os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "private").rglob("*.parquet")} == {0o600}


def test_thread_and_allocator_settings_reach_the_workers_only(sky):
    def budget(ids):
        import polars

        return np.full(len(ids), 10 * polars.thread_pool_size() + pa.cpu_count())

    before = dict(os.environ), list(sys.path), cloudpickle.dumps(dask.config.config)
    with acid.Connection(sky[0], workers=1, threads=3, workers_jemalloc_conf="narenas:2") as db:
        assert pairs(match(db)) == sky[1]
        (worker,) = clusters.workers_of(db)
        assert worker.environ()["_RJEM_MALLOC_CONF"] == worker.environ()["JE_ARROW_MALLOC_CONF"] == "narenas:2"
        assert through(db.open("ir"), budget).max("out") == 33
        assert (dict(os.environ), sys.path, dask.config.config) == (*before[:2], cloudpickle.loads(before[2]))
    assert clusters.is_gone(worker)


def test_many_workers_get_processes(db, sky, monkeypatch):
    monkeypatch.setattr(embedded, "MOST_THREADS", 1)
    assert pairs(match(db)) == sky[1]
    assert len(scheduler_of(db).running) == 2


def test_a_query_that_is_mostly_opening_files_gets_processes(db, tmp_path):
    ra, dec = skies.whole_sky(np.random.default_rng(3), 600)
    stars = db.open(skies.write_catalog(tmp_path / "tiny_files", skies.points(ra, dec), order=1))

    def on_processes(query, answer):
        assert query() == answer
        return not db.session.engine._embedded.shared_memory

    assert not on_processes(lambda: stars.max("id"), 599)  # they would take longer to start than they save
    skies.shrink(db, 1 << 12, tuning=Tuning(process_start_seconds=0))
    assert on_processes(lambda: stars.max("id"), 599)
    assert not on_processes(lambda: stars.head(3).num_rows, 3)
    assert not on_processes(lambda: stars.limit(3).max("id") >= 2, True)
    assert on_processes(lambda: stars.join(stars, on="id").count(), 600)
    assert on_processes(lambda: stars.median("id"), 299.5)
    assert on_processes(lambda: stars.save(tmp_path / "saved").count(), 600)
    # Other processes would not see these files.
    folder = f"memory://{tmp_path.name}"
    assert not on_processes(lambda: stars.save(f"{folder}/saved").count(), 600)
    assert not on_processes(lambda: stars.where("id < 300").join(db.open(f"{folder}/saved"), on="id").count(), 300)
    for name in "ab":
        stars.limit(5).export(f"{folder}/{name}.parquet")
    both = acid.concat([stars, db.open([f"{folder}/{name}.parquet" for name in "ab"], alias="few")])
    assert not on_processes(lambda: both.to_arrow().num_rows, 610)


@pytest.mark.parametrize("interpreter", ["/bin/false", "/no/such/python"])
def test_such_a_query_runs_on_threads_if_no_process_starts(sky, monkeypatch, interpreter):
    monkeypatch.setattr(sys, "executable", interpreter)
    monkeypatch.setattr(gil, "processes_win", lambda *_: True)
    with acid.Connection(sky[0], workers=2) as db:
        assert db.open("stars").max("id") == clusters.ROWS - 1


def test_the_clients_own_memory_does_not_stop_the_worker(sky):
    with acid.Connection(sky[0], workers=2, mem_per_worker_gb=0.02) as db:
        assert psutil.Process().memory_info().rss > db.session.engine.settings.memory_bytes
        assert pairs(match(db)) == sky[1]
        assert "memory_monitor" not in db.session.engine._embedded._worker.periodic_callbacks


def test_a_dropped_connection_cleans_up(sky, tmp_path):
    assert acid.Connection(sky[0], tmpdir=tmp_path).open("ir").max("id") == clusters.ROWS - 1
    gc.collect()
    until(lambda: not os.listdir(tmp_path))


def listening(process):
    return [link.laddr for link in process.net_connections() if link.status == psutil.CONN_LISTEN]


def test_every_port_is_on_loopback_and_needs_the_key(db):
    ran_in(db.open("ir"))
    doors = [address for worker in clusters.workers_of(db) for address in listening(worker)]
    assert len(doors) == 2
    doors += [listener.get_host_port() for listener in scheduler_of(db).listeners[1:]]
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    for host, port in doors:
        assert host == "127.0.0.1"
        with pytest.raises(OSError), stranger.wrap_socket(socket.create_connection((host, port), 30)) as link:
            if not link.recv(1):  # Dask greets a peer that it accepts
                raise ConnectionResetError


def test_the_dashboard_shows_and_does_nothing_else(db):
    db.open("ir").max("id")
    link = db.status().dashboard_link
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{48}/status", link)
    assert scheduler_of(db).http_server.address == "127.0.0.1"
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert b"Bokeh" in fetch(link).read()
    assert {fetch(link.removesuffix(end)).url for end in ("status", "/status")} == {link}
    assert b"inproc" in fetch(link.replace("status", "info/main/workers.html")).read()
    assert b"sortable" in fetch(urljoin(link, "/statics/js/sortable.min.js")).read()
    for page in ("api/v1", f"proxy/{scheduler_of(db).http_server.port}/127.0.0.1/status"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(link.replace("status", page))


def test_the_dashboard_serves_no_page_or_websocket_without_the_secret_in_its_link(db, sky):
    async def statuses(root):
        async with aiohttp.ClientSession() as browser:
            pages = ["status", "info/main/logs.html", "json/counts.json", "statics/css/base.css"]
            found = [(await browser.get(f"{root}/{page}")).status for page in pages]
            try:
                await (await browser.ws_connect(f"{root}/eventstream")).close()
            except aiohttp.WSServerHandshakeError as refusal:
                return {*found, refusal.status}
            return set(found)

    with acid.Connection(sky[0], workers=1) as other:
        for connection in (db, other):
            connection.open("ir").max("id")
        (server, secret, _), (_, another, _) = (one.status().dashboard_link.rsplit("/", 2) for one in (db, other))
    assert asyncio.run(statuses(f"{server}/{secret}")) == {200}
    for wrong in ("", "/", f"/{another}", f"/{secret[:-1]}", "/é"):
        assert asyncio.run(statuses(server + wrong)) == {403}


def test_the_dashboard_link_goes_through_jupyterhub(db, monkeypatch):
    db.open("ir").max("id")
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/vera/")
    assert re.fullmatch(r"/user/vera/proxy/\d+/\w{48}/status", db.status().dashboard_link)
    with dask.config.set({"distributed.dashboard.link": "{JUPYTERHUB_SERVICE_PREFIX}site/{port}"}):
        assert re.fullmatch(r"/user/vera/site/\d+/\w{48}/status", db.status().dashboard_link)
        monkeypatch.delenv("JUPYTERHUB_SERVICE_PREFIX")
        assert db.status().dashboard_link.startswith("http://127.0.0.1:")


SCRIPT = """
import os, sys
def watch(event, args):
    if event in ("socket.connect", "socket.bind") and args[1][0] != "127.0.0.1" and args[1] != ("::1", 0):
        print("outside", args[1])
sys.addaudithook(watch)
import acid
acid.init(sys.argv[1], workers=2, tmpdir=sys.argv[2])
print(acid.open("ir").with_columns("out", lambda ids: 2 * ids, columns=["id"]).max("out"), acid.open("ir").max("id"))
print("bokeh" in sys.modules, flush=True)
"""


def test_a_script_on_stdin_is_quiet_and_leaves_nothing(sky, tmp_path):
    assert clusters.python(["-", sky[0], tmp_path]).communicate(SCRIPT) == ("2998 1499\nFalse\n", "")
    assert not os.listdir(tmp_path)


def test_a_killed_script_with_no_main_guard_leaves_nothing(sky, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "input()")
    (scratch := tmp_path / "scratch").mkdir()
    with clusters.python([tmp_path / "script.py", sky[0], scratch]) as script:
        assert script.stdout.readline() == "2998 1499\n"
        family = psutil.Process(script.pid).children(recursive=True)
        assert len(family) >= 3 and os.listdir(scratch)
        script.kill()
        until(lambda: all(map(clusters.is_gone, family)))
        assert script.stderr.read() == ""
    assert not os.listdir(scratch)


def test_only_acids_own_servers_are_silenced(db, caplog):
    logger = logging.getLogger("distributed.worker")
    logger.addHandler(caplog.handler)
    try:
        with pytest.raises(acid.ExecutionError):
            db.open("ir").select("id * 9223372036854775807").execute()
        logger.error("from a user's cluster")
    finally:
        logger.removeHandler(caplog.handler)
    assert set(caplog.messages) == {"from a user's cluster"}


def test_tasks_are_named_for_stage_and_catalog_in_one_span_a_query(db):
    db.open("ir").max("id")
    spans = scheduler_of(db).extensions["spans"]
    before = len(spans.root_spans)
    db.open("stars").limit(900).crossmatch(db.open("ir"), radius=1 * u.arcsec).count()
    match(db).max("kind")
    _, (*_, last) = new = [[span for span in root.traverse_spans() if span.groups] for root in spans.root_spans[-2:]]
    assert len(spans.root_spans) == before + 2 and list(map(len, new)) == [1, 1]
    assert re.fullmatch(r"acid query_\d+", " ".join(last.name))
    labels = {group.prefix.name for group in last.groups}
    assert {"read_stars_crossmatch_ir_aggregate", "merge_finish_stars"} <= labels


def test_a_slow_reader_slows_the_cluster_and_one_that_stops_releases_it(db):
    reader = db.open("stars").stream()
    for _ in range(2):  # the first starts no work beyond itself
        reader.read_next_batch()
    scheduler = scheduler_of(db)
    until(lambda: all(task.state == "memory" for task in list(scheduler.tasks.values())))
    assert len(scheduler.tasks) <= 16 < len(db.open("stars").graph())
    del reader
    until(lambda: not scheduler.tasks and not db.session.engine._embedded._worker.data)


def test_closing_a_reader_releases_the_cluster(db):
    stars = db.open("stars")
    with ClosingReader(stars.schema, stars._query().pieces(held_back=True)) as reader:
        assert reader.read_next_batch().to_pylist()[0] == stars.head(1).to_pylist()[0]
        assert scheduler_of(db).tasks
    until(lambda: not scheduler_of(db).tasks)


def test_two_streams_can_be_read_from_two_threads(db, sky):
    found = []
    readers = [match(db).stream(), through(match(db), pids).stream()]
    threads = [threading.Thread(target=lambda r=reader: found.append(pairs(r.read_all()))) for reader in readers]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == [sky[1]] * 2


def test_closing_the_connection_ends_its_streams(sky):
    with acid.Connection(sky[0], workers=2) as db:
        reader = skies.shrink(db, 1 << 20).open("stars").stream()
        reader.read_next_batch()
    with closing(reader), pytest.raises(acid.ConnectionClosedError):
        reader.read_all()


def test_progress_shows_rows_and_time_left_for_every_query(db, capsys, monkeypatch, tmp_path):
    def slow(ids):
        time.sleep(0.04)
        return ids

    def shown(step, before, after):
        lines = capsys.readouterr().err.replace("\r", "\n")
        counts = re.findall(rf"{step}, \d\d:\d\d left, {before}([\d,]+) rows{after}", lines)
        assert counts
        return [int(count.replace(",", "")) for count in counts]

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    catalog = through(db.open("stars"), slow)
    catalog.aggregate(total=acid.agg.sum("out")).execute(progress=True)
    assert all(0 < rows <= clusters.ROWS for rows in shown(r"read_stars_aggregate: +[1-9]\d%.*", "~", " read"))
    catalog.execute(progress=True)
    assert 0 < max(shown("", "", "")) <= clusters.ROWS
    catalog.save(tmp_path / "saved", margin=5 * u.deg, progress=True)
    assert 0 < max(shown("read_stars.*write:.*", "", " written")) <= clusters.ROWS
    match(db).execute(progress=False)
    assert capsys.readouterr() == ("", "")
