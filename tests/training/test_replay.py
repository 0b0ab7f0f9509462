"""Training with each step replayed, as on a GPU. A tape of PyTorch's calls stands for the graph."""

import numpy as np
import pytest
import torch
from photographs import photograph
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import mixtura as mx
from mixtura.imaging.priors.parts import Parts
from mixtura.imaging.priors.twin import unrolled, wiener
from mixtura.training import optimise, replay, tune

# On a GPU these wait for it, or copy to it from the host, and either breaks a capture.
FORBIDDEN = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}


class Tape(TorchDispatchMode):
    """Records the work at its first call. Later calls repeat that, on the same memory."""

    def __init__(self, work):
        super().__init__()
        self.work, self.calls, self.replays = work, [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        assert name not in FORBIDDEN, f"{name} cannot be captured"
        if name in ("index", "index_put", "index_put_"):
            assert all(each is None or each.dtype != torch.bool for each in args[1])
        given = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in func.tags:
            self.calls.append((func, *given, tree_map_only(torch.Tensor, torch.detach, result)))
        return result

    def __call__(self):
        if not self.calls:
            with self:
                return self.work()
        self.replays += 1
        for func, args, kwargs, kept in self.calls:
            for old, new in zip(tree_leaves(kept), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return None


@pytest.fixture
def tapes(monkeypatch):
    """Makes the CPU train as a GPU does, and lists the captures."""
    made = []

    class Graphs:
        def __init__(self, device):
            pass

        def run(self, work):
            work()

        def capture(self, work):
            made.append(Tape(work))
            return made[-1]

    monkeypatch.setattr(replay, "CudaGraphs", Graphs)
    monkeypatch.setattr(replay, "_WARM_STEPS", 1)
    monkeypatch.setattr(optimise, "_has_graphs", lambda device: True)
    monkeypatch.setattr(optimise, "_TURN_EVERY", 2)
    monkeypatch.setattr(unrolled, "blend_filters", wiener.blend_in_blocks)
    monkeypatch.setattr(tune, "_GUIDED_PART", 0.5)
    return made


@pytest.fixture(scope="module")
def small():
    """A prior of four components, whose one pass is cheap to train."""
    grey = mx.PatchPrior.bundled("grey")
    mixture = mx.learn_prior([photograph(128, 128)], n_components=4, n_patches=2000, gate_steps=0)
    bare = grey.from_parts(Parts(mixture.parts.components))
    options = {"gate_steps": 0, "tune_steps": 1, "presets": ["fast"], "batch_size": 1}
    return {"bare": bare, "tuned": mx.learn_prior([photograph(128, 128)], start=bare, **options)}


@pytest.mark.parametrize(
    ("start", "steps", "graphs"),
    [
        ("bare", {"gate_steps": 3}, 2),
        ("bare", {"tune_steps": 6, "presets": ["fast"]}, 2),  # With guidance, and then without.
        ("tuned", {"blind_steps": 9}, 2),
        ("bare", {"upscale_steps": 3}, 2),
    ],
)
def test_replayed_steps_train_as_plain_ones_do(small, tapes, monkeypatch, start, steps, graphs):
    def trained():
        options = {"start": small[start], "gate_steps": 0, "batch_size": 1, "random_state": 0}
        return mx.learn_prior([photograph(256, 256)], **options | steps).to_archive().arrays

    replayed = trained()
    assert [tape.replays > 0 for tape in tapes] == [True] * graphs
    monkeypatch.setattr(optimise, "_has_graphs", lambda device: False)
    np.testing.assert_equal(dict(replayed), dict(trained()))


def test_a_new_shape_or_value_makes_a_new_graph(tapes):
    total = torch.zeros(())
    step = replay.Replayed(lambda x, sign: total.add_(sign * x.sum()), torch.device("cpu"))
    calls = [
        (torch.full((n,), 1.0 + i), sign) for n, sign in [(2, 1), (3, 1), (3, -2)] for i in range(4)
    ]
    for call in calls:
        step(*call)
    assert total == sum(sign * x.sum() for x, sign in calls)
    assert [tape.replays for tape in tapes] == [2, 2, 2]


def test_a_loss_that_needs_the_host_is_never_captured(tapes):
    weights = {"x": torch.ones(2)}
    effort = optimise.Effort(4, 1, lambda *_: None)

    def loss():
        return weights["x"].sum() * weights["x"][0].item()

    optimise.minimise(loss, weights, [], effort, "", needs_host=True)
    assert weights["x"].max() < 1
    assert not tapes
    with pytest.raises(AssertionError, match="cannot be captured"):
        optimise.minimise(loss, weights, [], effort, "")
