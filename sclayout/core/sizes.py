"""Settings that change gradually with the size of the data."""

import numpy as np


def by_size(count: int, table: dict[int, float]) -> float:
    """The table's value for `count`: linear in its logarithm between entries, and level beyond them."""
    return float(np.interp(np.log(max(count, 1)), np.log(list(table)), list(table.values())))
