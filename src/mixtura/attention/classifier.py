"""Classifying images from a few glimpses."""

import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import binomtest
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from mixtura._checks import Seed, check_count
from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.attention.base import RANGES, AttentionEstimator, in_batches
from mixtura.attention.estimators import Rollouts
from mixtura.attention.glimpse_network import NOISE_PER_GLIMPSE, GlimpseNetwork
from mixtura.attention.pictures import Images, Pictures, as_pictures, files_by_class, is_path
from mixtura.attention.saliency import SaliencyNetwork
from mixtura.attention.sampling import even_noise, random_noise
from mixtura.attention.sensor import MAX_VIEW, Sensor
from mixtura.attention.trainer import Task
from mixtura.formats.archive import Archive
from mixtura.models.base import unchanged_on_failure
from mixtura.training.optimise import open_device

Transform = Callable[[list[np.ndarray], np.random.Generator], Images]
Validation = tuple[Images, ArrayLike] | PathLike

_GLIMPSE_SIZES = (8, 64)
_VIEW_SIZES = (8, MAX_VIEW)
_ROLLOUTS_PER_BATCH = 512
#: The most pixels of coarse views in a batch of predictions. More would spill out of the cache.
_VIEW_PIXELS_PER_BATCH = 1 << 19
_SENSOR_SAMPLE = 256
#: A fit is at chance unless guessing would do as well less often than this.
_LUCK = 0.01
#: With fewer held-out images, even a good model could not show that it beats guessing.
_ENOUGH_TO_JUDGE = 30


