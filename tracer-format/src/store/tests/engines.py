"""Prints each column of a trace that fastparquet, Polars or DuckDB reads differently from pyarrow."""

import sys
from pathlib import Path

import duckdb
import fastparquet
import pandas
import polars
import pyarrow.parquet


def plain(value: object) -> object:
    """Undoes how pandas and Polars represent NULL and maps."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list):
        return [tuple(item.values()) if isinstance(item, dict) else item for item in value]
    return None if value is pandas.NA or value != value else value  # noqa: PLR0124


compared = 0
for table in (path for path in Path(sys.argv[1]).iterdir() if path.is_dir()):
    files = f"{table}/*.parquet"
    # pandas would turn the nullable integers of either engine into floats, which hide wrong low bits.
    frame = fastparquet.ParquetFile(str(table)).to_pandas()
    engines = {
        "fastparquet": {name: frame[name].tolist() for name in frame.columns},
        "polars": polars.read_parquet(files).to_dict(as_series=False),
        "duckdb": duckdb.read_parquet(files).to_arrow_table().to_pydict(),
    }
    for column, expected in pyarrow.parquet.read_table(table).to_pydict().items():
        compared += bool(expected)
        for engine, columns in engines.items():
            if [plain(value) for value in columns[column]] != expected:
                print(f"{engine} misreads {table.name}.{column}")
print(f"compared {compared}")
