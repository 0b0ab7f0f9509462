"""The kinds of model file, and opening one. A file never causes an import of what it names."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from mixtura._files import PathLike
from mixtura.formats.archive import Archive
from mixtura.formats.migrations import migrated

T = TypeVar("T")

#: Each kind's module. Its class has the kind's name, a `FORMAT_VERSION` and `from_archive`.
KINDS = {
    "AttentionCaptioner": "mixtura.attention.captioner",
    "AttentionClassifier": "mixtura.attention.classifier",
    "BayesianGaussianMixture": "mixtura.models.bayesian",
    "Coreset": "mixtura.core.coreset.value",
    "CoresetStream": "mixtura.models.stream",
    "DeepGaussianMixture": "mixtura.models.deep.estimator",
    "FamilyMixture": "mixtura.models.family",
    "GaussianMixture": "mixtura.models.gaussian.estimator",
    "KarklinLewickiPrior": "mixtura.training.karklin_lewicki",
    "LatentClassMixture": "mixtura.models.latent.estimator",
    "Mixture": "mixtura.core.mixture",
    "MixtureClassifier": "mixtura.models.classifier",
    "MixtureImputer": "mixtura.models.imputer",
    "MixtureOutlierDetector": "mixtura.models.outliers",
    "PatchPrior": "mixtura.imaging.priors.patch_prior",
    "StudentMixture": "mixtura.models.student",
}


class UndefinedClassError(ValueError):
    """A sound file needs a class of the user's that the program has not defined."""


class Saveable:
    """One of the `KINDS`, or a user's subclass of one."""

    #: The version that it writes, and the newest that it reads.
    FORMAT_VERSION: ClassVar[int] = 3

    def save(self, path: PathLike) -> None:
        """Write a file that `mixtura.load` opens."""
        self.to_archive().write(path)

    def to_archive(self) -> Archive:
        """What its file holds."""
        raise NotImplementedError

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        """The inverse of `to_archive`, for today's format. It checks every shape."""
        raise NotImplementedError

    def summary(self) -> dict[str, object]:
        """What ``mixtura info`` prints."""
        raise NotImplementedError

    @classmethod
    def kind(cls) -> str:
        """The name of the one of the `KINDS` that this is, or extends."""
        return next(c.__name__ for c in cls.__mro__ if KINDS.get(c.__name__) == c.__module__)

    def _archive(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Archive:
        return Archive(self.kind(), self.FORMAT_VERSION, meta, arrays)


def load(path: PathLike) -> Any:
    """Open a model or prior that its ``save`` method wrote. No code in the file is run.

    A user's own family, or subclass of an estimator, is looked for among the classes that the
    program has already defined.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.
    """
    name = os.fspath(path)
    archive = read(path)
    cls = _class_of(archive.kind)
    with reporting_damage(name):
        if "subclass" in archive.meta:
            try:
                cls = defined_subclass(cls, archive.meta["subclass"])
            except UndefinedClassError as error:
                warnings.warn(f"{name} is opened as a {archive.kind}: {error}", stacklevel=2)
        return cls.from_archive(archive)


def read(path: PathLike) -> Archive:
    """A file's contents, in today's format."""
    return up_to_date(Archive.read(path), os.fspath(path))


def up_to_date(archive: Archive, name: str) -> Archive:
    """The contents of the file `name` in today's format, unless theirs is a newer one."""
    if archive.kind not in KINDS:
        raise ValueError(f"{name} holds an unknown kind, {archive.kind!r}: upgrade Mixtura")
    newest = _class_of(archive.kind).FORMAT_VERSION
    if not 1 <= archive.version <= newest:
        raise ValueError(
            f"{name} has format version {archive.version}, and this release reads up to "
            f"{newest}: upgrade Mixtura to {archive.written_by}, which wrote it"
        )
    with reporting_damage(name):
        return migrated(archive)


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Report whatever a wrong value in the file `name` causes as a ValueError that names it."""
    try:
        yield
    except UndefinedClassError as error:
        raise ValueError(f"{name} cannot be opened: {error}") from error
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it lacks {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: {error}") from error


def reference_to(cls: type) -> dict[str, str]:
    """How a file names a user's class."""
    return {"name": cls.__qualname__, "module": cls.__module__}


def defined_subclass(base: type[T], reference: Mapping[str, str]) -> type[T]:
    """The subclass of `base` that a file names, among those that the program has defined.

    The module only decides between namesakes, since a script's classes move when it is imported.
    Within one module the latest wins, as after running a notebook's cell again.
    """
    name, module = reference["name"], reference["module"]
    namesakes = [each for each in _subclasses(base) if each.__qualname__ == name]
    found = [each for each in namesakes if each.__module__ == module] or namesakes
    modules = sorted({each.__module__ for each in found})
    if len(modules) > 1:
        raise UndefinedClassError(
            f"its class {name!r} of {module!r} may be that of any of {modules}"
        )
    if not found:
        raise UndefinedClassError(f"define or import its class {name!r}, of {module!r}, first")
    return found[-1]


def _subclasses(base: type[T]) -> Iterator[type[T]]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _class_of(kind: str) -> Any:
    return getattr(import_module(KINDS[kind]), kind)
