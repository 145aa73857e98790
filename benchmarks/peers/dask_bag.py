"""Dask Bag on two processes: its default scheduler, and its faster one on a single machine."""

import json
from operator import add, itemgetter

import dask
import dask.bag as db
import shared
from shared import FILES, OUTPUT, OUTPUT_KEYS, STEPS, WHAT, as_line, visits


def idiom(lines):
    if WHAT == "wordcount":
        return lines.map(str.split).flatten().frequencies().map(as_line)
    if WHAT == "grep":
        return lines.filter(lambda line: "xyz" in line).map(str.rstrip)
    groups = lines.map(json.loads).map(itemgetter("user", "ts")).groupby(itemgetter(0), shuffle="disk")
    return groups.map(lambda group: f"{group[0]}\t{visits(time for _, time in group[1])}")


def run_steps(pairs):
    for number, step in enumerate(STEPS):
        pairs = pairs.map_partitions(shared.mapping(step, first=not number))
        if shared.is_sum(step):
            pairs = pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0)
        else:
            groups = pairs.map_partitions(list).groupby(itemgetter(0), shuffle="disk")
            groups = groups.map(lambda group: (group[0], [value for _, value in group[1]]))
            pairs = groups.map_partitions(shared.reducing(step)).map_partitions(list)
    return pairs


def read_parquet(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pylist()


if __name__ == "__main__":
    dask.config.set(num_workers=2)
    if not shared.JOB:
        idiom(db.read_text(FILES)).to_textfiles(f"{OUTPUT}/part-*")
    elif OUTPUT_KEYS.get("format") == "parquet":
        pairs = run_steps(db.from_sequence(FILES, 1).map(read_parquet).flatten())
        pairs.to_dataframe(meta={"key": str, "value": int}).to_parquet(
            OUTPUT, write_index=False, compute_kwargs={"scheduler": "processes"}
        )
    else:
        lines = db.read_text(FILES, files_per_partition=len(FILES) // 8).str.rstrip("\n")
        suffix = ".gz" if OUTPUT_KEYS.get("compression") else ""
        run_steps(lines.map_partitions(shared.parse)).map(as_line).to_textfiles(f"{OUTPUT}/part-*{suffix}")
