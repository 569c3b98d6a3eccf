"""Each stage of recognition against a few lines of dense NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from sclayout.core.products import group_sums, times, transposed_times
from sclayout.core.projection.classifier import Classifier, own_noise
from sclayout.core.projection.company import Company
from sclayout.core.projection.hierarchy import Hierarchy, find_types, nests
from sclayout.core.projection.logistic import fit_logistic
from sclayout.core.projection.mixture import enrichment
from sclayout.core.projection.novelty.by_group import weigh_groups
from sclayout.core.projection.platform import Platform, Sample, Totals
from sclayout.core.projection.profiles import Profiles
from sclayout.core.projection.prototypes import Prototypes
from sclayout.core.projection.shift import family_shifts
from sclayout.core.runtime.workers import SERIAL
from tests.helpers import GENES, TYPES, blobs, log_normalised, simulate_counts


def logged(count, seed, types=TYPES):
    cells = log_normalised(simulate_counts(count, seed, types), 2000)
    return sparse.csr_array(cells.X), np.array([[*TYPES, "Novel"].index(name) for name in cells.obs["type"]])


VALUES, TYPE = logged(1500, 1)
PROTOTYPES = Prototypes.fit(VALUES, np.eye(5)[TYPE], TYPE, TYPE, SERIAL)
PROFILES = Profiles.of(PROTOTYPES, np.ones(5, bool), np.arange(GENES))


@pytest.mark.parametrize("width", [1, 32, 45])
def test_sparse_products(width):
    rng, dense = np.random.default_rng(0), VALUES.toarray().astype(float)
    right, left = rng.normal(size=(GENES, width)), rng.normal(size=(1500, width))
    np.testing.assert_allclose(times(VALUES, right), dense @ right, atol=1e-3)
    np.testing.assert_allclose(transposed_times(VALUES, left, SERIAL), dense.T @ left, atol=1e-3)
    np.testing.assert_allclose(
        group_sums(VALUES, TYPE, 5, left[:, 0]), (np.eye(5)[TYPE].T * left[:, 0]) @ dense, atol=1e-3
    )


def test_prototypes_hold_the_means_and_the_main_covariation():
    dense = VALUES.toarray()
    means = np.array([dense[kind == TYPE].mean(axis=0) for kind in range(5)])
    np.testing.assert_allclose(PROTOTYPES.means, means, atol=1e-4)
    residuals = dense - means[TYPE]
    np.testing.assert_allclose(PROTOTYPES.variances, residuals.var(axis=0), rtol=0.05, atol=1e-3)
    scale = np.sqrt(residuals.var(axis=0) + 0.02)
    largest = np.linalg.svd(residuals / scale, compute_uv=False)[:3] / np.sqrt(1500)
    np.testing.assert_allclose(np.linalg.norm(PROTOTYPES.factors / scale[:, None], axis=0)[:3], largest, rtol=0.1)


def test_the_classifier_is_the_gaussian_likelihood_at_the_best_depth():
    precision = np.linalg.inv(np.diag(own_noise(PROFILES)) + PROFILES.factors @ PROFILES.factors.T).astype(float)
    cells, means = VALUES[:20].toarray(), PROFILES.means
    depths = (cells @ precision @ means.T) / np.einsum("kg,gh,kh->k", means, precision, means)
    residuals = cells[:, None] - depths[..., None] * means
    expected = -np.einsum("ikg,ikg->ik", residuals @ precision, residuals) / 2 * (30 / GENES) ** 0.25
    classifier = Classifier.of(replace(PROFILES, errors=0 * PROFILES.errors))
    found = classifier.logits(classifier.along(VALUES[:20], SERIAL)) - 0.75 * np.log(PROFILES.sizes)
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=0.02)


def test_a_sum_of_two_kinds_is_a_doublet_and_single_cells_are_not():
    classifier = Classifier.of(PROFILES)
    sums = sparse.csr_array(np.log1p(sum(np.expm1(VALUES[kind == TYPE][:100].toarray()) for kind in (0, 1)) / 2))
    doublets, singles = (
        classifier.doublets.halves(classifier.along(each, SERIAL)).sum(axis=1) for each in (sums, VALUES)
    )
    assert np.median(doublets) > 0.5
    assert singles.max() < 0.1


def test_a_factor_on_each_gene_is_recovered_whatever_the_mixture():
    truth = np.random.default_rng(0).lognormal(0, 0.4, GENES).astype("f4")
    for types in (TYPES, ["B"] * 8 + ["NK"]):
        values, kind = logged(1200, 2, types)
        sample = Sample(sparse.csr_array(values.multiply(truth)), np.zeros(1200, int), 1)
        totals = Totals.of(PROFILES, sample, np.eye(5)[kind], np.ones(1200))
        assert np.corrcoef(totals.observed[0] / totals.expected[0], truth)[0, 1] > 0.95
        assert totals.sizes(PROFILES)[0] > 0.3


def test_enrichment_finds_a_batchs_shares():
    rng, priors = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    shares = np.array([[0.1, 0.1, 0.8], [0.6, 0.4, 0.0]])
    batch = np.repeat([0, 1], 4000)
    values = rng.normal(3 * np.concatenate([rng.choice(3, 4000, p=each) for each in shares]))
    posteriors = softmax(np.log(priors) - (values[:, None] - 3 * np.arange(3)) ** 2 / 2, axis=1)
    found = enrichment(posteriors, priors, batch, 2) * priors
    np.testing.assert_allclose(found / found.sum(axis=1, keepdims=True), shares, atol=0.02)


def test_another_mixture_is_no_shift():
    values, _ = logged(800, 2, ["B"] * 8 + ["NK"])
    sample, plain = Sample(values, np.zeros(800, int), 1), Platform.none(PROFILES, 1)
    probabilities = plain.probabilities(values, sample.batch, SERIAL)
    assert plain.refitted(PROFILES, sample, probabilities, np.ones(800), SERIAL).strengths[0] == 0


def test_groups_are_pure_and_a_novel_one_lacks_its_markers():
    values, kind = logged(900, 2, [*TYPES, "Novel"])
    group = Company.fit(values, np.arange(GENES), 0, SERIAL).groups
    assert len(set(zip(group, kind, strict=True))) == group.max() + 1
    probabilities = Platform.none(PROFILES, 1).probabilities(values, 0 * kind, SERIAL)
    evidence = weigh_groups(PROFILES, Sample(values, 0 * kind, 1), group, probabilities)
    assert np.median(evidence.missing[kind == 5]) > 0.7 > 0.25 > np.median(evidence.missing[kind < 5])
    assert evidence.residual[kind == 5].min() > np.quantile(evidence.residual[kind < 5], 0.9)
    assert not evidence.misfit.any()


def test_family_shifts_are_mean_offsets_that_novel_cells_do_not_move():
    family, truth = np.repeat([0, 1, 1], 2000), np.array([[1.0, 0], [0, 2]])
    known = np.repeat([1.0, 1, 0], 2000)
    offsets = truth[family] + 50 * (1 - known)[:, None]
    shifts = family_shifts(offsets, np.eye(2)[family], known, np.zeros(6000, int), 1)[0]
    np.testing.assert_allclose(shifts, [*truth, truth.mean(axis=0)], atol=0.02)


def test_logistic_regression_is_scikit_learns():
    points, labels = blobs((300, 200, 100), gap=2.0)
    points = points / np.sqrt(points.var(axis=0).mean())
    weights = fit_logistic(points, labels, 3, 10.0, np.random.default_rng(0))
    expected = LogisticRegression(C=0.1).fit(points, labels).predict_proba(points)
    np.testing.assert_allclose(softmax(points @ weights[:-1] + weights[-1], axis=1), expected, atol=0.01)


def test_types_come_from_the_informative_column_and_its_kin():
    points, fine = blobs((100,) * 4)
    donor, coarse = np.arange(400) % 7, fine // 2
    coarse[0] = 1
    assert nests(fine, coarse)
    assert not nests(fine, donor)
    types, of_cell = find_types(points, {0: donor, 1: coarse, 2: fine}, np.random.default_rng(0), SERIAL)
    assert types.columns.tolist() == [2, 1]
    np.testing.assert_array_equal(types.codes[of_cell], np.c_[fine, coarse])


def test_only_pairs_that_occur_are_chosen_and_a_child_is_no_surer_than_its_parent():
    hierarchy = Hierarchy.of({"fine": np.array([0, 1, 2]), "coarse": np.array([0, 0, 1])}, [])
    chosen = hierarchy.choose({"fine": np.array([[0.25, 0.35, 0.4]]), "coarse": np.array([[0.6, 0.4]])})
    assert (chosen["coarse"], chosen["fine"]) == (0, 1)
    sure = hierarchy.reconciled({"fine": np.array([0.9, 0.3, 0.9]), "coarse": np.array([0.6, 0.6, 0])})
    assert (sure["fine"].tolist(), sure["coarse"].tolist()) == ([0.9, 0.3, 0], [0.9, 0.6, 0])
