"""The directive ``commands``, which shows each command's own ``--help``."""

import io

from docutils import nodes
from rich.console import Console
from sphinx.util.docutils import SphinxDirective

from mixtura.cli import COMMANDS, parser


def _sections(app, path):
    console = Console(file=io.StringIO(), width=88, color_system=None)
    app.help_print(path, console=console)
    text, title = console.file.getvalue().strip(), " ".join(["mixtura", *path])
    section = nodes.section(ids=[nodes.make_id(title)])
    section += [nodes.title(text=title), nodes.literal_block(text, text, language="text")]
    yield section
    for name in app[path[0]] if len(path) == 1 else ():
        if not name.startswith("-"):
            yield from _sections(app, [*path, name])


class Commands(SphinxDirective):
    def run(self):
        self.env.note_reread()  # Sphinx does not know which source files the help comes from.
        app = parser(COMMANDS)
        return [section for name in COMMANDS for section in _sections(app, [name])]


def setup(app):
    app.add_directive("commands", Commands)
    return {"parallel_read_safe": True}
