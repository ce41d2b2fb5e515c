"""Where the current schema keeps what release 0.1 stored. Extend this with each migration that renames or converts."""

from tests.compatibility.databases import sort_rows

RENAMED_TABLES = {}
"""Table of 0.1 -> current table."""

RENAMED_COLUMNS = {}
"""`table.column` of 0.1 -> current column."""

CONVERTED_COLUMNS = {
    "ipq_schema.version": lambda row, tables: 1,
    "ipq_schema.usable_since": lambda row, tables: 1,
}
"""`table.column` of 0.1 -> function that computes its 0.1 value from the current row and all current tables."""


def convert_to_release_rows(tables, table, columns):
    """Return the rows of the 0.1 `table`, with its `columns`, as computed from the current `tables`."""

    def get_value(row, column):
        if convert := CONVERTED_COLUMNS.get(f"{table}.{column}"):
            return convert(row, tables)
        return row[RENAMED_COLUMNS.get(f"{table}.{column}", column)]

    rows = tables[RENAMED_TABLES.get(table, table)]
    return sort_rows({column: get_value(row, column) for column in columns} for row in rows)
