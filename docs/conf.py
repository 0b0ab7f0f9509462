"""Sphinx's settings for the manual, which ``make docs`` builds."""

import sys
from pathlib import Path

from mixtura import __version__

sys.path.insert(0, str(Path(__file__).with_name("_extensions")))

project = "Mixtura"
author = project_copyright = "the Mixtura developers"
release = __version__

extensions = [
    "commands",
    "docstrings",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
templates_path = ["_templates"]

# Headings get GitHub's anchors, so that a page's links work there too.
myst_heading_anchors = 4
smartquotes = False  # It would turn the two hyphens of an option into a dash.

default_role = "code"
autodoc_typehints = "none"  # The docstrings give the types, with their shapes.
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
# Types are prose, such as "array of shape (n, d)", whose words must not become links.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = "Mixtura"
html_show_sourcelink = html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
