"""The solvers find what SciPy's do."""

import numpy as np
import pytest
from scipy.optimize import least_squares, lsq_linear

from gpuwhy.calibration.solvers import global_search, linear_fit, nonlinear_fit


@pytest.mark.parametrize("seed", range(40))
def test_a_linear_fit_is_as_near_as_scipys(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(random.integers(2, 30), random.integers(1, 12)))
    matrix[:, -1] = matrix[:, 0] if seed % 4 == 0 else matrix[:, -1]
    wanted = 3 * random.normal(size=len(matrix))
    x, best = linear_fit(matrix, wanted, -0.5, 1.0), lsq_linear(matrix, wanted, (-0.5, 1.0), method="bvls")
    assert -0.5 <= x.min() <= x.max() <= 1.0
    assert ((matrix @ x - wanted) ** 2).sum() / 2 == pytest.approx(best.cost, abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_a_curve_with_stray_points_is_fitted_as_by_scipy(seed):
    random, times = np.random.default_rng(seed), np.linspace(0, 4, 60)

    def curve(constants):
        return constants[0] + constants[1] * np.exp(-constants[2] * times)

    seen = curve(random.uniform(0.5, 3, 3)) + random.normal(0, 0.02, 60) + 2 * (random.random(60) < 0.1)
    start, low, high = np.ones(3), np.zeros(3), np.full(3, 2.0)
    best = least_squares(lambda x: curve(x) - seen, start, bounds=(low, high), loss="soft_l1", f_scale=0.05)
    assert nonlinear_fit(lambda x: curve(x) - seen, start, low, high, typical_error=0.05) == pytest.approx(
        best.x, abs=0.01
    )


def test_the_global_search_passes_over_shallow_dips():
    def misfit(x):
        return float(1 + ((x - 1.3) ** 2 + 3 - 3 * np.cos(2 * np.pi * (x - 1.3))).sum())

    found = global_search(misfit, np.full(3, -5.0), np.full(3, 5.0), size=40, rounds=90)
    assert found == pytest.approx([1.3] * 3, abs=0.05)
