"""Converting from and to Arrow's view types, such as `string_view`, which few functions take."""

import pyarrow as pa


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type that holds the same values with no view of text or bytes, at any depth."""

    def plain_field(field: pa.Field) -> pa.Field:
        return field.with_type(plain_type(field.type))

    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_list(kind):
        return pa.list_(plain_field(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(plain_field(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(plain_field(kind.value_field), kind.list_size)
    if pa.types.is_struct(kind):
        return pa.struct([plain_field(field) for field in kind])
    return kind


def without_views(table: pa.Table) -> pa.Table:
    """Returns the table with each column in its `plain_type`."""
    fields = [field.with_type(plain_type(field.type)) for field in table.schema]
    schema = pa.schema(fields, table.schema.metadata)
    return table if schema == table.schema else table.cast(schema)


def with_views(table: pa.Table, original: pa.Schema) -> pa.Table:
    """Undoes `without_views`, for the columns whose type has not changed since."""
    for field in original:
        place = table.schema.get_field_index(field.name)
        plain = plain_type(field.type)
        had_views = plain != field.type
        if not had_views:
            continue
        is_unchanged = table.field(place).type == plain
        if is_unchanged:
            restored = table.field(place).with_type(field.type)
            table = table.set_column(place, restored, table.column(place).cast(field.type))
    return table
