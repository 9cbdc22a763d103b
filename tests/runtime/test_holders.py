"""No query fetches a byte twice, whichever processes its tasks run in, and however little memory they have."""

import asyncio
import shutil
import socket
from contextlib import contextmanager
from functools import cache
from itertools import chain, repeat
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pytest
from distributed.core import ConnectionPool

import acid
from acid.io.filesystems import locations
from acid.io.parquet import remote_contents
from acid.io.parquet.cache import Cache
from acid.io.parquet.remote_contents import RemoteContents
from acid.runtime.clusters import holders
from acid.tuning import Tuning
from tests import clusters, skies
from tests.servers import http_server, isolated  # noqa: F401

ROWS = 36_000
RADIUS = 5 * u.arcmin


def shifted(stars):
    return stars.select("id, ra, dec, a").with_position(ra="ra", dec="-dec")


QUERIES = {
    "match with no margin": lambda stars, ir: ir.crossmatch(stars, radius=RADIUS).select("id, id_stars, a"),
    "self-match": lambda stars, ir: stars.crossmatch(stars, radius=RADIUS).select("id, b"),
    "late fetch": lambda stars, ir: ir.where("id % 50 = 0").crossmatch(stars, radius=RADIUS),
    "outer match": lambda stars, ir: ir.crossmatch(stars, radius=RADIUS, how="outer").select("id, id_stars"),
    "exchange by sky": lambda stars, ir: shifted(stars).crossmatch(ir, radius=RADIUS).select("id, id_ir"),
    "join": lambda stars, ir: stars.join(ir, on=("id", "star")).select("id, a, id_ir"),
    "window": lambda stars, ir: stars.select("id, MAX(a) OVER (PARTITION BY id % 100) AS most"),
    "sort": lambda stars, ir: stars.sort("a"),
    "top-K": lambda stars, ir: stars.sort("a").limit(40),
    "top 3": lambda stars, ir: stars.sort("a").limit(3),
    "union": lambda stars, ir: acid.concat([stars.where("a < 0.1"), stars.where("b < 0.1")]),
    "friends": lambda stars, ir: stars.select("id, ra, dec").friends_of_friends(radius=RADIUS),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(2)
    ra, dec = skies.whole_sky(rng, ROWS)
    stars = skies.points(ra, dec, **{name: rng.random(ROWS) for name in "abcdefghijkl"})
    ir = skies.points(*skies.scattered(rng, ra, dec, 100), star=rng.permutation(ROWS))
    for name, table in (("stars", stars), ("ir", ir)):
        skies.write_catalog(root / name, table, order=0, use_dictionary=False, write_page_index=True)
    return root


@pytest.fixture(scope="module")
def processes():
    with acid.Connection([], workers=2, threads=1, progress=False) as connection:
        yield connection


@pytest.fixture(autouse=True)
def nothing_held(monkeypatch):
    """The tasks of another module's failed query may have left files, which stay for some minutes."""
    monkeypatch.setattr(remote_contents, "_kept", Cache(1000))
    monkeypatch.setattr(remote_contents, "_recent", Cache(1 << 27, evicted=RemoteContents.spill))


def opened(db, root, query):
    return QUERIES[query](db.open(f"{root}/stars", alias="stars"), db.open(f"{root}/ir", alias="ir"))


def in_order(query):
    return query.to_arrow().sort_by([(name, "ascending") for name in query.columns])


@cache
def local_rows(site, query):
    with acid.Connection([], workers=1, progress=False) as db:
        return in_order(opened(db, site, query))


def fetched_again(db, site, query):
    """Check the query's rows against those of the local files, and count the bytes that the server sent again."""
    with http_server(site) as server:
        remote = opened(skies.shrink(db, 1 << 18), server.url, query)
        server.spans.clear()
        assert in_order(remote).equals(local_rows(site, query))
        return server.repeated_bytes()


def held():
    return len(remote_contents._kept.values()) + len(remote_contents._recent.values())


@pytest.mark.parametrize("query", ["match with no margin", "late fetch", "outer match", "top-K", "union"])
def test_worker_processes_fetch_through_the_holder(processes, site, query):
    assert not fetched_again(processes, site, query)
    client = processes.session.engine._embedded.client
    clusters.until(lambda: not any(client.run(held).values()))


@pytest.mark.parametrize("query", QUERIES)
def test_bytes_that_do_not_fit_in_memory_are_spilled(db, site, monkeypatch, query):
    spilled = []
    monkeypatch.setattr(remote_contents, "_recent", Cache(1000, evicted=lambda old: spilled.append(old.spill())))
    assert not fetched_again(db, site, query)
    assert any(spilled)
    assert not held()


def test_a_pass_over_statistics_fetches_no_byte_twice(db, site):
    skies.shrink(db, 1 << 18, tuning=Tuning(page_rows=1))
    assert "a pass over the statistics" in opened(db, site, "top 3").explain()
    assert not fetched_again(db, site, "top 3")
    assert not held()


def test_with_no_room_on_disk_the_server_is_asked_again(db, site, monkeypatch):
    monkeypatch.setattr(remote_contents, "_recent", Cache(1000, evicted=RemoteContents.spill))
    free = chain([3 << 30], repeat(2 << 30))  # other processes take the query's whole share
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free)))
    assert fetched_again(db, site, "match with no margin")


