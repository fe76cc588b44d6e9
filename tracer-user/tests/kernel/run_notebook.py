"""Runs a notebook's cells in order, saves its plots here, and prints its DataFrames as JSON."""

import contextlib
import json
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pandas

path = Path(sys.argv[1])
plots = []


def show() -> None:
    """Notes how much each plot has in it."""
    figure = plt.gcf()
    figure.savefig(f"{path.stem}-{len(plots)}.png")
    plots.extend(len(axes.lines) + len(axes.patches) + len(axes.collections) for axes in figure.axes)
    plt.close(figure)


matplotlib.use("Agg")
plt.show = show
names = {}
for number, cell in enumerate(json.loads(path.read_text())["cells"], start=1):
    if cell["cell_type"] == "code":
        assert not cell["outputs"] and cell["execution_count"] is None, f"clear cell {number}"
        source = "".join(cell["source"])
        with contextlib.redirect_stdout(sys.stderr):
            exec(compile(source, f"{path.name}, cell {number}", "exec"), names)  # noqa: S102

frames = {
    name: json.loads(value.reset_index().to_json(orient="records", date_format="iso"))
    for name, value in names.items()
    if isinstance(value, pandas.DataFrame)
}
json.dump({"plots": plots, **frames}, sys.stdout)
