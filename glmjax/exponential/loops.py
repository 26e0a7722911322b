"""A while loop that is quick to compile when its body evaluates A."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax
from jax.flatten_util import ravel_pytree

Carry = TypeVar("Carry")


def packed_while(going: Callable[[Carry], Array], advance: Callable[[Carry], Carry], start: Carry) -> Carry:
    """Run `lax.while_loop` on a state of one floating dtype, carried as a single vector.

    XLA compiles a kernel for each array of a loop's state, each with its own copy of A's derivatives.
    """
    packed_start, unpack = ravel_pytree(start)

    def advance_packed(packed: Array) -> Array:
        return ravel_pytree(advance(unpack(packed)))[0]

    return unpack(lax.while_loop(lambda packed: going(unpack(packed)), advance_packed, packed_start))
