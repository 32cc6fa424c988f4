import sqlite3
from pathlib import Path

database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE members (id, name);
    CREATE TABLE loans (member, title, day);
    INSERT INTO members VALUES (1, 'oak'), (2, 'elm'), (3, 'fir'), (4, 'ash'), (5, 'oak'), (6, 'yew');
    INSERT INTO loans VALUES
        (1, 'a', '2023-12-31'), (1, 'b', '2022-05-01'), (2, 'a', '2021-02-03'), (2, 'c', '2024-01-01'),
        (4, 'c', '2020-07-07'), (5, 'b', '2024-06-01'), (6, 'a', '2025-01-01');
""")
rows = database.execute(Path("/workspace/query.sql").read_text()).fetchall()
assert rows == [("ash",), ("oak",)], rows
