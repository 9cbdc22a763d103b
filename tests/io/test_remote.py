"""Catalogs over HTTP, S3 and SSH give the rows that they give from disk."""

import base64
import shutil
import threading
import traceback
from collections import Counter

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mocpy import MOC
from upath import UPath

import acid
from acid.catalog.hats import directory
from acid.catalog.hats.file_statistics import FileStatistics, Sample
from acid.io.filesystems import locations
from acid.io.parquet import files as parquet
from acid.io.parquet.contents import open_contents
from acid.io.parquet.leaf import LeafFile
from acid.tuning import Tuning, tuned
from tests import clusters, skies
from tests.layouts import as_collection, as_directories, write_point_map
from tests.saved import checked_rows, interrupt
from tests.servers import (
    LOOPBACK,
    http_server,
    isolated,  # noqa: F401
    s3_server,
    self_signed,
    ssh_server,
)

SECRET = "tr0ub4dor-3"
LEAF = "dataset/Norder=0/Dir=0/Npix=4.parquet"


@pytest.fixture(scope="module")
def site(tmp_path_factory, stars):
    root, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(2)
    skies.write_catalog(root / "stars", stars, margins=[900])
    as_collection(skies.write_catalog(root / "survey", stars, margins=[900]))
    as_directories(skies.write_catalog(root / "split", stars))
    columns = {name: rng.random(40_000) for name in "abcdef"}
    wide = skies.points(rng.uniform(1, 5, 40_000), rng.uniform(1, 5, 40_000), **columns)
    skies.write_catalog(root / "wide", wide, row_group_size=20_000, use_dictionary=False)
    (root / "list.csv").write_text("id,ra,dec\n1,45,0\n")
    return root


def same_rows(catalog, table):
    return catalog.to_arrow().sort_by("id").to_pydict() == table.to_pydict()


def check_match(catalog, stars):
    match = catalog.crossmatch(catalog, radius=600 * u.arcsec, maxmatch=-1, suffix="_b").select("id, id_b")
    assert "from the cache" in match.explain() and "no margin" not in match.explain()
    found = [tuple(row.values()) for row in match.to_arrow().to_pylist()]
    assert sorted(found) == sorted(pair[:2] for pair in skies.brute_force(stars, stars, 600))


def failure(action):
    """All that a user could see of an error."""
    with pytest.raises(acid.AcidError) as caught:
        action()
    error, seen = caught.value, []
    while error:
        seen += [*traceback.format_exception_only(error), repr(error)]
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "".join(seen)


@pytest.mark.parametrize("ranges", [True, False])
def test_http_needs_no_listing_no_query_strings_and_no_ranges(db, site, stars, ranges):
    with http_server(site, ranges=ranges) as server:
        assert same_rows(db.open(f"{server.url}/stars/"), stars)
        check_match(db.open(f"{server.url}/survey"), stars)
        assert db.sql(f'SELECT SUM(a) AS s FROM "{server.url}/wide"').to_pylist()[0]["s"] == pytest.approx(
            np.sum(pq.read_table(site / "wide" / LEAF)["a"])
        )
        assert {request.status for request in server.requests if "?columns=" not in request.path} <= {200, 206, 404}


def test_describe_fetches_no_rows_from_a_server_that_ignores_ranges(db, site):
    asked = []
    with http_server(site, ranges=False, fault=lambda ask: asked.append((ask.path, ask.headers["Range"]))) as server:
        assert db.open(f"{server.url}/survey").describe()["rows"] == 400
    assert [wanted for path, wanted in asked if "Npix" in path] == ["bytes=0-0"]  # whose reply is not read


def test_with_no_pixel_list_the_folders_are_walked(site, stars, tmp_path):
    shutil.copytree(site / "stars", tmp_path / "stars", ignore=shutil.ignore_patterns("partition_info.csv"))
    with http_server(tmp_path, listing=True) as server, acid.Connection([], workers=1, cache=tmp_path) as db:
        assert same_rows(db.open(f"{server.url}/stars"), stars)


