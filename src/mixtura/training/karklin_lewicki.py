"""`KarklinLewickiPrior`: a patch prior whose covariance varies continuously."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura._checks import check_count, generator
from mixtura._extras import require
from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.formats import pickles
from mixtura.formats.archive import Archive
from mixtura.formats.kinds import Saveable, up_to_date
from mixtura.imaging.priors.karklin_lewicki_model import CovarianceModel
from mixtura.imaging.priors.karklin_lewicki_step import CovarianceStep, IteratedStep, NetworkStep
from mixtura.imaging.priors.passes import PatchDenoiser
from mixtura.imaging.priors.presets import check_preset, splitting

if TYPE_CHECKING:
    from mixtura.training.tiles import Images

_COEFFICIENTS = 63
_MAX_FEATURES = 1024
_MAX_PATCHES = 10_000_000
_INFERENCES = "network", "map"
# A prior is saved in the format that its kind of network belongs to.
_FORMATS: dict[int, type[IteratedStep | NetworkStep]] = {1: IteratedStep, 2: NetworkStep}


class KarklinLewickiPrior(Saveable):
    """Karklin and Lewicki's covariance model of grey 8x8 patches, with an inference network.

    A whitened patch with the code y is ``N(0, expm(sum_k (y W)_k b_k b_k'))``, and y has a Laplace
    prior. Get one from `learn` or `mixtura.load`, and pass it as ``prior=`` to any restoring
    function, which applies it to each channel. It is immutable.

    Examples
    --------
    >>> import numpy as np
    >>> import mixtura as mx
    >>> image = np.random.default_rng(0).normal(size=(32, 32)).cumsum(0).cumsum(1)
    >>> prior = mx.KarklinLewickiPrior.learn(image, steps=2, n_patches=100, network_steps=2)
    >>> mx.denoise(image, 1.0, prior=prior).shape
    (32, 32)
    """

    FORMAT_VERSION = 2
    _step: IteratedStep | NetworkStep
    _inference: str

    def __init__(self) -> None:
        raise TypeError("get a KarklinLewickiPrior from KarklinLewickiPrior.learn or mixtura.load")

    @classmethod
    def _of(cls, step: IteratedStep | NetworkStep, inference: str) -> "KarklinLewickiPrior":
        if inference not in _INFERENCES:
            raise ValueError(f"inference must be 'network' or 'map', not {inference!r}")
        prior = cls.__new__(cls)
        vars(prior).update(_step=step, _inference=inference)
        return prior

    @classmethod
    def learn(
        cls,
        images: "Images",
        *,
        n_features: int = 128,
        n_units: int = 32,
        steps: int = 400,
        n_patches: int = 200_000,
        network_steps: int = 8000,
        random_state: int | None = 0,
        progress: Progress | None = None,
    ) -> "KarklinLewickiPrior":
        """Learn the model from clean images, and then its network. This needs PyTorch.

        Parameters
        ----------
        images : path, array, or an iterable of them
            Files, folders, globs, or arrays of shape (H, W) or (H, W, 3). Colour is read as grey.
        n_features : int, default=128
            The vectors b: from 63 to 1,024.
        n_units : int, default=32
            The length of the code, at most `n_features`.
        steps : int, default=400
            Steps on W and b, each after MAP inference on 128 patches.
        n_patches : int, default=200000
            The MAP codes that the network is regressed on.
        network_steps : int, default=8000
        random_state : int, optional
        progress : callable, optional
            Called as (stage, done, total or None).
        """
        check_count(n_features, "n_features", _COEFFICIENTS, _MAX_FEATURES)
        check_count(n_units, "n_units", most=n_features)
        check_count(steps, "steps")
        check_count(n_patches, "n_patches", most=_MAX_PATCHES)
        check_count(network_steps, "network_steps")
        require("torch", extra="torch", purpose="learning a Karklin-Lewicki prior")
        from mixtura.training.karklin_lewicki_learning import learn_model, learn_network
        from mixtura.training.tiles import TileBank

        rng = generator(random_state)
        progress = progress or silent
        bank = TileBank.collect(images, 1, rng, progress=progress)
        with serial_blas():  # The products are small, and idle BLAS threads would spin.
            exact = learn_model(bank, n_features, n_units, steps, rng, progress)
            step = learn_network(exact, bank, n_patches, network_steps, rng, progress)
        return cls._of(step, "network")

    @property
    def channels(self) -> int:
        """1: the prior is grey."""
        return 1

    @property
    def inference(self) -> str:
        """How a patch's code is found: by the "network", or by iterating to the "map" code."""
        return self._inference

    def with_inference(self, inference: str) -> "KarklinLewickiPrior":
        """The same prior, with "network" or "map" inference."""
        return self._of(self._step, inference)

    def to_archive(self) -> Archive:
        """What its file holds."""
        step = self._step
        model = step.model
        arrays = {"scales": step.scales, "features": model.features, "weights": model.weights}
        arrays |= {f"network/{name}": array for name, array in step.weights.items()}
        version = next(number for number, kind in _FORMATS.items() if isinstance(step, kind))
        return Archive(self.kind(), version, {"inference": self.inference}, arrays)

    def __getstate__(self) -> dict[str, Any]:
        """The prior's file, which later releases migrate."""
        return {"archive": vars(self.to_archive())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_current = "archive" in state
        archive = Archive(**state["archive"]) if is_current else pickles.karklin_lewicki(state)
        vars(self).update(vars(self.from_archive(up_to_date(archive, "a pickled prior"))))

    def __repr__(self) -> str:
        units, features = self._step.model.weights.shape
        return f"<KarklinLewickiPrior: {features} features, {units} units, {self.inference}>"

    @property
    def own_mixture(self) -> None:
        """None: it learns nothing from noisy images."""

    def denoiser(self, preset: str, task: str = "") -> PatchDenoiser:
        """The patch step that the solver runs, which is the same for every task."""
        check_preset(preset)
        exact = CovarianceStep(self._step.model, self._step.scales)
        step = self._step if self.inference == "network" else exact
        return splitting(step.gate, step.filters, preset)

    def summary(self) -> dict[str, object]:
        units, features = self._step.model.weights.shape
        return {"channels": 1, "features": features, "units": units, "inference": self.inference}

    @classmethod
    def from_archive(cls, archive: Archive) -> "KarklinLewickiPrior":
        """The inverse of `to_archive`."""
        arrays = archive.arrays
        d = _COEFFICIENTS
        units, count = arrays["weights"].shape
        widths = *arrays["network/pools"].shape, len(arrays["network/head"])
        kind = _FORMATS[archive.version]
        layers = kind.shapes(units, *widths)
        shapes = {"scales": (d,), "features": (count, d), "weights": (units, count)}
        for name, shape in (shapes | {f"network/{key}": layers[key] for key in layers}).items():
            array = arrays[name]
            if array.shape != shape or not array.size or array.dtype != np.float32:
                raise ValueError(f"{name} has the wrong shape or type")
            if not np.isfinite(array).all():
                raise ValueError(f"{name} is not finite")
        model = CovarianceModel(arrays["features"], arrays["weights"])
        if not units <= count <= _MAX_FEATURES:
            raise ValueError(f"it has {units} units and {count} features")
        if not np.allclose(np.linalg.norm(model.features, axis=1), 1, atol=1e-3):
            raise ValueError("its features are not unit vectors")
        if arrays["scales"].min() <= 0 or model.weights[0].sum() <= 0:
            raise ValueError("its scales, or its contrast unit, are not positive")
        weights = {name: arrays[f"network/{name}"] for name in layers}
        return cls._of(kind(model, arrays["scales"], weights), archive.meta["inference"])
