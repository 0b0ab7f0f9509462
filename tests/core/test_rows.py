"""Every family with every description of rows that the mathematics allows, against a plain twin."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import oracle_kinds as twin
import pytest
from numpy.testing import assert_allclose
from oracle import random_mixture

from mixtura.core.deconvolution import Deconvolved
from mixtura.core.em.loop import accelerated_em
from mixtura.core.em.steps import expect, maximise
from mixtura.core.families import factor
from mixtura.core.families.factor import Factor
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.student import Student
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.gaussians import Gaussians
from mixtura.core.rows.background import Background
from mixtura.core.rows.base import Rows

N, K, D = 60, 2, 4
FAMILIES = ("gaussian", "diagonal", "student", "diagonal student", "factor", "wide factor")
DESCRIPTIONS = ("gaps", "errors", "variances", "labels", "background")
CASES = [
    pytest.param(family, chosen, id="-".join([family, *chosen]))
    for family in FAMILIES
    for size in range(len(DESCRIPTIONS) + 1)
    for chosen in combinations(DESCRIPTIONS, size)
    if not ("student" in family and {"errors", "variances"} & set(chosen))
    if not {"errors", "variances"} <= set(chosen)
]


@pytest.fixture(autouse=True)
def width(name, monkeypatch):
    """A wide table of factors is taken without its d x d matrices."""
    if name == "wide factor":
        monkeypatch.setattr(factor, "_FEW_COLUMNS", -D)
        monkeypatch.setattr(factor, "_FEW_NOISY_COLUMNS", -D)


def problem(name, chosen):
    rng = np.random.default_rng(len(chosen))
    start = random_mixture(rng, K, D, spread=1.0)
    X = start.sample(N, rng)[0] + rng.standard_t(4, (N, D))
    background = Background(np.array([X.min(0), X.max(0)])) if "background" in chosen else None
    if "gaps" in chosen:
        X[:, 1:][rng.random((N, D - 1)) < 0.2] = np.nan
    roots = rng.normal(size=(N, D, D)) / 3
    rows = Rows(
        X,
        rng.random(N) * (np.arange(N) % 9 > 0),
        np.maximum(rng.integers(-3, K, N), -1) if "labels" in chosen else None,
        roots @ roots.mT if "errors" in chosen else None,
    )
    if "variances" in chosen:
        rows = replace(rows, errors=np.maximum(roots[:, 0], 0))
    noise = Gaussians.checked(start.means, rng.uniform(1, 2, (K, D)), "diag")
    family = {
        "gaussian": Gaussian(fitted=start.family.gaussians),
        "student": Student(fitted=start.family.gaussians, freedom=np.array([3.0, 8.0])),
        "diagonal": Gaussian("diag", fitted=noise),
        "diagonal student": Student("diag", fitted=noise, freedom=np.array([3.0, 8.0])),
        "factor": Factor(fitted=noise, n_factors=2, loadings=rng.normal(size=(K, D, 2))),
    }[name.removeprefix("wide ")]
    return FiniteMixture(start.weights, family, D, background), rows


def error_matrices(rows):
    errors = np.zeros((N, D)) if rows.errors is None else rows.errors
    return errors[:, None] * np.eye(D) if errors.ndim == 2 else errors


@pytest.mark.parametrize(("name", "chosen"), CASES)
def test_a_step_is_the_textbook_one(name, chosen):
    before, rows = problem(name, chosen)
    family, background = before.family, before.background
    likelihood, outliers, weights, means, covariances, freedom = twin.described_step(
        rows.X,
        rows.weights,
        np.full(N, -1) if rows.labels is None else rows.labels,
        error_matrices(rows),
        background.bounds if background else np.array([np.zeros(D), np.ones(D)]),
        background.weight if background else 0.0,
        getattr(family, "freedom", None),
        before.weights,
        family.expanded.means,
        family.expanded.full_covariances,
    )
    # In two parts, as threads, files and clusters take it.
    expectation = expect(before, rows[:25]) + expect(before, rows[25:])
    after = maximise(before, expectation)
    assert expectation.mean_log_likelihood == pytest.approx(likelihood, abs=1e-9)
    assert (after.background.weight if background else 0) == pytest.approx(outliers, abs=1e-9)
    assert_allclose(after.weights, weights, atol=1e-9)
    assert_allclose(after.family.gaussians.means, means, atol=1e-8)
    if "diagonal" in name:
        covariances = covariances * np.eye(D)
    if "factor" in name:
        noise = family.gaussians.covariances
        explained, noise = twin.factor_update(covariances, family.loadings, noise)
        covariances = explained + noise[:, None] * np.eye(D)
    assert_allclose(after.family.expanded.full_covariances, covariances, atol=1e-8)
    if "student" in name:
        assert_allclose(after.family.freedom, freedom, rtol=1e-7)


@pytest.mark.parametrize(("name", "chosen"), CASES)
def test_the_objective_never_falls(name, chosen):
    start, rows = problem(name, chosen)
    bounds = accelerated_em(partial(expect, rows=rows), start, max_iter=4, tol=1e-9).lower_bounds
    assert np.diff(bounds).min() > 0


@pytest.mark.parametrize("name", FAMILIES)
def test_a_missing_cell_is_imputed_by_its_conditional_mean(name):
    mixture, rows = problem(name, ["gaps"])
    gaussians = mixture.family.expanded
    exact = np.zeros((N, D, D))
    parts = mixture.weights, gaussians.means, gaussians.full_covariances
    centres = twin.noisy_posterior(rows.X, exact, *parts)[2]
    expected = np.einsum("nk,nkd->nd", mixture.responsibilities(rows.X), centres)
    assert_allclose(mixture.impute(rows.X), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["diagonal", "wide factor"])
@pytest.mark.parametrize("others", [[], ["gaps"], ["gaps", "background"]])
def test_variances_deconvolve_as_their_matrices_do(name, others):
    mixture, rows = problem(name, ["variances", *others])
    expected = Deconvolved(mixture, replace(rows, errors=error_matrices(rows)))
    for found, wanted in zip(Deconvolved(mixture, rows), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-9)
