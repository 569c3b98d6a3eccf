"""Which nodes repel a tile. Near ones push hardest, so they are drawn more often and each counts for less."""

from typing import NamedTuple

import numpy as np

from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import LANES

# Tiles that share their draws spare a large map most of its cache misses.
_LEAST_GROUPS, _MOST_SHARING = 128, 4
_LEAST_DRAWS, _CURVE_BITS = 1 << 12, 10


class Strata(NamedTuple):
    """`draws` is a ring that lists the nodes in order, each as often as its mass asks.

    2^`sharing` tiles form a group, which lies at one of the `homes`. In each epoch it draws once from every stratum:
    the `widths[s]` entries from `offsets[s]` past its home, which hold `shares[s]` of the mass. The strata cover the
    ring, so the repulsion is unbiased in any order of the nodes.
    """

    draws: np.ndarray
    homes: np.ndarray
    offsets: np.ndarray
    widths: np.ndarray
    shares: np.ndarray
    chances: np.ndarray
    sharing: int

    @classmethod
    def of(cls, mass: np.ndarray, count: int, near: float, rng: np.random.Generator) -> "Strata":
        """So many strata: of even width within the share `near` of the ring, and ever wider beyond."""
        length = max(_LEAST_DRAWS, 2 << len(mass).bit_length())
        cumulative = np.cumsum(mass, dtype=np.float64)
        ends = np.rint(cumulative * (length / cumulative[-1])).astype(np.int64)
        draws = np.repeat(np.arange(len(mass), dtype=np.int32), np.diff(ends, prepend=0))
        sharing = min((len(mass) // (LANES * _LEAST_GROUPS * 2)).bit_length(), _MOST_SHARING)
        homes = ends.take(np.arange(0, len(mass), LANES << sharing) + (LANES << sharing) // 2 - 1, mode="clip")
        reach = near * np.sinh(np.linspace(-1, 1, count + 1) * np.arcsinh(0.5 / near))
        bounds = np.rint(length * reach).astype(np.int64)
        widths, chances = np.diff(bounds), rng.integers(1 << 32, size=len(homes) + count, dtype=np.uint32)
        offsets, shares = (bounds[:-1] % length).astype(np.uint32), (widths / length).astype(np.float32)
        return cls(draws, homes, offsets, widths.astype(np.uint32), shares, chances, sharing)


@inlined
def draw(
    strata: Strata,
    tile: int,
    epoch: int,
    positions: np.ndarray,
    drawn: np.ndarray,
    negatives: np.ndarray,
    axes: tuple[int, ...],
) -> None:
    """Fill `negatives` with positions.

    A draw starts anywhere in its stratum and moves on by the golden ratio, so that a few epochs cover it evenly.
    """
    group, turned = np.uintp(tile >> strata.sharing), np.uint32(epoch * 0x9E3779B9)
    home, last = np.uint32(strata.homes[group]), np.uint32(len(strata.draws) - 1)
    for stratum in range(np.uintp(len(drawn))):
        chance = np.uint64(np.uint32(strata.chances[group + stratum] + turned))
        drawn[stratum] = (home + strata.offsets[stratum] + (chance * strata.widths[stratum] >> np.uint64(32))) & last
    for stratum in range(len(drawn)):
        node = np.uintp(strata.draws[drawn[stratum]])
        for axis in range(len(axes)):
            negatives[stratum, axis] = positions[node, axis]


def curve_ranks(positions: np.ndarray) -> np.ndarray:
    """Each node's rank along Hilbert's curve through the first two axes. Near ranks are near on the map."""
    plane = positions[:, [0, min(positions.shape[1], 2) - 1]].T
    plane -= plane.min(axis=1, keepdims=True)
    steps, ranks = np.empty(len(positions), np.int64), np.empty(len(positions), np.intp)
    _steps_along_curve(*np.array(plane * ((2**_CURVE_BITS - 1) / (plane.max() or 1)), np.int32, order="C"), steps)
    ranks[np.sort(steps << 32 | np.arange(len(steps))) & 0xFFFFFFFF] = np.arange(len(steps))
    return ranks


@kernel
def _steps_along_curve(columns: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> None:
    """From the largest square down: count the quarters before the point's, then turn that quarter upright."""
    for point in range(len(steps)):
        x, y, step = columns[point], rows[point], 0
        for bit in range(_CURVE_BITS - 1, -1, -1):
            right, up = x >> bit & 1, y >> bit & 1
            step = 4 * step + (3 * right ^ up)
            mirrored, swapped = -(right & ~up), (x ^ y) & (up - 1)
            x, y = x ^ mirrored ^ swapped, y ^ mirrored ^ swapped
        steps[point] = step
