"""``mixtura sample``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mixtura.cli._console import UsageError, progress_bar
from mixtura.cli._flags import Count, Seed
from mixtura.cli._tables import OptionalOutput, check_table_output


def sample(
    model: Path,
    /,
    *,
    rows: Annotated[Count, Parameter(alias="-n")],
    output: OptionalOutput = None,
    labels: bool = False,
    seed: Seed | None = None,
) -> None:
    """Draw new rows from a model.

    Parameters
    ----------
    model
        A model from fit.
    rows
        How many to draw.
    output
        A .csv, .tsv, .csv.gz, .parquet or .npy file. The default is CSV on standard output.
    labels
        Add the component that each row came from.
    seed
        The random seed. By default each run differs.
    """
    from mixtura._checks import generator
    from mixtura.cli._models import TableModel
    from mixtura.core.schema import distinct_names
    from mixtura.io.tables.reader import chunk_rows
    from mixtura.io.tables.writer import Cells, format_of, write_table

    check_table_output(output, [model])
    opened, rng = TableModel(model), generator(seed)
    if opened.schema.worded and format_of(output) == "numpy":
        raise UsageError("columns of words need a .csv, .tsv or .parquet output")
    step = chunk_rows(opened.n_features)

    def draws() -> Iterator[list[Cells]]:
        for start in range(0, rows, step):
            X, components = opened.sample(min(step, rows - start), rng)
            yield [*opened.cells(X), *[components] * labels]
            progress("Drawing rows", start + len(X), rows)

    with progress_bar() as progress:
        write_table(output, distinct_names([*opened.labels, *["component"] * labels]), draws())
