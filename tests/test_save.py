import numpy as np

from tests import skies


def test_saved_rows_reopen(db, tmp_path):
    rows = skies.points(*skies.whole_sky(np.random.default_rng(0), 2000))
    source = db.open(skies.write_catalog(tmp_path / "in", rows, order=1))
    saved = source.where("dec > 0").save(tmp_path / "north")
    assert saved.sort("id").to_arrow().equals(rows.filter(np.asarray(rows["dec"]) > 0))
    assert db.sql("SELECT COUNT(*) AS n FROM north").to_pylist() == [{"n": saved.count()}]