def test_a_graph_that_is_left_half_run_frees_its_files_while_other_queries_go_on(db, site, monkeypatch):
    def is_freed():
        busy.prefetch(())
        return {each.key[0] for each in (*remote_contents._kept.values(), *remote_contents._recent.values())} == {
            "busy"
        }

    monkeypatch.setattr(remote_contents, "_active", Cache(10, 0.05, evicted=remote_contents.forget))
    with http_server(site) as server:
        stars = skies.shrink(db, 1 << 18).open(f"{server.url}/stars")
        frame = acid.concat([stars.where("a < 0.1"), stars.where("b < 0.1")]).to_dask()
        assert len(frame.partitions[0].compute(scheduler="sync"))
        path = locations.locate(f"{server.url}/stars/partition_info.csv")
        busy = remote_contents.open_remote(path, remote_contents.Opening("busy"))
        clusters.until(is_freed)
    remote_contents.forget("busy")


def test_files_at_one_address_with_other_options_share_nothing(db, tmp_path):
    def by_release(request):
        path, _, release = request.path.partition("?release=")
        request.path = f"/{release}{path}"

    for release in (1, 2):
        skies.write_catalog(tmp_path / f"{release}/sky", skies.points([10.0], [20.0], release=[release]))
        (tmp_path / f"{release}/list.csv").write_text(f"ra,dec,release\n10,20,{release}\n")
    with http_server(tmp_path, fault=by_release) as server:
        both = acid.concat([db.open(f"{server.url}/sky?release={release}") for release in (1, 2)])
        assert sorted(both.to_arrow()["release"].to_pylist()) == [1, 2]
        lists = db.open([f"{server.url}/list.csv?release={release}" for release in (1, 2)])
        assert sorted(lists.to_arrow()["release"].to_pylist()) == [1, 2]


@contextmanager
def patched(db, change, *args):
    """Call a function with a MonkeyPatch in each worker process, and undo its work afterwards."""

    def begin():
        holders.patch = pytest.MonkeyPatch()
        holders.patch.setattr(holders, "_PATIENCE", 0.01)
        change(holders.patch, *args)

    db.open(skies.points([0.0], [0.0]), ra="ra", dec="dec").to_arrow()
    (client := db.session.engine._embedded.client).run(begin)
    try:
        yield
    finally:
        client.run(lambda: vars(holders).pop("patch").undo())


def test_a_worker_that_has_gone_leaves_the_task_to_ask_the_server(processes, site):
    def name_as_holder(patch, port):
        patch.setattr(holders._Peers, "holder_of", lambda *_: f"tls://127.0.0.1:{port}")

    with socket.create_server(("127.0.0.1", 0)) as silent, patched(processes, name_as_holder, silent.getsockname()[1]):
        assert fetched_again(processes, site, "match with no margin")


def test_a_worker_that_is_slow_to_connect_is_waited_for(processes, site):
    def delay(patch):
        async def connect(pool, address, usual=ConnectionPool.connect):
            if address not in delayed:
                delayed.add(address)
                await asyncio.sleep(0.1)
            return await usual(pool, address)

        delayed = set()
        patch.setattr(ConnectionPool, "connect", connect)

    with patched(processes, delay):
        assert not fetched_again(processes, site, "match with no margin")
