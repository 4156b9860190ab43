"""Steering XLA's fusion on a CPU, where one lookup in a fused loop keeps all of that loop from vectorising."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def unfused(witness: Any, compute: Callable[[], Array]) -> Array:
    """`compute()`, in a loop of its own. That takes a branch, on a test of any traced `witness` that always holds."""

    def branch() -> Array:
        return lax.cond(
            jnp.ravel(witness)[0].astype(jnp.int32) | 1 != 0, compute, lambda: jnp.zeros_like(jax.eval_shape(compute))
        )

    return lax.platform_dependent(cpu=branch, default=compute)  # a GPU would wait for the host at each branch
