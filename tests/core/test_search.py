from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from benchmarks.data import noisy_tree
from benchmarks.scores import search_recall
from sclayout.core.neighbors.centres import Centres
from sclayout.core.neighbors.copies import distinct_rows
from sclayout.core.neighbors.grid import grid_for
from sclayout.core.neighbors.kmeans import kmeans, ordered_kmeans
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import SERIAL, start_workers
from tests.helpers import blobs


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("k", [1, 16, 17, 70])
def test_small_searches_are_exact(metric, k):
    points, queries = np.split(np.random.default_rng(k).normal(size=(250, 7)).astype("f4"), [203])
    true = cdist(queries, points, {"manhattan": "cityblock"}.get(metric, metric))
    found = Search(points, metric, k, 0, SERIAL).query(queries, k, SERIAL)
    np.testing.assert_allclose(found.distances, np.sort(true)[:, :k], atol=2e-5)
    np.testing.assert_allclose(np.take_along_axis(true, found.indices, 1), found.distances, atol=2e-5)


@pytest.mark.parametrize(
    "points",
    [noisy_tree(12_000)[0], blobs((12_000,), width=25)[0], np.random.default_rng(0).random((12_000, 1), "f4")],
    ids=["tree", "noise", "line"],
)
def test_large_searches_keep_their_recall_at_any_thread_count(points):
    results = []
    for n_jobs in (1, 3):
        with start_workers(n_jobs) as workers:
            results.append(Search(points, "euclidean", 15, 0, workers).others(14, workers).indices)
    assert search_recall(points, results[0]) >= 0.95
    np.testing.assert_array_equal(*results)


def test_long_lists_keep_their_recall():
    points = blobs((8300,), width=11)[0]
    found = Search(points, "euclidean", 300, 0, SERIAL).query(points[:200], 300, SERIAL)
    assert (found.distances <= np.sort(cdist(points[:200], points))[:, [299]] * 1.0001).mean() >= 0.95


def test_a_large_search_among_two_distinct_values():
    points = (np.random.default_rng(0).random((9000, 1)) < 0.15).astype("f4")
    assert not Search(points, "euclidean", 15, 0, SERIAL).others(14, SERIAL).distances.any()


def test_a_query_gets_the_same_neighbours_alone_or_in_company():
    points, queries = np.split(noisy_tree(10_500)[0], [10_000])
    search = Search(points, "euclidean", 15, 0, SERIAL)
    together = search.query(queries, 15, SERIAL)
    for row in (0, 77, 499):
        np.testing.assert_array_equal(search.query(queries[[row]], 15, SERIAL).indices[0], together.indices[row])


def test_more_neighbours_than_the_nearest_clusters_hold():
    points = noisy_tree(9000)[0]
    found = Search(points, "euclidean", 15, 0, SERIAL).query(points[:5], 3000, SERIAL)
    np.testing.assert_allclose(found.distances, np.sort(cdist(points[:5], points))[:, :3000], rtol=1e-4)


def test_copies_are_at_zero_and_a_cell_is_never_its_own_neighbour():
    points = np.repeat(blobs((4,))[0] + 1000, 30, axis=0)
    found = Search(points, "euclidean", 10, 0, SERIAL).others(10, SERIAL)
    assert not found.distances.any()
    assert not (found.indices == np.arange(120)[:, None]).any()


