import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle_deep import gaussians, log_joints, random_model
from scipy.special import logsumexp, softmax

from mixtura.core.deep.mixture import homogeneous
from mixtura.core.deep.search import Search

problems = st.tuples(
    st.lists(st.integers(1, 4), min_size=1, max_size=4),
    st.sampled_from([1, 2, 7, 8, 9, 16, 33]),
    st.booleans(),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 100),
)


def problem(widths, d, factorised=False, dtype=np.float64, seed=0, n=45):
    rng = np.random.default_rng(seed)
    model = random_model(rng, widths, d, factorised, dtype)
    X = 1.2 * model.sample(n, rng)[0]
    return model, homogeneous(X, model.dtype), log_joints(model, X), rng


def chosen(model, joints, paths):
    return joints[np.arange(len(paths)), np.ravel_multi_index(tuple(paths.T), model.widths)]


def close(model):
    tolerance = 1e-4 if model.dtype == np.float32 else 1e-9
    return {"rtol": tolerance, "atol": tolerance}


@given(problems)
def test_density_is_the_sum_over_paths(arguments):
    model, rows, joints, _ = problem(*arguments)
    found = Search("exact", False).log_density(model, rows)
    np.testing.assert_allclose(found, logsumexp(joints, axis=1), **close(model))


@given(problems)
def test_exact_search_finds_the_best_path(arguments):
    model, rows, joints, rng = problem(*arguments)
    paths, scores = Search("exact", draw=False).choose(model, rows, rng)
    np.testing.assert_allclose(scores, joints.max(axis=1), **close(model))
    np.testing.assert_allclose(chosen(model, joints, paths), scores, **close(model))


@given(problems)
def test_ascent_ends_where_no_one_layer_can_gain(arguments):
    model, rows, joints, rng = problem(*arguments)
    start = model.draw_paths(len(rows), rng)
    paths, scores = Search("ascent", draw=False, restarts=0).choose(model, rows, rng, start)
    np.testing.assert_allclose(chosen(model, joints, paths), scores, **close(model))
    assert (scores > chosen(model, joints, start) - 1e-2).all()
    for layer, width in enumerate(model.widths):
        for node in range(width):
            neighbours = paths.copy()
            neighbours[:, layer] = node
            assert (scores > chosen(model, joints, neighbours) - 1e-2).all()


@given(problems)
def test_a_shortlist_of_every_node_is_exact(arguments):
    model, rows, joints, rng = problem(*arguments)
    paths, scores = Search("shortlist", draw=False).choose(model, rows, rng)
    np.testing.assert_allclose(scores, joints.max(axis=1), **close(model))
    np.testing.assert_allclose(chosen(model, joints, paths), scores, **close(model))


@pytest.mark.parametrize("widths", [(40, 3), (20, 7, 6)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_shortlist_finds_most_best_paths_and_keeps_a_better_start(widths, dtype):
    model, rows, joints, rng = problem(widths, 9, dtype=dtype, n=300)
    search = Search("shortlist", draw=False)
    paths, scores = search.choose(model, rows, rng)
    np.testing.assert_allclose(chosen(model, joints, paths), scores, **close(model))
    found = np.isclose(scores, joints.max(axis=1), **close(model))
    assert 1.5 * (np.sqrt(widths[0]) + 2) / widths[0] < found.mean() < 1
    best = np.column_stack(np.unravel_index(joints.argmax(axis=1), widths))
    scores = search.choose(model, rows, rng, best).scores
    np.testing.assert_allclose(scores, joints.max(axis=1), **close(model))


@given(problems, st.sampled_from(["shortlist", "ascent"]))
def test_the_bound_is_below_the_density(arguments, kind):
    model, rows, joints, _ = problem(*arguments)
    bound = Search(kind, False).lower_bound(model, rows)
    assert (bound < logsumexp(joints, axis=1) + 1e-3).all()


def test_the_bound_sums_the_best_path_and_its_neighbours():
    model, rows, joints, _ = problem((3, 2, 3), 3)
    every = np.array(list(np.ndindex(*model.widths)))
    near = (every[joints.argmax(axis=1), None] != every).sum(axis=2) <= 1
    bound = Search("ascent", False, restarts=60).lower_bound(model, rows)
    np.testing.assert_allclose(bound, logsumexp(joints, b=near, axis=1))


def test_restarts_find_more_best_paths():
    model, rows, joints, rng = problem((6, 4, 4), 8, n=500)
    hits = [
        np.isclose(Search("ascent", False, n).choose(model, rows, rng).scores, joints.max(1)).mean()
        for n in (0, 20)
    ]
    assert hits[0] < 0.9 < 0.97 < hits[1]


@pytest.mark.parametrize(
    ("widths", "kind"),
    [((3, 2, 2), "exact"), ((3, 2, 2), "shortlist"), ((1, 5), "ascent"), ((5, 1), "ascent")],
)
def test_drawn_paths_follow_the_posterior(widths, kind):
    model, rows, joints, rng = problem(widths, 2, n=2)
    paths = Search(kind, draw=True).choose(model, np.repeat(rows, 20_000, axis=0), rng).paths
    numbers = np.ravel_multi_index(tuple(paths.T), widths).reshape(2, -1)
    shares = [np.bincount(row, minlength=model.n_paths) / len(row) for row in numbers]
    np.testing.assert_allclose(shares, softmax(joints, axis=1), atol=0.012)


@pytest.mark.parametrize("factorised", [False, True])
def test_samples_follow_their_paths(factorised):
    model, _, _, rng = problem((2, 2), 3, factorised)
    points, paths = model.sample(100_000, rng)
    for number, (weight, mean, covariance) in enumerate(gaussians(model)):
        members = points[paths @ [2, 1] == number]
        noise = (members - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        assert len(members) / len(points) == pytest.approx(weight, abs=0.006)
        np.testing.assert_allclose(noise.T @ noise / len(noise), np.eye(3), atol=0.05)


@given(problems, st.integers(1, 20))
def test_heaviest_paths(arguments, count):
    model = problem(*arguments, n=2)[0]
    weights = np.array([weight for weight, _, _ in gaussians(model)])
    paths, found = model.heaviest(count)
    numbers = np.ravel_multi_index(tuple(paths.T), model.widths)
    assert numbers.tolist() == sorted(np.argsort(-weights)[:count])
    np.testing.assert_allclose(found, weights[numbers])


def test_the_merged_layer_keeps_the_mean_and_covariance():
    def moments(model):
        return sum(w * np.c_[S + np.outer(m, m), m] for w, m, S in gaussians(model))

    model = problem((4, 2), 3, factorised=True)[0]
    np.testing.assert_allclose(moments(model.merged), moments(model))
