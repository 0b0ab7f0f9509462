from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle_deep import objective, random_model

from mixtura.core.deep import node
from mixtura.core.deep.em import M_STEPS, DeepEM
from mixtura.core.deep.growth import widened
from mixtura.core.deep.mixture import DeepMixture, homogeneous
from mixtura.core.deep.search import SEARCHES, Search
from mixtura.core.deep.symmetry import Symmetries
from mixtura.core.deep.whitening import Whitening

BEST = Search("exact", draw=False)


def problem(widths, d=3, n=300, seed=0, factorised=False):
    rng = np.random.default_rng(seed)
    X, paths = random_model(rng, widths, d).sample(n, rng)
    model = random_model(rng, widths, d, factorised)
    return model, X, homogeneous(X, model.dtype), rng.uniform(0.2, 2, n), paths, rng


@pytest.mark.parametrize("kind", [node.path_energy, node.folded_energy])
def test_gradients_match_finite_differences(kind):
    model, _, rows, weights, paths, rng = problem((3, 2))
    order = np.lexsort(paths.T[::-1])
    energy = kind(DeepMixture(model.maps, ()), node.NodeRows(rows, weights, paths)[order])
    matrix = np.eye(4) + np.r_[0.1 * rng.normal(size=(3, 4)), np.zeros((1, 4))]
    value, gradient = energy(matrix)

    noise = np.einsum("nij,nj->ni", model.fold(paths), rows[:, :4] @ matrix.T)[:, :3]
    assert value == pytest.approx(weights @ (noise**2).sum(axis=1) / 2)
    for entry in np.ndindex(3, 4):
        step = np.zeros((4, 4))
        step[entry] = 1e-5
        slope = (energy(matrix + step)[0] - energy(matrix - step)[0]) / 2e-5
        assert gradient[entry] == pytest.approx(slope, rel=1e-6, abs=1e-4)


@pytest.mark.parametrize("m_step", M_STEPS)
def test_m_steps_end_where_the_objective_is_flat(m_step):
    model, X, rows, weights, paths, rng = problem((2, 2, 2), d=2)
    ridge = np.array([[0.05, 0.01], [0.01, 0.02]])
    em = DeepEM(BEST, m_step, ridge)
    for _ in range(60):
        model = em.maximize(model, rows, weights, paths)
    for layer in range(3):
        step = 1e-5 * rng.normal(size=model.maps[layer].shape) * [[1], [1], [0]]
        values = []
        for sign in (1, -1):
            maps = tuple(m + sign * step if j == layer else m for j, m in enumerate(model.maps))
            values.append(objective(replace(model, maps=maps), X, weights, paths, ridge))
        assert abs(values[0] - values[1]) / 2e-5 < 0.01


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
    st.sampled_from(["folded", "paths"]),
    st.sampled_from(SEARCHES),
    st.booleans(),
    st.sampled_from([5, 200]),
    st.integers(0, 100),
)
def test_hard_em_never_lowers_the_penalised_objective(widths, m_step, kind, factorised, n, seed):
    model, _, rows, weights, paths, rng = problem(widths, 3, n, seed, factorised)
    em, values = DeepEM(Search(kind, draw=False), m_step, 1e-3 * np.eye(3)), []
    for _ in range(5):
        paths, scores = em.search.choose(model, rows, rng, paths)
        values.append(np.average(scores, weights=weights) + em.penalty(model))
        model = em.maximize(model, rows, weights, paths)
    assert np.diff(values).min() > -1e-9
    assert values[-1] > values[0]


def test_the_penalty_is_the_mean_over_paths():
    model, X, rows, weights, _, rng = problem((3, 2, 2))
    ridge = np.diag([0.1, 0.2, 0.3])
    paths, scores = BEST.choose(model, rows, rng)
    found = np.average(scores, weights=weights) + DeepEM(BEST, "folded", ridge).penalty(model)
    pseudo_counts = 1e-3 * np.log(model.weights[0]).mean()
    assert found == pytest.approx(objective(model, X, weights, paths, ridge) + pseudo_counts)


@pytest.mark.parametrize("m_step", M_STEPS)
def test_integer_weights_are_repeated_rows(m_step):
    model, _, rows, _, paths, rng = problem((3, 2))
    counts, em = rng.integers(1, 4, len(rows)), DeepEM(BEST, m_step, 1e-3 * np.eye(3))
    weighted = em.maximize(model, rows, counts.astype(float), paths)
    copies = np.repeat(np.arange(len(rows)), counts)
    repeated = em.maximize(model, rows[copies], np.ones(len(copies)), paths[copies])
    for a, b in zip(
        weighted.maps + weighted.weights, repeated.maps + repeated.weights, strict=True
    ):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_a_partial_step_blends_the_moments():
    model, _, rows, weights, _, _ = problem((1,))
    shares = weights / weights.sum()

    def moments(matrix):
        pusher = np.linalg.inv(matrix)
        return pusher @ pusher.T

    blended = node.fit_first(model.maps[0][0], rows, shares, np.zeros((4, 4)), 0.3)
    batch = (rows[:, :4].T * shares) @ rows[:, :4]
    np.testing.assert_allclose(moments(blended), 0.7 * moments(model.maps[0][0]) + 0.3 * batch)


def turns(rng, d=3):
    """The cyclic shifts of the columns, seen through a random whitening."""
    matrices = np.array([np.roll(np.eye(d), shift, 0) for shift in range(d)])
    return Symmetries.of(
        matrices, Whitening(rng.normal(size=d), rng.normal(size=(d, d)) + 3 * np.eye(d))
    )


@given(st.integers(0, 100))
def test_tied_nodes_are_the_best_that_are_images_of_one_another(seed):
    model, X, rows, weights, paths, rng = problem((6,), seed=seed)
    symmetries, ridge = turns(rng), np.diag([0.01, 0.02, 0.03])
    model = DeepEM(BEST, "folded", ridge, symmetries).maximize(model, rows, weights, paths)
    for k, matrix in enumerate(model.maps[0]):
        image = model.maps[0][k - k % 3] @ symmetries.maps[k % 3]
        np.testing.assert_allclose(matrix.T @ matrix, image.T @ image, atol=1e-6)
        assert not np.triu(matrix[:3, :3], 1).any()

    step = 1e-6 * rng.normal(size=(2, 4, 4)) * [[1], [1], [1], [0]]
    moved = (map(symmetries.images, model.maps[0][::3] + sign * step) for sign in (1, -1))
    up, down = (replace(model, maps=(np.concatenate(list(nodes)),)) for nodes in moved)
    slope = objective(up, X, weights, paths, ridge) - objective(down, X, weights, paths, ridge)
    assert abs(slope) / 2e-6 < 1e-3


@given(st.integers(0, 100), st.booleans(), st.booleans())
def test_widening_evens_the_weights_and_keeps_the_density(seed, factorised, tied):
    model, *_, rng = problem((3, 2), seed=seed, factorised=factorised)
    symmetries = turns(rng) if tied else None
    model = symmetries.spread(model) if tied else model
    wider = widened(model, 4 * model.widths[0], symmetries, rng)
    assert wider.widths == (4 * model.widths[0], 2)
    assert wider.node_weights(0).max() < 2 / wider.widths[0]
    assert len(np.unique(wider.maps[0], axis=0)) == wider.widths[0]
    rows = homogeneous(model.sample(500, rng)[0], model.dtype)
    loss = np.mean(BEST.log_density(model, rows) - BEST.log_density(wider, rows))
    assert -0.05 < loss < 0.3
