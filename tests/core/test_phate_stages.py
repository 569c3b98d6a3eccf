import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist

from benchmarks.data import noisy_tree
from benchmarks.scores import demap, nearest
from sclayout.core import phate_layout
from sclayout.core.graph.build import row_normalised
from sclayout.core.graph.paths import components
from sclayout.core.mds import smacof
from sclayout.core.neighbors.search import Search
from sclayout.core.phate.diffusion import Diffusion
from sclayout.core.phate.entropy import Spectrum
from sclayout.core.phate.kernel import searched_kernel, symmetric_kernel
from sclayout.core.phate.landmarks import landmark_operator
from sclayout.core.runtime.workers import SERIAL

POINTS = noisy_tree(400)[0]


def dense_kernel(points):
    distances = cdist(points, points)
    weights = np.exp(-((distances / np.sort(distances)[:, [5]]) ** 40))
    weights[weights < 1e-4] = 0
    return (weights + weights.T) / 2


def dense_phate(points, gamma):
    """The paper's steps in float64, one line each."""
    kernel = dense_kernel(points)
    operator = kernel / kernel.sum(axis=1, keepdims=True)
    powers = np.linalg.svd(operator, compute_uv=False) ** np.arange(1, 101)[:, None]
    shares = powers / powers.sum(axis=1, keepdims=True) + 2.2e-16
    entropy, x = -(shares * np.log(shares)).sum(axis=1), np.arange(100)

    def residual(fitted, part):
        return np.abs(np.polyval(np.polyfit(x[fitted], entropy[fitted], 1), x[part]) - entropy[part]).sum()

    t = min(range(1, 99), key=lambda split: residual(x <= split, x <= split) + residual(x >= split - 1, x >= split))
    diffused = np.linalg.matrix_power(operator, t)
    potential = np.log(diffused + 1e-7) if gamma == 1 else diffused ** ((1 - gamma) / 2) / ((1 - gamma) / 2)
    targets = cdist(potential, potential)
    left, values, _ = np.linalg.svd(potential - potential.mean(axis=0))
    positions = left[:, :2] * values[:2]
    for _ in range(500):
        ratios = targets / (cdist(positions, positions) + np.eye(len(points)))
        positions = (ratios.sum(axis=1, keepdims=True) * positions - ratios @ positions) / len(points)
    return t, entropy, positions


def own_kernel():
    return symmetric_kernel(searched_kernel(Search(POINTS, "euclidean", 15, 0, SERIAL), 5, 40, SERIAL), SERIAL)


@pytest.mark.parametrize("gamma", [1, 0])
def test_it_is_phate(gamma, monkeypatch):
    if gamma == 0:  # plain SMACOF tears this map, and the ties would mend it
        monkeypatch.setattr("sclayout.core.phate.scaling._LIKELY_STEP", 1)
    t, entropy, positions = dense_phate(POINTS, gamma)
    layout = phate_layout(POINTS, gamma=gamma)
    assert layout.t == t
    np.testing.assert_allclose(layout.entropy, entropy, atol=2e-3)
    assert procrustes(positions, layout.positions)[2] < 0.005


def test_kernel_holds_the_whole_ball():
    np.testing.assert_allclose(own_kernel().toarray(), dense_kernel(POINTS), atol=1e-4)


@pytest.mark.parametrize("t", [1, 2, 13, 64, 3001])
def test_powers_are_exact_to_a_hundredth_of_the_potentials_floor(t):
    diffusion = Diffusion.of(own_kernel(), False, SERIAL)
    kernel = own_kernel().toarray().astype(float)
    expected = np.linalg.matrix_power(kernel / kernel.sum(axis=1, keepdims=True), t)
    np.testing.assert_allclose(diffusion.powers([5, t], SERIAL)[1], expected, rtol=2e-3, atol=1e-9)
    np.testing.assert_allclose(diffusion.rows(np.array([3, 9]), [t], SERIAL)[0], expected[[3, 9]], rtol=2e-3, atol=1e-9)


def test_pooled_columns_give_the_same_map(monkeypatch):
    points = noisy_tree(3000)[0]
    pooled = phate_layout(points, t=8, n_landmarks=1000)
    monkeypatch.setattr("sclayout.core.phate.diffusion._POOLS", 1000)
    assert 0 < procrustes(pooled.positions, phate_layout(points, t=8, n_landmarks=1000).positions)[2] < 0.005


