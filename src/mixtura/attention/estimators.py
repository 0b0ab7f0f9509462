"""Gradient estimators for a model whose glimpses a are latent: p(y) = sum_a p(a) p(y | a).

Each returns a surrogate: a number whose gradient, not its value, is the estimate.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rollouts:
    """M sampled trajectories for each of N targets. The log-probabilities are (N, M)."""

    #: log p(y | a)
    log_likelihood: Tensor
    #: log p(a)
    log_prior: Tensor
    #: log q(a | y), or None if the trajectories were drawn from p(a).
    log_proposal: Tensor | None
    #: The mean probability with which each scale was drawn.
    scale_use: Tensor
    #: What a part of the network that learns without sampling adds to the loss.
    side_loss: Tensor | float = 0.0

    @property
    def log_ratios(self) -> Tensor:
        """log p(a) / q(a | y), as constants."""
        if self.log_proposal is None:
            return torch.zeros_like(self.log_prior)
        return (self.log_prior - self.log_proposal).detach()

    @property
    def log_weights(self) -> Tensor:
        """The log importance weights, as constants."""
        return self.log_likelihood.detach() + self.log_ratios

    def bound(self) -> Tensor:
        """log mean(w) for each target: in expectation, a lower bound on log p(y)."""
        return self.log_weights.logsumexp(1) - math.log(self.log_prior.shape[1])

    def effective_sample_size(self) -> Tensor:
        """From 1 to M for each target."""
        return 1 / self.log_weights.softmax(1).square().sum(1)


def wake_sleep(rollouts: Rollouts, control_variates: bool) -> Tensor:
    """Ascends log p(y) in the predictor, and descends KL(posterior || q) in the proposal."""
    weights = rollouts.log_weights.softmax(1)
    on_prior = on_proposal = weights
    if control_variates:
        on_prior = weights - rollouts.log_ratios.softmax(1)
        on_proposal = weights - 1 / weights.shape[1]
    terms = weights * rollouts.log_likelihood + on_prior * rollouts.log_prior
    if rollouts.log_proposal is not None:
        terms = terms + on_proposal * rollouts.log_proposal
    return terms.sum(1).mean()


def variational(rollouts: Rollouts, control_variates: bool) -> Tensor:
    """Ascends E log w by REINFORCE, without bias."""
    rewards = rollouts.log_weights
    count = rewards.shape[1]
    if control_variates and count > 1:
        # The other trajectories' mean does not depend on this one, so it adds no bias.
        rewards = rewards - (rewards.sum(1, keepdim=True) - rewards) / (count - 1)
    if rollouts.log_proposal is None:
        return (rollouts.log_likelihood + rewards * rollouts.log_prior).mean()
    return (rollouts.log_likelihood + rollouts.log_prior + rewards * rollouts.log_proposal).mean()


def scale_penalty(rollouts: Rollouts) -> Tensor:
    """KL(uniform || the use of the scales): zero for even use, and large if one is ignored."""
    use = rollouts.scale_use
    return -(use * len(use)).clamp_min(1e-8).log().mean()


ESTIMATORS = {"wake-sleep": wake_sleep, "variational": variational}
