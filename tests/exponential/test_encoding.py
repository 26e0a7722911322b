"""A response of numbers and one of classes, read on the host and in compiled code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmjax import families
from glmjax.exponential.likelihood import Likelihood

NAN = np.nan
CASES = {
    "numbers": (families.poisson, [0, 3, NAN], None, [0, 3, NAN], [1, 1, 1]),
    "trials": (families.binomial, [1, 0, 2], [4, 0, 0], [0.25, 0, 2], [4, 0, -1]),
    "failures": (families.binomial, [[1, 3], [2, NAN]], None, [0.25, NAN], [4, NAN]),
    "statistic": (families.heteroscedastic_gaussian, [2, -3], None, [[2, 4], [-3, 9]], [1, 1]),
    "classes": (families.multinomial(baseline=1), [[1, 2, 1], [0, -1, 3]], None, [[0.25, 0.25], [0, 3]], [4, -1]),
}


@pytest.mark.parametrize(("family", "y", "trials", "t", "totals"), CASES.values(), ids=CASES)
def test_a_response_is_read_alike_on_the_host_and_under_jit(family, y, trials, t, totals):
    y = np.array(y, float)
    trials = None if trials is None else np.array(trials, float)
    on_host = family.read(y, trials)
    assert all(isinstance(part, np.ndarray) for part in on_host)
    for read in (on_host, jax.jit(family.read)(y, trials)):
        assert_array_equal(read.t, t)
        assert_array_equal(read.trials, totals)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_a_vector_family_s_base_measure_tells_which_rows_are_possible(convert):
    possible = families.conway_maxwell_poisson.has_density(convert([2.0, 2.5, -1.0]))
    assert_array_equal(possible, [True, False, False])


def test_classes_are_named_and_completed_around_the_baseline():
    family = families.multinomial(baseline="b").with_dim(2)
    classes = ("a", "b", "c")
    assert family.encoding.component_names(2, classes) == ("a", "c")
    assert family.encoding.component_title("c", classes) == "c against b"
    assert family.encoding.labels_agree(["a", "c"], classes)
    assert not family.encoding.labels_agree(["b", "c"], classes)
    assert_array_equal(family.encoding.with_baseline(np.array([[1, 2]]), classes, 7), [[1, 4, 2]])
    means = jax.jit(Likelihood.all_means)(Likelihood.of(family).by_position(classes), np.log([2.0, 5.0]))
    assert_allclose(means, np.array([2, 1, 5]) / 8, rtol=1e-6)
