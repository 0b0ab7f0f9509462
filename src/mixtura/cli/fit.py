"""``mixtura fit``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from mixtura._checks import check_device
from mixtura.cli._console import UsageError, compile_notice, note, progress_bar
from mixtura.cli._counts import parse_counts
from mixtura.cli._flags import Count, CountFromZero, Jobs, NonNegative, Seed
from mixtura.cli._kinds import Kind
from mixtura.cli._tables import (
    Output,
    Reading,
    TablePath,
    WeightType,
    check_model_output,
    cluster,
    open_data,
    print_description,
    print_fields,
)
from mixtura.cli.plot import check_picture
from mixtura.cli.plot import plot as draw

Covariance = Literal[
    "full", "tied", "diag", "spherical", "factor", "all",
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE",
    "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV",
]  # fmt: skip


def fit(
    *tables: TablePath,
    output: Output,
    components: Annotated[str | None, Parameter(alias="-k")] = None,
    layers: str | None = None,
    covariance: Covariance | None = None,
    criterion: Literal["bic", "aic", "icl", "sabic", "caic", "held-out", "blrt"] = "bic",
    weights: str | None = None,
    weight_type: WeightType | None = None,
    standard_errors: bool = False,
    plot: Path | None = None,
    overwrite: bool = False,
    coreset: Count | None = None,
    passes: CountFromZero | None = None,
    scheduler: str | None = None,
    restarts: Count | None = None,
    max_iter: CountFromZero | None = None,
    tol: NonNegative | None = None,
    reg_covar: NonNegative | None = None,
    seed: Seed = 0,
    jobs: Jobs | None = None,
    device: str | None = None,
    kind: Kind | None = None,
    reading: Reading | None = None,
) -> None:
    """Fit a mixture to tables, and say what its components are.

    Parameters
    ----------
    tables
        CSV, TSV, Parquet, Excel or .npy files, folders or globs; - for standard input; or coresets.
    output
        The model file to write.
    components
        The number of components, or several to choose among, such as 4,8,16; 1-10 by default.
    layers
        Fit a deep mixture with these widths, from the noise side to the data side, such as 20,4.
    covariance
        The covariance type, or one of mclust's families; all chooses among its 14. The default is
        full, but without -k it is chosen too.
    criterion
        What chooses among several candidates. blrt is the bootstrap likelihood-ratio test.
    weights
        The column that holds the rows' weights.
    weight_type
        Whether a weight counts rows, or is relative, as a survey's is. Asked for if it matters.
    standard_errors
        Also print the weights and means, with their standard errors.
    plot
        Also draw the model and the candidates' scores, in this .png, .svg or .pdf file.
    overwrite
        Replace the --plot picture if it exists.
    coreset
        Fit on a coreset of this many rows.
    passes
        Exact passes over all the rows after a fit on a coreset: 1 by default, and none on a pipe.
    scheduler
        Run on the Dask cluster at this address, or on a new one with local.
    restarts
        Keep the best of this many starts.
    max_iter
        The most EM iterations, 100 by default.
    tol
        Stop when the mean log-likelihood has less than this to gain, 0.001 by default.
    reg_covar
        Add this to the variances. By default it follows each column's scale.
    seed
        The random seed.
    jobs
        The threads, or local workers; by default one for each core.
    device
        Where to fit: cpu, the default, or cuda for a GPU.
    """
    kind, reading = kind or Kind(), reading or Reading()
    if components and layers:
        raise UsageError("give either -k, such as -k 3 or -k 1-10, or --layers")
    if passes is not None and coreset is None:
        raise UsageError("--passes goes with --coreset")
    if layers and any(option is not None for option in (covariance, coreset, restarts)):
        raise UsageError("--layers cannot be combined with --covariance, --coreset or --restarts")
    if layers and (weight_type or standard_errors or kind != Kind()):
        raise UsageError(
            "--layers cannot be combined with --weight-type, --standard-errors or another kind"
        )
    if device not in (None, "cpu") and (layers or scheduler):
        raise UsageError("--device cannot be combined with --layers or --scheduler")
    if (plot or standard_errors) and kind.kind in ("classifier", "outliers", "imputer"):
        raise UsageError(f"--plot and --standard-errors cannot be combined with --kind {kind.kind}")
    if standard_errors and "-" in tables:
        raise UsageError("--standard-errors reads the rows again, which a pipe does not allow")
    counts = components if layers is None else layers
    sizes = None if counts is None else parse_counts(counts, "-k" if layers is None else "--layers")
    if coreset is not None and coreset < (largest := max(sizes or [10])):
        raise UsageError(f"--coreset must be at least -k, {largest}")
    if plot:
        check_picture(plot, overwrite)
        if plot.resolve() == output.resolve():
            raise UsageError("--plot and -o name the same file")
    check_model_output(output, tables)
    given = {
        "coreset_size": coreset,
        "refine_passes": passes,
        "n_init": restarts,
        "max_iter": max_iter,
        "tol": tol,
        "reg_covar": reg_covar,
        "random_state": seed,
        "n_jobs": jobs,
        "weight_type": weight_type,
        "client": scheduler,
        "device": device and check_device(device),
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if standard_errors:
        kind = kind.with_standard_errors()
    fitter = None if layers else kind.fitter(sizes, covariance, criterion, options)
    read = replace(reading, columns=[*reading.columns, *kind.sides]) if reading.columns else reading
    classes = [kind.labels] if kind.labels and not kind.sides else []
    data = open_data(tables, read, weights, classes, fitter.categories if fitter else None)
    with cluster(scheduler, jobs) as client, compile_notice(), progress_bar() as progress:
        if fitter:
            model, scores = fitter.fit(data, client, progress)
        else:
            from mixtura.models.deep.estimator import DeepGaussianMixture

            model = DeepGaussianMixture(tuple(sizes or ()), **options).set_params(client=client)
            model, scores = model.fit(data, progress=progress), None
        model.save(output)
        spread = fitter.standard_errors(model, data) if fitter and standard_errors else None
    if scores is not None:
        tried = scores.scores_["n_components"]
        if min(tried) < model.n_components == max(tried):
            note(f"the best size, {max(tried)}, is the largest tried: a larger one may be better")
    print_description(model)
    if spread:
        print()
        print_fields(spread)
    if plot:
        from mixtura.core.coreset.value import Coreset

        rows = () if "-" in tables or isinstance(data, Coreset) else tables
        named = (
            reading if not hasattr(model, "feature_names_in_") else replace(reading, columns=None)
        )
        draw(output, *rows, output=plot, overwrite=overwrite, reading=named)
