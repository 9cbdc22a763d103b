from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acid
from acid.kernels.scan.turns import Turns, turns
from tests.skies import points, whole_sky, write_catalog


def gets_a_turn(turns):
    with ThreadPoolExecutor(1) as other:
        other.submit(turns.take).result()
        has_turn = other.submit(lambda: turns._this_thread.has_turn).result()
        other.submit(turns.give_up).result()
    return has_turn


def test_a_thread_that_is_stuck_on_a_file_holds_up_no_other():
    own = Turns()
    own.take()
    assert not gets_a_turn(own)
    own.give_up()
    assert gets_a_turn(own)


def test_a_read_that_fails_gives_up_its_turn(db, tmp_path):
    write_catalog(tmp_path / "stars", points(*whole_sky(np.random.default_rng(0), 200)))
    stars = db.open(tmp_path / "stars")
    assert stars.where("id < 7").count() == 7
    next(tmp_path.rglob("Npix=11.parquet")).write_bytes(b"not Parquet")
    with pytest.raises(acid.ExecutionError, match="Npix=11"):
        stars.to_arrow()
    assert gets_a_turn(turns)
