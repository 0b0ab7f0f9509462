"""A saliency map that learns where to look from the labels alone, without taking a glimpse.

Hard attention starts in a deadlock on a cluttered picture: the reader learns nothing until glimpses
land on the object, and they do not until the reader rewards them. The map breaks it. It scores each
class y in each cell c of a fine coarse view, as p(c, y) = softmax(evidence), so the sum over all
cells is exact and no sampling is needed. Then p(c) guides the policy, and p(c | y) the inference
network. The map's own guess at the class never reaches a prediction.
"""

import torch
from torch import Tensor, nn

from mixtura.attention.glimpse_network import MAP_CHANNELS, GlimpseNetwork, Survey

# The object is one cell of hundreds. Sharp scores let it outweigh the rest early in training, as
# a maximum would.
_SHARPNESS = 4.0
# How often a glimpse takes its place in a fixed zoom. The policy chooses the other times.
_ZOOM_SHARE = 0.75


class SaliencyNetwork(GlimpseNetwork):
    """For a sensor whose coarse view is larger than a glimpse."""

    # The policy corrects the map slowly. At full speed, wake-sleep's noise soon outweighs the map,
    # and the later glimpses wander off the object.
    _GAIN = 0.1

    def _survey_layers(self) -> nn.Module:
        # Two strides of 2 make the sensor's cells, of four pixels a side.
        first = nn.Conv2d(len(self.sensor.mean), MAP_CHANNELS, 4, stride=2, padding=1)
        second = nn.Conv2d(MAP_CHANNELS, MAP_CHANNELS, 4, stride=2, padding=1, bias=False)
        third = nn.Conv2d(MAP_CHANNELS, MAP_CHANNELS, 3, padding=1, bias=False)
        for layer in (first, second, third):
            nn.init.kaiming_normal_(layer.weight)
        # Most of a photograph's variance is in smooth regions, so the filters start blind to those.
        # Without that, or without the normalisation, faint signs were not found in 300 steps.
        first.weight.data -= first.weight.data.mean((2, 3), keepdim=True)
        nn.init.zeros_(first.bias)  # type: ignore[arg-type]
        # A cell starts by seeing little of its neighbours, so the map peaks on an object and not
        # beside it.
        third.weight.data *= 0.3
        third.weight.data[..., 1, 1] *= 10
        self.evidence = nn.Linear(MAP_CHANNELS, self.classify.out_features)
        return nn.Sequential(
            first,
            nn.ReLU(inplace=True),
            second,
            nn.BatchNorm2d(MAP_CHANNELS),
            nn.ReLU(inplace=True),
            third,
            nn.BatchNorm2d(MAP_CHANNELS),
            nn.ReLU(inplace=True),
        )

    def _surveyed(self, features: Tensor, labels: Tensor | None) -> Survey:
        evidence = _SHARPNESS * self.evidence(features.flatten(2).mT)
        scores = evidence.logsumexp(2)
        saliency = scores.detach().log_softmax(1)
        # A rare object's features are tens of deviations high, and would make the policy jumpy.
        tamed = features.detach().log1p()
        if labels is None:
            return Survey(tamed, saliency, saliency, features.new_zeros(()))
        for_label = evidence.take_along_dim(labels[:, None, None], 2)[..., 0]
        losses = scores.logsumexp(1) - for_label.logsumexp(1)
        # Half of the proposal stays with p(c). If every sample came from p(c | y), the importance
        # weights could not stop the reader from taking the label from the choice of cell.
        given_label = torch.logaddexp(saliency, for_label.detach().log_softmax(1))
        return Survey(tamed, saliency, given_label, losses.mean())

    def _zoom(self, glimpses_left: int) -> Tensor:
        # The glimpses zoom in, to the finest scale. Left alone, all of them settle on whichever
        # scale the reader happens to learn first, even one that blurs the object.
        shares = self.evidence.weight.new_zeros(len(self.sensor.scales))
        shares[glimpses_left % len(shares)] = _ZOOM_SHARE
        return shares
