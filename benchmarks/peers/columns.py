"""Writes a JSON Lines file as Parquet or Arrow, by the new name's extension, with pyarrow's defaults."""

import sys

import pyarrow.ipc
import pyarrow.json
import pyarrow.parquet

source, target = sys.argv[1:]
table = pyarrow.json.read_json(source).combine_chunks()
if target.endswith(".parquet"):
    pyarrow.parquet.write_table(table, target)
else:
    with pyarrow.ipc.new_file(target, table.schema) as writer:
        writer.write_table(table)
