"""Points rounded to 16-bit integers, whose products take half the time of floats' and are exact."""

from dataclasses import dataclass

import numpy as np

from sclayout.core.matrices import lower_quantile, spaced_rows
from sclayout.core.runtime.jit import kernel

# Rows are drawn into a ball of this many steps. No half of a squared distance then reaches `BEYOND`, and the half
# length that marks an empty place exceeds that without overflowing an int32.
_RADIUS, BEYOND, _EMPTY = 27_000, 1.5e9, 1_600_000_000
# Rounding changes a distance by 0.41 steps in the root mean square, whatever the number of columns.
ROUNDING = 1.5
_SAMPLE = 2048
# From this many columns and points, ranking on the grid is the faster way.
_LEAST_COLUMNS, _LEAST_POINTS = 6, 100


@dataclass(frozen=True)
class Grid:
    """A row x becomes the integers nearest to (x - origin) / step.

    Drawing far rows into the ball makes no distance longer. So, rounding aside, those on the grid are lower bounds.
    """

    origin: np.ndarray
    step: float

    @classmethod
    def fit(cls, points: np.ndarray) -> "Grid":
        """The ball is twice as wide as a sample of the points, far outliers aside."""
        sample = points.take(spaced_rows(len(points), _SAMPLE), axis=0)
        origin = lower_quantile(sample[spaced_rows(len(sample), 15)], 0.5)
        sample -= origin
        squares = np.sort(np.einsum("ij,ij->i", sample, sample))
        radius = 2 * np.sqrt(min(float(squares[-1]), 9 * float(squares[len(squares) * 97 // 100])))
        return cls(origin, max(radius / _RADIUS, 1e-18))

    @property
    def unit(self) -> np.float32:
        """The squared distance at which a score is 1."""
        return np.float32(2 * self.step**2)

    def encoded(self, rows: np.ndarray, sign: int = 1) -> np.ndarray:
        """Two integers in each 32 bits, and then half of their squared length, all viewed as float32."""
        packed = np.zeros((len(rows), (rows.shape[1] + 3) // 2), np.int32)
        _round(np.ascontiguousarray(rows), self.origin, np.float32(sign / self.step), packed.view(np.int16), packed)
        return packed.view(np.float32)


def grid_for(points: np.ndarray, count: int | None = None) -> Grid | None:
    """A grid that holds the points, if it would speed a search among them, or among `count` centres of theirs."""
    worthwhile = points.shape[1] >= _LEAST_COLUMNS and (count or len(points)) >= _LEAST_POINTS
    return Grid.fit(points) if worthwhile else None


def emptied(encoded: np.ndarray, rows: np.ndarray) -> None:
    """Put these rows beyond all others."""
    encoded[rows] = 0
    encoded.view(np.int32)[rows, -1] = _EMPTY


def reaches_out(encoded: np.ndarray, steps: np.ndarray | float = 0.0) -> np.ndarray:
    """Which rows lay outside the ball, or lie within so many steps of a point that may have."""
    return np.sqrt(encoded.view(np.int32)[:, -1] * 2.0) + steps > 0.99 * _RADIUS


@kernel
def _round(rows: np.ndarray, origin: np.ndarray, scale: np.float32, integers: np.ndarray, packed: np.ndarray) -> None:
    for row in range(len(rows)):
        values, own, squared = rows[row], integers[row], np.int64(0)
        for column in range(len(origin)):
            value = min(max((values[column] - origin[column]) * scale, np.float32(-_RADIUS)), np.float32(_RADIUS))
            own[column] = whole = np.int32(np.rint(value))
            squared += np.int32(whole * whole)
        if squared > _RADIUS**2:
            share, squared = _RADIUS / np.sqrt(squared), np.int64(0)
            for column in range(len(origin)):
                own[column] = np.rint(own[column] * share)
                squared += np.int64(own[column]) ** 2
        packed[row, -1] = (squared + 1) // 2
