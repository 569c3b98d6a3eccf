"""The memory layout that lane kernels read: 16 rows side by side."""

import math

import numpy as np

from sclayout.core.runtime.lanes import LANES


def tile_count(rows: int) -> int:
    """How many tiles hold `rows` rows."""
    return -(-rows // LANES)


def aligned_zeros(*shape: int) -> np.ndarray:
    """A float32 array that starts on a cache line, so that no row of lanes straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    skip = -spare.ctypes.data % (4 * LANES) // 4
    return spare[skip : skip + size].reshape(shape)


def tile(rows: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """Return `tiles[t, column, lane] = rows[16 t + lane, column]`."""
    whole, rest = divmod(len(rows), LANES)
    tiles = aligned_zeros(tile_count(len(rows)), rows.shape[1], LANES)
    tiles[:whole] = rows[: whole * LANES].reshape(whole, LANES, rows.shape[1]).transpose(0, 2, 1)
    if rest:
        tiles[-1] = padding
        tiles[-1, :, :rest] = rows[-rest:].T
    return tiles


def untile(tiles: np.ndarray, count: int) -> np.ndarray:
    """The first `count` rows of `tiles`."""
    return np.ascontiguousarray(tiles.transpose(0, 2, 1).reshape(len(tiles) * LANES, tiles.shape[1])[:count])
