"""Whole fits and predictions on a GPU, against the same on the CPU."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import oracle
import pytest
import torch
from pretend_gpu import to_gpu

import mixtura as mx

pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X, LABELS = (each[::10] for each in oracle.blobs())
WIDE = oracle.random_mixture(np.random.default_rng(0), 2, 10, spread=0.7).sample(120, 0)[0]


def host(tensor):
    assert tensor.is_cuda
    return tensor.cpu().numpy()


def assert_same(model, twin, tolerance=1e-9):
    for name, array in twin.density_.arrays().items():
        np.testing.assert_allclose(model.density_.arrays()[name], array, tolerance, tolerance)
    assert model.lower_bound_ == pytest.approx(twin.lower_bound_, rel=tolerance)


@pytest.mark.parametrize("kind", [*oracle.TYPES, "VEV", "factor"])
def test_every_covariance_type_with_weights(kind):
    weights = np.arange(len(WIDE)) % 4
    options = {"covariance_type": kind, "max_iter": 2, "random_state": 0}
    fits = [
        mx.GaussianMixture(2, device=device, **options).fit(WIDE, sample_weight=weights)
        for device in ("cuda", "cpu")
    ]
    assert_same(*fits)


@pytest.mark.parametrize("estimator", [mx.StudentMixture, mx.BayesianGaussianMixture])
def test_other_estimators_with_gaps_and_an_outlier(estimator):
    rows = X.copy()
    rows[3, 0], rows[4] = np.nan, 1e5
    model, twin = (
        estimator(2, max_iter=2, reg_covar=1e-3, random_state=0, device=device).fit(rows)
        for device in ("cuda", "cpu")
    )
    assert_same(model, twin, 1e-7)
    for method in ("predict_proba", "score_samples", "uncertainty", "impute"):
        found = host(getattr(model, method)(to_gpu(rows)))
        np.testing.assert_allclose(found, getattr(twin, method)(rows), 1e-6, 1e-9)


@pytest.mark.parametrize("offset", [0, 1000])
def test_ten_iterations_in_float32_stay_by_float64(offset):
    rows = (X / 4 + np.random.default_rng(0).normal(size=X.shape) + offset).astype(np.float32)
    start = oracle.start_of(rows, 3, "full") | {"max_iter": 10, "tol": 0, "reg_covar": 1e-3}
    model = mx.GaussianMixture(device="cuda", **start).fit(rows)
    twin = mx.GaussianMixture(**start).fit(rows.astype(np.float64))
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(model, name), getattr(twin, name), rtol=0, atol=1e-5)


def test_a_tensor_is_fitted_where_it_lies_and_its_results_stay_there(tmp_path):
    tensor = to_gpu(X.astype(np.float32)).requires_grad_()
    model = mx.GaussianMixture(3, means_init=to_gpu(X[::50]), random_state=0)
    labels = model.fit_predict(tensor, sample_weight=to_gpu(np.ones(len(X))))
    assert oracle.is_right(host(labels), LABELS)
    assert type(model.means_) is np.ndarray
    for method in ("predict_proba", "score_samples", "uncertainty"):
        found = host(getattr(model, method)(tensor))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, getattr(model, method)(X), atol=1e-5)
    assert model.bic(tensor) == pytest.approx(model.bic(X), rel=1e-6)
    assert b"torch" not in pickle.dumps(model)
    model.save(tmp_path / "model")
    assert (mx.load(tmp_path / "model").predict(X) == host(labels)).all()
    assert type(model.set_params(device="cpu").predict(tensor)) is np.ndarray


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32])
def test_tensors_of_other_types_and_strides(dtype):
    whole = np.rint(X * 4)
    model = mx.GaussianMixture(3, random_state=0).fit(whole)
    tensor = to_gpu(whole.T.copy()).to(dtype).T
    np.testing.assert_allclose(host(model.score_samples(tensor)), model.score_samples(whole), 1e-5)


def test_the_search_scores_its_sample_on_the_gpu(monkeypatch, card):
    monkeypatch.setattr("mixtura.core.start.sample._THREADED_WORK", 0)
    monkeypatch.setattr("mixtura.core.gpu.backend._LITTLE_WORK", 0)
    rows, labels = X[:100:3], LABELS[:100:3]
    model = mx.GaussianMixture(2, random_state=0, device="cuda").fit(rows)
    assert oracle.is_right(model.predict(rows), labels)
    assert card.traffic["up"] > 5 * rows.nbytes


@pytest.fixture
def tall(monkeypatch):
    """Rows that far outnumber those that a fit samples. Wide blocks keep the interpreter quick."""
    monkeypatch.setattr("mixtura.core.gpu.narrow._THREADS", 1 << 15)
    monkeypatch.setattr("mixtura.core.gpu.narrow._ROWS_A_THREAD", {4: 4})
    rng = np.random.default_rng(0)
    return (rng.normal(size=(100_000, 2)) + 8 * rng.integers(2, size=(100_000, 1))).astype("f")


def test_an_array_goes_up_once_and_an_iteration_waits_twice(tall, card):
    def traffic(iterations):
        card.traffic.clear()
        start = oracle.start_of(tall, 2, "full")
        model = mx.GaussianMixture(max_iter=iterations, tol=0, device="cuda", **start)
        model.fit(tall, sample_weight=np.ones(len(tall)))
        return card.traffic.copy()

    short, long = traffic(1), traffic(3)
    assert long["waits"] - short["waits"] == 2 * 2
    assert long["up"] < 1.01 * (tall.nbytes + 8 * len(tall))


def test_a_tensor_never_comes_wholly_to_the_host(tall, card, monkeypatch):
    from mixtura.core.gpu.rows import DeviceRows

    fetched, fetch = [], DeviceRows.__getitem__

    def watched(rows, at):
        result = fetch(rows, at)
        fetched.append(result.size if type(result) is np.ndarray else 0)
        return result

    monkeypatch.setattr(DeviceRows, "__getitem__", watched)
    tensor = to_gpu(tall)
    model = mx.GaussianMixture(2, random_state=0).fit(tensor)
    assert sorted(model.means_[:, 0].round()) == [0, 8]
    card.traffic.clear()
    model.predict(tensor)
    assert card.traffic["down"] == 0
    assert sum(fetched) < tall.size


def test_rows_that_do_not_fit_are_streamed(card):
    card.free = 3000
    rows, weights = X[::-1], np.arange(len(X))
    model, twin = (
        mx.GaussianMixture(2, max_iter=1, random_state=0, device=d).fit(rows, None, weights)
        for d in ("cuda", "cpu")
    )
    assert_same(model, twin)
    assert card.traffic["up"] > 2 * rows.nbytes
    assert (model.predict(rows) == twin.predict(rows)).all()


def test_chunks_coresets_and_partial_fits():
    def fits(device):
        options = {"max_iter": 1, "random_state": 0, "device": device}
        yield mx.GaussianMixture(2, coreset_size=60, **options).fit([X[::2], X[1::2]])
        yield mx.GaussianMixture(2, **options).partial_fit(to_gpu(X[::3]))

    for model, twin in zip(fits("cuda"), fits("cpu"), strict=True):
        assert_same(model, twin)


def test_selection_and_the_command(cli, tmp_path):
    options = {"max_iter": 2, "random_state": 0}
    found = mx.select_mixture(to_gpu(X), [1, 3], **options)
    twin = mx.select_mixture(X, [1, 3], **options)
    for name in ("bic", "icl", "entropy"):
        np.testing.assert_allclose(found.scores_[name], twin.scores_[name], 1e-8)
    np.save(table := tmp_path / "rows.npy", X)
    arguments = "fit", table, "-k", 3, "--max-iter", 2, "-o", tmp_path / "model", "--device"
    assert cli(*arguments, "cuda").out == cli(*arguments, "cpu").out != ""
    assert "'tpu'" in cli(*arguments, "tpu").err
    assert "--kind imputer" in cli(*arguments, "cuda", "--kind", "imputer").err


@pytest.mark.parametrize(
    ("options", "arguments", "name"),
    [
        ({"background": True}, {}, "background"),
        ({"algorithm": "truncated"}, {}, "truncated"),
        ({"semi_supervised": True}, {"y": LABELS}, "semi_supervised"),
        ({"client": object()}, {}, "client"),
        ({"coreset_size": 50}, {}, "coreset_size"),
        ({}, {"errors": np.ones(X.shape)}, "errors"),
        ({"device": "cuda:99"}, {}, "numbered from 0"),
        ({"device": "gpu"}, {}, "device must be"),
    ],
)
def test_what_a_gpu_cannot_serve_is_refused_by_name(options, arguments, name):
    with pytest.raises(ValueError, match=name):
        mx.GaussianMixture(3, **options).fit(to_gpu(X), **arguments)


def test_categories_are_refused_by_their_column():
    mixed = np.column_stack([X, LABELS == 0])
    with pytest.raises(ValueError, match="for column 2, cannot be combined with a GPU"):
        mx.select_mixture(mixed, 2, device="cuda")
    assert mx.LatentClassMixture(1, device="cpu").fit(to_gpu(mixed)).columns_[2] == "categorical"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(X[0], "2-D"), (X[:1], "2 row"), (X + 0j, "real"), (np.where(X > 9, np.inf, X), "infinity")],
)
def test_bad_tensors_are_named(rows, cause):
    with pytest.raises(ValueError, match=cause):
        mx.GaussianMixture().fit(to_gpu(rows))


def test_too_little_memory_is_named(monkeypatch):
    def exhausted(*arguments, **options):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", exhausted)
    with pytest.raises(MemoryError, match="GPU cuda:0 has too little free memory"):
        mx.GaussianMixture(device="cuda").fit(X)


def test_without_a_gpu_a_fit_says_so_and_a_pickle_still_predicts(monkeypatch):
    model = mx.GaussianMixture(max_iter=1, device=torch.device("cuda")).fit(X)
    pickled = pickle.dumps(model)
    with warnings.catch_warnings(action="error"):
        assert pickle.loads(pickled).device == "cuda"
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(ValueError, match=r"device='cuda' cannot be used: .* no GPU"):
        model.fit(X)
    with pytest.warns(UserWarning, match="no GPU here"):
        assert not pickle.loads(pickled).predict(X).any()


def test_the_cpu_imports_neither_pytorch_nor_triton():
    program = (
        "import sys, numpy as np, mixtura as mx\n"
        "X = np.random.default_rng(0).normal(size=(32, 32))\n"
        "mx.GaussianMixture(device='cpu').fit(X[:, :2]).predict(X[:, :2])\n"
        "assert not {'torch', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
