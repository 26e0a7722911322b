"""`python -m glmjax`: define a family in three lines, and fit it to real data with both back ends."""

import inspect

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

import glmjax as gj


@gj.family(log_base_measure=lambda y: -gammaln(y + 1))
def zero_truncated_poisson(eta: Array) -> Array:
    return jnp.log(jnp.exp(jnp.exp(eta)) - 1)


def main() -> None:
    print("A stay in hospital lasts at least a day, so its length is a zero-truncated count:\n")
    print(inspect.getsource(zero_truncated_poisson.facts.log_partition))
    formula = "los ~ hmo + white + type2 + type3"
    stays = gj.datasets.medpar()
    newton = gj.glm(formula, stays, zero_truncated_poisson)
    print(newton.summary())
    optax = gj.glm(formula, stays, zero_truncated_poisson, solver="lbfgs")
    gap = abs(optax.params - newton.params).max()
    print(f"\noptax's L-BFGS: {optax.status} in {optax.n_iter} iterations, within {gap:.0e} of Newton's estimates.")
    print("Data: medpar, from J. M. Hilbe's R package COUNT (Arizona Medicare files, 1991).")


if __name__ == "__main__":
    main()
