"""Prints every table of a trace as JSON, as DuckDB, pandas, Polars and Spark read it with no options."""

import json
import math
import sys
from pathlib import Path

import duckdb
import pandas
import polars
from pyspark.sql import SparkSession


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


def read(table: Path) -> dict[str, object]:
    relation = duckdb.sql(f"select * from '{table}/[!.]*.parquet'")
    records = pandas.read_parquet(table).to_dict("records")
    dicts = polars.read_parquet(f"{table}/[!.]*.parquet").to_dicts()
    return {
        "duckdb": [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()],
        "pandas": [{key: plain(str(key), row[key]) for key in row} for row in records],
        "polars": [{key: plain(key, row[key]) for key in row} for row in dicts],
        "spark": [row.asDict() for row in spark.read.parquet(str(table)).collect()],
    }


spark = SparkSession.builder.master("local[2]").getOrCreate()
tables = [path for path in Path(sys.argv[1]).iterdir() if path.is_dir()]
json.dump({table.name: read(table) for table in tables}, sys.stdout)
