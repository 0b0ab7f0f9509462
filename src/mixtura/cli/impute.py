"""``mixtura impute``."""

from pathlib import Path

from mixtura.cli._console import note
from mixtura.cli._output import check_output
from mixtura.cli._tables import OptionalOutput, Reading, TablePath


def impute(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    reading: Reading | None = None,
) -> None:
    """Write tables again, with each missing cell replaced by its mean given the rest of its row.

    Parameters
    ----------
    model
        A model from fit, which may have been fitted on the same tables.
    tables
        Files, folders or globs, or - for standard input. Columns are matched by name, and those
        that the model lacks are copied.
    output
        A .csv, .tsv, .csv.gz or .parquet file; or .npy, for the model's columns alone. The default
        is CSV on standard output.
    """
    import numpy as np

    from mixtura.cli._models import TableModel
    from mixtura.cli._rows import write_rows
    from mixtura.io.tables.choice import EVERY

    opened = TableModel(model)
    numbers_only = output is not None and output.suffix.lower() == ".npy"
    table = opened.open(tables, reading or Reading(), keep=[] if numbers_only else [EVERY])
    check_output(output, [model, *table.paths])
    mixture, filled = opened.folded(), 0

    def completed(rows: np.ndarray, _: np.ndarray | None) -> list[np.ndarray]:
        nonlocal filled
        filled += int(np.isnan(rows).sum())
        return list(mixture.impute(rows).T)

    names = table.names or opened.labels
    write_rows(output, table, names, completed, "Completing rows", in_place=not numbers_only)
    note(f"filled {filled:,} cell{'s' * (filled != 1)}")
