"""Writing a line of results for each row of a table, after the columns that --keep names."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mixtura.cli._console import UsageError, compile_notice, progress_bar
from mixtura.core.schema import distinct_names
from mixtura.io.tables.chunks import cut
from mixtura.io.tables.file_source import Table
from mixtura.io.tables.reader import chunk_rows
from mixtura.io.tables.writer import Cells, write_table


def write_rows(
    output: Path | None,
    table: Table,
    names: Sequence[str],
    results: Callable[[np.ndarray, np.ndarray | None], Sequence[np.ndarray]],
    stage: str,
) -> None:
    """Write the kept columns, then ``results(rows, weights)``: a column for each of `names`."""
    if table.kept and output is not None and output.suffix.lower() == ".npy":
        raise UsageError("--keep needs a .csv, .tsv or .parquet output: .npy holds only numbers")
    # A script looks for the results by name, so in a clash the kept column gives way.
    kept_names = distinct_names([*names, *table.kept])[len(names) :]
    step = chunk_rows(len(names))

    def lines() -> Iterator[list[Cells]]:
        done = 0
        for chunk, kept in table.chunks_with_kept():
            for start in range(0, len(chunk[0]), step):
                rows, weights = cut(chunk, start, start + step)
                yield [*(column.slice(start, step) for column in kept), *results(rows, weights)]
                done += len(rows)
                progress(stage, done, table.n_rows)

    with compile_notice(), progress_bar() as progress:
        write_table(output, distinct_names([*kept_names, *names]), lines())
