import signal
import threading

import pytest

import acid
from acid.io.parquet.pages.selective import load_kernels
from acid.physical.partitioning import margin_plan


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the tests of interrupts would then never end."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _page_kernels_are_compiled():
    """Until they are, small files are read without them."""
    load_kernels()


@pytest.fixture(scope="session")
def _connection():
    with acid.Connection([], workers=2, progress=False) as connection:
        yield connection


@pytest.fixture
def db(_connection):
    """One cluster serves every test, since starting one takes longer than most of them. Open catalogs by path."""
    engine = _connection.session.engine
    resources, optimize = engine.resources, engine.optimize
    yield _connection
    engine.resources, engine.optimize = resources, optimize


@pytest.fixture(autouse=True)
def _small_caches_are_read(request, monkeypatch):
    """The borders of the tests' small catalogs are so cheap to read that their margin caches would go untested."""
    if not request.node.get_closest_marker("default_margins"):
        monkeypatch.setattr(margin_plan, "neighbours_are_cheap", lambda *_: False)


@pytest.fixture
def no_default():
    """For tests of the default connection: none exists before or after."""
    acid.shutdown()
    yield
    acid.shutdown()


@pytest.fixture(scope="session")
def survey_root(tmp_path_factory):
    return tmp_path_factory.mktemp("survey")


@pytest.fixture(scope="session")
def surveys(survey_root):
    """Connections to the survey of `oracle`, by layout and by whether the optimizer is on."""
    from tests import oracle  # most tests need no DuckDB

    ways = [(layout, optimize) for layout in oracle.LAYOUTS for optimize in (True, False)]
    connections = {way: oracle.connect(survey_root, way[0], optimize=way[1]) for way in ways}
    yield connections
    for connection in connections.values():
        connection.close()
