"""What a fit leaves on a flat mixture: its attributes, and the file that holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura._files import PathLike
from mixtura.core.em.fit import Fit
from mixtura.core.families.base import Family
from mixtura.core.finite_mixture import FiniteMixture, from_arrays
from mixtura.core.schema import Schema
from mixtura.formats.archive import Archive, prefixed
from mixtura.io.tables.frames import off_device
from mixtura.models.base import Contents, Estimator
from mixtura.models.flat.scores import Selection, checked_selection
from mixtura.models.intake.devices import device_here
from mixtura.models.stream import CoresetStream


class StoredMixture(Estimator):
    """Each array of the fitted family is an attribute, and `density_` follows any edit of those."""

    weights_: np.ndarray
    # What `partial_fit` has seen, and the scores among which `select_mixture` chose this model.
    _stream: CoresetStream | None = None
    _selection: dict[str, list[Any]] | None = None
    _criterion = "bic"
    # If the fit left rows out, the log-density below which the criteria do so too.
    _stray_level: float | None = None
    # The density that the attributes gave when they were last looked at.
    _mixture: FiniteMixture[Any] | None = None

    @property
    def density_(self) -> FiniteMixture[Any]:
        """What EM left, with any edits of the attributes. Predictions are its own."""
        check_is_fitted(self)
        known = self._mixture
        if known is None or not all(
            np.array_equal(self._shown(name), array) for name, array in known.arrays().items()
        ):
            shown = self._shown_arrays()
            known = from_arrays(self._family_for(shown, None), shown, self._n_features())
            self._mixture = known
        return known

    @property
    def selection(self) -> Selection | None:
        """The criterion and the table by which `select_mixture` chose this model, if it did."""
        return None if self._selection is None else (self._criterion, self._selection)

    def adopt(self, fit: Fit, weight: float, selection: Selection | None = None) -> None:
        """Become the model that EM found on rows of this total weight."""
        self._weight = weight
        self._stream = self._stray_level = None
        self._criterion, self._selection = selection or ("bic", None)
        self.converged_ = fit.converged
        self.n_iter_ = fit.n_iter
        self.n_recovered_ = fit.recovered
        self.lower_bound_ = fit.lower_bound
        self.lower_bounds_ = fit.lower_bounds
        self._show(fit.mixture)

    def save(self, path: PathLike, *, keep_rows: bool = False) -> None:
        """Write a file that `mixtura.load` opens, and from which `partial_fit` can go on.

        The file holds no rows of data. With `keep_rows` it holds those by which `partial_fit`
        summarises its chunks, and so goes on exactly as this model would.
        """
        (self._archive_with_rows() if keep_rows else self.to_archive()).write(path)

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "device" in vars(self) and self.__sklearn_is_fitted__():
            self.device: Any = device_here(self.device)

    def _attributes(self) -> dict[str, Any]:
        """With nothing of PyTorch's, so that a pickle opens anywhere."""
        attributes = {name: off_device(value) for name, value in super()._attributes().items()}
        if attributes.get("device") is not None:
            attributes["device"] = str(attributes["device"])
        return attributes

    def _family_for(self, arrays: Mapping[str, Any], meta: Mapping[str, Any] | None) -> Family:
        """The family that scores with the attributes' `arrays`, or with a file's and its `meta`."""
        raise NotImplementedError

    @property
    def _renamed(self) -> dict[str, str]:
        """The attributes that are not called after the density's arrays, by those arrays' names."""
        return {}

    def _attribute(self, name: str) -> str:
        return self._renamed.get(name, name + "_")

    def _shown(self, name: str) -> Any:
        """The attribute that holds the density's array of this name, or None."""
        return vars(self).get(self._attribute(name))

    def _shown_arrays(self) -> dict[str, Any]:
        """The attributes, by the names that a density has for them."""
        shown = {name[:-1]: value for name, value in vars(self).items() if name.endswith("_")}
        return shown | {name: self._shown(name) for name in self._renamed}

    def _show(self, density: FiniteMixture[Any]) -> None:
        """Set the attributes that hold the density's parameters."""
        earlier = self._mixture.arrays() if self._mixture else ()
        for name in ("background_weight", "background_bounds", "resolution", *earlier):
            self.__dict__.pop(self._attribute(name), None)
        arrays = density.arrays()
        self.__dict__.update({self._attribute(name): np.array(arrays[name])[()] for name in arrays})
        self._mixture = density

    def _fitted(self) -> Contents:
        meta = {
            **self.schema.state(),
            "converged": self.converged_,
            "n_recovered": self.n_recovered_,
            "weight": self._weight,
        }
        if self._stray_level is not None:
            meta["stray_level"] = self._stray_level
        if self._selection is not None:
            meta["selection"] = {"criterion": self._criterion, "scores": self._selection}
        bounds = np.array(self.lower_bounds_, np.float64)
        return meta, self.density_.arrays() | {"lower_bounds": bounds}

    def _archive_with_rows(self) -> Archive:
        check_is_fitted(self)
        meta, arrays = self._fitted()
        if self._stream is not None:
            stream = self._stream.to_archive()
            meta["stream"] = stream.meta
            arrays |= prefixed(stream.arrays, "stream/")
        return self._archive_of(meta, arrays)

    def _pickled_archive(self) -> Archive:
        return self._archive_with_rows()

    def _restore(self, archive: Archive) -> None:
        meta, arrays = archive.meta, archive.arrays
        schema = Schema.from_state(meta, self._width_in(archive))
        mixture = from_arrays(self._family_for(arrays, meta), arrays, len(schema.features))
        weight = float(meta["weight"])
        if not 0 < weight < np.inf:
            raise ValueError("its total weight is not a positive number")
        bounds = [float(bound) for bound in arrays["lower_bounds"]]
        fit = Fit(mixture, bounds, bool(meta["converged"]), int(meta["n_recovered"]))
        self.set_schema(schema)
        self.adopt(
            fit, weight, checked_selection(**meta["selection"]) if "selection" in meta else None
        )
        if "stray_level" in meta:
            self._stray_level = float(meta["stray_level"])
        if "stream" in meta:
            self._stream = CoresetStream.from_archive(archive.part(meta["stream"], "stream/"))

    def _width_in(self, archive: Archive) -> int:
        """The number of features of the model in a file."""
        return sum(role == "feature" for _, _, role, *_ in archive.meta["schema"]["columns"])
