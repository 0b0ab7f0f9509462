"""Optional dependencies."""

from importlib.util import find_spec


def installed(module: str) -> bool:
    """Whether a top-level module can be imported."""
    return find_spec(module) is not None


def require(module: str, *, extra: str, purpose: str) -> None:
    """Raise an ImportError that says what to install, unless `module` is there."""
    if not installed(module):
        raise ImportError(f"{purpose} needs {module}: pip install 'mixtura[{extra}]'")
