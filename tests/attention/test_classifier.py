import lzma
import pickle
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from oracle_attention import bars, write_files
from scipy import ndimage
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import cross_val_score

import mixtura as mx
from mixtura.formats.archive import Archive

# Most fits here are too short to learn anything.
pytestmark = pytest.mark.filterwarnings("ignore:the fit ended at chance")

X, Y, _ = bars(32)


def small(**options):
    sizes = {"n_glimpses": 2, "glimpse_size": 8, "hidden_size": 16, "batch_size": 16}
    return mx.AttentionClassifier(**{**sizes, "max_epochs": 1, "random_state": 0, **options})


@pytest.fixture(scope="module")
def trained():
    return small(max_epochs=10, scales=[0.35, 0.5], learning_rate=0.01).fit(*bars(320)[:2])


def test_it_learns_where_to_look(trained):
    images, labels, centres = bars(100, seed=1)
    assert trained.score(images, labels) >= 0.95
    windows = trained.glimpses(images)
    assert windows.shape == (100, 2, 4)
    inside = (np.abs(windows[..., :2] - centres[:, None]) < windows[..., 2:] / 2).all(axis=2)
    assert inside.any(axis=1).mean() > 0.9
    first, last = trained.history_[0], trained.history_[-1]
    assert first["bound"] < last["bound"] < 0
    assert 1 <= last["effective_sample_size"] <= 5


def cluttered(count, seed):
    """Small bars on a cloudy ground, in which a view of a glimpse's size cannot see them."""
    images, labels, centres = bars(count, seed, side=64)
    clouds = np.random.default_rng(seed).integers(0, 200, (count, 8, 8), dtype=np.uint8)
    return np.maximum(images, ndimage.zoom(clouds, (1, 8, 8), order=1)), labels, centres


def test_a_saliency_map_finds_a_small_object_in_clutter(tmp_path):
    model = small(max_epochs=8, learning_rate=0.01, hidden_size=32).fit(*cluttered(640, 0)[:2])
    images, labels, centres = cluttered(100, 1)
    assert model.view_size_ == 32
    assert model.score(images, labels) >= 0.95
    windows = model.glimpses(images)
    inside = (np.abs(windows[..., :2] - centres[:, None]) < windows[..., 2:] / 2).all(axis=2)
    assert inside.any(axis=1).mean() > 0.9
    together = model.predict_proba(images)
    np.testing.assert_allclose(model.predict_proba(images[:1]), together[:1], atol=1e-4)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(mx.load(tmp_path / "model").predict_proba(images), together)


@pytest.mark.parametrize(("share", "which"), [(0.5, "held-out"), (0, "training")])
def test_a_fit_at_chance_says_so(share, which):
    labels = np.random.default_rng(0).random(200) < 0.8
    with pytest.warns(ConvergenceWarning, match=f"at chance: .* {which} images"):
        small(validation_fraction=share, max_epochs=2).fit(bars(200)[0], labels)


def test_the_variational_bound_learns_too():
    options = {"method": "variational", "inference_network": False, "exploration": True}
    model = small(max_epochs=10, learning_rate=0.01, **options).fit(*bars(320)[:2])
    assert model.score(*bars(100, seed=1)[:2]) >= 0.9


def test_a_prediction_depends_on_its_own_image_alone(trained):
    together = trained.predict_proba(X)
    np.testing.assert_allclose(together.sum(axis=1), 1)
    np.testing.assert_allclose(trained.predict_proba(X[5:2:-1]), together[5:2:-1], atol=1e-4)


def test_a_larger_copy_gets_the_same_class_and_larger_windows(trained):
    large = X.repeat(3, axis=1).repeat(3, axis=2)
    assert (trained.predict(large) == trained.predict(X)).all()
    # Up to 8 pixels behind one of a glimpse, the sensor averages them all. So a copy twice the size
    # looks the same. In that of three times the overview only samples them, and centres may move.
    double = X.repeat(2, axis=1).repeat(2, axis=2)
    np.testing.assert_allclose(trained.glimpses(double) / 2, trained.glimpses(X), atol=1e-3)


