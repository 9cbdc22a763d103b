"""The statistics of groups, windows and lists, against DuckDB and SciPy."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from acid import ValidationError, agg
from tests import oracle
from tests.oracle import assert_same_rows, expected, rows_of

# acid's spelling, and DuckDB's, which does not skip NaN by itself.
CALLS = {
    "mad(mag)": "mad(known(mag)::DOUBLE)",
    "skewness(mjd)": "skewness(mjd - 59062)",
    "kurtosis(id)": "kurtosis(id)",
    "corr(id, mjd)": "corr(id, mjd)",
    "covar_samp(mag, mjd)": "covar_samp(known(mag), mjd)",
    "covar_pop(mag, mjd)": "covar_pop(known(mag), mjd)",
    "regr_slope(mag, mjd)": "regr_slope(known(mag), mjd)",
    "regr_intercept(mag, id)": "regr_intercept(known(mag), id)",
    "arg_min(band, mjd)": "arg_min(band, mjd)",
    "arg_max(mag, mjd)": "arg_max(known(mag), mjd)",
    "bit_or(kind)": "bit_or(kind)",
    "bit_and(kind)": "bit_and(kind)",
}
MERGING = [call for call in CALLS if call != "mad(mag)"]


@pytest.fixture(params=oracle.LAYOUTS)
def survey(request, surveys):
    return surveys[request.param, request.param != "whole"]


def listed(calls, suffix="", *, theirs=False):
    return ", ".join((CALLS[call] if theirs else call) + suffix for call in calls)


@pytest.mark.parametrize(("key", "calls"), [("obj_id", MERGING), ("kind", CALLS)])
def test_groups(survey, key, calls):
    query = f"SELECT {key}, {{}} FROM det GROUP BY {key}"
    wanted = expected(query.format(listed(calls, theirs=True)))
    assert_same_rows(rows_of(survey.sql(query.format(listed(calls)))), wanted)


@pytest.mark.parametrize("condition", ["id < 0", "id < 1", "id < 400"])
def test_all_rows_with_a_filter(surveys, condition):
    only = f" FILTER (WHERE {condition})"
    found = surveys["mixed", True].sql(f"SELECT {listed(CALLS, only)} FROM det")
    assert_same_rows(rows_of(found), expected(f"SELECT {listed(CALLS, only, theirs=True)} FROM det"))


@pytest.mark.parametrize("over", ["PARTITION BY band", "ORDER BY mjd ROWS BETWEEN 12 PRECEDING AND 3 FOLLOWING"])
def test_windows(surveys, over):
    found = surveys["mixed", True].sql(f"SELECT id, {listed(CALLS, f' OVER ({over})')} FROM det")
    assert_same_rows(rows_of(found), expected(f"SELECT id, {listed(CALLS, f' OVER ({over})', theirs=True)} FROM det"))


def test_lists(survey):
    curves = survey.open("det").group_by("obj_id").collect_lists()
    found = curves.select("obj_id", *(f"list_{call}" for call in CALLS), "list_weighted_avg(mag, id)")
    calls = listed(CALLS, theirs=True)
    assert_same_rows(
        rows_of(found), expected(f"SELECT obj_id, {calls}, weighted_avg(known(mag), id) FROM det GROUP BY obj_id")
    )


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.9, 1])
def test_quantiles_of_groups_of_every_size_with_ties_and_gaps(db, fraction):
    rng = np.random.default_rng(8)
    groups = rng.permutation(np.repeat(np.arange(60), np.arange(1, 61)))
    values = np.where(rng.random(len(groups)) < 0.2, np.nan, rng.integers(1 + groups % 7 * 3))
    found = db.open(pa.table({"g": groups, "x": values})).group_by("g").quantile("x", fraction)
    known = (values[(groups == group) & ~np.isnan(values)] for group in range(60))
    wanted = [np.quantile(own, fraction) if len(own) else None for own in known]
    assert_same_rows(rows_of(found), list(enumerate(wanted)))


def test_the_fluent_forms_far_from_zero(db):
    rng = np.random.default_rng(5)
    x, y, w = rng.gamma(2, size=(3, 3000))
    x, y = np.round(x * 2**10) / 2**10, x + y
    bits = pa.array([2**63 + 5, 2**63 + 6, None] * 1000, pa.uint64())
    rows = db.open(pa.table({"x": x + 2**32, "y": y, "w": w, "bits": bits}))
    found = rows.aggregate(
        *(function("x") for function in (agg.mad, agg.skewness, agg.kurtosis)),
        *(function("y", "x") for function in (agg.corr, agg.covar_samp, agg.regr_slope, agg.regr_intercept)),
        *(function("y", "w") for function in (agg.weighted_avg, agg.arg_min, agg.arg_max)),
        agg.bit_or("bits"),
        agg.bit_and("bits"),
    )
    line = stats.linregress(x, y)
    wanted = (
        *(stats.median_abs_deviation(x), stats.skew(x, bias=False), stats.kurtosis(x, bias=False)),
        *(line.rvalue, np.cov(y, x)[0, 1], line.slope, line.intercept - line.slope * 2**32),
        *(np.average(y, weights=w), y[w.argmin()], y[w.argmax()], 2**63 + 7, 2**63 + 4),
    )
    assert_same_rows(rows_of(found), [tuple(np.asarray(value).item() for value in wanted)])


def test_tied_rows_give_one_row_in_every_layout(surveys):
    picks = "ARG_MIN(id, kind){0}, ARG_MIN(-id, kind){0}, ARG_MAX(id, kind){0}"
    queries = [
        f"SELECT band, {picks.format('')} FROM det GROUP BY band",
        f"SELECT id, {picks.format(' OVER (PARTITION BY band ORDER BY mjd)')} FROM det",
    ]
    for query in queries:
        answers = [rows_of(surveys[layout, True].sql(query)) for layout in oracle.LAYOUTS]
        assert set(answers[0]) == set(answers[1]) == set(answers[2])
        assert all(least is None or least == -negated for _, least, negated, _ in answers[0])


def test_constant_arguments(surveys):
    calls = "weighted_avg(mjd, 2), arg_min(7, 1), corr(1, 2), arg_max(NULL, mjd), covar_pop(NULL, 1), bit_or(3)"
    for query in (f"SELECT {calls} FROM det", f"SELECT {calls} FROM det WHERE id < 0"):
        assert_same_rows(rows_of(surveys["mixed", True].sql(query)), expected(query))


@pytest.mark.parametrize(
    ("call", "message"),
    [("CORR(mag)", "two arguments"), ("MAD(mag, 2)", "one argument"), ("BIT_OR(mag)", "an integer")],
)
def test_mistakes_are_named(surveys, call, message):
    with pytest.raises(ValidationError, match=message):
        surveys["whole", True].sql(f"SELECT {call} FROM det")


@pytest.mark.parametrize(
    "window",
    [
        "PARTITION BY band ORDER BY mjd RANGE 2.5 PRECEDING",
        "PARTITION BY band ORDER BY mjd DESC RANGE BETWEEN 30 PRECEDING AND 1 PRECEDING",
        "ORDER BY mjd RANGE BETWEEN 3 / 4 PRECEDING AND 3 FOLLOWING",
        "PARTITION BY band ORDER BY obj_id RANGE BETWEEN 3 FOLLOWING AND 20 FOLLOWING",
        "PARTITION BY band ORDER BY kind DESC RANGE BETWEEN CURRENT ROW AND 1 FOLLOWING",
        "ORDER BY kind RANGE BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING",
    ],
)
def test_frames_by_value(surveys, window):
    query = f"SELECT id, COUNT(*) OVER w, SUM(id) OVER w, MEDIAN(id) OVER w FROM det WINDOW w AS ({window})"
    for layout in ("whole", "mixed"):
        assert_same_rows(rows_of(surveys[layout, True].sql(query)), expected(query))


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([-(2**63), 1 - 2**63, 0, 1, 3, 2**63 - 2, 2**63 - 1, None]),
        pa.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([-np.inf, 0.5, 1.0, 2.0, np.inf]),
    ],
)
def test_frames_by_value_at_the_ends_of_a_type(surveys, keys):
    rows, known = surveys["whole", True].open(pa.table({"x": keys})), keys.drop_null().to_pylist()
    frames = {"1.5 PRECEDING AND 1.5 FOLLOWING": (-1.5, 1.5), "1 FOLLOWING AND 2 FOLLOWING": (1, 2)}
    frames["2 PRECEDING AND 1 PRECEDING"] = (-2, -1)
    for frame, (low, high) in frames.items():
        found = dict(rows_of(rows.select("x", n=f"COUNT(*) OVER (ORDER BY x RANGE BETWEEN {frame})")))
        finite = [x for x in known if abs(x) < np.inf]
        assert [found[x] for x in finite] == [sum(low <= other - x <= high for other in known) for x in finite]


@pytest.mark.parametrize("order", ["band", "mjd, id", "mjd NULLS FIRST"])
def test_a_frame_by_value_needs_one_number(surveys, order):
    with pytest.raises(ValidationError, match="one ORDER BY key"):
        surveys["whole", True].sql(f"SELECT COUNT(*) OVER (ORDER BY {order} RANGE 1 PRECEDING) FROM det")
