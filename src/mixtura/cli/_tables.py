"""What the table commands share: their options for reading, their output, and the cluster."""

import csv
import logging
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from mixtura._extras import require
from mixtura._printable import printable
from mixtura.cli._console import UsageError
from mixtura.cli._output import check_model_name, check_output

if TYPE_CHECKING:
    from distributed import Client

    from mixtura.core.coreset.value import Coreset
    from mixtura.core.schema import Roles
    from mixtura.io.tables.choice import Chooser
    from mixtura.io.tables.file_source import Table


TablePath = Annotated[str, Parameter(allow_leading_hyphen=True)]
Output = Annotated[Path, Parameter(alias="-o")]
OptionalOutput = Annotated[Path | None, Parameter(alias="-o")]
WeightType = Literal["auto", "counts", "relative"]

_CONNECT_SECONDS = 10
_MOST_CANDIDATES = 5


@Parameter(name="*", group="Reading tables")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read tables.

    Parameters
    ----------
    columns
        The columns to use, by name or by position from 1, with commas between.
    exclude
        The columns to leave out.
    delimiter
        The character between cells, or tab or space. By default it is worked out.
    decimal
        The decimal mark, . or , By default it is worked out.
    header
        Whether the first row has the column names. By default that is worked out.
    encoding
        The text's encoding, if it is not UTF-8 or UTF-16.
    missing
        A cell that means a missing value, beside NA and the like. It can be repeated.
    sheet
        A workbook's sheet, by name or by position from 1. By default it is the first with data.
    """

    columns: list[str] | None = None
    exclude: list[str] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    encoding: str | None = None
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    sheet: str | None = None

    def chooser(
        self,
        weights: str | None,
        ignore: Sequence[str] = (),
        width: int | None = None,
        categories: Sequence[str] | None = None,
    ) -> "Chooser":
        """The columns that the options ask for. Without `categories`, text is skipped."""
        from mixtura.io.tables.choice import choose_columns

        columns = split_names(self.columns) if self.columns else None
        exclude = [*split_names(self.exclude or []), *ignore]
        return partial(
            choose_columns, columns, exclude, weights, True, width=width, categories=categories
        )

    def open(
        self,
        paths: Sequence[str],
        choose: "Chooser",
        keep: Sequence[str] = (),
        roles: "Roles | None" = None,
    ) -> "Table":
        """These files as one table."""
        from mixtura.core.schema import Roles
        from mixtura.io.tables.file_source import Table
        from mixtura.io.tables.grid import TextOptions
        from mixtura.io.tables.numbers import MISSING

        _check_paths(paths)
        missing = MISSING | set(self.missing or ())
        given = {"delimiter": self.delimiter, "decimal": self.decimal, "encoding": self.encoding}
        options = TextOptions(header=self.header, missing=missing, sheet=self.sheet)
        for name, value in given.items():
            try:
                options = replace(options, **{name: value})  # type: ignore[arg-type]
            except ValueError as error:
                raise UsageError(f"--{name}: {error}") from error
        return Table(paths, options, choose, keep, roles or Roles())


def check_table_output(
    output: Path | None, models: Sequence[Path], tables: Sequence[str] = ()
) -> None:
    """Refuse, before the work, a table that cannot be written or would replace something else."""
    from mixtura.io.tables.writer import check_format, suggests_a_table

    if output is None:
        return
    _check_destination(output, models, tables)
    check_format(output)
    if output.is_file() and not suggests_a_table(output):
        with open(output, "rb") as file:
            if b"\0" in file.read(1024):
                raise ValueError(
                    f"{output} exists, and is no table: remove it, or choose another name"
                )


def check_model_output(output: Path, tables: Sequence[str], is_coreset: bool = False) -> None:
    """The same for a model or a coreset, which replaces only another."""
    check_model_name(output)
    _check_destination(output, [], tables)
    if not (output.is_file() and output.stat().st_size):
        return
    kind, what = _saved_kind(output), "coreset" if is_coreset else "model of a table"
    same = kind == "Coreset" if is_coreset else "Mixture" in kind
    damaged = not kind and output.suffix == ".mixtura"
    if not (same or damaged):
        raise ValueError(f"{output} exists, and is no {what}: remove it, or choose another name")


def _check_destination(output: Path, models: Sequence[Path], tables: Sequence[str]) -> None:
    from mixtura.io.tables.formats import find_tables

    _check_paths(tables)
    check_output(output, [*models, *(find_tables(tables) if tables else [])])


def _check_paths(paths: Sequence[str]) -> None:
    # So that - can be a path, the parser takes any unknown option for one.
    for path in paths:
        if path.startswith("-") and path != "-" and not os.path.exists(path):
            raise UsageError(f"there is no option {path}: see --help")


def split_names(lists: Sequence[str]) -> list[str]:
    """The names in comma-separated lists. One that holds a comma goes in double quotes."""
    lines = [" ".join(text.splitlines()) for text in lists]
    return [name.strip() for line in lines for name in next(csv.reader([line]), [])]


def open_data(
    paths: Sequence[str],
    reading: Reading,
    weights: str | None,
    ignore: Sequence[str] = (),
    categories: tuple[str, ...] | None = (),
) -> "Table | Coreset":
    """The tables to fit or summarise, or the union of saved coresets. See `Roles.categories`."""
    from mixtura.core.coreset.value import Coreset
    from mixtura.core.schema import Roles
    from mixtura.formats.kinds import load

    if not paths or not all(map(_saved_kind, paths)):
        choose = reading.chooser(weights, ignore, categories=categories)
        return reading.open(paths, choose, roles=Roles(categories=categories))
    if weights or reading != Reading():
        raise UsageError("the options for reading tables do not apply to a saved coreset")
    coresets = [load(path) for path in paths]
    for path, saved in zip(paths, coresets, strict=True):
        if not isinstance(saved, Coreset):
            raise ValueError(f"{path} holds a {type(saved).__name__}, not a table or a coreset")
    return sum(coresets[1:], coresets[0])


def _saved_kind(path: str | Path) -> str:
    """What a model file holds. For any other file it is empty."""
    from mixtura.formats.archive import Archive

    if not (os.path.isfile(path) and zipfile.is_zipfile(path)):
        return ""
    try:
        return Archive.read(path).kind
    except ValueError:
        return ""


def print_fields(fields: Mapping[str, object], show: Callable[[str], None] = print) -> None:
    """Print a line of ``name: value`` for each field."""
    for name, value in fields.items():
        if isinstance(value, list | tuple):
            value = ", ".join(map(str, value))
        elif isinstance(value, bool):
            value = "yes" if value else "no"
        show(printable(f"{name}: {value:.10g}" if isinstance(value, float) else f"{name}: {value}"))


def print_description(saved: Any) -> None:
    """Print a model's summary and, if it has them, its best candidates and its profile."""
    print_fields(saved.summary())
    if selection := getattr(saved, "selection", None):
        from mixtura.models.flat.scores import as_text

        criterion, scores = selection
        lines = as_text(criterion, scores, _MOST_CANDIDATES).split("\n")
        print("", *map(printable, lines), sep="\n")
    if hasattr(saved, "profile"):
        print(f"\n{saved.profile()}")


@contextmanager
def cluster(scheduler: str | None, workers: int | None) -> Iterator["Client | None"]:
    """A client of the scheduler at this address, or of a new cluster for "local"; or None."""
    if scheduler is None:
        yield None
        return
    require("distributed", extra="dask", purpose="--scheduler")
    import distributed

    from mixtura._parallel import thread_count

    # A failure comes back as an exception, so Dask's own account of it is noise.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if scheduler == "local":
        client = distributed.Client(
            n_workers=thread_count(workers),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        )
    else:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS)
    with client:
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise OSError(f"the cluster could not finish the work: {error}") from error
