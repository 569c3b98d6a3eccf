"""Checks of option values, with errors that name the option."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

Seed = int | np.random.Generator | np.random.RandomState | None


def integer(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {limits}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    """Return `value` as a finite number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= min(most, 1e300):
        limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be a finite number {limits}, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Return `value` as a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return `value` if it is one of `allowed`."""
    if not (np.isscalar(value) and value in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def seed(random_state: Seed) -> int:
    """Return an integer seed that can be stored with the result. `None` draws a new one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    return integer("random_state", random_state, 0, 2**63 - 1)


def n_components(value: Any) -> int:
    """Return the number of map axes. Kernels are unrolled over them, so there is a limit."""
    return integer("n_components", value, 1, 100)
