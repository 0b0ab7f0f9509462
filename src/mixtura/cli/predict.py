"""``mixtura predict``."""

from functools import partial
from pathlib import Path

from mixtura.cli._console import UsageError
from mixtura.cli._tables import OptionalOutput, Reading, TablePath, check_table_output


def predict(
    model: Path,
    /,
    *tables: TablePath,
    output: OptionalOutput = None,
    keep: list[str] | None = None,
    probabilities: bool = False,
    log_density: bool = False,
    uncertainty: bool = False,
    errors: list[str] | None = None,
    reading: Reading | None = None,
) -> None:
    """Write each row's most probable component, from 0, in the order of the rows.

    An outlier on a background gets -1. A classifier writes the class instead, and an outlier
    detector whether the row is an outlier, and its score.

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
    uncertainty
        Add the probability that the row is from another component.
    errors
        The columns of error variances, or none. By default they are those of the fit.
    """
    import numpy as np
    import pyarrow as pa

    from mixtura.cli._models import JUDGES, TableModel
    from mixtura.cli._rows import write_rows

    check_table_output(output, [model], tables)
    opened = TableModel(model, JUDGES, errors)
    table, saved = opened.open(tables, reading or Reading(), keep=keep), opened.saved
    if opened.kind in JUDGES and log_density:
        raise UsageError(f"--log-density needs a density, and {model} holds a {opened.kind}")
    if opened.kind == "MixtureOutlierDetector":
        if probabilities or uncertainty:
            raise UsageError("an outlier detector has no --probabilities or --uncertainty")

        def verdicts(rows: np.ndarray, _: np.ndarray | None) -> list[np.ndarray]:
            scores = saved.score_samples(rows)
            return [(scores < saved.offset_).astype(int), scores]

        return write_rows(output, table, ["outlier", "score"], verdicts, "Predicting rows")
    classes, unsure = getattr(saved, "classes_", None), probabilities or uncertainty
    if classes is not None:
        if output is not None and output.suffix.lower() == ".npy" and classes.dtype.kind in "OU":
            raise UsageError("classes that are text need a .csv, .tsv or .parquet output")
        shares_of, labels = saved.predict_proba, list(classes)
    elif unsure:
        mixture = opened.folded()
        shares_of = partial(opened.infer, what="responsibilities")
        labels = [*range(mixture.n_components), "background"][: len(mixture.label_shares)]
    names = ["component" if classes is None else "class", *["log_density"] * log_density]
    names += ["uncertainty"] * uncertainty
    names += [f"probability_{label}" for label in (labels if probabilities else ())]

    def results(rows: np.ndarray, _: np.ndarray | None) -> list[np.ndarray]:
        best = opened.infer(rows, "labels")
        columns = [pa.array(best.tolist(), pa.string()) if best.dtype.kind in "OU" else best]
        columns += [opened.infer(rows, "log_density")] if log_density else []
        shares = shares_of(rows) if unsure else np.empty((0, 0))
        columns += [1 - shares.max(1)] if uncertainty else []
        return [*columns, *(shares.T if probabilities else ())]

    return write_rows(output, table, names, results, "Predicting rows")
