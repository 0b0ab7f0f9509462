"""What earlier releases wrote goes on as it would have."""

import shutil

import numpy as np
import pytest

import mixtura as mx


@pytest.mark.filterwarnings("ignore:EM was still gaining")
def test_a_deep_checkpoint_of_the_second_release_resumes(saved, tmp_path):
    X = np.random.default_rng(0).normal(size=(120, 3)) + 6 * (np.arange(120) % 2)[:, None]
    path = shutil.copy(saved / "DeepGaussianMixture-v2-checkpoint.mixtura", tmp_path / "run")
    earlier = mx.load(path).lower_bounds_
    options = {"layers": (2, 2), "max_iter": 4, "tol": 0}
    resumed = mx.DeepGaussianMixture(**options, checkpoint=path).fit(X)
    assert resumed.lower_bounds_[:2] == earlier
    unbroken = [-4.763009, -4.762767, -4.761635, -4.770181]  # With that release's defaults.
    np.testing.assert_allclose(resumed.lower_bounds_, unbroken, rtol=1e-6)


def test_a_given_start_is_still_a_parameter(saved):
    model = mx.load(saved / "GaussianMixture-v2-start.mixtura")
    assert model.means_init.tolist() == [[0, 0], [6, 6]]
    assert (model.frozen, model.feature_names_in_.tolist()) == ({"means": [0]}, ["a", "b"])


def test_a_file_names_the_release_that_wrote_it(cli, saved, tmp_path):
    assert "written by: Mixtura 0.1" in cli("info", saved / "Mixture-v1.mixtura").out
    mx.load(saved / "Mixture-v1.mixtura").save(tmp_path / "again")
    assert f"written by: Mixtura {mx.__version__}\n" in cli("info", tmp_path / "again").out
