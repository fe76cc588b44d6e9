"""read_tables.py TRACE READER...: prints every table as JSON, as each reader reads it with no options."""

import json
import math
import sys
from pathlib import Path


def plain(column: str, value: object) -> object:
    """Undoes how pandas and Polars represent lists, maps and nullable integers."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if column == "labels" and isinstance(value, list):
        return dict(pair.values() if isinstance(pair, dict) else pair for pair in value)
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and column != "running_ratio":
        return int(value)
    return value


def with_duckdb(table: Path) -> list[dict[str, object]]:
    import duckdb

    relation = duckdb.sql(f"select * from '{table}/[!.]*.parquet'")
    return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def with_pandas(table: Path) -> list[dict[str, object]]:
    import pandas

    records = pandas.read_parquet(table).to_dict("records")
    return [{key: plain(str(key), row[key]) for key in row} for row in records]


def with_polars(table: Path) -> list[dict[str, object]]:
    import polars

    dicts = polars.read_parquet(f"{table}/[!.]*.parquet").to_dicts()
    return [{key: plain(key, row[key]) for key in row} for row in dicts]


def with_spark(table: Path) -> list[dict[str, object]]:
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[2]").getOrCreate()
    return [row.asDict() for row in spark.read.parquet(str(table)).collect()]


READERS = {"duckdb": with_duckdb, "pandas": with_pandas, "polars": with_polars, "pyspark": with_spark}

tables = [path for path in Path(sys.argv[1]).iterdir() if path.is_dir()]
read = {table.name: {name: READERS[name](table) for name in sys.argv[2:]} for table in tables}
json.dump(read, sys.stdout)
