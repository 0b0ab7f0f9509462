"""Beam search, for a batch of images at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mixtura.attention.captions import END, UNKNOWN

#: Maps states (n, beams, width) and words (n, beams) to new states and log-probabilities.
Advance = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def beam_search(advance: Advance, start: Tensor, beams: int, max_words: int) -> list[list[int]]:
    """A caption of at least one word, none of them UNKNOWN, for each row of `start`.

    The beam keeps the most probable captions. Of those, the best for the root of its length is
    returned: probability alone favours short ones, and the mean for a word favours padded ones.
    """
    count = len(start)
    states = start[:, None]
    scores = start.new_zeros(count, 1)
    captions = torch.full((count, 1, 1), END, device=start.device)
    for length in range(max_words + 1):
        ended = (captions[..., -1] == END) & (length > 0)
        if (ended | scores.isinf()).all():
            break
        states, log_words = advance(states, captions[..., -1])
        closing = torch.where(ended, 0, log_words[..., END])
        log_words = log_words.masked_fill(ended[..., None] | (length == max_words), -math.inf)
        log_words[..., END] = closing if length > 0 else -math.inf
        log_words[..., UNKNOWN] = -math.inf
        candidates = (scores[..., None] + log_words).flatten(1)
        scores, chosen = candidates.topk(min(beams, candidates.shape[1]))
        parents, words = chosen[..., None] // log_words.shape[2], chosen % log_words.shape[2]
        states = states.take_along_dim(parents, 1)
        captions = torch.cat([captions.take_along_dim(parents, 1), words[..., None]], 2)
    best = (scores / ((captions != END).sum(2) + 1).sqrt()).argmax(1)
    return [[word for word in row if word != END] for row in captions[range(count), best].tolist()]
