"""A table's columns: their names, types and roles, and the one rule that matches them."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mixtura._checks import check_names

#: A "category" is a number that a frame marks as a code. Categories of words are "text".
NUMERIC = ("real", "integer", "boolean", "category")
_NOT_NUMERIC = {
    "text": "text",
    "time": "dates or times",
    "empty": "no values",
    "other": "values of another type",
}
#: In the order that a schema lists them once they are assigned. No fit reads a kept column.
ROLES = ("feature", "label", "error", "weight", "kept")


@dataclass(frozen=True)
class Column:
    """One column. That of a bare array has no name."""

    name: str
    type: str = "real"
    role: str = "feature"
    #: What it holds, for a message. This may quote a cell, so it never reaches a model.
    detail: str = field(default="", compare=False)
    #: The words of a text column that is read as categories. A cell is then its place among them.
    levels: tuple[str, ...] | None = None

    @property
    def holds(self) -> str | None:
        """What is in it, if that cannot be read as numbers."""
        if self.type in NUMERIC or self.levels is not None:
            return None
        return self.detail or _NOT_NUMERIC[self.type]


@dataclass(frozen=True)
class Roles:
    """What a caller asks of a table."""

    #: The columns of a fitted model. None takes all that have no other role.
    features: "Schema | None" = None
    weight: str | None = None
    #: The columns of known labels, and of measurement errors, which go with the features.
    labels: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    #: Unless this is None, text is read as categories, and new words are learned. It names the
    #: columns that are wanted even if they look like identifiers.
    categories: tuple[str, ...] | None = None

    @property
    def side(self) -> tuple[str, ...]:
        """The columns that are read with the features."""
        return self.labels + self.errors


class Assignment(NamedTuple):
    """A table's schema under some `Roles`, and where its `cells` and weights are in the table."""

    schema: "Schema"
    cells: list[int]
    weight: int | None