class AttentionClassifier(ClassifierMixin, AttentionEstimator):
    """Wake-sleep recurrent attention: p(y | I) = sum_a p(a | I) p(y | a, I), over glimpses a.

    Images are an array of the shape (n, height, width) or (n, height, width, channels), a list of
    arrays or files of any sizes, or a folder. uint8 and uint16 are read as fractions of white.

    Parameters
    ----------
    n_glimpses : int, default=3
        The windows read in one roll-out.
    glimpse_size : int, default=14
        The side, in pixels, to which each window is resampled.
    view_size : int, optional
        The side of the coarse view, from which the glimpses are chosen. One that is larger than
        `glimpse_size` is read by a saliency map. The default follows the training images:
        `glimpse_size` for small ones and for lone objects on a plain ground; otherwise half
        their side, and less from 224 pixels on.
    scales : sequence of float, optional
        The windows' sides, as fractions of an image's shorter side. The default follows the size
        of the training images.
    hidden_size : int, default=128
        The width of the lower recurrent layer. The other widths follow it.
    method : {"wake-sleep", "variational"}, default="wake-sleep"
        The importance-weighted estimator, or REINFORCE on the variational bound.
    inference_network : bool, default=True
        Whether a network that sees the label proposes the glimpses in training.
    control_variates : bool, default=True
        Whether to subtract terms that lower the gradient's variance.
    exploration : bool, default=False
        Whether the first half of training has a higher temperature and a penalty for ignoring
        a scale.
    n_samples : int, default=5
        The roll-outs for each training image.
    n_rollouts : int, default=2
        The roll-outs that a prediction averages.
    learning_rate : float, default=0.003
        AdamW's peak step size. It falls linearly to zero at `max_epochs`.
    batch_size : int, default=64
    max_epochs : int, optional
        By default 10, or as many as make 1,500 steps.
    max_time : float, optional
        Seconds after which training stops with a warning. A `checkpoint` can carry it on.
    validation_fraction : float, default=0.05
        The share of each class that is held out, unless `fit` is given `validation_data`.
    check_every : int, optional
        The steps between checks, which validate, log and checkpoint. By default an epoch, or the
        fewest epochs that make 100 steps.
    n_iter_no_change : int or None, default=10
        Stop after this many checks without a lower validation error. The best weights are kept.
    checkpoint : path, optional
        A file that each check rewrites, and from which `fit` resumes if it exists.
    device : str, default="cpu"
        A PyTorch device, such as "cuda". The images stay in the host's memory.
    random_state : int, RandomState or Generator, optional
        Seeds training. Predictions are always repeatable.
    verbose : bool, default=False
        Whether each check prints a line to standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    scales_ : tuple of float
    view_size_ : int
    history_ : list of dict
        For each check: step, epoch, seconds, bound, effective_sample_size, gradient_norm and
        validation_error (the share misclassified, or None).

    Examples
    --------
    >>> import mixtura as mx
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = mx.AttentionClassifier(max_epochs=1, random_state=0)
    >>> model.fit(digits.images[:99], digits.target[:99]).glimpses(digits.images[:2]).shape
    (2, 3, 4)
    """

    _DEFAULT_EPOCHS = 10
    _RANGES: ClassVar = RANGES | {
        "n_glimpses": (1, 64),
        "glimpse_size": _GLIMPSE_SIZES,
        "view_size": _VIEW_SIZES,
    }

    def __init__(
        self,
        n_glimpses: int = 3,
        *,
        glimpse_size: int = 14,
        view_size: int | None = None,
        scales: Sequence[float] | None = None,
        hidden_size: int = 128,
        method: str = "wake-sleep",
        inference_network: bool = True,
        control_variates: bool = True,
        exploration: bool = False,
        n_samples: int = 5,
        n_rollouts: int = 2,
        learning_rate: float = 0.003,
        batch_size: int = 64,
        max_epochs: int | None = None,
        max_time: float | None = None,
        validation_fraction: float = 0.05,
        check_every: int | None = None,
        n_iter_no_change: int | None = 10,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_glimpses = n_glimpses
        self.glimpse_size = glimpse_size
        self.view_size = view_size
        self.scales = scales
        self.hidden_size = hidden_size
        self.method = method
        self.inference_network = inference_network
        self.control_variates = control_variates
        self.exploration = exploration
        self.n_samples = n_samples
        self.n_rollouts = n_rollouts
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.max_time = max_time
        self.validation_fraction = validation_fraction
        self.check_every = check_every
        self.n_iter_no_change = n_iter_no_change
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def scales_(self) -> tuple[float, ...]:
        """The windows' sides, as fractions of an image's shorter side."""
        return self._sensor.scales

    @property
    def view_size_(self) -> int:
        """The side of the coarse view, in pixels."""
        return self._sensor.view_size

    def fit(
        self,
        X: Images,
        y: ArrayLike | None = None,
        *,
        validation_data: Validation | None = None,
        transform: Transform | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Train on images and their labels, or on a folder with one subfolder for each class.

        Parameters
        ----------
        X : images or path
        y : array-like of shape (n,), optional
        validation_data : (images, labels) or path, optional
        transform : callable, optional
            ``transform(images, rng)`` makes fresh images from a list of read-only training arrays,
            at every step. Images held out by `validation_fraction` pass through it once.
        progress : callable, optional
            Called as ``progress(stage, done, total)``.
        """
        with unchanged_on_failure(self):
            self._fit(X, y, validation_data, transform, progress or silent)
        return self

    def _fit(
        self,
        X: Images,
        y: ArrayLike | None,
        validation_data: Validation | None,
        transform: Transform | None,
        progress: Progress,
    ) -> None:
        seed, checkpoint = self._begin()
        pictures, y = _labelled(X, y, None, progress)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"a classifier needs two classes, and every label is {y[0].item()!r}")
        digest = hashlib.sha256(pictures.digest().encode() + codes.tobytes()).hexdigest()

        def shown(rows: np.ndarray, rng: np.random.Generator) -> Pictures:
            if transform is None:
                return pictures.take(rows)
            made = as_pictures(transform(pictures.take(rows).arrays(), rng))
            if len(made) != len(rows):
                raise ValueError(f"transform made {len(made)} images from {len(rows)}")
            return made

        rng = np.random.default_rng([seed, 3])
        sampled = rng.permutation(len(y))[:_SENSOR_SAMPLE]
        sample = shown(sampled, rng)
        scales = (
            None if self.scales is None else tuple(np.ravel(self.scales).astype(float).tolist())
        )
        view = self.view_size and int(self.view_size)
        self._sensor = Sensor.for_pictures(sample, int(self.glimpse_size), scales, view)
        if checkpoint.model is not None:  # It may be from a release with other defaults.
            with checkpoint.reading():
                self._sensor = _sensor_in(checkpoint.model)
        if validation_data is None:
            train, held = self._split(codes, seed)
            validation = (shown(held, rng), y[held]) if len(held) else None
        else:
            train = np.arange(len(y))
            images, labels = (
                (validation_data, None)
                if isinstance(validation_data, str | os.PathLike)
                else validation_data
            )
            validation = _labelled(images, labels, sample.channels, progress)
            if not np.isin(validation[1], self.classes_).any():
                raise ValueError("no label of the validation data is a class of the training data")
        device = open_device(self.device)

        def rollouts(
            examples: np.ndarray, rng: np.random.Generator, temperature: float
        ) -> Rollouts:
            rows = train[examples]
            labels = torch.from_numpy(codes[rows]).to(device)
            shape = (len(rows), self.n_samples, self.n_glimpses, NOISE_PER_GLIMPSE)
            noise = random_noise(rng, shape, device)
            # On a grid that never moved, a saliency map would learn each background by heart.
            shifts = rng.random((len(rows), 2)) - 0.5 if self._sensor.has_saliency else None
            seen = self._network(shown(rows, rng), noise, labels, temperature, shifts)
            return seen.rollouts(labels)

        def validation_error() -> float:
            assert validation is not None
            return float(np.mean(~self._correct(*validation, device)))

        task = Task(len(train), rollouts, validation_error if validation else None)
        self._train(task, seed, checkpoint, digest, progress)
        if validation is not None and len(validation[1]) >= _ENOUGH_TO_JUDGE:
            self._warn_at_chance(*validation, "held-out", device)
        elif len(sample) >= _ENOUGH_TO_JUDGE:
            self._warn_at_chance(sample, y[sampled], "training", device)

    def _correct(self, pictures: Pictures, labels: np.ndarray, device: torch.device) -> np.ndarray:
        probabilities, _ = self._observe(pictures, device)
        return self.classes_[probabilities.argmax(axis=1)] == labels

    def _warn_at_chance(
        self, pictures: Pictures, labels: np.ndarray, which: str, device: torch.device
    ) -> None:
        """Warn unless the model clearly beats naming the commonest class every time."""
        correct = self._correct(pictures, labels, device)
        chance = np.unique(labels, return_counts=True)[1].max() / len(labels)
        # The kept weights are the best of all the checks, each of which might have been lucky.
        luck = _LUCK / max(1, len(self.history_))
        if binomtest(int(correct.sum()), len(labels), chance, "greater").pvalue > luck:
            warnings.warn(
                f"the fit ended at chance: {correct.mean():.0%} of {len(labels):,} {which} images "
                f"are right, and always naming the commonest class gets {chance:.0%}. Train for "
                "longer or on more images or, if the objects are small, with a larger view_size",
                ConvergenceWarning,
                stacklevel=4,
            )

    def predict_proba(self, X: Images) -> np.ndarray:
        """The probability of each class, (n, n_classes), averaged over `n_rollouts` roll-outs."""
        return self.predict_with_glimpses(X)[0]

    def predict(self, X: Images) -> np.ndarray:
        """The most probable class of each image, (n,)."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(
        self, X: Images, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy on images and their labels, or on a folder of classes."""
        if y is None:
            X, y = _by_class(X)
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def glimpses(self, X: Images) -> np.ndarray:
        """The windows of the roll-out that most supports each prediction.

        Returns
        -------
        ndarray of shape (n, n_glimpses, 4)
            The row and column of each window's centre, then its height and width, in the
            image's pixels from its top left corner.
        """
        return self.predict_with_glimpses(X)[1]

    def predict_with_glimpses(self, X: Images) -> tuple[np.ndarray, np.ndarray]:
        """`predict_proba` and `glimpses`, from one pass."""
        device = self._ready()
        pictures = as_pictures(X, len(self._sensor.mean))
        glance = replace(self._sensor, view=None).overview(pictures.take(slice(16)))
        if np.abs(glance).max() > 100:
            message = "the pixels are far outside the range seen in training: check their units"
            warnings.warn(message, stacklevel=3)
        return self._observe(pictures, device)

    def _observe(self, pictures: Pictures, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
        """The class probabilities and the glimpses."""
        noise = even_noise(self.n_rollouts, self.n_glimpses * NOISE_PER_GLIMPSE, device)
        noise = noise.reshape(self.n_rollouts, self.n_glimpses, -1)

        def observe(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            batch = pictures.take(rows)
            seen = self._network(batch, noise.expand(len(batch), -1, -1, -1))
            each = seen.log_classes.exp().numpy(force=True)
            mean = each.mean(axis=1, dtype=np.float64)
            index = np.arange(len(batch))
            best = index, each[index, :, mean.argmax(axis=1)].argmax(axis=1)
            actions = (part.numpy(force=True)[best] for part in (seen.locations, seen.scales))
            windows = self._sensor.windows(batch.original_shapes, *actions)
            return mean / mean.sum(axis=1, keepdims=True), windows

        size = min(
            _ROLLOUTS_PER_BATCH // self.n_rollouts, _VIEW_PIXELS_PER_BATCH // self.view_size_**2
        )
        parts = in_batches(len(pictures), max(1, size), observe)
        probabilities, windows = map(np.concatenate, zip(*parts, strict=True))
        return probabilities, windows

    def _build(self) -> GlimpseNetwork:
        network = SaliencyNetwork if self._sensor.has_saliency else GlimpseNetwork
        return network(self._sensor, len(self.classes_), self.hidden_size, self.inference_network)

    def _learnt(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        return {"sensor": asdict(self._sensor)}, {"classes": self.classes_}

    def _restore_learnt(self, archive: Archive) -> None:
        self._sensor = _sensor_in(archive)
        self.classes_ = archive.arrays["classes"].copy()
        if self.classes_.ndim != 1 or len(self.classes_) < 2:
            raise ValueError("its classes are malformed")

    def summary(self) -> dict[str, object]:
        size = self._sensor.size
        return {
            "classes": len(self.classes_),
            "channels": len(self._sensor.mean),
            "glimpses": f"{self.n_glimpses} of {size}x{size}",
            "coarse view": f"{self.view_size_}x{self.view_size_}",
            "scales": ", ".join(map(str, self.scales_)),
            **super().summary(),
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


def _sensor_in(archive: Archive) -> Sensor:
    sensor = archive.meta["sensor"]
    scales, mean, deviation = (
        tuple(map(float, sensor[name])) for name in ("scales", "mean", "deviation")
    )
    size = check_count(sensor["size"], "its glimpse size", *_GLIMPSE_SIZES)
    view = check_count(sensor.get("view") or size, "its view's size", *_VIEW_SIZES)
    return Sensor(size, scales, mean, deviation, view)


def _by_class(X: Images) -> tuple[list[Path], list[str]]:
    if not is_path(X):
        raise ValueError("y is needed, unless X is a folder with one subfolder for each class")
    return files_by_class(X)


def _labelled(
    X: Images, y: ArrayLike | None, channels: int | None, progress: Progress
) -> tuple[Pictures, np.ndarray]:
    if y is None:
        X, y = _by_class(X)
    labels = column_or_1d(y, warn=True)
    if labels.dtype == object:
        # A model file holds no Python objects.
        if len(set(map(type, labels))) > 1:
            raise ValueError("the labels mix types, or some are missing")
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    pictures = as_pictures(X, channels, progress)
    if len(pictures) != len(labels):
        raise ValueError(f"there are {len(pictures):,} images but {len(labels):,} labels")
    return pictures, labels
