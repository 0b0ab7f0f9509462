"""The rule that matches columns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixtura.core.schema import Column, Roles, Schema


def named(*names):
    return Schema.of(names, len(names))


@given(st.lists(st.text("abAB ", min_size=1, max_size=3), min_size=2, unique=True), st.data())
def test_any_columns_are_found_in_any_order(names, data):
    weight, *wanted = data.draw(st.permutations(names))[: data.draw(st.integers(2, len(names)))]
    schema, cells, place = named(*names).assign(Roles(named(*wanted), weight))
    assert (cells, place) == (list(map(names.index, wanted)), names.index(weight))
    assert (schema.names, len(schema)) == (tuple(wanted), len(names))
    assert Schema.from_state(schema.state(), len(wanted)) == schema


def test_case_is_ignored_only_where_that_leaves_no_doubt():
    assert named("Y", " x").match(named("x", "y")) == [1, 0]
    for table, model in (named("Ab", "aB"), named("ab")), (named("t", "u"), named("t", "T")):
        with pytest.raises(ValueError, match="lacks the columns"):
            table.match(model)


def test_a_model_keeps_no_cell_of_a_message():
    table = Schema((Column("x"), Column("who", "text", detail="text such as 'Ada'")))
    assert "Ada" not in repr(table.assign(Roles(named("x"))).schema)
