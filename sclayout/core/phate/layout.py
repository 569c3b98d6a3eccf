"""PHATE from start to finish."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.graph.source import Source
from sclayout.core.matrices import Matrix
from sclayout.core.mds import smacof
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.neighbors.kmeans import group_means, group_rows
from sclayout.core.pca import narrowed, principal_scores
from sclayout.core.phate.diffusion import Diffusion, has_mixed, row_distances
from sclayout.core.phate.entropy import LONGEST_TIME, Spectrum, knee
from sclayout.core.phate.geodesic import GeodesicChoice, geodesic_time
from sclayout.core.phate.islands import arrange
from sclayout.core.phate.kernel import first_search_size
from sclayout.core.phate.operator import Nodes, cell_kernel
from sclayout.core.phate.orientation import Guide
from sclayout.core.phate.scaling import island_potential, likely_steps, potential_axes
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, start_workers

# Up to so many nodes the spectrum is exact: for cells, as in the phate package, and for landmarks.
_EXACT_CELLS, _EXACT_LANDMARKS = 2000, 500
# Dense matrices alive at once, beside one for each time: the distances, and three for principal axes.
_DENSE_COPIES = 4


@dataclass(frozen=True)
class PhateLayout:
    """A PHATE map and how it was reached.

    Attributes
    ----------
    positions
        One float32 row a cell.
    t
        The diffusion time.
    entropy
        The von Neumann entropy of the operator, estimated if that is large; its knee is the automatic `t`.
    stress
        Kruskal's stress of the MDS, from 0 (exact) to 1; over several components, the mean by cells.
    geodesic_fit
        With `t="geodesic"`, rows of each time tried and its rank correlation with the geodesics.
    n_islands
        The number of connected components.
    potential
        With `n_potential`, the cells on that many principal axes of the potential.
    """

    positions: np.ndarray
    t: int
    entropy: np.ndarray
    stress: float = 0.0
    geodesic_fit: np.ndarray | None = None
    n_islands: int = 1
    potential: np.ndarray | None = None


def phate_layout(
    points: Any = None,
    *,
    connectivities: Any = None,
    distances: Any = None,
    knn: int = 5,
    decay: float = 40,
    t: int | str | Sequence[int] = "auto",
    gamma: float = 1,
    n_landmarks: int | None = 2000,
    metric: str = "euclidean",
    n_components: int = 2,
    n_potential: int = 0,
    mds_iter: int = 300,
    mds_tol: float = 1e-5,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
) -> Any:
    """Lay out points, or a graph, with PHATE.

    Parameters
    ----------
    points
        One row a cell, dense or sparse. Beside a graph, they only place its components and measure geodesics.
    connectivities
        Edge weights, cells x cells, to use as the kernel.
    distances
        Distances to each cell's neighbours, cells x cells, to build the kernel from.
    knn, decay
        A cell's kernel is exp(-(d / s)^decay), where s is the distance to its `knn`-th neighbour.
    t
        The diffusion time: a number, `"auto"` for the entropy knee, or `"geodesic"` for the time at which
        the map best follows paths through the data. Several numbers share one operator.
    gamma
        The potential: 1 is the logarithm, 0 the square root, -1 the diffused probabilities themselves.
    n_landmarks
        Above this many cells, diffusion runs between this many clusters. With `None` it runs between the cells.
    metric
        The distance between points.
    n_components
        The number of columns in the result, up to 100.
    n_potential
        The number of the potential's principal axes to return, up to 1,000.
    mds_iter, mds_tol
        The most SMACOF steps, and the relative fall in squared stress at which they end.
    random_state
        The seed. It gives the same map at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.

    Returns
    -------
    A `PhateLayout`; for several `t`, a list of them.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(300, 10))
    >>> phate_layout(points, t=10).positions.shape
    (300, 2)
    """
    knn, decay, metric = options.integer("knn", knn), options.positive("decay", decay), metric_name(metric)
    rule, times = _checked_times(t)
    n_potential = options.integer("n_potential", n_potential, 0, 1000)
    gamma, n_components = options.number("gamma", gamma, -1, 1), options.n_components(n_components)
    mds_iter, mds_tol = options.integer("mds_iter", mds_iter, 0), options.number("mds_tol", mds_tol, 0)
    rng = np.random.default_rng(seed := options.seed(random_state))
    source = Source.checked(points, connectivities, distances)
    most = source.count if n_landmarks is None else min(source.count, options.integer("n_landmarks", n_landmarks, 3))
    needed = 4 * (_DENSE_COPIES + max(len(times), 1)) * most**2 + 40 * source.edge_count(first_search_size(knn))
    needed += 12 * source.count * (n_components + n_potential) * max(len(times), 1)
    remedy = "Use n_landmarks=2000." if most > 2000 else "Lower knn, or lay out a sample and project the rest."
    require_memory(needed, f"PHATE on {source.count:,} cells with n_landmarks={n_landmarks}", remedy)

    with start_workers(n_jobs) as workers:
        cells = source.cells(metric, max(15, knn), seed, workers)
        if len(cells.rows) < 2:
            blank, axes = (np.zeros((source.count, width), np.float32) for width in (n_components, n_potential))
            lone = PhateLayout(blank, 1, np.zeros(LONGEST_TIME), potential=axes if n_potential else None)
            layouts = [replace(lone, t=time) for time in times or [1]]
        else:
            kernel = cell_kernel(source, cells, knn, decay, workers)
            nodes, points = Nodes.of(kernel, most, rng, workers), source.coordinates(metric)
            islands = group_rows(nodes.island[cells.stand_ins])
            guides = [Guide.of(rows, points, kernel, n_components, workers) for rows in islands]
            del kernel
            diffusions = [Diffusion.of(graph, not nodes.are_cells, workers) for graph in nodes.within]
            maps = _Maps(nodes, cells.stand_ins, points, guides, diffusions, gamma, n_components, workers)
            layouts = maps.at(rule, times, n_potential, (mds_iter, mds_tol), rng)
    return layouts if rule == "several" else layouts[0]


def _checked_times(t: Any) -> tuple[str, list[int]]:
    """The rule, and the times if they are given."""
    if isinstance(t, str):
        return options.choice("t", t, ("auto", "geodesic")), []
    if not isinstance(t, Iterable) or getattr(t, "ndim", 1) == 0:
        return "one", [options.integer("t", t, 1, 10_000)]
    if not (times := [options.integer("t", time, 1, 10_000) for time in t]):
        raise ValueError("t is empty. Give one diffusion time or several.")
    return "several", list(dict.fromkeys(times))


@dataclass(frozen=True)
class _Maps:
    """One operator, and what all of its maps share."""

    nodes: Nodes
    stand_ins: np.ndarray
    points: Matrix | None
    guides: list[Guide]
    diffusions: list[Diffusion]
    gamma: float
    width: int
    workers: Workers

    def at(
        self, rule: str, times: list[int], n_potential: int, mds: tuple[int, float], rng: np.random.Generator
    ) -> list[PhateLayout]:
        """The largest island chooses the time."""
        nodes, workers, sizes = self.nodes, self.workers, np.bincount(self.nodes.island)
        exact = _EXACT_CELLS if nodes.are_cells else _EXACT_LANDMARKS
        # Between landmarks, P's own largest singular values are set by whichever landmark happens to be a hub.
        operators = (each.operator if nodes.are_cells else each.symmetric() for each in self.diffusions)
        spectra = [
            Spectrum.exact(each) if each.shape[0] <= exact else Spectrum.estimated(each, workers) for each in operators
        ]
        main, geodesic, entropy = int(sizes.argmax()), None, Spectrum.joined(spectra).entropy()
        if rule == "geodesic":
            means = _means(self.points, nodes.node[self.stand_ins])
            means = None if means is None else means[nodes.islands[main]]
            largest = self.diffusions[main]
            geodesic = geodesic_time(largest, nodes.within[main], means, self.gamma, self.width, rng, workers)
            times = [geodesic.t]
        times = times or [knee(entropy)]
        own_times = [[_before_mixing(t, each) for t in times] for each in spectra] if len(sizes) > 1 else [times]
        powers = [each.powers(own, workers) for each, own in zip(self.diffusions, own_times, strict=True)]

        layouts = []
        for number, t in enumerate(times):
            if t > 1 and has_mixed(powers[main][0]):
                warnings.warn(
                    f"By t={t} diffusion has mixed all the cells evenly, so this map shows only rounding errors. "
                    "Use a smaller t.",
                    stacklevel=3,
                )
            potential = self._potential([own[number] for own in own_times], n_potential) if n_potential else None
            placed, stresses = zip(
                *(
                    self._scaled(at, powers[at].pop(0), geodesic if at == main else None, mds)
                    for at in range(len(sizes))
                ),
                strict=True,
            )
            positions = nodes.at_cells(np.concatenate(placed), workers)
            if len(sizes) > 1:
                positions = arrange(positions, nodes.island, _means(self.points, nodes.island[self.stand_ins]), workers)
            stress, fit = float(np.average(stresses, weights=sizes)), geodesic.fit if geodesic else None
            layouts.append(
                PhateLayout(positions.take(self.stand_ins, axis=0), t, entropy, stress, fit, len(sizes), potential)
            )
        return layouts

    def _potential(self, times: list[int], count: int) -> np.ndarray:
        """The cells on its principal axes, from each island's time. Here no columns are pooled."""
        powers = [
            each.powers([t], self.workers, np.arange(each.size))[0]
            for each, t in zip(self.diffusions, times, strict=True)
        ]
        axes = potential_axes(powers, self.gamma, count, self.workers)
        return self.nodes.at_cells(axes, self.workers)[self.stand_ins]

    def _scaled(
        self, island: int, power: np.ndarray, geodesic: GeodesicChoice | None, mds: tuple[int, float]
    ) -> tuple[np.ndarray, float]:
        """One island's nodes on the map, and their stress."""
        weights, guide = self.nodes.within[island], self.guides[island]
        potentials = island_potential(power, self.diffusions[island].pool, weights, self.gamma, self.workers)
        start = geodesic.start if geodesic else principal_scores(potentials, self.width)
        layout, stress = smacof(
            row_distances(potentials, self.workers), start, *mds, self.workers, likely_steps(weights)
        )
        guided = self.nodes.node[self.stand_ins[guide.rows]] - self.nodes.islands[island].start
        return guide.turn(layout, guided), stress


def _before_mixing(t: int, spectrum: Spectrum) -> int:
    """A small island mixes long before a large one. Stop while its three slowest modes still show."""
    slowest = spectrum.largest(4)
    return t if slowest >= 1 else int(np.clip(np.log(0.01) / np.log(max(slowest, 1e-9)), 1, t))


def _means(points: Matrix | None, group: np.ndarray) -> np.ndarray | None:
    """Each group's mean point; for wide sparse points, on their leading components."""
    return None if points is None else group_means(narrowed(points), group, int(group.max()) + 1)
