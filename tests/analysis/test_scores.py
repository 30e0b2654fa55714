import math
import statistics
from datetime import datetime, timedelta
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy

percentages = st.floats(0, 100).map(lambda value: round(value, 3))


def plain_scores(values, steps, lambda_, alpha, theta):
    median = statistics.median(steps) if steps else 1
    weights = [median] + [step if step <= 5 * median else median for step in steps]
    total = sum(weights)
    mean = sum(u * w for u, w in zip(values, weights, strict=True)) / total
    sigma = math.sqrt(sum((u - mean) ** 2 * w for u, w in zip(values, weights, strict=True)) / total)
    above = sum(w for u, w in zip(values, weights, strict=True) if u > theta) / total
    score = (alpha * mean + (1 - alpha) * 100 * above) / 100
    return mean, sigma, mean - lambda_ * sigma, above, mean / 100, (mean - sigma) / 100, score


def figures(scores):
    names = ("mean_pct", "std_pct", "effective_pct", "frac_above", "auc", "efficiency", "score")
    return tuple(getattr(scores, name) for name in names)


@given(
    st.lists(st.tuples(percentages, st.integers(1, 40)), min_size=1, max_size=50),
    st.floats(0, 3),
    st.floats(0, 1),
    percentages,
)
def test_scores_equal_the_plain_formulas(samples, lambda_, alpha, theta):
    values, steps = [value for value, _ in samples], [step / 4 for _, step in samples[1:]]
    scores = gpuwhy.scores(values, list(accumulate(steps, initial=0)), lambda_=lambda_, alpha=alpha, theta=theta)
    assert figures(scores) == pytest.approx(plain_scores(values, steps, lambda_, alpha, theta), abs=1e-7)


@given(st.lists(percentages, min_size=1, max_size=50))
def test_without_times_every_value_weighs_the_same(values):
    scores = gpuwhy.scores(values)
    assert (scores.mean_pct, scores.std_pct) == pytest.approx((np.mean(values), np.std(values)), abs=1e-7)


def test_the_threshold_is_strict():
    assert gpuwhy.scores([80, 81]).frac_above == 0.5


def test_missing_values_are_left_out_and_not_taken_for_zero():
    assert gpuwhy.scores([100, None, float("nan"), 50]).mean_pct == 75


@pytest.mark.parametrize("convert", [list, lambda times: np.array(times, dtype="datetime64[ms]")])
def test_times_may_be_datetimes(convert):
    times = [datetime(2026, 1, 1) + timedelta(seconds=second) for second in (0, 1, 2, 6, 7)]
    assert gpuwhy.scores([100, 100, 100, 0, 100], convert(times)).mean_pct == 50


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([],), {}, "no reading"),
        (([101],), {}, "0 to 100"),
        ((["high"],), {}, "numbers"),
        (([[1, 2], [3, 4]],), {}, "flat"),
        (([1, 2], [0]), {}, "one time a value"),
        (([1, 2], [1, 1]), {}, "must rise"),
        (([1],), {"alpha": 2}, "alpha"),
        (([1],), {"lambda_": -1}, "lambda"),
        (([1],), {"theta": float("nan")}, "theta"),
    ],
)
def test_bad_arguments_are_named(arguments, options, cause):
    with pytest.raises(gpuwhy.GpuwhyError, match=cause):
        gpuwhy.scores(*arguments, **options)