def test_https_trusts_only_known_certificates(db, site, tmp_path):
    script = "import acid, sys; acid.init([], workers=1); print(acid.open(sys.argv[1]).sum('id'))"
    with http_server(site, tls=self_signed(tmp_path / "site.pem")) as server:
        assert "certificate verify failed" in failure(lambda: db.open(f"{server.url}/survey"))
        assert not server.requests
        trusting = clusters.ENVIRONMENT | {"SSL_CERT_FILE": str(tmp_path / "site.pem")}
        reader = clusters.python(["-c", script, f"{server.url}/survey"], env=trusting)
        assert reader.communicate() == (f"{sum(range(400))}\n", "")


def test_columns_for_planning_are_fetched_together(site, monkeypatch):
    wanted = pq.read_table(site / "wide" / LEAF, columns=["a", "b"])
    with http_server(site) as server:
        for ahead in (parquet._AHEAD_BYTES, 1):
            monkeypatch.setattr(parquet, "_AHEAD_BYTES", ahead)
            server.requests.clear()
            groups = parquet.batches(UPath(f"{server.url}/wide"), LEAF, ["a", "b"])
            assert pa.concat_tables(groups).to_pydict() == wanted.to_pydict()
            assert len(server.requests) == 3  # the footer, then one for both columns of each row group


def test_opening_asks_for_each_small_file_once_and_then_for_nothing(db, site):
    with http_server(site) as server:
        db.open(f"{server.url}/stars")
        db.open(f"{server.url}/stars")
        asked = sorted(request.path for request in server.requests)
    names = ["collection.properties", "dataset/_common_metadata", "hats.properties", "partition_info.csv", "properties"]
    in_case_of_a_collection = [path for path in asked if path.startswith("/stars/stars/")]
    assert [path for path in asked if path not in in_case_of_a_collection] == [f"/stars/{name}" for name in names]
    assert len(set(asked)) == len(asked)


@pytest.mark.parametrize(("columns", "requests"), [(["a", "b"], 3), (["a", "e"], 5)])
def test_only_the_needed_ranges_are_fetched_and_neighbours_together(db, site, columns, requests):
    with http_server(site) as server:
        catalog = db.open(f"{server.url}/wide")
        catalog.explain()  # which looks at one footer, to size the work
        server.requests.clear()
        rows = catalog.select(columns).to_arrow()
    assert rows.to_pydict() == pq.read_table(site / "wide" / LEAF, columns=columns).to_pydict()
    of_the_leaf = [request for request in server.requests if "Npix" in request.path]
    assert len(of_the_leaf) == requests  # the footer, then each run of chunks in two row groups
    assert sum(request.sent for request in of_the_leaf) < 2 * 8 * 40_000 + 70_000


def test_the_ranges_of_a_file_are_fetched_side_by_side(site):
    meeting = threading.Barrier(4, timeout=5)

    def meet(request):
        if not request.headers["Range"].startswith("bytes=-"):
            meeting.wait()

    wanted = pq.read_table(site / "wide" / LEAF, columns=["a", "e"])
    with http_server(site, fault=meet) as server:
        file = LeafFile(locations.locate(f"{server.url}/wide"), LEAF)
        assert file.read([0, 1], list(wanted.schema)).equals(wanted)
    assert len(server.requests) == 5


def test_the_files_of_a_unit_are_fetched_side_by_side(db, site, stars):
    meeting = threading.Barrier(len(list(site.glob("stars/dataset/*/*/*"))), timeout=5)

    def meet(request):
        if "Npix" in request.path:
            meeting.wait()

    with http_server(site) as server:
        catalog = db.open(f"{server.url}/stars")
        catalog.explain()
        server.fault = meet
        assert same_rows(catalog, stars)


def test_any_read_of_a_remote_file_gives_its_bytes(site):
    whole, rng = (site / "wide" / LEAF).read_bytes(), np.random.default_rng(3)
    with http_server(site) as server, tuned(Tuning(request_bytes=50_000)):
        data = open_contents(locations.locate(f"{server.url}/wide"), LEAF).for_arrow()
        assert data.size() == len(whole)
        for start in [0, len(whole) - 100_000, len(whole) - 10, len(whole), *rng.integers(0, len(whole), 5).tolist()]:
            assert data.read_at(170_000, start) == whole[start : start + 170_000]


