"""The real networks: their sampling, what reaches what, and the estimators' behaviour on them."""

import itertools

import numpy as np
import pytest
import torch
from oracle_attention import bars

from mixtura.attention.beam import beam_search
from mixtura.attention.caption_network import CaptionNetwork
from mixtura.attention.captions import END
from mixtura.attention.estimators import variational, wake_sleep
from mixtura.attention.features import CELLS, LOCAL_WIDTH, WHOLE_WIDTH
from mixtura.attention.glimpse_network import GlimpseNetwork
from mixtura.attention.pictures import as_pictures
from mixtura.attention.saliency import SaliencyNetwork
from mixtura.attention.sampling import even_noise, random_noise
from mixtura.attention.sensor import Sensor


def glimpse_network(inference, shaken=False, view=8):
    torch.manual_seed(0)
    kind = GlimpseNetwork if view == 8 else SaliencyNetwork
    network = kind(Sensor(8, (0.3, 0.6), (0.0,), (0.2,), view), 2, 8, inference)
    if shaken:
        for weight in network.parameters():
            weight.data += 0.2 * torch.randn_like(weight)
    return network


def noise(*shape, seed=0):
    return random_noise(np.random.default_rng(seed), shape, "cpu")


def gradient(value, weights):
    parts = torch.autograd.grad(value, list(weights), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("estimator", [wake_sleep, variational])
@pytest.mark.parametrize("inference", [False, True])
def test_control_variates_lower_the_variance_of_untrained_networks(estimator, inference):
    network, pictures = glimpse_network(inference), as_pictures(bars(1)[0])
    labels = torch.tensor([0])
    gradients = {False: [], True: []}
    for seed in range(20):
        rollouts = network(pictures, noise(1, 5, 2, 4, seed=seed), labels).rollouts(labels)
        for control, found in gradients.items():
            found.append(gradient(estimator(rollouts, control), network.parameters()))
    plain, controlled = (torch.stack(found).var(0).sum() for found in gradients.values())
    assert controlled < 0.9 * plain


@pytest.mark.parametrize(("temperature", "view"), [(1.0, 8), (2.0, 8), (1.0, 16)])
def test_glimpses_are_drawn_with_the_probabilities_that_are_reported(temperature, view):
    network, pictures = glimpse_network(True, shaken=True, view=view), as_pictures(bars(1)[0])
    seen = network(pictures, noise(1, 8000, 2, 4), torch.tensor([1]), temperature)
    # Both identities hold only if the samples follow the reported density.
    ratios = (seen.log_prior - seen.log_proposal).detach().exp()
    assert ratios.std() > 0.3
    assert ratios.mean().item() == pytest.approx(1, abs=0.05)
    assert gradient(seen.log_proposal.mean(), [network.proposal.out.bias]).abs().max() < 0.08


def test_the_coarse_view_and_the_label_reach_only_the_choice_of_glimpses():
    network, pictures = glimpse_network(True, shaken=True), as_pictures(bars(2)[0])
    seen = network(pictures, noise(2, 3, 2, 4), torch.tensor([0, 1]))
    choosers = [*network.survey.parameters(), *network.proposal.parameters()]
    assert not gradient(seen.log_classes[..., 0].sum(), choosers).any()
    assert gradient(seen.log_prior.sum(), network.survey.parameters()).any()
    assert not gradient(seen.log_prior.sum(), network.proposal.parameters()).any()
    predictor = [w for name, w in network.named_parameters() if not name.startswith("proposal")]
    assert not gradient(seen.log_proposal.sum(), predictor).any()


def test_the_saliency_map_only_chooses_glimpses_and_learns_from_its_own_loss():
    network, pictures = glimpse_network(True, shaken=True, view=16), as_pictures(bars(2)[0])
    labels = torch.tensor([0, 1])
    seen = network(pictures, noise(2, 3, 2, 4), labels)
    saliency = [*network.survey.parameters(), *network.evidence.parameters()]
    assert not gradient(wake_sleep(seen.rollouts(labels), True), saliency).any()
    assert gradient(seen.map_loss, saliency).any()
    assert not gradient(seen.map_loss, network.what.parameters()).any()


@pytest.fixture
def speaker():
    torch.manual_seed(0)
    network = CaptionNetwork(5, 8, inference=True)
    local, whole = 3 * torch.randn(2, len(CELLS), LOCAL_WIDTH), torch.randn(2, WHOLE_WIDTH)
    return network, *network.look(local), whole


def joint(network, reading, values):
    every = torch.arange(len(CELLS)).expand(len(reading.words), -1)
    return reading.log_prior + network.log_likelihood(reading, values, every)


def test_wake_sleep_gives_the_captioners_exact_gradients(speaker):
    network, keys, values, whole = speaker
    captions = [torch.tensor([2, 4, END]), torch.tensor([3, END])]
    reading = network.read(keys, whole, captions, np.random.default_rng(0))
    table = joint(network, reading, values)
    exact = table.logsumexp(1) + (table.detach().softmax(1) * reading.log_proposal).sum(1)
    rollouts = network.rollouts(reading, values, even_noise(10_000, 5, "cpu").T.contiguous(), None)
    for part in (network, network.query, network.proposal):
        wanted = gradient(exact.mean(), part.parameters())
        found = gradient(wake_sleep(rollouts, True), part.parameters())
        assert (found - wanted).norm() < 0.02 * wanted.norm()


@torch.no_grad()
def test_a_wide_beam_finds_the_best_caption(speaker):
    network, keys, values, whole = speaker
    network.speak.head.weight *= 4
    gist, quantiles = network.gist(whole), even_noise(2000, 1, "cpu")[:, 0]
    found = beam_search(
        lambda states, words: network.advance((keys, values), gist, states, words, quantiles),
        network.begin(gist).tanh(),
        beams=40,
        max_words=3,
    )
    candidates = [list(c) for n in (1, 2, 3) for c in itertools.product((2, 3, 4), repeat=n)]
    for image in (0, 1):

        def score(words, own=slice(image, image + 1)):
            reading = network.read(keys[own], whole[own], [torch.tensor([*words, END])])
            return joint(network, reading, values[own]).logsumexp(1).sum() / (len(words) + 1) ** 0.5

        assert found[image] == max(candidates, key=score)