def test_other_units_draw_a_warning(trained):
    with pytest.warns(UserWarning, match="units"):
        trained.predict(X.astype(float))


def test_a_folder_trains_as_its_arrays_do(tmp_path):
    order = np.argsort(Y, kind="stable")
    colour = np.stack([X, X // 2, 255 - X], -1)[order]
    write_files(tmp_path, colour, Y[order])
    from_files, from_arrays = small().fit(tmp_path), small().fit(colour, Y[order])
    np.testing.assert_array_equal(
        from_files.predict_proba(tmp_path), from_arrays.predict_proba(colour)
    )
    assert from_files.score(tmp_path) == from_arrays.score(colour, Y[order])


def test_a_transform_makes_every_batch_and_sets_the_scales():
    sizes = []

    def pad(images, rng):
        sizes.append(len(images))
        return [np.pad(image, (shift := rng.integers(68), 68 - shift)) for image in images]

    model = small(max_epochs=2, validation_fraction=0).fit(X, Y, transform=pad)
    assert sizes[1:] == [16] * 4
    assert model.scales_[0] == 0.25 < small().fit(X, Y).scales_[0]


def test_it_keeps_scikit_learns_habits(trained):
    state = torch.get_rng_state()
    assert cross_val_score(small(), X, Y.astype(object), cv=2).shape == (2,)
    assert torch.equal(torch.get_rng_state(), state)
    assert (pickle.loads(pickle.dumps(trained)).predict(X) == trained.predict(X)).all()
    with pytest.raises(NotFittedError):
        clone(trained).predict(X)


@pytest.mark.parametrize("view", [None, 16])
def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, view):
    options = {"max_epochs": 4, "check_every": 3, "validation_fraction": 0.2, "exploration": True}
    options["view_size"] = view
    unbroken = small(**options).fit(X, Y)
    model = small(checkpoint=tmp_path / "run", **options)

    def interrupt(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, progress=interrupt)
    assert mx.load(tmp_path / "run").history_[-1]["step"] == 3
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(X, Y)
    steps = []
    model.set_params(max_time=None).fit(X, Y, progress=lambda _, done, __: steps.append(done))
    assert steps == [5, 6, 7, 8]
    np.testing.assert_array_equal(model.predict_proba(X), unbroken.predict_proba(X))
    assert [r["bound"] for r in model.history_] == [r["bound"] for r in unbroken.history_]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_failed_refit_keeps_the_earlier_fit(trained, error):
    model = pickle.loads(pickle.dumps(trained))
    with pytest.raises(error):
        model.fit(255 - X, np.arange(32) % 3, progress=mock.Mock(side_effect=error))
    with pytest.raises(ValueError, match="two classes"):
        model.fit(X, np.zeros(32, int))
    np.testing.assert_array_equal(model.predict_proba(X), trained.predict_proba(X))
    assert (model.predict(X) == trained.predict(X)).all()
    assert model.history_ == trained.history_


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, trained):
    path = tmp_path / "run"
    small(checkpoint=path).fit(X, Y)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="n_samples=5, not 3"):
        small(checkpoint=path, n_samples=3).fit(X, Y)
    with pytest.raises(ValueError, match="other data"):
        small(checkpoint=path).fit(255 - X, Y)
    assert path.read_bytes() == before
    trained.save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        small(checkpoint=path).fit(X, Y)


def test_it_stops_early_with_the_best_weights(capsys):
    wrong = (X, Y[::-1])
    model = small(max_epochs=100, check_every=4, n_iter_no_change=3, verbose=True)
    errors = [r["validation_error"] for r in model.fit(X, Y, validation_data=wrong).history_]
    assert len(errors) == np.argmin(errors) + 4 < 50
    assert 1 - model.score(*wrong) == min(errors)
    assert capsys.readouterr().err.count("effective sample size") == len(errors)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_predicts_on_the_processor():
    model = small(max_epochs=10, learning_rate=0.01, device="cuda").fit(*bars(320)[:2])
    assert model.score(X, Y) >= 0.9
    assert model.set_params(device="cpu").score(X, Y) >= 0.9


