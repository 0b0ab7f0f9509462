"""What the flat and the deep estimator do alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import BaseEstimator, DensityMixin

if TYPE_CHECKING:
    from distributed import Client


class MixtureEstimator(DensityMixin, BaseEstimator):
    """A density estimator whose `client` can be shared, but neither copied nor pickled."""

    client: "Client | None"

    def __sklearn_clone__(self) -> Self:
        twin = super(MixtureEstimator, copy(self)).__sklearn_clone__()
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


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
