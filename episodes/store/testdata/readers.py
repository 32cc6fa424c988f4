"""Reads a run with DuckDB, pyarrow and Polars for each line of input, and prints what they saw."""

import glob
import sys

import duckdb
import polars as pl
import pyarrow.parquet as pq


def count_whole_episodes(run: str) -> int:
    """Checks that every reader sees each episode once and with its steps."""
    count = 0
    for read in (
        lambda t: [
            row[0]
            for row in duckdb.execute(
                f"select episode_id from '{run}/{t}/*.parquet'"
            ).fetchall()
        ],
        lambda t: pq.read_table(f"{run}/{t}")["episode_id"].to_pylist(),
        lambda t: pl.read_parquet(f"{run}/{t}/*.parquet")["episode_id"].to_list(),
    ):
        ids = read("episodes")
        assert len(ids) == len(set(ids))
        assert set(ids) <= set(read("steps")) & set(read("events"))
        count = len(ids)
    return count


def check_values(run: str) -> None:
    episodes = f"'{run}/episodes/*.parquet'"
    assert duckdb.execute(
        f"""select metadata['level'], scores['reward'], error, parent_episode_id, epoch_us(started_at), typeof(started_at)
        from {episodes} where episode_id = 'binary'"""
    ).fetchall() == [
        ("easy", 1.0, None, None, 1741064767000008, "TIMESTAMP WITH TIME ZONE")
    ]
    assert duckdb.execute(
        f"select episode_id, error from {episodes} where reward is null"
    ).fetchall() == [("broken", "no sandbox")]
    assert duckdb.execute(
        f"""select tool, exit_code, prompt_token_ids, logprobs, output from '{run}/steps/*.parquet'
        where episode_id = 'binary' order by step"""
    ).fetchall() == [
        ("bash", 0, [1, 2], [-0.5], "\ufffd\x00ok"),
        (None, None, None, None, "\ufffd\x00ok"),
    ]
    for path in glob.glob(f"{run}/*/*.parquet"):
        file = pq.ParquetFile(path)
        file.read().validate(full=True)
        assert file.metadata.metadata[b"reprise.format_version"] == b"1"
        for i in range(file.metadata.num_columns if file.metadata.num_rows else 0):
            column = file.metadata.row_group(0).column(i)
            large = column.total_uncompressed_size > 256 << 10
            assert column.compression == ("ZSTD" if large else "SNAPPY"), column


for line in sys.stdin:
    if line.strip() == "values":
        check_values(sys.argv[1])
    print(count_whole_episodes(sys.argv[1]), flush=True)
