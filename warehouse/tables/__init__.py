"""What is stored. Columns may be added; none may change its name, type or meaning."""

from inferhouse.warehouse.tables import cache, routing

TABLES = {table.name: table for study in (routing, cache) for table in study.TABLES}
