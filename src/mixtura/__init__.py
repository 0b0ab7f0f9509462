"""Gaussian mixtures, fast at any scale, and image restoration with them.

The names in ``__init__.pyi`` are the whole public interface. Each is imported when first used.
"""

import lazy_loader as _lazy_loader

from mixtura._extras import installed as _installed
from mixtura.formats.pickles import register_former_modules as _register_former_modules

_register_former_modules()
__getattr__, _, _names = _lazy_loader.attach_stub(__name__, __file__)
# Without PyTorch, listing the attention models would break `import *` and `help`.
__all__ = [
    name
    for name in _names
    if name[0] != "_" and (not name.startswith("Attention") or _installed("torch"))
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
