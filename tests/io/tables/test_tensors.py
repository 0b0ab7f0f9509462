"""Iterables of PyTorch tensors, as sources of rows."""

import numpy as np
import pytest
from oracle import blobs

import mixtura as mx
from mixtura.io.tables.sources import as_source

torch = pytest.importorskip("torch")
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset

X, Y = (torch.tensor(part[::5].copy()) for part in blobs()[:2])
LOADERS = {
    "rows": lambda: DataLoader(X, 64),
    "[x]": lambda: DataLoader(TensorDataset(X), 64),
    "[x, y]": lambda: DataLoader(TensorDataset(X, Y), 64),
    "(x, y)": lambda: DataLoader(
        TensorDataset(X, Y), 64, collate_fn=lambda b: tuple(torch.utils.data.default_collate(b))
    ),
    "listed": lambda: list(DataLoader(TensorDataset(X, Y), 64)),
    "iterator": lambda: iter(DataLoader(TensorDataset(X, Y), 64)),
    "gradients": lambda: X.clone().requires_grad_().split(64),
}


@pytest.mark.parametrize("name", LOADERS)
def test_batches_fit_and_predict_as_their_array_does(name):
    expected = mx.GaussianMixture(3, random_state=0).fit(X.numpy())
    model = mx.GaussianMixture(3, random_state=0).fit(LOADERS[name]())
    np.testing.assert_array_equal(model.means_, expected.means_)
    np.testing.assert_array_equal(model.predict(LOADERS[name]()), expected.predict(X.numpy()))
    assert mx.build_coreset(LOADERS[name](), 50, n_components=3).n_rows == len(X)


def test_half_precision_is_widened():
    rows = as_source(X.bfloat16().split(64)).collect()[0]
    np.testing.assert_array_equal(rows, X.bfloat16().float().numpy(), strict=True)


def test_a_tuple_outside_a_loader_has_weights():
    weights = (Y + 0.5).requires_grad_()
    np.testing.assert_array_equal(as_source([(X, weights)]).collect()[1], Y + 0.5)
    with pytest.warns(UserWarning, match="labels"):
        as_source((x, y) for x, y in LOADERS["[x, y]"]())


def test_batches_of_images_are_refused():
    with pytest.raises(ValueError, match=r"chunk 1: .* shape \(2, 3, 3\)"):
        as_source(DataLoader(TensorDataset(torch.zeros(4, 3, 3), torch.zeros(4)), 2))
