"""``mixtura impute``."""

from functools import partial
from pathlib import Path

from mixtura.cli._console import compile_notice, note, progress_bar
from mixtura.cli._tables import OptionalOutput, Reading, TablePath, check_table_output


def impute(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    errors: list[str] | None = None,
    reading: Reading | None = None,
) -> None:
    """Write tables again, with each missing cell replaced by its mean given the rest of its row.

    A category gets the likeliest value. Every other cell is copied as it is.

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
    errors
        The columns of error variances, or none. By default they are those of the fit.
    """
    from mixtura.cli._models import TableModel
    from mixtura.io.tables.choice import EVERY
    from mixtura.io.tables.filling import write_filled

    check_table_output(output, [model], tables)
    opened = TableModel(model, errors=errors)
    table = opened.open(tables, reading or Reading(), keep=[EVERY])
    complete = partial(opened.infer, what="imputed")
    fractions = bool(opened.mixture is None or opened.mixture.family.real_valued)
    with compile_notice(), progress_bar() as progress:
        filled = write_filled(output, table, opened.labels, complete, progress, fractions)
    note(f"filled {filled:,} cell{'s' * (filled != 1)}")
