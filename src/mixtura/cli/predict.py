"""``mixtura predict``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixtura.cli._console import compile_notice, progress_bar
from mixtura.cli._output import check_output
from mixtura.cli._tables import OptionalOutput, Reading, TablePath


def predict(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    probabilities: bool = False,
    log_density: bool = False,
    reading: Reading | None = None,
) -> None:
    """Write each row's most probable component, from 0, in the order of the rows.

    Parameters
    ----------
    model
        A model from fit.
    tables
        Files, folders or globs, or - for standard input. Columns are matched by name.
    output
        A .csv, .tsv, .csv.gz, .parquet or .npy file. The default is CSV on standard output.
    probabilities
        Add each component's probability.
    log_density
        Add the row's log-density, which is low for an outlier.
    """
    from mixtura.cli._models import TableModel
    from mixtura.io.tables.chunks import rechunk
    from mixtura.io.tables.reader import chunk_rows
    from mixtura.io.tables.writer import write_table

    opened = TableModel(model)
    table = opened.open(tables, reading or Reading())
    check_output(output, [model, *table.paths])
    mixture = opened.folded() if probabilities else None
    names = ["component", *["log_density"] * log_density]
    names += [f"probability_{k}" for k in range(mixture.n_components if mixture else 0)]

    def results() -> Iterator[list[Any]]:
        done = 0
        for chunk in table.chunks():
            for rows, _ in rechunk([chunk], chunk_rows(len(names))):
                columns = [opened.predict(rows)]
                columns += [opened.log_density(rows)] if log_density else []
                yield [*columns, *mixture.responsibilities(rows).T] if mixture else columns
                done += len(rows)
                progress("Predicting rows", done, table.n_rows)

    with compile_notice(), progress_bar() as progress:
        write_table(output, names, results())
