"""From a new interpreter to a first map, against `import scanpy`."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace

from benchmarks.harness import print_table, timed

_FIRST_MAP = """
import anndata, numpy, sclayout
points = numpy.random.default_rng(0).normal(size=(3000, 50)).astype("float32")
sclayout.tl.{}(anndata.AnnData(obsm={{"X_pca": points}}, shape=(3000, 0)))
"""


def race(_options: Namespace) -> None:
    """Print the times with an empty Numba cache, and the best of three later ones."""

    def seconds(code: str, cache: str) -> float:
        return timed(
            subprocess.run, [sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )[0]

    times = {}
    for tool in ("umap_lite", "phate"):
        with tempfile.TemporaryDirectory() as cache:
            times["import scanpy"] = min(seconds("import scanpy", cache) for _ in range(3))
            times[f"import and {tool}, empty cache"] = seconds(_FIRST_MAP.format(tool), cache)
            times[f"import and {tool}, later"] = min(seconds(_FIRST_MAP.format(tool), cache) for _ in range(3))
    rows = [{"case": case, "seconds": value, "ratio": value / times["import scanpy"]} for case, value in times.items()]
    print_table("start-up", rows)
