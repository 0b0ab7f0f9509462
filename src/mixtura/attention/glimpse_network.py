"""The classifier's networks: the two-layer recurrent predictor and the inference network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mixtura.attention.estimators import Rollouts
from mixtura.attention.pictures import Pictures
from mixtura.attention.sampling import draw
from mixtura.attention.sensor import Sensor

#: The uniform numbers behind one action: its cell, its scale, and its offset's row and column.
NOISE_PER_GLIMPSE = 4
#: The features of each cell of the coarse view.
MAP_CHANNELS = 16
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
    map_loss: Tensor

    def rollouts(self, labels: Tensor) -> Rollouts:
        log_likelihood = self.log_classes.take_along_dim(labels[:, None, None], 2)[..., 0]
        return Rollouts(
            log_likelihood, self.log_prior, self.log_proposal, self.scale_use, self.map_loss
        )


@dataclass(frozen=True)
class Survey:
    """What the coarse view says about each of its C cells, in each of N images."""

    features: Tensor  # (N, MAP_CHANNELS, rows, columns)
    #: Scores (N, C) that the policy adds to its own, and those that the proposal adds.
    saliency: Tensor
    saliency_given_label: Tensor
    #: What trains those scores, which are constants to wake-sleep.
    loss: Tensor


class _Policy:
    """The distribution of one action: a cell of the coarse view, then a scale and an offset.

    So a location follows a mixture of Gaussians, one for each cell. A convolutional map scores
    the cells, and what is learnt in one part of the image holds in the others.
    """

    def __init__(
        self,
        state: Tensor,
        cells: Tensor,
        saliency: Tensor,
        details: Tensor,
        zoom: Tensor | None,
        temperature: float,
    ) -> None:
        size = round(cells.shape[1] ** 0.5)
        query, rows, columns, self._detail = state.split(
            [MAP_CHANNELS, size, size, details.shape[2]], dim=2
        )
        scores = query @ cells.mT + (rows[..., :, None] + columns[..., None, :]).flatten(2)
        self.log_cells = ((scores + saliency[:, None]) / temperature).log_softmax(2)
        self._details = details
        self._zoom = zoom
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
        log_scales = (detail[..., 2:] / self._temperature).log_softmax(2)
        if self._zoom is not None:
            log_scales = self._zoom.log().logaddexp(log_scales + (1 - self._zoom.sum()).log())
        return log_scales, detail[..., :2].tanh() / 2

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

    #: What the outputs of the policy and of the proposal are multiplied by.
    _GAIN = 1.0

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

        self.survey = self._survey_layers()
        self.begin = nn.Linear(4 * MAP_CHANNELS, upper)
        self.upper = nn.GRUCell(hidden, upper)
        self.detail = _zeroed(nn.Linear(MAP_CHANNELS, 2 + n_scales))
        outputs = MAP_CHANNELS + 2 * sensor.grid + 2 + n_scales
        self.act = _zeroed(nn.Linear(upper, outputs))
        # With a query of zero, the map would get no gradient to start from.
        nn.init.constant_(self.act.bias[:MAP_CHANNELS], 0.25)
        self.proposal = _Proposal(n_classes, upper, outputs) if inference else None

    def forward(
        self,
        pictures: Pictures,
        noise: Tensor,
        labels: Tensor | None = None,
        temperature: float = 1.0,
        shifts: np.ndarray | None = None,
    ) -> Trajectories:
        """Roll out from `noise`, (N, M, T, 4): by the proposal if there are `labels` to give it.

        `shifts`, (N, 2), move each coarse view by so many cells.
        """
        count, samples, steps, _ = noise.shape
        shifts = np.zeros((count, 2)) if shifts is None else shifts
        centres = torch.from_numpy(0.5 + shifts[:, None]).to(noise)
        coarse = torch.from_numpy(self.sensor.overview(pictures, shifts)).to(noise)
        survey = self._surveyed(self.survey(coarse.permute(0, 3, 1, 2)), labels)
        cells = survey.features.flatten(2).mT
        details = self._GAIN * self.detail(cells)
        upper = self.begin(F.adaptive_avg_pool2d(survey.features, 2).flatten(1)).tanh()
        upper = upper.repeat_interleave(samples, 0)
        lower = None
        priors, proposals, uses, locations, scales = [], [], [], [], []
        for step in range(steps):
            if lower is not None:
                upper = self.upper(lower, upper)
            view = upper.view(count, samples, -1)
            state = self._GAIN * self.act(view)
            zoom = self._zoom(steps - 1 - step)
            prior = source = _Policy(state, cells, survey.saliency, details, zoom, temperature)
            if self.proposal is not None and labels is not None:
                state = state.detach() + self._GAIN * self.proposal(view.detach(), labels)
                saliency = survey.saliency_given_label
                source = _Policy(
                    state, cells.detach(), saliency, details.detach(), zoom, temperature
                )
            cell, scale, offset = source.sample(noise[:, :, step])
            priors.append(prior.log_probability(cell, scale, offset))
            if source is not prior:
                proposals.append(source.log_probability(cell, scale, offset))
            uses.append(source.given(cell)[0].exp().mean((0, 1)))
            size = self.sensor.grid
            locations.append((torch.cat([cell // size, cell % size], 2) + centres + offset) / size)
            scales.append(scale[..., 0])
            lower = self.lower(self._look(pictures, locations[-1], scales[-1]), lower)
        return Trajectories(
            self.classify(lower).log_softmax(1).view(count, samples, -1),
            torch.stack(priors).sum(0),
            torch.stack(proposals).sum(0) if proposals else None,
            torch.stack(uses).mean(0),
            torch.stack(locations, 2),
            torch.stack(scales, 2),
            survey.loss,
        )

    def _survey_layers(self) -> nn.Module:
        """What turns the coarse view into features for each of the sensor's cells."""
        return nn.Sequential(
            nn.Conv2d(len(self.sensor.mean), MAP_CHANNELS, 5, padding=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(MAP_CHANNELS, MAP_CHANNELS, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(MAP_CHANNELS, MAP_CHANNELS, 3, padding=2, dilation=2),
        )

    def _surveyed(self, features: Tensor, labels: Tensor | None) -> Survey:
        """The paper's model has no saliency but what its policy learns."""
        nothing = features.new_zeros(len(features), self.sensor.grid**2)
        return Survey(features, nothing, nothing, features.new_zeros(()))

    def _zoom(self, glimpses_left: int) -> Tensor | None:
        """The probability with which each scale is taken, whatever the policy says."""
        return None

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
