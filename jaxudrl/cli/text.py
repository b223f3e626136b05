"""Tables as text, for the terminal and for spreadsheets."""

from pathlib import Path
from typing import Any

import pandas as pd

_MAX_ROWS = 40


def printed(table: pd.DataFrame) -> str:
    text = table.to_string(index=False, max_rows=_MAX_ROWS, float_format="{:.6g}".format)
    return text + (f"\n({len(table):,} rows in all)" if len(table) > _MAX_ROWS else "")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose text a spreadsheet will not run as a formula."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"--out must end in .csv, unlike {path}.")
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map({text: _inert(text) for text in table[name].unique()})
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)


def _inert(cell: Any) -> str:
    text = str(cell)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].replace(".", "", 1).isdigit()
    return f"'{text}" if is_formula or text.startswith("=") else text
