"""``mixtura plot``."""

from pathlib import Path

from mixtura._extras import require
from mixtura.cli._console import UsageError, compile_notice, note, progress_bar
from mixtura.cli._output import check_output, check_picture_output
from mixtura.cli._tables import OptionalOutput, Reading, TablePath, split_names

_FORMATS = ("png", "svg", "pdf")
_MOST_AXES = 8
_MOST_COMPONENTS = 500


def plot(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    axes: list[str] | None = None,
    overwrite: bool = False,
    reading: Reading | None = None,
) -> None:
    """Draw a model's profile, its components over the data, and any candidates' scores.

    Parameters
    ----------
    model
        A model from fit.
    tables
        Rows to draw beneath the components: up to 20,000 are chosen at random.
    output
        A .png, .svg or .pdf file. The default is the model's name with .png.
    axes
        The model's columns to draw, by name or by position from 1; by default the most telling two.
    overwrite
        Replace the picture if it exists.
    """
    output = output or model.with_suffix(".png")
    kind = check_picture(output, overwrite)
    from matplotlib.figure import Figure

    from mixtura._files import atomic_write
    from mixtura.cli._models import TableModel
    from mixtura.models.plotting.panels import Drawing
    from mixtura.models.plotting.plot import uniform_sample

    opened = TableModel(model)
    opened.errors = []  # The rows are drawn as they were measured.
    shown = _positions(split_names(axes or []), opened.labels)
    table = opened.open(tables, reading or Reading()) if tables else None
    check_output(output, [model, *(table.paths if table else [])])
    with compile_notice(), progress_bar() as progress:
        rows = None if table is None else uniform_sample(table.chunks(), progress)
        mixture = opened.folded(_MOST_COMPONENTS)
        figure = Drawing(mixture, opened.schema, shown, rows, opened.selection).on(Figure)
    with atomic_write(output) as file:
        figure.savefig(file, format=kind, dpi=120)
    note(f"wrote {output}")


def check_picture(path: Path, overwrite: bool = False) -> str:
    """The format of the plot that can be written there."""
    require("matplotlib", extra="plot", purpose="mixtura plot")
    if (kind := path.suffix.lower().lstrip(".")) not in _FORMATS:
        raise ValueError(f"cannot write {path}: a plot is a .png, .svg or .pdf file")
    check_picture_output(path, overwrite)
    return kind


def _positions(names: list[str], labels: list[str]) -> list[int]:
    known = {str(j + 1): j for j in range(len(labels))} | {name: j for j, name in enumerate(labels)}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"the model has no column {unknown[0]!r}: it has {', '.join(labels)}")
    positions = list(dict.fromkeys(known[name] for name in names))
    if len(positions) > _MOST_AXES:
        raise UsageError(f"--axes takes at most {_MOST_AXES} columns")
    return positions