@pytest.mark.parametrize("count", [2000, 9000])
@pytest.mark.parametrize("fault", ["outliers", "tight clusters", "far queries"])
def test_what_the_grid_cannot_hold_is_found_all_the_same(fault, count):
    points, labels = blobs((count // 2, count // 2), gap=1e5 if fault == "tight clusters" else 5, width=7)
    points[labels.size - 20 :] += 1e4 * (fault == "outliers")
    queries = points[-60:] + np.float32(300 * (fault == "far queries"))
    found = Search(points, "euclidean", 10, 0, SERIAL).query(queries, 10, SERIAL)
    true = np.sort(cdist(queries, points))[:, :10]
    assert (found.distances <= true[:, -1:] * 1.0001).mean() >= (1 if count == 2000 else 0.93)
    np.testing.assert_allclose(found.distances[:, 0], true[:, 0], rtol=1e-3)


def test_rows_without_direction_are_far_from_all_others():
    points = np.vstack([blobs((20,))[0], np.zeros((2, 10))])
    found = Search(points, "cosine", 3, 0, SERIAL).others(3, SERIAL)
    np.testing.assert_allclose(found.distances[-1], [0, 1, 1], atol=1e-6)


def test_wide_sparse_input_is_searched_without_densifying():
    points = sparse.random_array((300, 200_000), density=2e-3, format="csr", dtype="f4", rng=0)
    found = Search(points, "cosine", 5, 0, SERIAL).others(5, SERIAL)
    unit = points / np.sqrt((points * points).sum(axis=1))[:, None]
    np.testing.assert_allclose(found.distances, np.sort(1 - (unit @ unit.T).toarray())[:, 1:6], atol=1e-5)


def test_distinct_rows_rebuild_the_input():
    values = np.random.default_rng(0).integers(-1, 2, (500, 3)) * np.array([1.0, -0.0, 1.0])
    first, source = distinct_rows(values, SERIAL)
    assert len(first) == 9
    np.testing.assert_array_equal(values[first][source], values)


def test_rows_that_differ_only_in_late_columns_are_distinct():
    values = np.random.default_rng(0).integers(3, size=(40_000, 10)).astype("f4")
    first, source = distinct_rows(values, SERIAL)
    np.testing.assert_array_equal(first, np.sort(np.unique(values, axis=0, return_index=True)[1]))
    np.testing.assert_array_equal(values[first][source], values)


def test_spread_seeds_give_a_rare_group_a_centre():
    points, labels = blobs((3000, 10), gap=60)
    centres = kmeans(points, 16, np.random.default_rng(0), SERIAL)
    assert cdist(centres, points[labels == 1].mean(axis=0, keepdims=True)).min() < 3


@pytest.fixture(scope="module")
def flat_and_full():
    """Enough cells for far centres to be skipped: most in 8 dimensions, and an eighth in 12 others."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    return np.vstack([rng.normal(size=(42_000, 8)) @ axes[:8], rng.normal(size=(6000, 12)) @ axes[8:] + 9]).astype("f4")


@pytest.mark.parametrize("shuffled", [False, True], ids=["fitted", "stored in another order"])
def test_skipping_far_centres_keeps_the_recall_of_each_part(flat_and_full, shuffled):
    search, rows = Search(flat_and_full, "euclidean", 15, 0, SERIAL), np.r_[:400, 47_600:48_000]
    if shuffled:
        fitted = search.partition
        order = np.random.default_rng(0).permutation(len(fitted.centres))
        home = np.argsort(order).astype("i4")[fitted.home]
        stored = replace(fitted, centres=fitted.centres[order], radii=fitted.radii[order], home=home)
        search = Search(flat_and_full, "euclidean", 15, 0, SERIAL, stored)
    found = search.query(flat_and_full[rows], 15, SERIAL)
    true = NearestNeighbors(n_neighbors=15).fit(flat_and_full).kneighbors(flat_and_full[rows])[0]
    hits = (found.distances <= true[:, -1:] * 1.0001)[:, 1:].mean(axis=1)
    assert hits.mean(where=rows < 400) >= 0.95
    assert hits.mean(where=rows >= 400) >= 0.9
    for at in (0, 399, 799):
        np.testing.assert_array_equal(search.query(flat_and_full[rows[[at]]], 15, SERIAL).indices[0], found.indices[at])


@pytest.mark.parametrize("on_grid", [True, False])
def test_homes_and_visits_among_many_centres(flat_and_full, on_grid):
    points, grid = flat_and_full[::24].copy(), grid_for(flat_and_full) if on_grid else None
    means = ordered_kmeans(flat_and_full, 600, grid, np.random.default_rng(0), SERIAL)
    centres, true = Centres.ordered(means, grid, SERIAL), cdist(points, means, "sqeuclidean")
    home, to_home, to_sixth = centres.homes(points, SERIAL)
    assert (home == true.argmin(axis=1)).mean() > 0.9
    np.testing.assert_allclose(to_home, true[np.arange(len(points)), home], rtol=1e-2, atol=0.01)
    visitors, starts = centres.visitors(grid.encoded(points) if grid else points, grid, home, to_home, to_sixth)
    visited = np.zeros(true.shape, bool)
    visited[visitors, np.repeat(np.arange(len(means)), np.diff(starts))] = True
    away = np.arange(len(means)) != home[:, None]
    assert not (visited & ~(away & (true < 1.01 * to_sixth[:, None]))).any()
    assert visited[away & (true < 0.99 * to_sixth[:, None])].mean() > 0.98


@pytest.mark.parametrize("fault", ["none", "outliers", "tight clusters"])
def test_a_layouts_distances_are_nearly_true(fault):
    points = blobs((4500, 4500), gap=1e5 if fault == "tight clusters" else 5, width=7)[0]
    points[-20:] += 1e4 * (fault == "outliers")
    found = Search(points, "euclidean", 10, 0, SERIAL, for_layout=True).others(10, SERIAL)
    true = np.linalg.norm(points[found.indices].astype(float) - points[:, None], axis=2)
    assert (np.abs(found.distances - true) <= 0.006 * true[:, -1:]).all()


def test_doublets_find_their_neighbours_in_far_clusters():
    rng = np.random.default_rng(1)
    points = (4 * rng.normal(size=(60, 30))[rng.integers(60, size=100_000)] + rng.normal(size=(100_000, 30))).astype(
        "f4"
    )
    points[:1000] = (points[1000:2000] + points[2000:3000]) / 2
    found = Search(points, "euclidean", 15, 0, SERIAL).query(points[:1000], 15, SERIAL)
    true = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(points[:1000])[0]
    assert (found.distances <= true[:, -1:] * 1.0001)[:, 1:].mean() > 0.82