@dataclass(frozen=True)
class Schema:
    """Columns in order. Unless they are `named`, their names are only numbers, or are empty."""

    columns: tuple[Column, ...]
    named: bool = True

    @staticmethod
    def of(names: Sequence[str] | None, width: int) -> "Schema":
        """Real features, with these names if any."""
        given = check_names(names, width)
        return _nameless(width) if given is None else Schema(tuple(map(Column, given)))

    def __len__(self) -> int:
        return len(self.columns)

    def at(self, positions: Iterable[int]) -> "Schema":
        """The columns at these positions."""
        return Schema(tuple(self.columns[j] for j in positions), self.named)

    def having(self, *roles: str) -> "Schema":
        """The columns with these roles."""
        return self.at(j for j, column in enumerate(self.columns) if column.role in roles)

    @functools.cached_property
    def features(self) -> "Schema":
        """What a model describes."""
        return self.having("feature")

    @functools.cached_property
    def cells(self) -> "Schema":
        """What a row of numbers holds: the features, and then any labels or errors."""
        return self.having("feature", "label", "error")

    @functools.cached_property
    def names(self) -> tuple[str, ...] | None:
        """The features' names, if they have any."""
        return tuple(column.name for column in self.features.columns) if self.named else None

    @functools.cached_property
    def worded(self) -> list[int]:
        """The positions of the features that are categories of words."""
        return [j for j, column in enumerate(self.features.columns) if column.levels is not None]

    def changed(self, columns: Mapping[int, Column]) -> "Schema":
        """With other columns at some positions."""
        each = (columns.get(j, column) for j, column in enumerate(self.columns))
        return Schema(tuple(each), self.named) if columns else self

    def with_levels(self, positions: Sequence[int], wanted: "Schema") -> "Schema":
        """With the columns at `positions` read as the `wanted` features are: as words, or not."""
        changes = {}
        for j, model in zip(positions, wanted.features.columns, strict=False):
            if self.columns[j].levels != model.levels:
                changes[j] = replace(self.columns[j], type="text", levels=model.levels)
        return self.changed(changes)

    def nameless(self) -> "Schema":
        """The same columns, as those of a bare array."""
        return Schema(tuple(replace(column, name="") for column in self.columns), named=False)

    def plus(self, columns: Iterable[Column]) -> "Schema":
        """With further columns, each among those of its role."""
        ordered = sorted([*self.columns, *columns], key=lambda column: ROLES.index(column.role))
        return Schema(tuple(ordered), self.named)

    def find(self, names: Iterable[str], *, by_position: bool = False) -> list[int]:
        """Where these columns are. With `by_position`, a name may be a number from 1."""
        positions = []
        for name in names:
            position = self._position(name)
            if position is None and by_position and name.isdecimal() and 0 < int(name) <= len(self):
                position = int(name) - 1
            if position is None:
                own = listed(repr(column.name) for column in self.columns)
                known = f"its columns are {own}" if self.named else "it has no header"
                raise ValueError(f"it has no column {name!r}: {known}")
            positions.append(position)
        return positions

    def match(self, wanted: "Schema", taken: Iterable[int | None] = ()) -> list[int]:
        """Where the columns of `wanted` are: by name, or if either has no names, by position.

        The columns at the positions `taken` have other roles.
        """
        found = [self._position(column.name) for column in wanted.columns]
        # Two wanted names that differ in case cannot both be one column.
        counts = Counter(found)
        absent = [
            column.name
            for column, j in zip(wanted.columns, found, strict=True)
            if j is None or (counts[j] > 1 and self.columns[j].name != column.name)
        ]
        if not absent:
            return [j for j in found if j is not None]
        if self.named and wanted.named:
            raise ValueError(f"the data lacks the columns {absent}, which the model was fitted on")
        free = self._free(taken)
        if len(free) != len(wanted):
            raise ValueError(f"it has {len(free)} columns, where {len(wanted)} are expected")
        return free

    def assign(self, roles: Roles) -> Assignment:
        """Give each column its role. Those that are read must be numeric."""
        weight = None if roles.weight is None else self._source_of("weight", roles.weight)
        labels = [self._source_of("label", name) for name in roles.labels]
        errors = [self._source_of("error", name) for name in roles.errors]
        if roles.features is None:
            features = self._free([weight, *labels, *errors])
        else:
            taken = [weight, *labels, *errors, *self._skipped_by(roles.features)]
            features = self.match(roles.features.features, taken)
        if errors and (order := self.at(errors).paired_with(self.at(features))):
            errors = [errors[j] for j in order]
        schema = self if roles.features is None else self.with_levels(features, roles.features)
        return schema.assigned(features, weight, labels, errors)

    def assigned(
        self,
        features: Sequence[int],
        weight: int | None,
        labels: Sequence[int] = (),
        errors: Sequence[int] = (),
    ) -> Assignment:
        """`assign`, for columns that have been found."""
        used = [(j, "feature") for j in features]
        used += [(j, "label") for j in labels] + [(j, "error") for j in errors]
        used += [] if weight is None else [(weight, "weight")]
        require_numbers(self.columns[j] for j, _ in used if self.columns[j].type != "empty")
        unused = sorted(set(range(len(self))) - {j for j, _ in used})
        columns = tuple(
            replace(self.columns[j], role=role, detail="")
            for j, role in used + [(j, "kept") for j in unused]
        )
        return Assignment(Schema(columns, self.named), [*features, *labels, *errors], weight)

    def reassigned(self, roles: Roles) -> tuple["Schema", list[int]]:
        """`assign`, for rows that have been read, and so hold only the `cells`."""
        schema, positions, _ = self.cells.assign(roles)
        return schema.plus(self.having("weight", "kept").columns), positions

    def paired_with(self, features: "Schema") -> list[int] | None:
        """Where each feature's error is, if these columns are named after the features.

        They may have the same names, or add the same text to each, as in ``x_var`` and ``y_var``.
        """
        names = [column.name for column in features.columns]
        if not all(names):
            return None
        for column in self.columns:
            for at in re.finditer(f"(?={re.escape(names[0])})", column.name):
                before, after = column.name[: at.start()], column.name[at.start() + len(names[0]) :]
                found = [self._position(before + name + after) for name in names]
                if None not in found and (len(self) == len(names) or not before + after):
                    return [j for j in found if j is not None]
        if self.named and any(self._position(name) is not None for name in names):
            absent = [name for name in names if self._position(name) is None]
            raise ValueError(f"the errors lack the columns {absent}")
        return None

    def state(self) -> dict[str, Any]:
        """The entry of a model file's header."""
        columns = [
            [c.name, c.type, c.role, *([] if c.levels is None else [list(c.levels)])]
            for c in self.columns
        ]
        return {"schema": {"named": self.named, "columns": columns}}

    @staticmethod
    def from_state(meta: Mapping[str, Any], width: int) -> "Schema":
        """That of a file whose model has `width` features."""
        saved = meta["schema"]
        if saved is None:
            return Schema.of(None, width)
        columns = tuple(
            Column(name, kind, role, levels=tuple(map(str, levels[0])) if levels else None)
            for name, kind, role, *levels in saved["columns"]
        )
        schema = Schema(columns, bool(saved["named"]))
        valid = all(
            isinstance(c.name, str) and c.type in (*NUMERIC, *_NOT_NUMERIC) and c.role in ROLES
            for c in columns
        )
        if not valid or len(schema.features) != width or schema != schema.plus(()):
            raise ValueError(f"its schema does not describe {width} features")
        return schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.named)  # Without what is cached.

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {column.name: j for j, column in enumerate(self.columns) if column.name}

    @functools.cached_property
    def _loose(self) -> dict[str, int]:
        folded = [(tidy_name(name).casefold(), j) for name, j in self._exact.items()]
        counts = Counter(name for name, _ in folded)
        return {name: j for name, j in folded if counts[name] == 1}

    def _position(self, name: str) -> int | None:
        """By the name itself, or else by the only one that differs just in case and blanks."""
        if name in self._exact:
            return self._exact[name]
        return self._loose.get(tidy_name(name).casefold()) if name else None

    def _skipped_by(self, fitted: "Schema") -> list[int]:
        """The positions of the text that a model of nameless columns has left out."""
        kept = () if fitted.named else fitted.having("kept").columns
        positions = [int(c.name) for c in kept if c.type == "text" and c.name.isdecimal()]
        return positions if len(self) == len(fitted.features) + len(positions) else []

    def _source_of(self, role: str, name: str) -> int:
        position = self._position(name)
        if position is None:
            raise ValueError(f"there is no column {name!r} to take the {role}s from")
        return position

    def _free(self, taken: Iterable[int | None]) -> list[int]:
        others = set(taken)
        return [j for j, c in enumerate(self.columns) if c.role == "feature" and j not in others]


@functools.lru_cache(16)
def _nameless(width: int) -> Schema:
    return Schema((Column(""),) * width, named=False)


def tidy_name(name: str) -> str:
    """A column name without stray blanks, or the apostrophe that guards it in a spreadsheet."""
    name = " ".join(unicodedata.normalize("NFC", name).lstrip("\ufeff").split())
    return re.sub(r"^'(?=[=+\-@])", "", name)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Call a nameless column by its position, and the repeats of "x" "x.1", "x.2"..."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, name in enumerate(names, 1):
        stem = name = name or str(position)
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        taken[name] = None
    return list(taken)


def listed(items: Iterable[str], limit: int = 8) -> str:
    """The first few items, for a message."""
    items = list(items)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def describe(columns: Iterable[Column]) -> str:
    """Columns that are not numeric, and what they hold."""
    return listed(f"{column.name!r} ({column.holds})" for column in columns)


def require_numbers(columns: Iterable[Column]) -> None:
    """Raise a ValueError that names the columns which are not numeric."""
    if others := [column for column in columns if column.holds]:
        raise ValueError(f"these columns are not numeric, so leave them out: {describe(others)}")
