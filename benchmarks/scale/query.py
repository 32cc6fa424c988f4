"""Print the nanoseconds that pass@1 by task takes, the tasks that always pass, the rows and the distinct ids."""

import sys
import time

import duckdb

database = duckdb.connect()
began = time.perf_counter_ns()
scores = database.execute(
    "select task_id, avg((verdict = 'pass')::int) from read_parquet(?) where verdict != 'error' group by task_id",
    [sys.argv[1]],
).fetchall()
took = time.perf_counter_ns() - began
counts = database.execute("select count(*), count(distinct episode_id) from read_parquet(?)", [sys.argv[1]]).fetchall()
print(took, sum(score == 1 for _, score in scores), *counts[0])
