"""Whether a cell is a sum of two unlike ones. A classifier is sure of whichever has the larger half."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

# The lesser part of a doublet is about a half, and of a single cell nothing, with this deviation beside the noise.
_DEVIATION, _PRIOR_LOG_ODDS = 0.15, -3.0


@dataclass(frozen=True)
class Doublets:
    """The cosines of the angles between prototypes, and one over their sines; the latter is 0 within a kind."""

    cosines: np.ndarray
    cosecants: np.ndarray

    @classmethod
    def of(cls, products: np.ndarray, lengths: np.ndarray, kinds: np.ndarray) -> "Doublets":
        """From the prototypes' inner products, and their lengths without sampling error.

        With it, small prototypes of one type would seem apart, and that type's cells a sum of them.
        """
        cosines = (products / np.outer(lengths, lengths)).clip(-0.99999, 0.99999)
        return cls(cosines.astype(np.float32), ((kinds[:, None] != kinds) / np.sqrt(1 - cosines**2)).astype(np.float32))

    def halves(self, along: np.ndarray) -> np.ndarray:
        """Cells x prototypes: half of a doublet's probability at each of its two parts.

        It comes from how far cells reach `along` each prototype, by least squares on the best one and its best partner.
        """
        rows, first = np.arange(len(along)), along.argmax(axis=1)
        reach = along[rows, first].clip(1e-6)
        across = (along - self.cosines[first] * reach[:, None]) * self.cosecants[first]
        second = across.argmax(axis=1)
        cosine, cosecant = self.cosines[first, second], self.cosecants[first, second].clip(1)
        lesser = across[rows, second].clip(0) * cosecant
        share = np.minimum(lesser / (reach + (1 - cosine) * lesser), 0.5)
        half = expit(_PRIOR_LOG_ODDS + (share - 0.25) / (2 * _DEVIATION**2 + (cosecant / reach) ** 2)) / 2
        halves = np.zeros(along.shape, np.float32)
        halves[rows, first] = half
        halves[rows, second] += half
        return halves
