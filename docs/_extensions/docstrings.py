"""What the reference makes of the docstrings: which members are public, and lists of names."""

import functools
import re
from pathlib import Path

import mixtura

# scikit-learn's users look for these, whether or not a page names them.
_USUAL = {"decision_function", "fit_predict", "fit_transform", "predict_log_proba", "transform"}
# Internal members whose names the pages use for other things.
_NAMESAKES = {"kind", "of"}


@functools.cache
def _named():
    """The words that the user's pages or the public docstrings write as code."""
    pages = [page for page in Path(__file__).parents[1].glob("*.md") if page.stem != "architecture"]
    texts = [page.read_text(encoding="utf-8") for page in pages]
    texts += [getattr(mixtura, name).__doc__ for name in mixtura.__all__]
    code = re.findall(r"(?s:```.*?```)|``.*?``|`.*?`|>>>.*", "\n".join(texts))
    return _USUAL.union(re.findall(r"\w+", " ".join(code)))


def _skip_internal(app, what, name, value, skip, options):
    """A member is public if one of those names it. The others serve the package's own modules."""
    return True if name not in _named() or name in _NAMESAKES else None


def _join_names(app, what, name, value, options, lines):
    """Put a list of parameters that runs over several lines onto one, as Napoleon needs it."""
    lines[:] = re.sub(r"(?m)^((?:\w+, )+\w+,)\n(?=\w)", r"\1 ", "\n".join(lines)).split("\n")


def setup(app):
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-skip-member", _skip_internal)
    app.connect("autodoc-process-docstring", _join_names, priority=400)  # Napoleon's is 500.
    return {"parallel_read_safe": True}
