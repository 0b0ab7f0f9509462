"""``mixtura score``."""

from pathlib import Path

from mixtura.cli._console import compile_notice, note, progress_bar
from mixtura.cli._tables import (
    OptionalOutput,
    Reading,
    TablePath,
    WeightType,
    check_table_output,
    print_fields,
)


def score(
    model: Path,
    /,
    *tables: TablePath,
    weights: str | None = None,
    weight_type: WeightType = "auto",
    output: OptionalOutput = None,
    keep: list[str] | None = None,
    errors: list[str] | None = None,
    reading: Reading | None = None,
) -> None:
    """Print the mean log-likelihood of tables' rows, and a flat model's BIC and AIC.

    Parameters
    ----------
    model
        A model from fit.
    tables
        Files, folders or globs, or - for standard input. Columns are matched by name.
    weights
        The column that holds the rows' weights.
    weight_type
        Whether a weight counts rows, or is relative, as a survey's is. Asked for if it matters.
    output
        Also write each row's log-density to this .csv, .tsv, .csv.gz, .parquet or .npy file.
    keep
        Columns to write beside each row's log-density, with commas between. Without -o the rows
        go to standard output, and the totals to standard error.
    errors
        The columns of error variances, or none. By default they are those of the fit.
    """
    import numpy as np

    from mixtura.cli._models import TableModel
    from mixtura.cli._rows import write_rows
    from mixtura.models.flat.scores import criteria
    from mixtura.models.intake.weights import Tally

    check_table_output(output, [model], tables)
    opened = TableModel(model, errors=errors)
    table = opened.open(tables, reading or Reading(), weights, keep)
    count, tally, likelihood = 0, Tally(), 0.0

    def add(rows: np.ndarray, given: np.ndarray | None) -> list[np.ndarray]:
        nonlocal count, tally, likelihood
        densities = opened.infer(rows, "log_density")
        shares = np.ones(len(rows)) if given is None else given
        count, tally = count + len(rows), tally + Tally.of(rows, given)
        likelihood += float(shares[shares > 0] @ densities[shares > 0])
        return [densities]

    if output or keep:
        write_rows(output, table, ["log_density"], add, "Scoring rows")
    else:
        with compile_notice(), progress_bar() as progress:
            for chunk in table.chunks():
                add(*chunk)
                progress("Scoring rows", count, table.n_rows)
    if not (weight := tally.total):
        raise ValueError("the weights are all zero" if count else "the table has no rows")
    fields = {"rows": count} | ({"total weight": weight} if weights else {})
    fields["mean log-likelihood"] = likelihood / weight
    if size := opened.n_parameters:
        found = criteria(likelihood / weight, size, tally.sure_evidence(weight_type, "the BIC"))
        fields |= {"BIC": found["bic"], "AIC": found["aic"]}
    print_fields(fields, note if keep and not output else print)
