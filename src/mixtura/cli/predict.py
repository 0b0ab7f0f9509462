"""``mixtura predict``."""

from pathlib import Path

from mixtura.cli._output import check_output
from mixtura.cli._tables import OptionalOutput, Reading, TablePath


def predict(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    keep: list[str] | None = None,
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
    keep
        Columns to copy into the output, such as an identifier, with commas between; * is all.
    probabilities
        Add each component's probability.
    log_density
        Add the row's log-density, which is low for an outlier.
    """
    import numpy as np

    from mixtura.cli._models import TableModel
    from mixtura.cli._rows import write_rows

    opened = TableModel(model)
    table = opened.open(tables, reading or Reading(), keep=keep)
    check_output(output, [model, *table.paths])
    mixture = opened.folded() if probabilities else None
    names = ["component", *["log_density"] * log_density]
    names += [f"probability_{k}" for k in range(mixture.n_components if mixture else 0)]

    def results(rows: np.ndarray, _: np.ndarray | None) -> list[np.ndarray]:
        columns = [opened.predict(rows)]
        columns += [opened.log_density(rows)] if log_density else []
        return [*columns, *mixture.responsibilities(rows).T] if mixture else columns

    write_rows(output, table, names, results, "Predicting rows")
