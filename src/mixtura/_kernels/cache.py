"""Compiled kernels on disk: those that came with the wheel, and those of earlier runs."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

_FOLDER = Path(__file__).parent
# Numba watches only a kernel's own file, and would miss a change to what it calls.
_DIGEST = hashlib.sha256(b"".join(p.read_bytes() for p in sorted(_FOLDER.rglob("*.py")))).digest()
_USUAL_LOCATORS = caching.CompileResultCacheImpl._locator_classes


class _ReadOnlyLocator(_USUAL_LOCATORS[1]):  # type: ignore[misc,valid-type]
    """The last resort. Where nothing can be written, the wheel's kernels can still be read."""

    def ensure_cache_path(self) -> None:
        pass


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (*_USUAL_LOCATORS, _ReadOnlyLocator)


class KernelCache(caching.FunctionCache):
    """An entry serves only the processor, Python and Numba that it was compiled for."""

    _impl_class = _Implementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file, self._shipped = (
            caching.IndexDataCacheFile(folder, self._impl.filename_base, _DIGEST)
            for folder in (self.cache_path, _FOLDER / "compiled")
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, which is a third of a short run.
        rtsys.initialize(target_context)
        key = self._index_key(sig, target_context.codegen())
        for files in (self._shipped, self._cache_file):
            # A power cut or a full disk leaves files that fail to unpickle in every possible way.
            with suppress(Exception):
                if (entry := files.load(key)) is not None:
                    found = self._impl.rebuild(target_context, entry)
                    # Two processes that save at once can give two signatures one file.
                    if found.signature.args == sig:
                        return found
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            try:
                super().save_overload(sig, data)
            except (EOFError, ValueError, pickle.UnpicklingError):  # The index is damaged.
                self.flush()
                super().save_overload(sig, data)