@pytest.mark.parametrize("fault", [429, 503, "cut"])
def test_passing_faults_are_retried(db, site, stars, fault):
    asked = Counter()

    def twice(request):
        asked[request.path] += 1
        return fault if asked[request.path] <= 2 else None

    with http_server(site, fault=twice) as server:
        assert same_rows(db.open(f"{server.url}/survey"), stars)


def test_a_lasting_fault_is_named_and_not_taken_for_a_missing_file(db, site):
    with http_server(site, fault=lambda request: 503 if "Npix=4" in request.path else None) as server:
        with pytest.raises(acid.ExecutionError, match=r"Npix=4\.parquet: HTTP 503"):
            db.open(f"{server.url}/wide").select("a").to_arrow()
        server.fault = lambda request: 500
        with pytest.raises(acid.RegistryError, match="HTTP 500"):
            db.open(f"{server.url}/stars")


def test_a_file_that_changes_under_a_read_is_an_error(site, tmp_path):
    file = shutil.copy(site / "wide" / LEAF, tmp_path / "leaf")
    with http_server(tmp_path) as server:
        opened = parquet.open_parquet(locations.locate(server.url), "leaf")
        pq.write_table(pq.read_table(file).slice(1), file)
        with pytest.raises(OSError, match="changed"):
            opened.read(["a"])


def test_a_rewritten_remote_catalog_is_noticed(db, stars, tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "TRUSTED_SECONDS", 0)
    skies.write_catalog(tmp_path / "stars", stars.slice(0, 1))
    with http_server(tmp_path) as server:
        catalog = db.open(f"{server.url}/stars")
        shutil.rmtree(tmp_path / "stars")
        skies.write_catalog(tmp_path / "stars", stars)
        assert same_rows(catalog, stars)


def test_directories_need_a_listing_and_say_so(db, site, stars):
    with http_server(site, listing=True) as server:
        assert same_rows(db.open(f"{server.url}/split"), stars)
        with acid.Connection(server.url) as other:
            listed = {info.name: info.margins_arcsec for info in other.list_catalogs()}
            assert listed == {"split": [], "stars": [], "survey": [900], "wide": []}
            server.listing = False
            assert "does not list" in failure(other.list_catalogs)
            assert other.open("stars").columns == stars.column_names
        assert "does not list" in failure(db.open(f"{server.url}/split").to_arrow)


def test_footprints_mocs_lists_and_yaml_can_be_remote(db, site, stars, tmp_path):
    write_point_map(skies.write_catalog(tmp_path / "near", stars.slice(0, 30)), stars.slice(0, 30), order=8)
    MOC.from_string("0/0").save(str(tmp_path / "north.fits"))
    (tmp_path / "names.yaml").write_text("catalogs: {mine: near}")
    with http_server(tmp_path) as server, http_server(site) as other:
        catalog = db.open(site / "stars")
        for name in ("near", "north.fits"):
            assert 0 < catalog.in_region(f"{server.url}/{name}").count() == catalog.in_region(tmp_path / name).count()
        assert db.open(f"{other.url}/list.csv", ra="ra", dec="dec").count() == 1
        assert acid.Connection(f"{server.url}/names.yaml").open("mine").columns == stars.column_names


def test_sql_reaches_no_more_than_open_does(db, site):
    with http_server(site) as server:
        for name in ("list.csv", "stars/hats.properties", "stars_margin_900"):
            with pytest.raises(acid.RegistryError):
                db.sql(f'SELECT * FROM "{server.url}/{name}"')
        assert "/list.csv" not in [request.path for request in server.requests]
        for protocol in ("nonesuch://", "simplecache::http://"):
            # A probe of the look-ups above may still be on its way to the first server.
            with http_server(site) as untouched, pytest.raises(acid.RegistryError):
                db.sql(f'SELECT * FROM "{protocol}{LOOPBACK}:{untouched.server_port}/stars"')
            assert not untouched.requests


