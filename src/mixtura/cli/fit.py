"""``mixtura fit``."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from mixtura._progress import Progress
from mixtura.cli._console import UsageError, compile_notice, note, progress_bar
from mixtura.cli._counts import parse_counts
from mixtura.cli._flags import Count, CountFromZero, Jobs, NonNegative, Seed
from mixtura.cli._output import check_model_name
from mixtura.cli._tables import Output, Reading, TablePath, cluster, open_data, print_fields

_COVARIANCES = ("full", "tied", "diag", "spherical")


def fit(
    *tables: TablePath,
    output: Output,
    components: Annotated[str | None, Parameter(alias="-k")] = None,
    layers: str | None = None,
    covariance: Literal["full", "tied", "diag", "spherical", "all"] | None = None,
    criterion: Literal["bic", "aic"] = "bic",
    weights: str | None = None,
    coreset: Count | None = None,
    passes: CountFromZero | None = None,
    scheduler: str | None = None,
    restarts: Count | None = None,
    max_iter: CountFromZero | None = None,
    tol: NonNegative | None = None,
    reg_covar: NonNegative | None = None,
    seed: Seed = 0,
    jobs: Jobs | None = None,
    reading: Reading | None = None,
) -> None:
    """Fit a mixture to the numeric columns of tables.

    Parameters
    ----------
    tables
        CSV, TSV, Parquet or .npy files, folders or globs; - for standard input; or saved coresets.
    output
        The model file to write.
    components
        The number of components, or several to choose among, such as 1-10 or 4,8,16.
    layers
        Fit a deep mixture with these widths, from the noise side to the data side, such as 20,4.
    covariance
        The covariance type, full by default; all chooses among them.
    criterion
        What chooses among several candidates.
    weights
        The column that holds the rows' weights.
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
        Stop when the mean log-likelihood gains less than this, 0.001 by default.
    reg_covar
        Add this to the variances. By default it follows each column's scale.
    seed
        The random seed.
    jobs
        The threads, or local workers; by default one for each core.
    """
    if (components is None) == (layers is None):
        raise UsageError("give either -k, such as -k 3 or -k 1-10, or --layers")
    if passes is not None and coreset is None:
        raise UsageError("--passes goes with --coreset")
    if layers and any(option is not None for option in (covariance, coreset, restarts)):
        raise UsageError("--layers cannot be combined with --covariance, --coreset or --restarts")
    sizes = parse_counts(components or layers or "", "-k" if layers is None else "--layers")
    if coreset is not None and coreset < max(sizes):
        raise UsageError(f"--coreset must be at least -k, {max(sizes)}")
    check_model_name(output)
    given = {
        "coreset_size": coreset,
        "refine_passes": passes,
        "n_init": restarts,
        "max_iter": max_iter,
        "tol": tol,
        "reg_covar": reg_covar,
        "random_state": seed,
        "n_jobs": jobs,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    data = open_data(tables, reading or Reading(), weights, output)
    with cluster(scheduler, jobs) as client, compile_notice(), progress_bar() as progress:
        options["client"] = client
        if layers:
            from mixtura.models.deep.estimator import DeepGaussianMixture

            model, scores = DeepGaussianMixture(tuple(sizes), **options), None
            model.fit(data, progress=progress)
        else:
            kinds = _COVARIANCES if covariance == "all" else (covariance or "full",)
            model, scores = _fit_flat(data, sizes, kinds, criterion, options, progress)
    model.save(output)
    if scores is not None:
        print(f"{scores}\n")
        if min(sizes) < model.n_components == max(sizes):
            note(f"the best size, {max(sizes)}, is the largest tried: a larger one may be better")
    print_fields(model._summary())


def _fit_flat(
    data: Any,
    sizes: list[int],
    kinds: tuple[str, ...],
    criterion: str,
    options: dict[str, Any],
    progress: Progress,
) -> tuple[Any, Any]:
    """The model, and the selection if there was a choice."""
    from mixtura.models.gaussian.estimator import GaussianMixture
    from mixtura.models.selection import select_mixture

    if len(sizes) * len(kinds) == 1:
        model = GaussianMixture(sizes[0], covariance_type=kinds[0], **options)
        return model.fit(data, progress=progress), None
    scores = select_mixture(data, sizes, kinds, criterion=criterion, progress=progress, **options)
    return scores.best_estimator_, scores
