"""What the gates learn from: batches of tiles and noise levels, and the exact posterior."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from mixtura.imaging.priors.filters import Components
from mixtura.imaging.priors.network import SIGMA_RANGE
from mixtura.training.tiles import LUMA

# Quantiles of the training noise: the whole range, but mostly where denoising is asked for.
_QUANTILES = (0, 0.08, 0.22, 0.85, 1), (SIGMA_RANGE[0], 0.01, 0.04, 0.25, SIGMA_RANGE[1])
_CONTRAST_JITTER = 0.25
_CACHED_VALUES = 1 << 18
# By how much colour is reduced, and the share of the crops that have at least that.
_COARSE_COLOUR = (2, 0.5), (3, 0.15)


class Teacher:
    """The training tiles and the mixture, on one device."""

    def __init__(
        self, tiles: np.ndarray | Tensor, components: Components, device: torch.device
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        self.device, self.channels = device, components.channels
        self.components = components
        self.tiles = torch.as_tensor(tiles, device=device)
        self.axes, self.centres = tensor(components.axes), tensor(components.centres)
        self.variances = tensor(components.variances)
        self.log_weights = tensor(np.log(np.maximum(components.weights, 1e-12)))
        self._luma = tensor(LUMA)[:, None, None]
        grid = np.linspace(0, 1, 1025)
        self._sigmas = tensor(np.exp(np.interp(grid, _QUANTILES[0], np.log(_QUANTILES[1]))))

    def sigmas(self, count: int) -> Tensor:
        """Noise levels, one from each of `count` equally likely bands."""
        bands = torch.arange(count, device=self.device) + torch.rand(count, device=self.device)
        return self._sigmas[(bands * (len(self._sigmas) - 1) / count).long()]

    def _augment(self, squares: Tensor) -> Tensor:
        """Flip, transpose and rescale each of (n, channels, side, side) at random."""
        draws = torch.rand(4, len(squares), 1, 1, 1, device=self.device)
        squares = squares.float() * ((2 * draws[0] - 1) * _CONTRAST_JITTER).exp()
        squares = torch.where(draws[1] < 0.5, squares.flip(2), squares)
        squares = torch.where(draws[2] < 0.5, squares.flip(3), squares)
        return torch.where(draws[3] < 0.5, squares.mT, squares).contiguous()

    def crops(self, count: int, side: int) -> Tensor:
        """Random squares, (count, channels, side, side)."""
        windows = self.tiles.unfold(2, side, 1).unfold(3, side, 1)
        tile, top, left = (
            torch.randint(windows.shape[axis], (count,), device=self.device) for axis in (0, 2, 3)
        )
        return self._augment(windows[tile, :, top, left])

    def as_stored(self, crops: Tensor) -> Tensor:
        """Some of the colour `crops` with their colour made coarser than their brightness.

        Cameras and JPEG files hold it so, while pictures for training have usually been reduced.
        """
        if self.channels == 1:
            return crops
        grey = (crops * self._luma).sum(1, keepdim=True)
        colour = crops - grey
        draws = torch.rand(len(crops), 1, 1, 1, device=self.device)
        for factor, share in _COARSE_COLOUR:
            coarse = interpolate(avg_pool2d(colour, factor), crops.shape[2:], mode="bilinear")
            crops = torch.where(draws < share, grey + coarse, crops)
        return crops

    def posterior(self, patches: Tensor, sigmas: Tensor, *, clean: bool = False) -> Tensor:
        """p(component | patch) for equal groups of patches, one for each of the noise `sigmas`.

        For `clean` patches, it comes from their expected log-density once noise is added.
        """
        noise = sigmas[:, None].square()
        precisions = 1 / (self.variances[:, None] + noise)  # (components, groups, size)
        constants = (precisions * noise if clean else 0) - precisions.log()
        # On a CPU, a few components at a time stay in the cache.
        step = len(self.axes) if patches.is_cuda else max(1, _CACHED_VALUES // patches.numel())
        energies = []
        for axes, centres, scales in zip(
            self.axes.split(step), self.centres.split(step), precisions.split(step), strict=True
        ):
            squares = (patches @ axes).sub_(centres[:, None]).square_()
            energies.append(scales[:, :, None] @ squares.unflatten(1, (len(sigmas), -1)).mT)
        costs = (torch.cat(energies)[:, :, 0] + constants.sum(2, keepdim=True)).flatten(1)
        return (self.log_weights - costs.T / 2).softmax(1)

    def covariance(self) -> Tensor:
        """The covariance of all mean-free patches, (size, size)."""
        axes, variances = self.axes[:, :, self.channels :], self.variances[:, self.channels :]
        return (axes * (variances * self.log_weights.exp()[:, None])[:, None] @ axes.mT).sum(0)

    def first_energies(self, filters: int, pools: int) -> dict[str, Tensor]:
        """A start for a gate's filters and pools: principal axes, overall and of the components."""
        count, size = self.variances.shape
        overall = torch.linalg.eigh(self.covariance().cpu()).eigenvectors.flip(1).to(self.device)
        overall = torch.cat([self.axes[0, :, : self.channels], overall], 1)
        overall = overall[:, : min(size, filters // 2)]
        rest = filters - overall.shape[1]
        ranks = self.channels + (torch.rand(rest).square() * 16).long()
        own = self.axes[torch.randint(count, (rest,)), :, ranks].T
        pairing = torch.arange(filters)[:, None] % pools == torch.arange(pools)
        return {
            "filters": torch.cat([overall, own], 1),
            "pools": (0.6 * pairing + 0.03 * torch.randn(filters, pools)).to(self.device),
        }