def _login(request):
    basic = "Basic " + base64.b64encode(f"vera:{SECRET}".encode()).decode()
    known = request.headers["Authorization"] in (basic, f"Bearer {SECRET}") or request.path.endswith(f"?key={SECRET}")
    return None if known else 401


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (f"http://vera:{SECRET}@{{}}/{{}}", None),
        (f"http://{{}}/{{}}?key={SECRET}", None),
        ("http://{}/{}", {"headers": {"Authorization": f"Bearer {SECRET}"}}),
    ],
)
def test_http_secrets_are_used_and_never_shown(db, site, stars, form, options):
    with http_server(site, queries=True, fault=_login) as server:
        host = server.url.removeprefix("http://")
        assert "HTTP 401" in failure(lambda: db.open(f"{server.url}/stars"))
        catalog = db.open(form.format(host, "stars"), storage_options=options)
        assert same_rows(catalog, stars)
        match = catalog.crossmatch(catalog, radius=1 * u.deg)
        other = acid.Connection(form.format(host, ""), storage_options=options)
        shown = [match.explain(), match, dict(match.graph()), catalog.describe(), other, other.open("stars")]
        shown += [failure(lambda: other.open("nope")), failure(other.list_catalogs)]
        shown += [failure(lambda name=name: other.open(form.format(host, name))) for name in ("nope", "nope.csv")]
        query = f'SELECT {{}} FROM "{form.format(host, "stars")}"'
        shown += [other.sql.explain(query.format("id")), failure(lambda: other.sql(query.format("nope")))]
        for status in (403, 404, 503):
            server.fault = lambda request, status=status: status
            shown.append(failure(catalog.to_arrow))
    assert [text for text in map(repr, shown) if SECRET in text] == []


def test_options_go_with_a_url_in_any_form_and_not_with_a_name(db, site, stars):
    login = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    with http_server(site, fault=_login) as server:
        assert db.open(UPath(f"{server.url}/stars"), storage_options=login).columns == stars.column_names
        assert "go with a URL" in failure(lambda: acid.Connection(server.url).open("stars", storage_options=login))


def test_a_malformed_url_does_not_show_its_password(db):
    assert SECRET not in failure(lambda: db.open(f"http://vera:{SECRET}/x@{LOOPBACK}/stars"))


def test_credentials_stay_with_their_own_server(db, site, stars, tmp_path):
    with http_server(tmp_path, fault=_login) as home, http_server(site) as away:
        away.fault = lambda request: 400 if request.headers["Authorization"] else None
        (tmp_path / "collection.properties").write_text(f"obs_collection=x\nhats_primary_table_url={away.url}/stars")
        login = {"headers": {"Authorization": f"Bearer {SECRET}"}}
        assert same_rows(db.open(home.url, storage_options=login), stars)
        scoped = acid.Connection([], storage_options={home.url: login, "s3://": {"anon": True}})
        assert scoped.open(home.url).columns == scoped.open(f"{away.url}/stars").columns


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_remote_collection_cannot_point_at_local_files(db, site, tmp_path, prefix):
    (tmp_path / "collection.properties").write_text(f"obs_collection=x\nhats_primary_table_url={prefix}{site}/stars")
    with http_server(tmp_path) as server:
        assert "lacks its catalog" in failure(lambda: db.open(server.url))


def test_s3_anonymous_and_with_credentials(db, site, stars, monkeypatch):
    with s3_server(site) as endpoint:
        anonymous = {"endpoint_url": endpoint}
        signed = {**anonymous, "key": "dummy", "secret": SECRET}
        check_match(db.open("s3://public/stars", storage_options=anonymous), stars)
        assert same_rows(db.open("s3://private/split", storage_options=signed), stars)
        wide = db.open("s3://private/wide", storage_options=signed).select("a, e").to_arrow()
        assert wide.to_pydict() == pq.read_table(site / "wide" / LEAF, columns=["a", "e"]).to_pydict()
        assert "refused" in failure(lambda: db.open("s3://private/stars", storage_options=anonymous))
        assert SECRET not in failure(lambda: db.open("s3://private/nope", storage_options=signed))

        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        listed = acid.Connection("s3://private", storage_options=anonymous).list_catalogs()
        assert {info.name: info.margins_arcsec for info in listed} == {
            "split": [],
            "stars": [900],
            "survey": [900],
            "wide": [],
        }


