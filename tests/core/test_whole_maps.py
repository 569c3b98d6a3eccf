"""Maps must not show a cluster, or a crossing, that the data lack."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from benchmarks.data import noisy_band, noisy_tree
from benchmarks.scores import picture_scores
from sclayout.core import phate_layout, umap_layout
from sclayout.core.mds import smacof
from sclayout.core.runtime.workers import SERIAL


def pieces(positions):
    """How many groups of 30 or more cells a viewer would see."""
    piece = connected_components(radius_neighbors_graph(positions, 0.025 * np.ptp(positions, axis=0).max()))[1]
    return np.count_nonzero(np.bincount(piece) >= 30)


@pytest.mark.parametrize(
    ("count", "min_dist", "n_components"),
    [(3000, 0, 2), (3000, 0.1, 2), (3000, 0.5, 2), (3000, 0.1, 3), (3000, 0.1, 1), (12_000, 0.1, 2)],
)
def test_an_even_trajectory_stays_in_one_piece(count, min_dist, n_components):
    assert pieces(umap_layout(noisy_band(count)[0], min_dist=min_dist, n_components=n_components)) == 1


@pytest.mark.parametrize("init", ["auto", "random"])
def test_lineages_that_cross_in_the_pca_do_not_cross_on_the_map(init):
    rng = np.random.default_rng(0)
    lineage, along = rng.integers(3, size=2400), rng.uniform(-12, 12, (2400, 1))
    headings = np.c_[np.cos(lineage * np.pi / 3), np.sin(lineage * np.pi / 3)]
    points = np.c_[along * headings, 4 * np.eye(3)[lineage]] + rng.normal(scale=0.4, size=(2400, 5))
    maps = [umap_layout(points, init=init, random_state=seed) for seed in range(4)]
    assert min(picture_scores(points, positions, lineage)["whole"] for positions in maps) > 0.99


def test_min_dist_does_not_change_the_arrangement():
    points = noisy_tree(2500)[0]
    tight, loose = (umap_layout(points, min_dist=min_dist) for min_dist in (0.1, 0.5))
    assert all(np.corrcoef(tight[:, axis], loose[:, axis])[0, 1] > 0.9 for axis in range(2))


def test_ties_hold_a_line_that_stress_alone_would_cut():
    """Two chains that cross, with every distance beyond a few steps alike, as potential distances are."""
    steps, chain = np.tile(np.arange(60), 2), np.repeat([0, 1], 60)
    targets = np.where(chain[:, None] == chain, np.minimum(np.abs(steps[:, None] - steps), 25), 25).astype("f4")
    start = (steps[:, None] - 29.5) * np.eye(2)[chain] / 2
    ties = np.c_[np.arange(119), np.arange(1, 120)][np.diff(chain) == 0].astype("i4")
    longest = [
        np.linalg.norm(np.diff(smacof(targets, start, 300, 1e-6, SERIAL, held)[0][ties], axis=1), axis=2).max()
        for held in (None, ties)
    ]
    assert longest[1] < longest[0] / 2


@pytest.mark.parametrize("graph_only", [False, True])
def test_phate_faces_one_way_at_every_time_and_seed(graph_only):
    points = noisy_tree(900)[0]
    source = {"distances": kneighbors_graph(points, 30, mode="distance")} if graph_only else {"points": points}
    first, *others = (
        phate_layout(**source, t=t, n_landmarks=300, random_state=seed).positions
        for seed, t in enumerate([16, 8, 32, 16])
    )
    for other in others:
        assert all(np.corrcoef(first[:, axis], other[:, axis])[0, 1] > 0.5 for axis in range(2))


def test_cells_of_large_landmarks_do_not_pile_up(monkeypatch):
    def distinct_places():
        positions = phate_layout(np.random.default_rng(0).random((8000, 4)), t=5, n_landmarks=30).positions
        return len(np.unique((positions / np.ptp(positions) * 300).round(), axis=0))

    smoothed = distinct_places()
    monkeypatch.setattr("sclayout.core.phate.operator.smoothing_steps", lambda *_: 0)
    assert smoothed > 1.5 * distinct_places()
