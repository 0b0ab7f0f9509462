"""The base of every estimator: its parameters in a model file, and pickling through that file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mixtura._checks import saved_seed
from mixtura.core.schema import Schema, require_numbers
from mixtura.formats import pickles
from mixtura.formats.archive import Archive, prefixed, under
from mixtura.formats.kinds import KINDS, Saveable, reference_to, up_to_date

#: The small values and the arrays of a model file.
Contents = tuple[dict[str, Any], dict[str, np.ndarray]]

_PARAMETERS = "parameters/"
_PICKLE_KEYS = {"archive", "attributes"}


class Estimator(Saveable, BaseEstimator):
    """A subclass says what its fit found in `_fitted`, and reads that back in `_restore`.

    The parameters are saved here, so a user's subclass may add its own.
    """

    #: Parameters that belong to one process or machine, and so are not saved.
    _LOCAL: ClassVar[tuple[str, ...]] = ("client", "checkpoint", "device", "cache_dir")
    _schema: Schema | None = None

    def check_parameters(self) -> None:
        """Raise a ValueError that names a parameter with a value that it cannot take."""

    @property
    def schema(self) -> Schema:
        """The columns of a fitted model. They follow `feature_names_in_`, which users may set."""
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else tuple(names)
        if self._schema is not None and self._schema.names == names:
            return self._schema
        return Schema.of(names, self._n_features())

    @property
    def wanted_categories(self) -> tuple[str, ...] | None:
        """Whether it takes columns of words. See `Roles.categories`."""
        return None

    def set_schema(self, schema: Schema) -> None:
        """Record the columns that it is fitted on, also under scikit-learn's names."""
        if self.wanted_categories is None:
            require_numbers(
                replace(column, levels=None) for column in schema.at(schema.worded).columns
            )
        self._schema = schema
        self.n_features_in_ = len(schema.features)
        self.__dict__.pop("feature_names_in_", None)
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def to_archive(self) -> Archive:
        check_is_fitted(self)
        return self._archive_of(*self._fitted())

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        model = cls(**cls._parameters_in(archive))
        model.check_parameters()
        model._restore(archive)
        return model

    def __sklearn_clone__(self) -> Self:
        # A Dask client can be shared, but not copied.
        if vars(self).get("client") is None:
            return super().__sklearn_clone__()
        alone = object.__new__(type(self))
        alone.__dict__.update(vars(self), client=None)
        twin = alone.__sklearn_clone__()
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The model's file, which later releases migrate, and whatever that file does not give."""
        attributes = self._attributes()
        # One that is unfitted, or was assembled by hand, has no file and is all plain attributes.
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            archive = self._pickled_archive().as_read()
            restored = vars(self.from_archive(archive))
            parameters = self.get_params(deep=False)
            others = {
                name: value
                for name, value in attributes.items()
                if name in parameters or name not in restored or _differs(value, restored[name])
            }
            return {"archive": vars(archive), "attributes": others}
        return {"archive": None, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.keys() != _PICKLE_KEYS:
            state = {"archive": None, "attributes": pickles.estimator_attributes(state)}
        if state["archive"] is not None:
            archive = up_to_date(Archive(**state["archive"]), f"a pickled {type(self).__name__}")
            self.__dict__.update(vars(self.from_archive(archive)))
        else:
            self.__dict__.update(self._default_parameters())
        self.__dict__.update(state["attributes"])

    def _fitted(self) -> Contents:
        """What the fit found, for a model file."""
        raise NotImplementedError

    def _restore(self, archive: Archive) -> None:
        """The inverse of `_fitted`, with every shape checked."""
        raise NotImplementedError

    def _n_features(self) -> int:
        return self.n_features_in_

    def _attributes(self) -> dict[str, Any]:
        """Those that a pickle is to give back."""
        return vars(self) | ({"client": None} if "client" in vars(self) else {})

    def _pickled_archive(self) -> Archive:
        return self.to_archive()

    def _saved_parameters(self) -> dict[str, Any]:
        """The parameters as arrays, or as values that JSON can hold."""
        parameters = self.get_params(deep=False)
        if "random_state" in parameters:
            parameters["random_state"] = saved_seed(parameters["random_state"])
        return {name: value for name, value in parameters.items() if name not in self._LOCAL}

    def _archive_of(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Archive:
        """A file of the parameters, and of these fitted values."""
        parameters = self._saved_parameters()
        large = {
            name: parameters.pop(name)
            for name, value in list(parameters.items())
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        }
        header: dict[str, Any] = {"parameters": parameters}
        if type(self).__module__ != KINDS.get(type(self).__name__):
            header["subclass"] = reference_to(type(self))
        return self._archive(header | dict(meta), dict(arrays) | prefixed(large, _PARAMETERS))

    @classmethod
    def _parameters_in(cls, archive: Archive) -> dict[str, Any]:
        """The inverse of `_saved_parameters`."""
        large = under(archive.arrays, _PARAMETERS)
        parameters = archive.meta["parameters"] | {name: a.copy() for name, a in large.items()}
        defaults = cls._default_parameters()
        if "subclass" in archive.meta:  # It may be opened as the kind that it extends.
            parameters = {n: v for n, v in parameters.items() if n in signature(cls).parameters}
        # JSON has lists for tuples.
        tuples = {name for name, default in defaults.items() if isinstance(default, tuple)}
        return {
            name: tuple(value) if name in tuples and isinstance(value, list) else value
            for name, value in parameters.items()
        }

    @classmethod
    def _default_parameters(cls) -> dict[str, Any]:
        known = signature(cls).parameters.values()
        return {each.name: each.default for each in known if each.default is not each.empty}


@contextmanager
def unchanged_on_failure(model: BaseEstimator) -> Iterator[None]:
    """Give `model` its attributes back if the block fails. It may rebind them, not edit them."""
    before = dict(vars(model))
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


def _differs(value: object, restored: object) -> bool:
    """Whether a plain attribute was edited, or has a type that a file does not keep."""
    if isinstance(value, np.ndarray):
        same_type = isinstance(restored, np.ndarray) and value.dtype == restored.dtype
        return not (same_type and np.array_equal(value, restored))  # type: ignore[arg-type]
    plain = value is None or isinstance(value, str | int | float | np.generic)
    return plain and not (type(value) is type(restored) and value == restored)