def test_ssh_checks_the_host_and_survives_a_dropped_connection(db, site, stars, tmp_path):
    with ssh_server(site, SECRET) as server:
        url = f"ssh://vera:{SECRET}@{LOOPBACK}:{server.port}"
        refusal = failure(lambda: db.open(f"{url}/stars"))
        assert "known_hosts" in refusal and SECRET not in refusal and server.passwords == []

        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh/known_hosts").write_text(server.known_host)
        refusal = failure(lambda: db.open(f"ssh://vera:not-{SECRET}@{LOOPBACK}:{server.port}/stars"))
        assert "refused" in refusal and SECRET not in refusal and len(server.passwords) == 1

        catalog = db.open(f"{url}/survey")
        check_match(catalog, stars)
        assert catalog.describe()["path"] == f"ssh://{LOOPBACK}:{server.port}/survey"
        server.hang_up()
        wide = db.open(f"{url}/wide").select("a, e")
        assert wide.to_arrow().to_pydict() == pq.read_table(site / "wide" / LEAF, columns=["a", "e"]).to_pydict()
        assert SECRET not in repr([dict(wide.graph()), wide.explain()])

        (tmp_path / ".ssh/config").write_text(f"Host dome\n HostName {LOOPBACK}\n Port {server.port}\n User vera\n")
        nicknamed = acid.Connection("ssh://dome/", storage_options={"password": SECRET})
        assert [info.name for info in nicknamed.list_catalogs()] == ["split", "stars", "survey", "wide"]
        assert nicknamed.open("ssh://dome/list.csv").columns == ["id", "ra", "dec"]


@pytest.fixture
def lopsided(db, tmp_path):
    """One pixel has thirty times the rows of the mean, which fits a unit."""
    rng = np.random.default_rng(4)
    ra, dec = np.hstack([skies.whole_sky(rng, 20_000), rng.uniform(44, 46, (2, 40_000))])
    table = skies.points(ra, dec)
    skies.write_catalog(tmp_path / "sky", table, order=1, use_dictionary=False)
    skies.shrink(db, 1 << 16)
    return table


def test_a_remote_giant_is_sliced_and_light_queries_ask_for_no_sizes(db, lopsided, tmp_path):
    methods = []
    with http_server(tmp_path, fault=lambda request: methods.append(request.command)) as server:
        catalog = db.open(f"{server.url}/sky")
        with db.in_cone((200, 10), radius=1 * u.deg):
            assert (
                len(catalog.to_arrow()) == (skies.distances([200], [10], lopsided["ra"], lopsided["dec"]) < 3600).sum()
            )
        assert len(catalog.head(3)) == 3 and "HEAD" not in methods
        for _ in range(2):
            with catalog.stream() as reader:
                batches = list(reader)
            assert max(map(len, batches)) < 10_000 and pa.Table.from_batches(batches).sort_by("id") == lopsided
        assert methods.count("HEAD") == 48


@pytest.mark.parametrize("gauged_again", [True, False])
def test_a_save_resumes_only_if_its_work_is_cut_as_before(db, lopsided, tmp_path, monkeypatch, gauged_again):
    with http_server(tmp_path) as server:
        interrupt(db.open(f"{server.url}/sky"), tmp_path / "out", 8)
        earlier = {file.stat().st_mtime_ns for file in (tmp_path / ".out.saving/parts").glob("leaf-*")}
        if not gauged_again:
            monkeypatch.setattr(FileStatistics, "sample", lambda *_: Sample.of(np.empty(0, np.int64)))
        db.open(f"{server.url}/sky").save(tmp_path / "out")
    assert checked_rows(tmp_path / "out").sort_by("id") == lopsided
    assert bool(earlier & {file.stat().st_mtime_ns for file in (tmp_path / "out").rglob("*.parquet")}) == gauged_again
