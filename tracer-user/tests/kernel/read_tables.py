"""Prints every table of a trace as JSON, as DuckDB and pandas read it with no options."""

import json
import math
import sys
from pathlib import Path

import duckdb
import pandas


def plain(column: str, value: object) -> object:
    """Undoes how pandas represents lists, maps and nullable integers."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if column == "labels" and isinstance(value, list):
        return dict(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and column != "running_ratio":
        return int(value)
    return value


def read(table: Path) -> dict[str, object]:
    relation = duckdb.sql(f"select * from '{table}/*.parquet'")
    records = pandas.read_parquet(table).to_dict("records")
    return {
        "duckdb": [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()],
        "pandas": [{key: plain(str(key), row[key]) for key in row} for row in records],
    }


tables = [path for path in Path(sys.argv[1]).iterdir() if path.is_dir()]
json.dump({table.name: read(table) for table in tables}, sys.stdout)
