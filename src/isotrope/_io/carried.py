"""The Arrow tables of carried columns: their size, and joining those of several parts."""

from collections.abc import Sequence
from typing import Any


def cell_bytes(table: Any) -> int:
    """Measure an Arrow table, without the dictionaries and views whose memory all rows share."""
    import pyarrow as pa

    shared = (pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_binary_view)
    return sum(it.nbytes for it in table.columns if not any(test(it.type) for test in shared))


def common_schema(schemas: Sequence[Any]) -> Any:
    """Return types that hold the columns of all `schemas` exactly, in the order of the first."""
    import pyarrow as pa

    return pa.schema(
        (name, _common_type({schema.field(name).type for schema in schemas}))
        for name in schemas[0].names
    )


def join_tables(tables: Sequence[Any]) -> Any:
    """Stack tables whose columns agree in name and order."""
    import pyarrow as pa

    if any(table.schema != tables[0].schema for table in tables):
        schema = common_schema([table.schema for table in tables])
        tables = [table.cast(schema) for table in tables]
    return pa.concat_tables(tables)


def copy_table(table: Any) -> Any:
    """Return a table that does not share its cells with `table`."""
    import pyarrow as pa

    return pa.table([pa.concat_arrays(column.chunks) for column in table.columns], table.schema)


def _common_type(kinds: set[Any]) -> Any:
    import pyarrow as pa

    if len(kinds) > 1:
        kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    # No one type of number holds both long ids and fractions, or both signs of 64-bit integers.
    wide = kinds & {pa.int64(), pa.uint64()}
    if wide and any(pa.types.is_floating(kind) for kind in kinds):
        return pa.large_string()
    if pa.uint64() in kinds and any(pa.types.is_signed_integer(kind) for kind in kinds):
        return pa.large_string()
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()
