"""Python writes each Row and Span as a tuple, whose order must be that of the fields in asm/structs.h."""

from gpt2asm._engine.rows import Piece, RowTables
from support import tiny


def by_name(record):
    return {name: int(record[name]) for name in record.dtype.names}


def test_each_value_lands_in_the_field_that_is_named_for_it():
    tables = RowTables(tiny.random_weights().config, 8)
    assert tables.fill([Piece([1, 1], 0, 0, 0, 0), Piece([7, 8, 9], 32, 4, 16, 6)], 64) == (5, 2)
    assert by_name(tables.rows[2]) == {"token": 7, "position": 10, "slot": 36}
    assert by_name(tables.spans[1]) == {
        "row": 2,
        "rows": 3,
        "prefix_slot": 16,
        "prefix_keys": 6,
        "own_slot": 32,
        "own_keys": 5,
    }
