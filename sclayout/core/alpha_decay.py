"""The alpha-decay kernel, shared by PHATE and projection."""

import numpy as np


def alpha_decay(distances: np.ndarray, bandwidth: np.ndarray, decay: float) -> np.ndarray:
    """exp(-(d / bandwidth)^decay), with one bandwidth a row. At bandwidth zero, only copies have weight."""
    with np.errstate(over="ignore", under="ignore"):
        ratio = distances / np.maximum(bandwidth, np.float32(1e-30))[:, None]
        return np.exp(-(ratio ** np.float32(decay)))
