import sqlite3
from typing import Any


def run_sql(query: str) -> Any:
    """Run one read-only SQLite query on the shop's database, and get up to 20 rows.

    Args:
        query: Such as "SELECT sql FROM sqlite_master", which shows the tables.
    """
    database = sqlite3.connect("file:/data/shop.db?mode=ro", uri=True)
    try:
        return database.execute(query).fetchmany(20)
    except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
        return f"error: {error}"
