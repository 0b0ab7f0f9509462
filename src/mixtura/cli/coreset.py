"""``mixtura coreset``."""

from typing import Annotated

from cyclopts import Parameter

from mixtura.cli._console import UsageError, compile_notice, progress_bar
from mixtura.cli._flags import Count, Jobs, Seed
from mixtura.cli._tables import (
    Output,
    Reading,
    TablePath,
    check_model_output,
    check_table_output,
    cluster,
    open_data,
    print_fields,
)


def coreset(
    *tables: TablePath,
    output: Output,
    size: Annotated[Count, Parameter(alias="-m")] = 10_000,
    components: Annotated[Count, Parameter(alias="-k")] = 10,
    weights: str | None = None,
    scheduler: str | None = None,
    seed: Seed = 0,
    jobs: Jobs | None = None,
    reading: Reading | None = None,
) -> None:
    """Summarise tables in one pass as a few weighted rows, to fit mixtures on.

    Parameters
    ----------
    tables
        CSV, TSV, Parquet, Excel or .npy files, folders or globs; - for standard input; or coresets.
    output
        The file to write, which fit reads. A .csv, .tsv, .parquet or .npy file gets the points,
        then their weight, then their row in the input, from 0.
    size
        The number of points.
    components
        The size of the largest mixture that will be fitted on it.
    weights
        The column that holds the rows' weights.
    scheduler
        Run on the Dask cluster at this address, or on a new one with local.
    seed
        The random seed.
    jobs
        The threads, or local workers; by default one for each core.
    """
    from mixtura.core.schema import distinct_names
    from mixtura.io.tables.writer import check_format, names_a_table, suggests_a_table, write_table
    from mixtura.models.coresets import build_coreset

    if output.suffix != ".mixtura":
        check_format(output)
    if suggests_a_table(output) and not names_a_table(output):
        raise UsageError(f"-o {output}: end it in .csv, .tsv, .parquet or .npy, or in .mixtura")
    if names_a_table(output):
        check_table_output(output, [], tables)
    else:
        check_model_output(output, tables, is_coreset=True)
    data = open_data(tables, reading or Reading(), weights)
    with cluster(scheduler, jobs) as client, compile_notice(), progress_bar() as progress:
        built = build_coreset(
            data,
            size,
            n_components=components,
            random_state=seed,
            client=client,
            n_jobs=jobs,
            progress=progress,
        )
    if names_a_table(output):
        names = built.feature_names or [f"x{j + 1}" for j in range(built.points.shape[1])]
        columns = [*built.points.T, built.weights, built.indices]
        write_table(output, distinct_names([*names, "weight", "row"]), [columns])
    else:
        built.save(output)
    print_fields(built.summary())
