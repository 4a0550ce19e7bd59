"""What is stored. Columns may be added; none may change its name, type or meaning."""

from inferhouse.warehouse.tables import cache, judge, operations, routing, speculation

TABLES = {
    table.name: table
    for study in (routing, speculation, judge, cache, operations)
    for table in study.TABLES
}