def test_the_estimated_spectrum_has_the_entropy_of_the_singular_values():
    operator = row_normalised(own_kernel(), SERIAL)
    exact = Spectrum(np.linalg.svd(operator.toarray(), compute_uv=False), np.ones(400))
    estimated = Spectrum.estimated(operator, SERIAL)
    np.testing.assert_allclose(estimated.entropy(), exact.entropy(), atol=0.15)
    assert estimated.largest(4) == pytest.approx(exact.values[3], rel=0.02)


def test_the_symmetric_operator_has_the_walks_eigenvalues():
    diffusion = Diffusion.of(own_kernel(), False, SERIAL)
    expected = np.sort(np.abs(np.linalg.eigvals(diffusion.operator.toarray().astype(float))))
    np.testing.assert_allclose(np.sort(Spectrum.exact(diffusion.symmetric()).values), expected, atol=1e-3)


def test_only_a_time_past_mixing_is_warned_of():
    cloud = np.random.default_rng(0).normal(size=(600, 20))
    assert phate_layout(cloud, t=30).stress < 0.25
    with pytest.warns(UserWarning, match="By t=300 diffusion has mixed") as heard:
        phate_layout(cloud, t=[30, 300])
    assert len(heard) == 1


def test_landmark_operator_is_two_cell_steps():
    kernel, landmark = own_kernel(), np.arange(400, dtype="i4") % 37
    steps, weights = landmark_operator(kernel, landmark, SERIAL)
    summed = kernel @ np.eye(37)[landmark]
    to_landmarks, to_cells = (matrix / matrix.sum(axis=1, keepdims=True) for matrix in (summed, summed.T))
    np.testing.assert_allclose(steps.toarray(), to_landmarks, atol=1e-6)
    np.testing.assert_allclose(weights.toarray() / weights.sum(axis=1)[:, None], to_cells @ to_landmarks, atol=1e-6)


def test_smacof_recovers_a_plane():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(75, 2))
    found, stress = smacof(cdist(truth, truth).astype("f4"), truth + rng.normal(0, 0.4, (75, 2)), 500, 1e-9, SERIAL)
    assert stress < 1e-3
    np.testing.assert_allclose(pdist(found), pdist(truth), atol=0.01)


def test_landmarks_give_the_exact_picture():
    points = noisy_tree(1200)[0]
    exact, coarse = phate_layout(points, t=40), phate_layout(points, t=12, n_landmarks=400)
    assert np.corrcoef(pdist(exact.positions), pdist(coarse.positions))[0, 1] > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_tree_is_not_wound_across_itself(seed):
    rng = np.random.default_rng(seed)
    spans, roots = 3 * rng.normal(size=(10, 50)), np.zeros((10, 50))
    for child, parent in enumerate([0, 0, 1, 1, 2, 2, 3, 4, 5], 1):
        roots[child] = roots[parent] + spans[parent]
    branch = rng.integers(10, size=10_000)
    truth = roots[branch] + rng.random((10_000, 1)) * spans[branch]
    positions = phate_layout(truth + rng.normal(scale=0.3, size=truth.shape)).positions
    apart = np.linalg.norm(truth[nearest(positions, positions, 6)] - truth[:, None], axis=2)
    assert apart.max() < 15  # a branch is 21 long


def test_geodesic_time_follows_a_noisy_tree_better_than_the_knee():
    gains = []
    for points, truth, _ in (noisy_tree(3000, seed) for seed in range(3)):
        knee, geodesic = phate_layout(points), phate_layout(points, t="geodesic")
        assert geodesic.t > knee.t
        gains.append(demap(truth, geodesic.positions) - demap(truth, knee.positions))
    assert np.mean(gains) > 0.03


@pytest.mark.parametrize("density", [0.0005, 0.001, 0.004])
def test_components_are_scipys(density):
    graph = sparse.random_array((800, 800), density=density, format="csr", dtype="f4", rng=0)
    graph = graph + graph.T
    np.testing.assert_array_equal(components(graph), connected_components(graph, directed=False)[1])
