"""DuckDB on two threads, with no Python per record: the practical limit."""

import os

import duckdb
from shared import INPUTS, OUTPUT, WHAT

files = f"'{INPUTS[0]}/*'"
lines = f"read_csv({files}, columns={{'line': 'VARCHAR'}}, header=false, delim='\x01', quote='', auto_detect=false)"
words = f"select unnest(string_split(line, ' ')) w from {lines}"
gaps = f"select user, ts - lag(ts) over (partition by user order by ts) gap from read_json({files})"
query = {
    "wordcount": f"select w, count(*) from ({words}) group by w order by w",
    "grep": f"select line from {lines} where contains(line, 'xyz')",
    "sort": f"select line from {lines} order by line[1:10]",
    "sessions": f"select user, 1 + count(*) filter (gap > 1800) from ({gaps}) group by user order by user",
}[WHAT]
os.makedirs(OUTPUT)
duckdb.sql("set threads=2; set enable_progress_bar=false")
duckdb.sql(f"copy ({query}) to '{OUTPUT}/part-00000' (header false, delimiter '\t', quote '')")
