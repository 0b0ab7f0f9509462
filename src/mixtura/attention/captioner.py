"""Captioning images, with one hard glimpse for each word."""

import hashlib
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch

from mixtura._checks import Seed
from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.attention.backbone import Backbone
from mixtura.attention.base import RANGES, AttentionEstimator, in_batches
from mixtura.attention.beam import beam_search
from mixtura.attention.caption_network import CaptionNetwork
from mixtura.attention.captions import (
    END,
    MAX_WORDS,
    UNKNOWN,
    Captions,
    build_vocabulary,
    captioned,
    corpus_bleu,
)
from mixtura.attention.estimators import Rollouts
from mixtura.attention.features import CELLS, Features, Projection, encode
from mixtura.attention.pictures import Images, Item, as_rgb, image_items
from mixtura.attention.sampling import even_noise, random_noise
from mixtura.attention.trainer import Task
from mixtura.formats.archive import Archive, prefixed, under
from mixtura.models.base import unchanged_on_failure
from mixtura.training.optimise import open_device

_ROLLOUTS_PER_BATCH = 512


class AttentionCaptioner(AttentionEstimator):
    """Captions images. Each word attends to one position of one layer of a frozen network.

    Images are an array of the shape (n, height, width[, 3]), a list of arrays or files, or a
    folder. Pixels other than uint8 and uint16 must lie from 0 to 1.

    Parameters
    ----------
    backbone : str or path
        A convolutional network that ``transformers`` loads, by its name on a model hub or from a
        folder: "microsoft/resnet-50", say. A saved model names it and does not contain it.
    image_size : int, default=224
        The side to which images are resized for the backbone.
    cache_dir : path, optional
        A folder that keeps the backbone's features from one run to the next.
    beam_size : int, default=5
    hidden_size : int, default=256
        The width of the recurrent layer. The other widths follow it.
    max_epochs : int, optional
        By default 8, or as many as make 1,500 steps.
    n_iter_no_change : int or None, default=3
    **others
        As for :class:`AttentionClassifier`. A batch counts captions, and the samples and
        roll-outs are drawn for each word.

    Attributes
    ----------
    vocabulary_ : ndarray of str
        "<end>", "<unknown>", and then the words, the commonest first.
    history_ : list of dict
        As for :class:`AttentionClassifier`. The validation error is in nats a word.

    Examples
    --------
    >>> import mixtura as mx
    >>> model = mx.AttentionCaptioner("microsoft/resnet-50", cache_dir="features")
    >>> model.fit("photos", "captions.csv").predict("new.jpg")  # doctest: +SKIP
    ['a dog runs through the grass']
    """

    _DEFAULT_EPOCHS = 8
    _RANGES: ClassVar = RANGES | {
        "image_size": (32, 1024),
        "beam_size": (1, 64),
    }
    _opened: tuple[object, Backbone] | None = None

    def __init__(
        self,
        backbone: PathLike,
        *,
        image_size: int = 224,
        cache_dir: PathLike | None = None,
        beam_size: int = 5,
        hidden_size: int = 256,
        method: str = "wake-sleep",
        inference_network: bool = True,
        control_variates: bool = True,
        exploration: bool = False,
        n_samples: int = 5,
        n_rollouts: int = 8,
        learning_rate: float = 0.003,
        batch_size: int = 64,
        max_epochs: int | None = None,
        max_time: float | None = None,
        validation_fraction: float = 0.05,
        check_every: int | None = None,
        n_iter_no_change: int | None = 3,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.backbone = backbone
        self.image_size = image_size
        self.cache_dir = cache_dir
        self.beam_size = beam_size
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

    def fit(
        self,
        X: Images,
        y: Captions,
        *,
        validation_data: tuple[Images, Captions] | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Train on images and their captions.

        Parameters
        ----------
        X : images
        y : sequence or path
            A caption, or a list of captions, for each image. Or a text file whose lines are an
            image file's name, a tab or comma, and a caption.
        validation_data : (images, captions), optional
        progress : callable, optional
            Called as ``progress(stage, done, total)``.
        """
        with unchanged_on_failure(self):
            self._fit(X, y, validation_data, progress or silent)
        return self

    def _fit(
        self,
        X: Images,
        y: Captions,
        validation_data: tuple[Images, Captions] | None,
        progress: Progress,
    ) -> None:
        seed, checkpoint = self._begin()
        items, texts = captioned(X, y)
        if validation_data is None:
            train, held = self._split(np.zeros(len(items)), seed)
        else:
            more_items, more_texts = captioned(*validation_data)
            train, held = np.arange(len(items)), len(items) + np.arange(len(more_items))
            items, texts = [*items, *more_items], texts + more_texts
        vocabulary = build_vocabulary(words for row in train for words in texts[row])
        self.vocabulary_ = np.array(vocabulary)
        index = {word: token for token, word in enumerate(vocabulary)}

        def examples(rows: np.ndarray) -> tuple[np.ndarray, list[torch.Tensor]]:
            """The image and the tokens of each caption."""
            captions = [words[:MAX_WORDS] for row in rows for words in texts[row]]
            tokens = [[*(index.get(word, UNKNOWN) for word in words), END] for words in captions]
            return rows.repeat([len(texts[row]) for row in rows]), list(map(torch.tensor, tokens))

        self._projection: Projection | None = None
        self._fingerprint: str | None = None
        if checkpoint.model is not None:
            with checkpoint.reading():
                self._restore_projection(checkpoint.model)
        known = self._encode([items[row] for row in train], progress)
        unseen = self._encode([items[row] for row in held], progress) if len(held) else None
        images, tokens = examples(train)
        images = np.searchsorted(train, images)
        device = open_device(self.device)

        def rollouts(batch: np.ndarray, rng: np.random.Generator, temperature: float) -> Rollouts:
            local, whole = known.tensors(images[batch], device)
            keys, values = self._network.look(local)
            reading = self._network.read(keys, whole, [tokens[i] for i in batch], rng, temperature)
            noise = random_noise(rng, (len(reading.words), self.n_samples), device)
            return self._network.rollouts(reading, values, noise, rng)

        def validation_error() -> float:
            assert unseen is not None
            rows, captions = examples(held)
            return self._surprise(unseen, np.searchsorted(held, rows), captions, device)

        digest = hashlib.sha256(repr(texts).encode() + as_rgb(items[0]).tobytes()).hexdigest()
        task = Task(len(tokens), rollouts, validation_error if unseen else None)
        self._train(task, seed, checkpoint, digest, progress)

    def predict(self, X: Images) -> list[str]:
        """A caption for each image, in lower case and without punctuation."""
        return self.predict_with_glimpses(X)[0]

    def score(self, X: Images, y: Captions) -> float:
        """Corpus BLEU-4, from 0 to 100, against captions given as to `fit`."""
        items, references = captioned(X, y)
        return corpus_bleu(self.predict(items), references)

    def glimpses(self, X: Images) -> list[np.ndarray]:
        """The most probable glimpse behind each word of each predicted caption.

        Returns
        -------
        list of ndarray of shape (n_words, 4)
            The row and column of each glimpse's centre, then its height and width, in the image's
            pixels. The backbone's features there also depend on the pixels around.
        """
        return self.predict_with_glimpses(X, locate=True)[1]

    def predict_with_glimpses(
        self, X: Images, locate: bool = False
    ) -> tuple[list[str], list[np.ndarray]]:
        """The captions, and their glimpses if they are wanted."""
        device = self._ready()
        features = self._encode(image_items(X), silent)
        network, noise = self._network, even_noise(self.n_rollouts, 1, device)[:, 0]
        captions: list[str] = []
        windows: list[np.ndarray] = []

        def describe(rows: slice) -> None:
            local, whole = features.tensors(rows, device)
            keys, values = looked = network.look(local)
            gist = network.gist(whole)
            found = beam_search(
                lambda states, words: network.advance(looked, gist, states, words, noise),
                network.begin(gist).tanh(),
                self.beam_size,
                MAX_WORDS,
            )
            captions.extend(" ".join(self.vocabulary_[tokens]) for tokens in found)
            if locate:
                reading = network.read(keys, whole, [torch.tensor([*t, END]) for t in found])
                every = torch.arange(len(CELLS), device=device).expand(len(reading.words), -1)
                joint = reading.log_prior + network.log_likelihood(reading, values, every)
                cells = joint.argmax(1).split([len(tokens) + 1 for tokens in found])
                for own, shape in zip(cells, features.shapes[rows], strict=True):
                    windows.append(CELLS[own[:-1].tolist()] * np.tile(shape, 2))

        size = max(1, _ROLLOUTS_PER_BATCH // (self.n_rollouts * self.beam_size))
        in_batches(len(features.whole), size, describe)
        return captions, windows

    def _surprise(
        self,
        features: Features,
        images: np.ndarray,
        tokens: list[torch.Tensor],
        device: torch.device,
    ) -> float:
        """-log p(word), averaged over the words of some captions."""
        noise = even_noise(self.n_rollouts, 1, device).T

        def bounds(rows: slice) -> torch.Tensor:
            local, whole = features.tensors(images[rows], device)
            keys, values = self._network.look(local)
            reading = self._network.read(keys, whole, tokens[rows])
            return self._network.rollouts(reading, values, noise, None).bound()

        size = max(1, _ROLLOUTS_PER_BATCH // self.n_rollouts)
        return -float(torch.cat(in_batches(len(tokens), size, bounds)).mean())

    def _encode(self, items: Sequence[Item], progress: Progress) -> Features:
        """The first call of a fit also fixes the backbone's identity and the projection."""
        backbone = self._opened_backbone()
        if self._fingerprint not in (None, backbone.fingerprint):
            raise ValueError(f"{self.backbone} is not the backbone that this model was trained on")
        self._fingerprint = backbone.fingerprint
        features, self._projection = encode(items, backbone, self._projection, progress)
        return features

    def _opened_backbone(self) -> Backbone:
        """Loading takes seconds, so the backbone stays open until a setting changes."""
        settings = (self.backbone, self.image_size, open_device(self.device), self.cache_dir)
        if self._opened is None or self._opened[0] != settings:
            self._opened = settings, Backbone(*settings)
        return self._opened[1]

    def _attributes(self) -> dict[str, object]:
        return super()._attributes() | {"_opened": None}

    def _build(self) -> CaptionNetwork:
        return CaptionNetwork(len(self.vocabulary_), self.hidden_size, self.inference_network)

    def _learnt(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        assert self._projection is not None
        arrays = prefixed(self._projection.arrays, "projection/")
        return {"fingerprint": self._fingerprint}, {"vocabulary": self.vocabulary_, **arrays}

    def _restore_learnt(self, archive: Archive) -> None:
        self._restore_projection(archive)
        self.vocabulary_ = words = archive.arrays["vocabulary"].copy()
        named = isinstance(self.backbone, str)
        if words.ndim != 1 or words.dtype.kind != "U" or len(words) < 3 or not named:
            raise ValueError("its vocabulary or its backbone's name is malformed")

    def _restore_projection(self, archive: Archive) -> None:
        self._projection = Projection(under(archive.arrays, "projection/"))
        self._fingerprint = str(archive.meta["fingerprint"])

    def summary(self) -> dict[str, object]:
        return {
            "backbone": str(self.backbone),
            "words": len(self.vocabulary_) - 2,
            **super().summary(),
        }
