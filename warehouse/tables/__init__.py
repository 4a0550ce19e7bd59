"""What is stored. Columns may be added; none may change its name, type or meaning."""

from inferhouse.warehouse.tables import routing

TABLES = {table.name: table for table in routing.TABLES}
