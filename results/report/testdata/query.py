"""Runs the DuckDB query on standard input, and prints its rows."""

import sys

import duckdb

for row in duckdb.execute(sys.stdin.read()).fetchall():
    print(
        ",".join(
            f"{value:.2f}" if isinstance(value, float) else str(value) for value in row
        )
    )
