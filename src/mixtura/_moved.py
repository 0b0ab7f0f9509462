"""Modules that have moved, under the names that an earlier release's pickles give them."""

import sys
from importlib import import_module
from types import ModuleType


class _Forward(ModuleType):
    homes: list[str]

    def __getattr__(self, name: str) -> object:
        # Tools probe every loaded module for attributes, and only a class is worth the import.
        if not name[0].isupper():
            raise AttributeError(name)
        for home in map(import_module, self.homes):
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(name)


def forward(package: str, **homes: str) -> None:
    """Let each former module of `package` give the classes of its homes within that package.

    A module that was split has several, with spaces between them.
    """
    for former, home in homes.items():
        module = sys.modules[f"{package}.{former}"] = _Forward(f"{package}.{former}")
        module.homes = [f"{package}.{name}" for name in home.split()]
