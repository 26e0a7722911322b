import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmjax.inference.tails import critical_value, two_sided


@pytest.mark.parametrize(("df", "reference"), [(np.inf, stats.norm()), (7, stats.t(7))])
def test_p_values_and_critical_values_are_scipys_far_into_the_tail(df, reference):
    statistics = np.array([[0, -1e-9, 1.96, -8], [37, 1e3, np.inf, np.nan]])
    assert_allclose(two_sided(statistics, df), 2 * reference.sf(abs(statistics)), rtol=1e-12)
    for alpha in (1e-100, 1e-8, 0.05, 0.999):
        assert_allclose(critical_value(alpha, df), reference.isf(alpha / 2), rtol=1e-12)
