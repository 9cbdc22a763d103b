"""The nearest partner in a crowded field, judged by brute force."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import offset_by

from acid.arrays import frozen
from acid.kernels.spatial import candidates, crowd
from acid.kernels.spatial.grid import Grid
from tests import skies


def field(rng, ra, dec, rows, arcsec):
    """A cluster with a dense core, and a few rows anywhere on the sky."""
    parts = [skies.scattered(rng, np.full(rows // 2, ra), np.full(rows // 2, dec), arcsec / scale) for scale in (1, 3)]
    return np.hstack([*parts, skies.whole_sky(rng, 20)])


def check_nearest(left, right, apart, radius, spacing):
    (i, j, distances), undecided = crowd.nearest(tuple(map(frozen, left)), tuple(map(frozen, right)), radius, spacing)
    wanted = np.setdiff1d(np.flatnonzero(apart.min(axis=1) <= radius), undecided)
    assert np.array_equal(np.unique(i), wanted) and (np.diff(i) >= 0).all()
    assert len(found := set(zip(i, j, strict=True))) == len(i)
    assert found >= set(zip(wanted, apart.argmin(axis=1)[wanted], strict=True))
    assert distances == pytest.approx(apart[i, j], abs=1e-8)
    return undecided


@pytest.mark.parametrize(("ra", "dec"), [(0.0, 0.0), (45.0, 35.26), (123.0, 90.0), (200.0, -89.995)])
@pytest.mark.parametrize(("radius", "spacing"), [(0.7, 1.0), (30, 1.0), (30, 0.05), (30, 100)])
def test_every_decided_row_has_its_nearest(ra, dec, radius, spacing):
    rng = np.random.default_rng(2)
    left, right = field(rng, ra, dec, 500, 20), field(rng, ra, dec, 2000, 20)
    left[0, ::3] -= 360
    apart = skies.distances(*left, *right)
    left[1, 0], apart[0], right[0, 5], apart[:, 5] = np.nan, np.inf, np.nan, np.inf
    undecided = check_nearest(left, right, apart, radius, spacing)
    assert spacing != 1 or len(undecided) < 50


@pytest.mark.parametrize("seed", range(6))
def test_rivals_that_float32_cannot_tell_apart_are_all_measured(seed, monkeypatch):
    """Each left row has up to six partners whose distances differ by microarcseconds, far from the field's middle."""
    monkeypatch.setattr(crowd, "_BATCH", 64)
    rng = np.random.default_rng(seed)
    left = skies.scattered(rng, np.full(300, rng.uniform(0, 360)), np.full(300, rng.uniform(-80, 80)), 3600)
    ra, dec = np.repeat(left, rng.integers(1, 7, 300), axis=1) * u.deg
    turn, arcsec = rng.uniform(0, 360, len(ra)), 1 + rng.normal(0, 1e-5, len(ra))
    right = np.array([angle.deg for angle in offset_by(ra, dec, turn * u.deg, arcsec * u.arcsec)])
    for radius in (1, 5):
        assert not len(check_nearest(np.array(left), right, skies.distances(*left, *right), radius, 2))


def test_a_few_rows_at_one_position_are_all_given_and_more_are_undecided():
    left = np.array([np.arange(1, 8) / 60, np.zeros(7)])
    right = np.repeat(left + 1e-4, np.arange(1, 8), axis=1)
    (i, j, _), undecided = crowd.nearest(tuple(map(frozen, left)), tuple(map(frozen, right)), 2, 1)
    assert i.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3] and sorted(j) == list(range(10))
    assert undecided.tolist() == [4, 5, 6]


def test_a_block_may_lie_across_the_end_of_the_table():
    """The table starts at the middle right row, so the rows beside that have blocks at both of its ends."""
    rng = np.random.default_rng(5)
    left, right = (np.array(skies.scattered(rng, np.full(n, 30.0), np.full(n, 10.0), 8)) for n in (3000, 200))
    right[:, 100] = 30, 10
    assert not len(check_nearest(left, right, skies.distances(*left, *right), 20, 1.5))


@pytest.mark.parametrize("dec", [0.0, 90.0])
def test_a_crowded_match_with_ties(db, tmp_path, dec):
    rng = np.random.default_rng(3)
    left, right = field(rng, 0.0, dec, 2000, 20), field(rng, 0.0, dec, 1500, 20)
    left, right = skies.points(*left), skies.points(*np.hstack([right, right[:, ::10]]))
    one, other = (db.open(skies.write_catalog(tmp_path / name, rows)) for name, rows in (("a", left), ("b", right)))
    pairs = one.crossmatch(other, radius=5 * u.arcsec).to_arrow()
    found = sorted(zip(pairs["id"].to_pylist(), pairs["id_b"].to_pylist(), strict=True))
    assert found == [pair[:2] for pair in skies.brute_force(left, right, 5, 1)]


def test_a_crowd_just_out_of_reach_is_not_compared_row_by_row(monkeypatch):
    rng, rows = np.random.default_rng(4), 20_000
    left, right = (skies.scattered(rng, np.full(rows, 10.0), np.full(rows, dec / 3600), 0.005) for dec in (0.2, 1.3))
    right[1][0] = 1 / 3600
    left, right = (tuple(map(frozen, side)) for side in (left, right))
    monkeypatch.setattr(Grid, "pairs", lambda *_, **__: pytest.fail("the grid would make 400 million comparisons"))
    i, j, _ = candidates.nearest_among(left, right, 1.0, 2, lambda: np.arange(rows))
    assert np.array_equal(i, np.arange(rows)) and not j.any()
