"""The captioner's networks: one hard glimpse, a layer and a position in it, for each word."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from mixtura.attention.backbone import GRIDS
from mixtura.attention.captions import END
from mixtura.attention.estimators import Rollouts
from mixtura.attention.features import CELLS, LOCAL_WIDTH, WHOLE_WIDTH
from mixtura.attention.sampling import draw, random_noise

_DROPOUT = 0.3
#: The commonest words have a softmax of their own, and the rest are scored only when needed.
_COMMON_WORDS = 300


@dataclass(frozen=True)
class Reading:
    """The network's state before each of the W words of some captions, ends included."""

    words: Tensor  # (W,)
    #: The caption that each word belongs to.
    owners: Tensor  # (W,)
    states: Tensor  # (W, hidden)
    log_prior: Tensor  # (W, positions)
    log_proposal: Tensor | None


class CaptionNetwork(nn.Module):
    """p(word | the words before, I) = sum_a p(a | state) p(word | state, the features at a).

    The state follows the words and the whole image, and not the earlier glimpses. So the glimpses
    are independent given the caption, each word has importance weights of its own, and the
    recurrence runs once for all the samples.
    """

    def __init__(self, n_words: int, hidden: int, inference: bool) -> None:
        super().__init__()
        self.hidden = hidden
        half, key = hidden // 2, hidden // 4
        self.embed = nn.Embedding(n_words, half)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.gist = nn.Linear(WHOLE_WIDTH, half)
        self.begin = nn.Linear(half, hidden)
        self.recur = nn.GRU(2 * half, hidden, batch_first=True)
        # Each layer has principal components of its own, so it needs its own maps.
        self.keys = nn.ModuleList(nn.Linear(LOCAL_WIDTH, key) for _ in GRIDS)
        self.values = nn.ModuleList(nn.Linear(LOCAL_WIDTH, hidden) for _ in GRIDS)
        self.places = nn.Parameter(torch.zeros(len(CELLS), key))
        self.query = nn.Linear(hidden, key)
        self.mix = nn.Linear(hidden, hidden)
        self.speak = nn.AdaptiveLogSoftmaxWithLoss(
            hidden, n_words, [min(_COMMON_WORDS, n_words - 1)], div_value=2, head_bias=True
        )
        self.proposal = None
        if inference:
            self.proposal = nn.Sequential(
                nn.Linear(hidden + half, half), nn.ReLU(), nn.Linear(half, key)
            )

    def look(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """The key and the value of each position of each image."""
        layers = local.split([grid * grid for grid in GRIDS], dim=1)
        keys, values = (
            torch.cat([own(layer) for own, layer in zip(maps, layers, strict=True)], 1)
            for maps in (self.keys, self.values)
        )
        return (keys + self.places) / math.sqrt(keys.shape[2]), values

    def read(
        self,
        keys: Tensor,
        whole: Tensor,
        captions: Sequence[Tensor],
        rng: np.random.Generator | None = None,
        temperature: float = 1.0,
    ) -> Reading:
        """Follow known captions, each closed by END. With `rng`, this is training."""
        words = pad_sequence(list(captions), batch_first=True, padding_value=END).to(whole.device)
        lengths = torch.tensor([len(caption) for caption in captions])
        real = (torch.arange(words.shape[1]) < lengths[:, None]).to(whole.device)
        gist = self.gist(_dropped(whole, rng))
        # Rolling brings an END to the front of every row, to begin it.
        before = _dropped(self.embed(words.roll(1, 1)), rng)
        inputs = torch.cat([before, gist[:, None].expand_as(before)], 2)
        packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
        states = pad_packed_sequence(self.recur(packed, self.begin(gist).tanh()[None])[0], True)[0]
        scores = self.query(states) @ keys.mT
        log_proposal = None
        if self.proposal is not None and rng is not None:
            hint = self.proposal(torch.cat([states, self.embed(words)], 2).detach())
            corrected = scores.detach() + hint @ keys.detach().mT
            log_proposal = (corrected[real] / temperature).log_softmax(1)
        log_prior = (scores[real] / temperature).log_softmax(1)
        return Reading(words[real], real.nonzero()[:, 0], states[real], log_prior, log_proposal)

    def log_likelihood(
        self,
        reading: Reading,
        values: Tensor,
        positions: Tensor,
        rng: np.random.Generator | None = None,
    ) -> Tensor:
        """log p(word | a) at `positions`, (W, M)."""
        rows = reading.owners[:, None] * values.shape[1] + positions
        seen = values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        mixed = (self.mix(reading.states)[:, None] + seen).relu()
        if rng is not None:
            # One mask for all of a word's samples, so that their weights compare only glimpses.
            mixed = mixed * _dropped(torch.ones_like(reading.states), rng)[:, None]
        targets = reading.words.repeat_interleave(positions.shape[1])
        return self.speak(mixed.flatten(0, 1), targets).output.view(positions.shape)

    def rollouts(
        self, reading: Reading, values: Tensor, noise: Tensor, rng: np.random.Generator | None
    ) -> Rollouts:
        """Draw glimpses for each word, from the proposal if `reading` has one."""
        proposal = reading.log_proposal
        source = reading.log_prior if proposal is None else proposal
        positions = draw(source, noise)
        layers = source.exp().mean(0).split([grid * grid for grid in GRIDS])
        return Rollouts(
            self.log_likelihood(reading, values, positions, rng),
            reading.log_prior.gather(1, positions),
            None if proposal is None else proposal.gather(1, positions),
            torch.stack([layer.sum() for layer in layers]),
        )

    def advance(
        self,
        looked: tuple[Tensor, Tensor],
        gist: Tensor,
        states: Tensor,
        words: Tensor,
        noise: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """After `words`, (n, beams): the states, and the next word's log-probabilities."""
        keys, values = looked
        before = self.embed(words)
        inputs = torch.cat([before, gist[:, None].expand_as(before)], 2).flatten(0, 1)[:, None]
        states = self.recur(inputs, states.flatten(0, 1)[None])[1].view(states.shape)
        log_prior = (self.query(states) @ keys.mT).log_softmax(2)
        positions = draw(log_prior, noise.expand(*words.shape, -1))
        seen = values[torch.arange(len(values))[:, None, None], positions]
        mixed = (self.mix(states)[:, :, None] + seen).relu()
        each = self.speak.log_prob(mixed.flatten(0, 2)).unflatten(0, positions.shape)
        return states, each.logsumexp(2) - math.log(len(noise))


def _dropped(values: Tensor, rng: np.random.Generator | None) -> Tensor:
    """Dropout that leaves PyTorch's global generator alone."""
    if rng is None:
        return values
    kept = random_noise(rng, tuple(values.shape), values.device) > _DROPOUT
    return values * (kept / (1 - _DROPOUT))
