"""A user's subclass of an estimator is saved and opened as itself."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import blobs

import mixtura as mx
from mixtura.formats.archive import Archive

X, LABELS = blobs()


class Tempered(mx.GaussianMixture):
    def __init__(self, n_components=1, *, temperature=1.0, random_state=None):
        super().__init__(n_components, random_state=random_state)
        self.temperature = temperature

    def fit(self, X, y=None):
        self.notes_ = {"rows": len(X)}
        return super().fit(X)

    def score_samples(self, X):
        return super().score_samples(X) / self.temperature


class Cautious(mx.MixtureClassifier):
    def __init__(self, costs=None):
        super().__init__(1)
        self.costs = costs


def test_one_more_parameter_is_saved(tmp_path):
    model = Tempered(3, temperature=2.5, random_state=0).fit(X)
    model.save(tmp_path / "m")
    again = mx.load(tmp_path / "m")
    assert type(again) is Tempered
    assert again.get_params() == model.get_params()
    assert_array_equal(again.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("costs", [np.eye(3), {"a": [1, "b"]}, None])
def test_a_parameter_may_be_an_array_or_anything_that_json_holds(costs, tmp_path):
    Cautious(costs).fit(X, LABELS).save(tmp_path / "m")
    np.testing.assert_equal(mx.load(tmp_path / "m").costs, costs)


def test_a_pickle_keeps_what_a_file_does_not():
    model = Tempered(3, temperature=2.5, random_state=np.random.default_rng(0)).fit(X)
    model.lower_bound_ = 7.0
    again = pickle.loads(pickle.dumps(model))
    assert (again.notes_, again.lower_bound_) == ({"rows": 1500}, 7.0)
    assert again.random_state.random() == model.random_state.random()
    assert_array_equal(again.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("name", ["Undefined", "StudentMixture"])
def test_a_class_that_is_no_defined_subclass_is_not_used(name, tmp_path):
    model = Tempered(3, temperature=2.5).fit(X)
    model.save(tmp_path / "m")
    archive = Archive.read(tmp_path / "m")
    named = {"subclass": {"name": name, "module": "mixtura.models.student"}}
    replace(archive, meta=archive.meta | named).write(tmp_path / "m")
    with pytest.warns(UserWarning, match=f"opened as a GaussianMixture.*{name}"):
        again = mx.load(tmp_path / "m")
    assert type(again) is mx.GaussianMixture
    assert_array_equal(again.predict_proba(X), model.predict_proba(X))
