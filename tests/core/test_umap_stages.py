from contextlib import closing

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import brentq

from sclayout.core.graph.build import sorted_rows
from sclayout.core.graph.coarsen import contract, group_nodes, thin
from sclayout.core.graph.symmetry import Join, symmetrise
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.lanes import load, store
from sclayout.core.runtime.relay import run_rounds
from sclayout.core.runtime.tiles import tile, untile
from sclayout.core.runtime.workers import SERIAL, Workers
from sclayout.core.umap.curve import fit_curve
from sclayout.core.umap.edges import tile_edges
from sclayout.core.umap.epoch import Course, Forces, Nodes, Scratch, falloff, power_law, run_epochs
from sclayout.core.umap.fuzzy import fuzzy_graph
from sclayout.core.umap.negatives import Strata, curve_ranks
from tests.helpers import blobs


@pytest.fixture(scope="module")
def neighbors():
    return Search(blobs((60, 43))[0], "euclidean", 15, 0, SERIAL).others(14, SERIAL)


def test_fuzzy_graph_follows_the_formula(neighbors):
    directed = np.zeros((103, 103))
    for row, (indices, distances) in enumerate(zip(*neighbors, strict=True)):
        gaps = distances.astype(float) - distances[0]
        sigma = brentq(lambda sigma, gaps=gaps: np.exp(-gaps / sigma).sum() - np.log2(15), 1e-6, 100)
        directed[row, indices] = np.exp(-gaps / sigma)
    expected = directed + directed.T - directed * directed.T
    np.testing.assert_allclose(fuzzy_graph(neighbors, SERIAL).toarray(), expected, atol=1e-4)


@pytest.mark.parametrize("width", [0, 5, 40])
def test_lists_become_sorted_rows_with_repeats_and_gaps(width):
    rng = np.random.default_rng(0)
    indices, weights = rng.integers(30, size=(30, width), dtype="i4"), rng.random((30, width), "f4")
    expected = np.zeros((30, 30))
    np.add.at(expected, (np.arange(30)[:, None], indices), weights * (weights > 0.3))
    graph = sorted_rows(indices, weights, 30, 0.3)
    assert graph.has_sorted_indices
    np.testing.assert_allclose(graph.toarray(), expected, rtol=1e-5)
    for join, formula in [(Join.MEAN, (expected + expected.T) / 2), (Join.LARGER, np.maximum(expected, expected.T))]:
        np.testing.assert_allclose(symmetrise(graph, join, SERIAL).toarray(), formula, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_a_directed_graph_is_joined_alike_in_any_number_of_parts(threads):
    directed = sparse.random_array((70_000, 70_000), density=3e-5, format="csr", dtype="f4", rng=0)
    with closing(Workers(threads)) as workers:
        assert (symmetrise(directed, Join.LARGER, workers) != directed.maximum(directed.T)).nnz == 0


def test_curve_has_the_published_values():
    np.testing.assert_allclose(fit_curve(0.1, 1), (1.577, 0.895), atol=1e-3)
    np.testing.assert_allclose(fit_curve(0.5, 1), (0.583, 1.334), atol=1e-3)


def test_fast_falloff_is_near_its_formula():
    @numba.njit
    def falloffs(values, exponent):
        result = np.empty_like(values)
        for at in range(0, len(values), 16):
            store(result, at, falloff(load(values, at), power_law(exponent, 1.0)))
        return result

    values = np.geomspace(1e-8, 1e8, 1600, dtype="f4")
    for exponent in (0.21, -0.334, -0.93, 1.79, 2.334, 2.93):
        errors = np.log(falloffs(values, exponent) * (values + 2 * values.astype(float) ** exponent))
        assert abs(errors.mean()) < 0.01
        assert errors.std() < 0.08


def test_the_curve_steps_from_each_square_to_one_beside_it():
    squares = np.random.default_rng(0).permutation(np.indices((32, 32)).reshape(2, -1).T)
    path = squares[np.argsort(curve_ranks(squares.astype("f4")))]
    assert (np.abs(np.diff(path, axis=0)).sum(axis=1) == 1).all()


def test_lanes_obey_bounds_checking():
    with pytest.raises(IndexError):
        numba.njit(boundscheck=True)(lambda values: store(values, 0, load(values, 5)))(np.zeros(20, "f4"))


@pytest.mark.parametrize("width", [2, 3])
def test_epochs_follow_umap_forces_on_average(neighbors, width):
    graph, (a, b), rng = fuzzy_graph(neighbors, SERIAL), fit_curve(0.5, 1), np.random.default_rng(0)
    mass, epochs = graph.sum(axis=1), 1200
    edges, placed, _ = tile_edges(graph, mass, np.arange(103), 5, SERIAL)
    assert len(edges.starts) > 2
    positions = rng.normal(scale=3, size=(103, width)).astype("f4")
    tiles, strata = tile(positions), Strata.of(mass[placed], 16, 0.05, rng)
    nodes = Nodes(tiles, 0 * tiles, 0 * tiles, np.zeros((len(tiles), 16), "f4"), strata)
    course = Course(np.zeros(epochs), np.ones(epochs, "f4"), np.zeros(epochs + 1), strata.draws, 0.0)
    rows, bounds, velocity = np.stack([untile(tiles, 112)] * 2), np.array([0, 3, len(tiles)]), 0
    step = Scratch.of(16, width), rows, edges, nodes, Forces(a, b, 5.0, 0.0, 0.02), course, tuple(range(width))
    for epoch in range(epochs):
        run_rounds(lambda board, first, at=epoch: run_epochs(board, first, bounds, at, at + 1, *step), 2, 1, SERIAL)
        velocity += untile(nodes.velocity, 103) / epochs

    gaps = positions[None] - positions[:, None]
    squared = np.square(gaps).sum(axis=2) + 1e-8
    weights = (graph.toarray() / mass[:, None])[placed][:, placed]
    pull = weights * (a * squared ** (b - 1) / (1 + a * squared**b) + 0.02)
    push = 5 * mass[placed] / mass.sum() / ((squared + 0.02) * (1 + a * (squared + 0.02) ** b))
    expected = ((pull - push)[..., None] * gaps).sum(axis=1)
    np.testing.assert_allclose(velocity, expected, rtol=0.1, atol=0.03)


def test_coarsening_sums_weights_and_never_joins_components(neighbors):
    graph = fuzzy_graph(neighbors, SERIAL)
    group, count = group_nodes(graph, graph.sum(axis=1), largest=3)
    members = np.eye(count)[group]
    assert members.sum(axis=0).max() == 3
    assert not set(group[:60]) & set(group[60:])
    np.testing.assert_allclose(contract(graph, group, count, SERIAL).toarray(), members.T @ graph @ members, rtol=1e-5)


def test_thinning_keeps_each_row_weight(neighbors):
    graph = fuzzy_graph(neighbors, SERIAL)
    thinned = thin(graph, 8, SERIAL)
    assert np.diff(thinned.indptr).max() <= 9
    np.testing.assert_allclose(thinned.sum(axis=1), graph.sum(axis=1), rtol=1 / 15)
