"""The classifier's networks: the two-layer recurrent predictor and the inference network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mixtura.attention.estimators import Rollouts
from mixtura.attention.pictures import Pictures
from mixtura.attention.sampling import draw
from mixtura.attention.sensor import Sensor

#: The uniform numbers behind one action: its cell, its scale, and its offset's row and column.
NOISE_PER_GLIMPSE = 4
_MAP_CHANNELS = 16
#: The deviation of a location about its mean, in cells of the coarse view.
_SPREAD = 0.35


@dataclass(frozen=True)
class Trajectories:
    """M roll-outs of T glimpses for each of N images."""

    log_classes: Tensor  # (N, M, classes)
    log_prior: Tensor  # (N, M)
    log_proposal: Tensor | None
    scale_use: Tensor
    locations: Tensor  # (N, M, T, 2)
    scales: Tensor  # (N, M, T)

    def rollouts(self, labels: Tensor) -> Rollouts:
        log_likelihood = self.log_classes.take_along_dim(labels[:, None, None], 2)[..., 0]
        return Rollouts(log_likelihood, self.log_prior, self.log_proposal, self.scale_use)


class _Policy:
    """The distribution of one action: a cell of the coarse view, then a scale and an offset.

    So a location follows a mixture of Gaussians, one for each cell. A convolutional map scores
    the cells, and what is learnt in one part of the image holds in the others.
    """

    def __init__(self, state: Tensor, cells: Tensor, details: Tensor, temperature: float) -> None:
        size = round(cells.shape[1] ** 0.5)
        query, rows, columns, self._detail = state.split(
            [_MAP_CHANNELS, size, size, details.shape[2]], dim=2
        )
        scores = query @ cells.mT + (rows[..., :, None] + columns[..., None, :]).flatten(2)
        self.log_cells = (scores / temperature).log_softmax(2)
        self._details = details
        self._temperature = temperature
        self._spread = _SPREAD * temperature**0.5

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cell = draw(self.log_cells, noise[..., :1])
        log_scales, mean = self.given(cell)
        offset = mean.detach() + self._spread * torch.special.ndtri(noise[..., 2:])
        return cell, draw(log_scales, noise[..., 1:2]), offset

    def given(self, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The scales' log-probabilities and the offset's mean, in a chosen cell."""
        detail = self._detail + self._details.take_along_dim(cell, 1)
        return (detail[..., 2:] / self._temperature).log_softmax(2), detail[..., :2].tanh() / 2

    def log_probability(self, cell: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        """Up to a constant that is the same for the predictor and the proposal."""
        log_scales, mean = self.given(cell)
        discrete = self.log_cells.gather(2, cell) + log_scales.gather(2, scale)
        return discrete[..., 0] - ((offset - mean) / self._spread).square().sum(2) / 2


class GlimpseNetwork(nn.Module):
    """The lower layer sees glimpses and names the class. The upper layer chooses the glimpses.

    The coarse view reaches only the upper layer. The inference network, `proposal`, adds a
    correction that depends on the label to the upper layer's choice.
    """

    def __init__(self, sensor: Sensor, n_classes: int, hidden: int, inference: bool) -> None:
        super().__init__()
        self.sensor, self.hidden = sensor, hidden
        channels, n_scales, upper = len(sensor.mean), len(sensor.scales), hidden // 2
        narrow, wide = max(4, hidden // 4), max(4, 3 * hidden // 8)
        self.what = nn.Sequential(
            nn.Conv2d(channels, narrow, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(narrow, wide, 3),
            nn.ReLU(inplace=True),
        )
        self.embed = nn.Linear(wide * (sensor.size // 2 - 3) ** 2, hidden)
        self.where = nn.Linear(2 + n_scales, hidden, bias=False)
        nn.init.normal_(self.where.weight, std=0.02)
        self.norm = nn.LayerNorm(hidden)
        self.lower = nn.GRUCell(hidden, hidden)
        self.classify = nn.Linear(hidden, n_classes)

        self.survey = nn.Sequential(
            nn.Conv2d(channels, _MAP_CHANNELS, 5, padding=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(_MAP_CHANNELS, _MAP_CHANNELS, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_MAP_CHANNELS, _MAP_CHANNELS, 3, padding=2, dilation=2),
        )
        self.begin = nn.Linear(4 * _MAP_CHANNELS, upper)
        self.upper = nn.GRUCell(hidden, upper)
        self.detail = _zeroed(nn.Linear(_MAP_CHANNELS, 2 + n_scales))
        outputs = _MAP_CHANNELS + 2 * sensor.size + 2 + n_scales
        self.act = _zeroed(nn.Linear(upper, outputs))
        # With a query of zero, the map would get no gradient to start from.
        nn.init.constant_(self.act.bias[:_MAP_CHANNELS], 0.25)
        self.proposal = _Proposal(n_classes, upper, outputs) if inference else None

    def forward(
        self,
        pictures: Pictures,
        noise: Tensor,
        labels: Tensor | None = None,
        temperature: float = 1.0,
    ) -> Trajectories:
        """Roll out from `noise`, (N, M, T, 4): by the proposal if there are `labels` to give it."""
        count, samples, steps, _ = noise.shape
        coarse = torch.from_numpy(self.sensor.overview(pictures)).to(noise)
        survey = self.survey(coarse.permute(0, 3, 1, 2))
        cells = survey.flatten(2).mT
        details = self.detail(cells)
        upper = self.begin(F.adaptive_avg_pool2d(survey, 2).flatten(1)).tanh()
        upper = upper.repeat_interleave(samples, 0)
        lower = None
        priors, proposals, uses, locations, scales = [], [], [], [], []
        for step in range(steps):
            if lower is not None:
                upper = self.upper(lower, upper)
            view = upper.view(count, samples, -1)
            state = self.act(view)
            prior = source = _Policy(state, cells, details, temperature)
            if self.proposal is not None and labels is not None:
                state = state.detach() + self.proposal(view.detach(), labels)
                source = _Policy(state, cells.detach(), details.detach(), temperature)
            cell, scale, offset = source.sample(noise[:, :, step])
            priors.append(prior.log_probability(cell, scale, offset))
            if source is not prior:
                proposals.append(source.log_probability(cell, scale, offset))
            uses.append(source.given(cell)[0].exp().mean((0, 1)))
            size = self.sensor.size
            locations.append((torch.cat([cell // size, cell % size], 2) + 0.5 + offset) / size)
            scales.append(scale[..., 0])
            lower = self.lower(self._look(pictures, locations[-1], scales[-1]), lower)
        return Trajectories(
            self.classify(lower).log_softmax(1).view(count, samples, -1),
            torch.stack(priors).sum(0),
            torch.stack(proposals).sum(0) if proposals else None,
            torch.stack(uses).mean(0),
            torch.stack(locations, 2),
            torch.stack(scales, 2),
        )

    def _look(self, pictures: Pictures, locations: Tensor, scales: Tensor) -> Tensor:
        windows = self.sensor.read(pictures, locations.numpy(force=True), scales.numpy(force=True))
        glimpses = torch.from_numpy(windows).to(locations).flatten(0, 1).permute(0, 3, 1, 2)
        # Channels stay last throughout, which spares the convolutions their transposes.
        what = self.embed(self.what(glimpses).permute(0, 2, 3, 1).flatten(1))
        action = torch.cat([2 * locations - 1, F.one_hot(scales, len(self.sensor.scales))], 2)
        return self.norm(what + self.where(action.flatten(0, 1))).relu()


class _Proposal(nn.Module):
    def __init__(self, n_classes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.label = nn.Embedding(n_classes, width)
        self.state = nn.Linear(width, width)
        # The proposal starts as the prior, where the importance weights are at their tamest.
        self.out = _zeroed(nn.Linear(width, outputs))

    def forward(self, upper: Tensor, labels: Tensor) -> Tensor:
        return self.out((self.state(upper) + self.label(labels)[:, None] / 4).relu())


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