@pytest.mark.parametrize(
    ("options", "images", "labels", "message"),
    [
        ({"n_glimpses": 0}, X, Y, "n_glimpses"),
        ({"view_size": 5000}, X, Y, "view_size"),
        ({"max_epochs": 1.5}, X, Y, "max_epochs"),
        ({"method": "sleep"}, X, Y, "method"),
        ({"n_samples": 1}, X, Y, "n_samples"),
        ({"scales": [14, 28]}, X, Y, "fractions"),
        ({"device": "abacus"}, X, Y, "'abacus' cannot be used"),
        ({"learning_rate": 1e30, "max_epochs": 5}, X, Y, "diverged"),
        ({}, X, None, "y is needed"),
        ({}, X, Y[:5], "32 images but 5 labels"),
        ({}, X, np.zeros(32, int), "two classes"),
        ({}, X, [None, *Y[1:]], "missing"),
        ({}, X, np.linspace(0, 1, 32), "continuous"),
        ({}, np.where(X, np.nan, 0), Y, "NaN"),
    ],
)
def test_mistakes_are_named(options, images, labels, message):
    with pytest.raises(ValueError, match=message):
        small(**options).fit(images, labels)


def test_a_saved_model_predicts_the_same(tmp_path, trained):
    trained.save(tmp_path / "model")
    loaded = mx.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), trained.predict_proba(X))
    assert loaded.get_params() == trained.get_params()
    assert loaded.history_ == trained.history_


def test_a_damaged_model_is_refused(tmp_path, trained):
    trained.save(path := tmp_path / "model")
    good = Archive.read(path)
    for meta, arrays in [
        ({"parameters": {**good.meta["parameters"], "hidden_size": 4096}}, {}),
        ({"sensor": {**good.meta["sensor"], "scales": [float("nan"), 1]}}, {}),
        ({"sensor": {**good.meta["sensor"], "mean": [float("nan")]}}, {}),
        ({"sensor": {**good.meta["sensor"], "view": 10**6}}, {}),
        ({"history": [{}]}, {}),
        ({}, {"classes": np.arange(3)}),
        ({}, {"weights/classify.bias": np.full(2, np.inf)}),
    ]:
        replace(good, meta=good.meta | meta, arrays=good.arrays | arrays).write(path)
        with pytest.raises(ValueError, match="damaged"):
            mx.load(path)


def test_a_checkpoint_of_the_first_format_resumes(saved, tmp_path):
    path = shutil.copy(saved / "AttentionClassifier-v1-checkpoint.mixtura", tmp_path / "run")
    options, steps = {"hidden_size": 8, "max_epochs": 2, "inference_network": False}, []
    model = small(**options, checkpoint=path)
    model.fit(X, Y, progress=lambda _, done, __: steps.append(done))
    assert steps == [2, 3, 4]
    unbroken = small(**options).fit(X, Y)
    np.testing.assert_allclose(model.predict_proba(X), unbroken.predict_proba(X), atol=1e-4)


def test_a_pickle_of_the_second_release_predicts_as_it_did(saved):
    model, before = pickle.loads(lzma.decompress((saved / "attention-v2.pickle.xz").read_bytes()))
    np.testing.assert_allclose(model.predict_proba(X), before, atol=1e-4)


@pytest.mark.parametrize("version", [1, 3])
def test_every_format_still_opens(saved, version):
    model = mx.load(saved / f"AttentionClassifier-v{version}.mixtura")
    assert model.score(X, Y) == 1
    np.testing.assert_allclose(
        model.glimpses(X[:1])[0],
        [[22.76, 18.76, 11.2, 11.2], [23.78, 19.32, 11.2, 11.2]],
        atol=0.01,
    )
