"""With `cache=`, a repeated query moves only its freshness checks."""

import multiprocessing
import os
import shutil

import numpy as np
import pytest

import acid
from acid.io.filesystems import remote
from acid.io.filesystems.locations import CACHE, CacheSetting, locate
from tests import clusters, skies
from tests.io.filesystems.test_range_file import SPREAD, TAIL, replace_with_same_size, sent, unmerged
from tests.servers import http_server


def cached(server, directory, limit=10**9, name="blob", **options):
    return locate(f"{server.url}/{name}", {CACHE: CacheSetting(str(directory / "cache"), limit), **options})


def parts(directory):
    return sorted(directory.glob("cache/*/*/*"))


def test_a_repeated_query_moves_no_bytes_even_in_another_process(site, tmp_path):
    with http_server(site) as server:
        query = f'SELECT SUM(w.a) AS s FROM "{server.url}/wide" w'
        with acid.Connection([], workers=1, cache=tmp_path / "cache") as db:
            total = db.sql(query).to_pylist()[0]["s"]
        assert sent(server) > 8 * 20_000
        server.requests.clear()
        again = clusters.python(["-m", "acid", "query", query, "--workers", "1", "--cache", str(tmp_path / "cache")])
        assert float(again.communicate()[0].split()[1]) == total
        assert server.requests and sent(server) == 0


def test_a_changed_catalog_is_fetched_again(stars, tmp_path):
    with http_server(tmp_path) as server:
        for rows in (stars, stars.slice(0, 7)):
            shutil.rmtree(tmp_path / "stars", ignore_errors=True)
            skies.write_catalog(tmp_path / "stars", rows)
            with acid.Connection(server.url, workers=1, cache=tmp_path / "cache") as db:
                assert db.open("stars").to_arrow().sort_by("id") == rows


def test_only_what_is_not_kept_of_this_version_is_fetched(tmp_path, blob):
    with http_server(tmp_path) as server, unmerged():
        remote.RangeFile(cached(server, tmp_path)).prefetch(SPREAD)
        assert remote.RangeFile(cached(server, tmp_path)).read() == blob and sent(server) == len(blob)
        replace_with_same_size(tmp_path / "blob")
        assert remote.read(cached(server, tmp_path)) == blob[::-1] and sent(server) == 2 * len(blob)


def test_a_reader_that_would_take_a_longer_tail_does_without_it(tmp_path, blob):
    with http_server(tmp_path) as server:
        for tail in (TAIL, 3 * TAIL):
            holder = remote.RangeFile(cached(server, tmp_path), tail)
            other = remote.RangeFile(cached(server, tmp_path), tail, held=holder.parts())
            assert other.view(len(blob) - 9, len(blob)) == blob[-9:]
        assert sent(server) == TAIL


def test_a_file_is_not_served_from_the_cache_once_access_is_refused(tmp_path, blob):
    with http_server(tmp_path) as server:
        remote.read(cached(server, tmp_path))
        server.fault = lambda _: 403
        with pytest.raises(PermissionError):
            remote.read(cached(server, tmp_path))


def test_nothing_is_kept_that_cannot_be_checked(tmp_path, blob):
    with http_server(tmp_path) as server:
        server.validators = []
        assert remote.read(cached(server, tmp_path)) == blob and not parts(tmp_path)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: bytes(len(data))])
def test_a_damaged_part_is_fetched_again_and_mended(tmp_path, blob, damage):
    with http_server(tmp_path) as server:
        remote.read(cached(server, tmp_path))
        for part in parts(tmp_path):
            part.write_bytes(damage(part.read_bytes()))
        assert remote.read(cached(server, tmp_path)) == remote.read(cached(server, tmp_path)) == blob
        assert sent(server) == 2 * len(blob)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_share_a_small_cache_read_the_right_bytes_and_keep_to_its_limit(tmp_path, blob):
    def read(seed):
        for start in np.random.default_rng(seed).integers(0, len(blob), 30).tolist():
            file = remote.RangeFile(cached(server, tmp_path, 500_000))
            assert file.view(start, start + 90_000) == blob[start : start + 90_000]

    with http_server(tmp_path) as server:
        readers = [multiprocessing.get_context("fork").Process(target=read, args=[n], daemon=True) for n in range(3)]
        for step in ("start", "join"):
            for reader in readers:
                getattr(reader, step)()
    assert [reader.exitcode for reader in readers] == [0, 0, 0]
    assert TAIL < sum(part.stat().st_size for part in parts(tmp_path)) <= 500_000


def test_the_parts_used_longest_ago_go_first(tmp_path):
    with http_server(tmp_path) as server:
        for name in "abcde":
            (tmp_path / name).write_bytes(name.encode() * 4096)
        for name in "abcdae":
            for part in parts(tmp_path):
                os.utime(part, (part.stat().st_mtime - 10,) * 2)
            remote.read(cached(server, tmp_path, 4 * 4096, name))
    assert sorted(part.read_bytes()[:1] for part in parts(tmp_path)) == [b"a", b"d", b"e"]


def test_the_cache_is_private_holds_no_secret_and_leaves_other_files_alone(tmp_path, blob):
    (tmp_path / "cache/notes").mkdir(parents=True)
    (tmp_path / "cache/notes/mine").write_bytes(blob)
    with http_server(tmp_path) as server:
        remote.RangeFile(cached(server, tmp_path, TAIL, headers={"X-Api-Key": "tr0ub4dor"})).read(10)
    (own,) = tmp_path.glob("cache/acid-*")
    assert own.stat().st_mode & 0o777 == 0o700 and (tmp_path / "cache/notes/mine").exists()
    assert not [file for file in own.rglob("*") if file.is_file() and b"tr0ub4dor" in bytes(file) + file.read_bytes()]


def test_a_registry_that_was_made_earlier_gets_the_cache(site, tmp_path):
    with http_server(site) as server:
        for at, source in enumerate([server.url, {"catalogs": {"survey": f"{server.url}/survey"}}]):
            acid.Connection(acid.Registry(source), cache=tmp_path / str(at) / "cache").open("survey")
            assert parts(tmp_path / str(at))


def test_the_setting_has_the_usual_layers_and_bad_values_are_refused(site, tmp_path, monkeypatch):
    (tmp_path / "acid.conf").write_text("[acid]\ncache = cache\ncache_gb = 0.5\n")
    with http_server(site) as server:
        acid.Connection(server.url).open("survey")
        assert not parts(tmp_path)
        acid.Connection(server.url, config=tmp_path / "acid.conf").open("survey")
        assert parts(tmp_path)
    (tmp_path / "linked").mkdir()
    (tmp_path / f"linked/acid-{os.getuid()}").symlink_to(tmp_path)
    for bad in (True, "s3://bucket", tmp_path / "acid.conf", tmp_path / "linked"):
        with pytest.raises(acid.ConfigError, match="cache"):
            acid.Connection([], cache=bad)
    monkeypatch.setenv("ACID_CACHE_GB", "-1")
    with pytest.raises(acid.ConfigError, match="ACID_CACHE_GB"):
        acid.Connection([])
