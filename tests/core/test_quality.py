import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.manifold import trustworthiness

from benchmarks.data import noisy_tree
from benchmarks.scores import nearest, overlap
from sclayout.core import layout_scores, quality

POINTS = noisy_tree(900)[0]
POSITIONS = POINTS[:, :2].copy()


def test_scores_agree_with_scikit_learn_and_scipy():
    scores = layout_scores(POINTS, POSITIONS)
    assert scores.trustworthiness == pytest.approx(trustworthiness(POINTS, POSITIONS, n_neighbors=15), abs=1e-5)
    assert scores.recall == pytest.approx(overlap(*(nearest(x, x, 16)[:, 1:] for x in (POINTS, POSITIONS))), abs=1e-4)
    assert scores.shape == pytest.approx(spearmanr(pdist(POINTS), pdist(POSITIONS))[0], abs=0.01)


def test_estimated_ranks_agree_with_exact_ones(monkeypatch):
    points = noisy_tree(5000)[0]
    exact = layout_scores(points, points[:, :2])
    monkeypatch.setattr(quality, "_EXACT_UP_TO", 100)
    estimated = layout_scores(points, points[:, :2])
    assert estimated.trustworthiness == pytest.approx(exact.trustworthiness, abs=0.004)
    assert np.corrcoef(estimated.per_cell, exact.per_cell)[0, 1] > 0.98


def test_a_misplaced_cell_has_the_lowest_score():
    points = np.random.default_rng(0).random((500, 2))
    positions, moved = points.copy(), points.sum(axis=1).argmin()
    positions[moved] = 0.95
    assert layout_scores(points, positions).per_cell.argmin() == moved
