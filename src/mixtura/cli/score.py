"""``mixtura score``."""

import math
from pathlib import Path

from mixtura.cli._console import compile_notice, progress_bar
from mixtura.cli._tables import Reading, TablePath, print_fields


def score(
    model: Path, /, *tables: TablePath, weights: str | None = None, reading: Reading | None = None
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
    """
    import numpy as np

    from mixtura.cli._models import TableModel

    opened = TableModel(model)
    table = opened.open(tables, reading or Reading(), weights)
    count, weight, likelihood = 0, 0.0, 0.0
    with compile_notice(), progress_bar() as progress:
        for rows, given in table.chunks():
            count += len(rows)
            shares = np.ones(len(rows)) if given is None else given
            if shares.any():
                weight += float(shares.sum())
                likelihood += float(shares[shares > 0] @ opened.log_density(rows[shares > 0]))
            progress("Scoring rows", count, table.n_rows)
    if not weight:
        raise ValueError("the weights are all zero" if count else "the table has no rows")
    fields = {"rows": count} | ({"total weight": weight} if weights else {})
    fields["mean log-likelihood"] = likelihood / weight
    if opened.mixture:
        size = opened.mixture.n_parameters
        fields["BIC"] = -2 * likelihood + size * math.log(weight)
        fields["AIC"] = -2 * likelihood + 2 * size
    print_fields(fields)
