import pytest

import acid


@pytest.fixture(scope="session")
def _connection():
    with acid.Connection([], workers=2, progress=False) as connection:
        yield connection


@pytest.fixture
def db(_connection):
    """One cluster serves every test, since starting one takes longer than most of them. Open catalogs by path."""
    engine = _connection._engine
    resources, optimize = engine.resources, engine.optimize
    yield _connection
    engine.resources, engine.optimize = resources, optimize


@pytest.fixture
def no_default():
    """For tests of the default connection: none exists before or after."""
    acid.shutdown()
    yield
    acid.shutdown()
