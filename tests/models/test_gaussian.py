"""What GaussianMixture adds: streams, files, progress and saving."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracle import blobs, is_right

import mixtura
from mixtura import GaussianMixture
from mixtura.formats.archive import Archive

X, LABELS = blobs()
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize("cuts", [range(100, 1500, 100), [1, 1, 1000]])
def test_partial_fit_on_sorted_chunks_gives_the_fit_of_the_whole(cuts):
    model = GaussianMixture(3, random_state=0)
    for chunk in np.split(X, cuts):
        model.partial_fit(chunk)
    assert is_right(model.predict(X), LABELS)
    assert model.score(X) == pytest.approx(GaussianMixture(3).fit(X).score(X), abs=1e-3)


def test_partial_fit_after_fit_remembers_the_earlier_rows():
    model = GaussianMixture(3, random_state=0).fit(X[:1000]).partial_fit(X[1000:])
    assert is_right(model.predict(X), LABELS)
    np.testing.assert_allclose(model.weights_, 1 / 3, atol=0.02)


def test_partial_fit_waits_for_a_value_in_every_column():
    model = GaussianMixture(random_state=0).partial_fit([[1.0, np.nan]])
    assert not hasattr(model, "means_")
    assert model.partial_fit([[3.0, 5.0]]).means_[0] == pytest.approx([2, 5])


def test_a_stream_goes_on_from_a_saved_file(tmp_path):
    GaussianMixture(3, random_state=0).partial_fit(X[:900]).save(tmp_path / "m", keep_rows=True)
    model = mixtura.load(tmp_path / "m").partial_fit(X[900:])
    np.testing.assert_allclose(model.weights_, 1 / 3, atol=0.002)


def test_a_file_is_fitted_and_scored_by_column_name(tmp_path):
    FRAME.to_csv(tmp_path / "ab.csv", index=False)
    FRAME[["b", "a"]].assign(other=1.0).to_parquet(tmp_path / "ba.parquet")
    model = GaussianMixture(3, random_state=0)
    assert is_right(model.fit_predict(tmp_path / "ab.csv"), LABELS)
    assert model.score(tmp_path / "ba.parquet") == pytest.approx(model.score(FRAME))
    FRAME[["a"]].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(tmp_path / "a.parquet")


def test_refining_passes_follow_a_coreset():
    rough, refined = (
        GaussianMixture(3, coreset_size=100, refine_passes=passes, random_state=0).fit(X)
        for passes in (0, 1)
    )
    assert refined.n_iter_ == rough.n_iter_ + 1
    assert refined.lower_bound_ == pytest.approx(rough.score(X))
    assert refined.score(X) > rough.score(X)


def test_progress_counts_the_iterations_and_ctrl_c_keeps_the_old_fit():
    calls = []
    model = GaussianMixture(3, random_state=0).fit(X, progress=lambda *call: calls.append(call))
    assert calls[-1] == ("EM", model.n_iter_, None)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :1], progress=interrupt)
    assert is_right(model.predict(X), LABELS)


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
def test_the_truncated_algorithm_is_as_good():
    data = np.random.default_rng(0).random((8000, 2), np.float32)
    # The same steps from the same start: two searches end at different optima.
    settings = {"tol": 0, "max_iter": 20, "random_state": 0}
    exact, truncated = (
        GaussianMixture(100, algorithm=algorithm, **settings).fit(data).score(data)
        for algorithm in ("exact", "truncated")
    )
    assert truncated != exact
    assert truncated == pytest.approx(exact, abs=5e-5)


def test_saving_keeps_parameters_attributes_and_results(tmp_path):
    model = GaussianMixture(
        np.int64(3), covariance_type="tied", reg_covar=np.array([1e-3, 1e-2]), means_init=X[::500]
    )
    model.fit(FRAME).save(tmp_path / "m")
    again = mixtura.load(tmp_path / "m")
    np.testing.assert_equal(again.get_params(), model.get_params())
    for name in (name for name in vars(model) if name.endswith("_")):
        np.testing.assert_array_equal(getattr(again, name), getattr(model, name))
    assert again.score(FRAME) == model.score(FRAME)
    assert again.summary()["columns"] == "a, b"


@pytest.mark.parametrize(
    "damage",
    [
        {"feature_names": ["a"]},
        {"weight": -1},
        {"covariance_type": "diag"},
        {"parameters": {"n_jobs": "all"}},
        {"parameters": {"unknown": 1}},
        {"selection": {"criterion": "bic", "scores": {}}},
    ],
)
def test_a_damaged_file_is_refused(damage, saved, tmp_path):
    archive = Archive.read(saved / "GaussianMixture-v1.mixtura")
    replace(archive, meta={**archive.meta, **damage}).write(tmp_path / "m")
    with pytest.raises(ValueError, match="damaged"):
        mixtura.load(tmp_path / "m")


def test_the_first_format_still_opens(saved):
    model = mixtura.load(saved / "GaussianMixture-v1.mixtura")
    assert is_right(model.predict(FRAME), LABELS)
    assert model.score(FRAME) == pytest.approx(GaussianMixture(3).fit(X).score(X), abs=1e-5)
    assert model._selection["n_components"] == [2, 3, 4]
