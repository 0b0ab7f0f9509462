"""The estimators against exact sums, on a model small enough to enumerate."""

import itertools

import numpy as np
import pytest
import torch

from mixtura.attention.estimators import Rollouts, scale_penalty, variational, wake_sleep
from mixtura.attention.sampling import draw, even_noise

TRAJECTORIES = 9


class Toy:
    """Two glimpses of three actions each, the second depending on the first; four classes."""

    def __init__(self, seed=0, spread=1.0):
        self.rng = torch.Generator().manual_seed(seed)
        self.predictor = (spread * self.normal(12 + 4 * TRAJECTORIES)).requires_grad_()
        self.proposal = (spread * self.normal(12)).requires_grad_()

    def normal(self, count):
        return torch.randn(count, generator=self.rng, dtype=torch.float64) / 2

    def tables(self):
        """log p(y | a), log p(a) and log q(a) for every trajectory."""

        def chain(logits):
            first, second = logits[:3].log_softmax(0), logits[3:12].view(3, 3).log_softmax(1)
            return (first[:, None] + second).flatten()

        likelihood = self.predictor[12:].view(TRAJECTORIES, 4).log_softmax(1)[:, 0]
        return likelihood, chain(self.predictor), chain(self.proposal)

    def source(self, with_q):
        return self.tables()[2 if with_q else 1]

    def rollouts(self, actions, with_q):
        likelihood, prior, proposal = (table[actions] for table in self.tables())
        return Rollouts(likelihood, prior, proposal if with_q else None, torch.ones(1))

    def sample(self, repeats, samples, with_q):
        uniform = torch.rand(repeats * samples, generator=self.rng, dtype=torch.float64)
        return self.rollouts(draw(self.source(with_q), uniform).view(repeats, samples), with_q)

    def gradients(self, value):
        found = torch.autograd.grad(value, [self.predictor, self.proposal], materialize_grads=True)
        return [gradient.detach() for gradient in found]

    def log_evidence(self):
        likelihood, prior, _ = self.tables()
        return (likelihood + prior).logsumexp(0)

    def divergence(self):
        likelihood, prior, proposal = self.tables()
        posterior = (likelihood + prior).detach().log_softmax(0)
        return (posterior.exp() * (posterior - proposal)).sum()


@pytest.mark.parametrize("with_q", [False, True])
@pytest.mark.parametrize("control_variates", [False, True])
def test_wake_sleep_approaches_the_exact_gradients(with_q, control_variates):
    toy = Toy(spread=2)
    exact = toy.gradients(toy.log_evidence() - toy.divergence())
    errors = []
    for samples in (2, 10, 1000):
        rollouts = toy.sample(200_000 // samples, samples, with_q)
        estimate = toy.gradients(wake_sleep(rollouts, control_variates))
        errors.append([(e - x).norm() / x.norm() for e, x in zip(estimate, exact, strict=True)])
    for few, some, many in np.array(errors).T[: 1 + with_q]:
        assert few > some > many
        assert many < 0.03


@pytest.mark.parametrize("with_q", [False, True])
def test_the_bound_tightens(with_q):
    toy = Toy(spread=2)
    gaps = [
        toy.log_evidence().item() - toy.sample(200_000 // m, m, with_q).bound().mean().item()
        for m in (1, 2, 5, 20, 500)
    ]
    assert all(wider > narrower for wider, narrower in itertools.pairwise(gaps))
    assert abs(gaps[-1]) < 0.02 < gaps[2]


@pytest.mark.parametrize("with_q", [False, True])
@pytest.mark.parametrize(("control_variates", "samples"), [(False, 1), (True, 1), (True, 2)])
def test_the_variational_estimator_is_unbiased(with_q, control_variates, samples):
    toy = Toy()
    likelihood, prior, _ = toy.tables()
    source = toy.source(with_q)
    exact = torch.cat(toy.gradients((source.exp() * (likelihood + prior - source)).sum()))
    expectation = 0
    for actions in itertools.product(range(TRAJECTORIES), repeat=samples):
        actions = torch.tensor([actions])
        estimate = toy.gradients(variational(toy.rollouts(actions, with_q), control_variates))
        expectation += source.detach()[actions].sum().exp() * torch.cat(estimate)
    torch.testing.assert_close(expectation, exact)


def test_the_posterior_as_proposal_gives_equal_weights():
    toy = Toy()
    likelihood, prior, _ = toy.tables()
    posterior = (likelihood + prior).log_softmax(0)
    rollouts = Rollouts(likelihood[None], prior[None], posterior[None], torch.ones(1))
    assert rollouts.effective_sample_size().item() == pytest.approx(TRAJECTORIES)
    assert rollouts.bound().item() == pytest.approx(toy.log_evidence().item())


def test_the_penalty_grows_as_a_scale_is_ignored():
    penalties = [
        scale_penalty(Rollouts(None, None, None, torch.tensor([share, 1 - share]))).item()
        for share in (0.5, 0.1, 0.0)
    ]
    assert 0 == penalties[0] < penalties[1] < penalties[2] < np.inf


def test_even_noise_draws_each_action_in_proportion():
    probabilities = torch.tensor([0.5, 0.0, 0.125, 0.375])
    for column in even_noise(8, 3, "cpu").T:
        assert draw(probabilities.log(), column.contiguous()).bincount().tolist() == [4, 0, 1, 3]
