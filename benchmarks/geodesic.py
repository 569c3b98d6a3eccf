"""PHATE's two rules for the diffusion time, on noisy trees and on real data."""

from argparse import Namespace

import numpy as np

from benchmarks.data import load, noisy_tree
from benchmarks.harness import print_table, timed
from benchmarks.scores import demap, map_scores
from sclayout.core import phate_layout

_RULES = ("auto", "geodesic")


def race(options: Namespace) -> None:
    """Print DEMaP over five trees at three sizes, then the map scores on each set."""
    phate_layout(noisy_tree(3000)[0], t="geodesic")
    rows = []
    for size in (1500, 3000, 20_000):
        trees = [noisy_tree(size, seed) for seed in range(5)]
        for rule in _RULES:
            seconds, layouts = zip(*(timed(phate_layout, points, t=rule) for points, _, _ in trees), strict=True)
            score = np.mean([demap(tree[1], layout.positions) for tree, layout in zip(trees, layouts, strict=True)])
            times = ", ".join(str(layout.t) for layout in layouts)
            rows.append({"cells": size, "rule": rule, "t": times, "seconds": np.median(seconds), "DEMaP": score})
    print_table("diffusion time on trees", rows)

    rows = []
    for name in options.sets:
        points, labels = load(name, options.data)
        for rule in _RULES:
            layout = phate_layout(points, t=rule)
            rows.append({"set": name, "rule": rule, "t": layout.t, **map_scores(points, layout.positions, labels)})
    print_table("diffusion time on data", rows)
