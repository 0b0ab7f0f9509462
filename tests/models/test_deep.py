import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracle import blobs, is_right
from oracle_deep import log_joints, random_model
from scipy import stats
from scipy.special import logsumexp
from sklearn import datasets
from sklearn import mixture as sklearn_mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura import DeepGaussianMixture
from mixtura.formats.archive import Archive
from mixtura.io.tables import chunks

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)


def deep(layers=(3, 2), **parameters):
    defaults = {"random_state": 0, "max_iter": 4, "init_params": "clusters"}
    defaults["validation_fraction"] = None
    return DeepGaussianMixture(layers, **defaults | parameters)


def cloud(n, d=4, seed=0):
    """Rows of a multivariate t distribution."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(3, (n, 1)))


@pytest.fixture(scope="module")
def fitted():
    return deep((3, 2, 2)).fit(blobs()[0] * [1, 50] + 1000)


@parametrize_with_checks(
    [deep((2, 2), max_iter=2, init_params="scales")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows draw paths of their own"
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_density_is_the_folded_mixtures(fitted):
    X, mixture = fitted.sample(500)[0], fitted.to_mixture()
    assert (mixture.n_components, fitted.n_paths_, fitted.n_parameters_) == (12, 12, 15 + 24 + 11)
    np.testing.assert_allclose(fitted.score_samples(X), mixture.log_density(X), rtol=1e-9)
    np.testing.assert_array_equal(fitted.predict(X), mixture.predict(X))
    np.testing.assert_array_equal(fitted.predict_proba(X).argmax(axis=1), fitted.predict(X))
    gaps = fitted.score_samples(X) - fitted.lower_bound_samples(X)
    assert -1e-9 < gaps.min() < gaps.mean() < 1


def test_folding_keeps_the_heaviest_paths(fitted):
    whole, part = fitted.mixture_, fitted.to_mixture(5)
    kept = np.sort(np.argsort(-whole.weights, kind="stable")[:5])
    np.testing.assert_allclose(part.means, whole.means[kept])
    np.testing.assert_allclose(part.weights, whole.weights[kept] / whole.weights[kept].sum())
    assert fitted.to_mixture(99).n_components == 12


def test_samples_are_in_the_datas_units(fitted):
    X, numbers = fitted.sample(50_000)
    heaviest = fitted.mixture_.weights.argmax()
    errors = X[numbers == heaviest].mean(axis=0) - fitted.mixture_.means[heaviest]
    assert (np.abs(errors) < [0.1, 5]).all()


def test_one_layer_is_a_flat_mixture():
    X = blobs()[0]
    ours = deep((3,), assignment="best", max_iter=None).fit(X)
    theirs = sklearn_mixture.GaussianMixture(3, random_state=0).fit(X)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=0.05)
    assert ours.converged_
    assert ours.n_parameters_ == theirs._n_parameters()


@pytest.mark.parametrize(
    "parameters",
    [
        {"m_step": "folded"},
        {"m_step": "paths", "assignment": "best", "search": "ascent"},
        {"m_step": "stochastic", "batch_size": 1500, "path_weights": "factorised"},
    ],
)
def test_a_planted_model_is_recovered(parameters):
    rng = np.random.default_rng(0)
    truth = random_model(rng, (3, 2), 4, factorised=True, spread=4)
    truth.maps[1][:, :4, 4] *= 4
    X, test = truth.sample(6000, rng)[0], truth.sample(3000, rng)
    model = deep(init_params="auto", max_iter=15, **parameters).fit(X)
    best = logsumexp(log_joints(truth, test[0]), axis=1).mean()
    assert model.score(test[0]) == pytest.approx(best, abs=0.05)
    assert is_right(model.predict(test[0]), test[1] @ [2, 1], share=0.95)


def test_depth_beats_a_flat_mixture_with_more_parameters():
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(4, 8, 8))[rng.integers(4, size=12_000)]
    X = np.vecdot(shapes, rng.normal(size=(12_000, 1, 8))) * np.exp(rng.normal(size=(12_000, 1)))
    model = deep((4, 4), init_params="auto", max_iter=25).fit(X[:9000])
    flat = mx.GaussianMixture(11, random_state=0).fit(X[:9000])
    assert model.n_parameters_ < flat.mixture_.n_parameters
    assert model.score(X[9000:]) > flat.score(X[9000:]) + 0.1


def test_the_hard_objective_never_falls():
    model = deep(assignment="best", search="ascent", max_iter=15).fit(cloud(1000))
    assert np.diff(model.lower_bounds_).min() > -1e-9


@pytest.mark.parametrize(
    "change",
    [lambda X: X.astype(np.float32) + 1000, lambda X: X + 1.7e9, lambda X: X * [1e6, 1e-6]],
)
def test_units_and_offsets_do_not_matter(change):
    X, labels = blobs()
    model = deep((3, 1), init_params="auto").fit(change(X))
    assert is_right(model.predict(change(X)), labels)
    assert model.score(change(X)) == pytest.approx(-3.93, abs=0.05)


@pytest.mark.parametrize(("m_step", "dtype"), [("folded", np.float64), ("paths", np.float32)])
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.c_[cloud(200, 2), np.full(200, 7.0)], "constant in column 2"),
        (cloud(200, 2) @ [[1, 0, 1], [0, 1, 2]], "collinear"),
        (np.repeat(cloud(2), 50, axis=0), "only 2 distinct rows"),
        (np.ones((30, 2)), "only 1 distinct"),
        (cloud(10, 12), "too few"),
        (np.r_[cloud(200), [[1e12] * 4]], "collinear"),
    ],
)
def test_degenerate_tables_give_a_warning_and_a_finite_model(X, cause, m_step, dtype):
    with pytest.warns(UserWarning, match=cause):
        model = deep(init_params="auto", m_step=m_step, max_iter=2).fit(X.astype(dtype))
    assert np.isfinite(model.score_samples(np.r_[X, X[:1] + 1e30])).all()
    assert np.isfinite(model.to_mixture().log_density(X)).all()


def test_weights_count_and_a_row_of_no_weight_does_not():
    X, labels = blobs()
    weights = labels + 1.0
    model = deep((3, 1)).fit(X, sample_weight=weights)
    np.testing.assert_allclose(np.sort(model.mixture_.weights), [1 / 6, 2 / 6, 3 / 6], atol=0.005)
    other = deep((3, 1)).fit(np.r_[X, [[1e9, np.nan]]], sample_weight=np.r_[weights, 0])
    assert other.lower_bounds_ == model.lower_bounds_
    expected = np.average(model.score_samples(X), weights=weights)
    assert model.score(X, sample_weight=weights) == pytest.approx(expected)


def test_a_coreset_fits_like_its_table():
    X = np.concatenate([blobs(seed)[0] for seed in range(10)])
    model = deep().fit(mx.build_coreset(X, 1500, n_components=3, random_state=0))
    assert model.score(X) == pytest.approx(-3.94, abs=0.05)


def test_sorted_chunks_keep_every_cluster_even_if_too_large_to_hold(monkeypatch):
    X, labels = blobs()
    assert is_right(deep((3, 1)).fit(iter(np.split(X, 15))).predict(X), labels)
    monkeypatch.setattr(chunks, "_COLLECT_BYTES", 1000)
    assert is_right(deep((3, 1)).fit(iter(np.split(X, 15))).predict(X), labels)


@pytest.mark.parametrize("once", [False, True])
def test_a_stream_is_fitted_a_batch_at_a_time(once):
    X, test = cloud(20_000), cloud(5000, seed=1)
    parts = np.split(X, [1, 1, 999, 15_000])
    model = deep((1, 5), m_step="stochastic", batch_size=900, init_params="scales", max_iter=2)
    model.fit(iter(parts) if once else parts)
    assert model.n_iter_ == (1 if once else 2)
    assert model.score(test) > deep((1, 5), init_params="scales").fit(X).score(test) - 0.03


def test_files_and_frames_keep_their_column_names(tmp_path):
    frame = pd.DataFrame(blobs()[0], columns=["a", "b"])
    frame.to_parquet(tmp_path / "rows.parquet")
    frame[["b", "a"]].to_parquet(tmp_path / "swapped.parquet")
    deep().fit(tmp_path / "rows.parquet").save(tmp_path / "model")
    model = mx.load(tmp_path / "model")
    assert model.feature_names_in_.tolist() == ["a", "b"]
    expected = deep().fit(frame).score(frame)
    assert model.score(tmp_path / "swapped.parquet") == pytest.approx(expected)


def test_threads_and_a_cluster_give_the_same_fit():
    distributed = pytest.importorskip("distributed")
    X = cloud(9000, 15)
    model = deep(max_iter=2, init_params="scales")
    expected = model.set_params(n_jobs=1).fit(X).lower_bounds_
    assert model.set_params(n_jobs=3).fit(X).lower_bounds_ == expected
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None) as client:
        assert model.set_params(client=client).fit(X).lower_bounds_ == expected
        assert model.client is client
        assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)


@pytest.mark.parametrize(
    ("shape", "layers", "m_step"),
    [
        ((2000, 2), (3, 2), "folded"),
        ((100, 30), (4, 3), "paths"),
        ((40_000, 2), (3, 2), "stochastic"),
    ],
)
def test_the_m_step_follows_the_size(shape, layers, m_step):
    assert deep(layers, max_iter=1).fit(cloud(*shape)).m_step_ == m_step


def test_too_many_paths_have_a_bound_and_no_density():
    X = cloud(300, 2)
    model = deep((6,) * 9, max_iter=1, init_params="scales", n_restarts=0).fit(X)
    assert model.n_paths_ == 6**9
    assert np.isfinite(model.lower_bound_samples(X)).all()
    assert model.to_mixture(10).n_components == 10
    with pytest.raises(ValueError, match="lower_bound_samples"):
        model.score_samples(X)
    with pytest.raises(ValueError, match="too many to fold"):
        model.to_mixture()


def test_early_stopping_keeps_the_best_model():
    X, held_out = cloud(300, 8), cloud(500, 8, seed=1)
    model = deep((5, 2), max_iter=50, n_iter_no_change=3, init_params="scales")
    model.fit(X, X_val=held_out)
    assert model.converged_
    assert model.n_iter_ == np.argmax(model.validation_scores_) + 4 < 50
    assert model.score(held_out) == pytest.approx(max(model.validation_scores_))
    assert len(deep(validation_fraction=0.2).fit(X).validation_scores_) == 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_iris])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_default_is_never_far_below_one_gaussian(load, seed):
    rows = np.random.default_rng(seed).permutation(load().data)
    X, test = np.split(rows, [len(rows) * 4 // 5])
    model = DeepGaussianMixture(random_state=seed, max_iter=10).fit(X)
    assert model.score(test) > mx.GaussianMixture(1).fit(X).score(test) - 0.1


def test_a_model_that_gains_nothing_becomes_one_gaussian_and_says_so(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 6)) * np.arange(1, 7) + 50
    with pytest.warns(UserWarning, match="one Gaussian"):
        model = deep(validation_fraction="auto").fit(X)
    model.save(tmp_path / "model")
    plain = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True))
    for each in (model, mx.load(tmp_path / "model")):
        np.testing.assert_allclose(each.score_samples(X), plain.logpdf(X), atol=1e-3)


def test_far_rows_do_not_hide_a_real_gain():
    X = np.random.default_rng(0).standard_cauchy((2000, 3))
    model = deep((2, 3), init_params="scales", validation_fraction="auto").fit(X)
    assert len(model.validation_scores_) == 4
    assert model.score(X) > mx.GaussianMixture(1).fit(X).score(X) + 1


@pytest.mark.parametrize(("floor", "least"), [("auto", 0.25), (0.1, 0.1)])
def test_no_path_is_narrower_than_the_flat_models_floor(floor, least):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=4000), rng.random(4000) < 0.2]
    mixture = deep((2, 2), reg_covar=floor, max_iter=20).fit(X).mixture_
    # The floor holds on average over the noise, so only a path with many rows is held to it.
    assert mixture.covariances[mixture.weights > 0.1, 1, 1].min() > 0.8 * least


def test_running_out_of_passes_warns(capsys):
    with pytest.warns(ConvergenceWarning, match="still gaining after 2"):
        deep(max_iter=2, verbose=1).fit(cloud(200))
    assert capsys.readouterr().out.count("objective") == 2


def test_a_warm_start_goes_on():
    X = cloud(1000)
    model = deep(warm_start=True, assignment="best")
    first = model.fit(X).lower_bound_
    assert model.fit(X).lower_bounds_[0] >= first
    with pytest.raises(ValueError, match="has changed"):
        model.fit(X[:, :2])
    assert model.n_features_in_ == 4


@pytest.mark.parametrize("assignment", ["drawn", "best"])
def test_a_warm_start_widens_the_first_layer(assignment):
    rng = np.random.default_rng(0)
    turns = np.linalg.qr(rng.normal(size=(4, 5, 5)))[0]
    X = np.einsum(
        "ni,nij->nj", rng.normal(size=(4000, 5)) * [9, 3, 1, 1, 1], rng.choice(turns, 4000)
    )
    model = deep((2, 1), warm_start=True, assignment=assignment, max_iter=60, tol=0)
    narrow = model.fit(X).score(X)
    assert model.set_params(layers=(4, 1)).fit(X).score(X) > narrow + 0.25
    with pytest.raises(ValueError, match="only the first layer may grow"):
        model.set_params(layers=(3, 1)).fit(X)


SHIFTS = np.array([np.roll(np.eye(6), shift, 0) for shift in range(6)])


@pytest.mark.parametrize("m_step", ["folded", "stochastic"])
@pytest.mark.parametrize("seed", range(2))
def test_symmetries_let_few_rows_teach_many_nodes(m_step, seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(3300, 6)) * [3, 1, 0.3, 0.3, 1, 0.1] + [9, 2, 0, 0, 0, 0] + 100
    X, unseen = np.split(np.einsum("nij,nj->ni", rng.choice(SHIFTS, 3300), rows), [300])
    free, tied = (
        deep((6, 1), symmetries=each, m_step=m_step, max_iter=40, init_params="auto").fit(X)
        for each in (None, rng.permutation(SHIFTS))
    )
    assert tied.score(unseen) > free.score(unseen) + 0.1
    assert free.n_parameters_ - tied.n_parameters_ == 5 * 27
    tied.save(tmp_path / "model")
    loaded = mx.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.symmetries, tied.symmetries)
    assert (loaded.score(unseen), loaded.n_parameters_) == (tied.score(unseen), tied.n_parameters_)


@pytest.mark.parametrize(
    ("symmetries", "message"),
    [
        (np.eye(6), r"shape \(G, 6, 6\)"),
        (2 * SHIFTS, "keep volumes"),
        (0 * SHIFTS, "keep volumes"),
        (SHIFTS[:4], "multiple of the number of symmetries, 4"),
        ("mirror", "real numbers"),
    ],
)
def test_bad_symmetries_are_named(symmetries, message):
    with pytest.raises(ValueError, match=message):
        deep((6, 2), symmetries=symmetries).fit(cloud(200, 6))


def interrupt(stage, done, total):
    if done == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "parameters",
    [
        {"search": "ascent"},
        {"m_step": "stochastic", "batch_size": 300, "validation_fraction": 0.2},
        {"reg_covar": 0.01, "validation_fraction": "auto"},
    ],
)
def test_a_resumed_fit_is_the_uninterrupted_one(tmp_path, parameters):
    X, path = cloud(1000).astype(np.float32), tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        deep(checkpoint=path, **parameters).fit(X, progress=interrupt)
    assert mx.load(path).n_iter_ == 2
    passes = []
    resumed = deep(checkpoint=path, **parameters).fit(X, progress=lambda *a: passes.append(a[1]))
    whole = deep(**parameters).fit(X)
    assert passes == [3, 4]
    assert resumed.lower_bounds_ == whole.lower_bounds_
    assert resumed.score(X) == whole.score(X)


def test_a_checkpoint_is_only_for_its_own_fit(tmp_path):
    X, path = cloud(200), tmp_path / "checkpoint"
    deep(checkpoint=path).fit(X).save(tmp_path / "model")
    assert deep(checkpoint=path, max_iter=6).fit(X).n_iter_ == 6
    with pytest.raises(ValueError, match="other data"):
        deep(checkpoint=path).fit(X + 1)
    with pytest.raises(ValueError, match=r"has layers=\(3, 2\)"):
        deep((2, 2), checkpoint=path).fit(X)
    with pytest.raises(ValueError, match="not a checkpoint"):
        deep(checkpoint=tmp_path / "model").fit(X)
    with pytest.raises(OSError, match="does not exist"):
        deep(checkpoint=tmp_path / "absent" / "checkpoint").fit(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"layers": 5}, "layers must be a sequence"),
        ({"layers": (3, 0)}, "positive integers"),
        ({"layers": (500, 2)}, "needs at least 500 rows"),
        ({"layers": (200,) * 3, "search": "exact"}, "search must be 'ascent'"),
        ({"layers": (200,) * 3, "path_weights": "table"}, "must be 'factorised'"),
        ({"m_step": "newton"}, "m_step must be one of"),
        ({"validation_fraction": "some"}, "validation_fraction"),
        ({"learning_rate": 2}, "learning_rate"),
        ({"reg_covar": [1, 2]}, "2 values, for 4 columns"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        deep(**parameters).fit(cloud(200))


def test_missing_values_are_refused(fitted):
    X = np.r_[blobs()[0], [[np.nan, 0]]]
    for use in (deep().fit, fitted.score, fitted.predict):
        with pytest.raises(ValueError, match="missing values"):
            use(X)


def test_saving_changes_nothing(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded, X = mx.load(tmp_path / "model"), fitted.sample(100)[0]
    assert loaded.get_params() == fitted.get_params()
    assert loaded.summary() == fitted.summary()
    np.testing.assert_array_equal(loaded.score_samples(X), fitted.score_samples(X))


@pytest.mark.parametrize("name", ["layer0", "layer1", "weights0", "basis"])
@pytest.mark.parametrize("damage", [np.zeros_like, lambda a: a[:, :-1], lambda a: a * np.nan])
def test_a_damaged_file_is_refused(saved, tmp_path, name, damage):
    archive = Archive.read(saved / "DeepGaussianMixture-v1.mixtura")
    arrays = {**archive.arrays, name: damage(archive.arrays[name])}
    replace(archive, arrays=arrays).write(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        mx.load(tmp_path / "model")


def test_the_first_format_still_opens(saved):
    model = mx.load(saved / "DeepGaussianMixture-v1.mixtura")
    assert model.layers == (3, 2)
    np.testing.assert_allclose(
        model.score_samples([[0, 0], [7, 1]]), [-2.8820133, -3.9605835], rtol=1e-6
    )


def test_the_second_format_still_opens(saved):
    model = mx.load(saved / "DeepGaussianMixture-v2.mixtura")
    np.testing.assert_array_equal(model.symmetries, [np.eye(2), np.eye(2)[::-1]])
    assert model.score_samples([[1.0, 2.0]]) == pytest.approx(-4.207328)
