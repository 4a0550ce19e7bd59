"""The store: immutable Parquet files, and the SQL views over them."""
