"""Ray Data on two cores. It is given batch functions, which suit it better than per-record ones."""

import logging
from collections import Counter

import pyarrow.compute as pc
import ray
from pyarrow.csv import WriteOptions
from shared import INPUTS, OUTPUT, WHAT


def count(batch):
    counts = Counter(" ".join(batch["text"]).split())
    return {"word": list(counts), "n": list(counts.values())}


def grep(table):
    return table.filter(pc.match_substring(table["text"], "xyz"))


ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level=logging.ERROR)
ray.data.DataContext.get_current().enable_progress_bars = False
lines = ray.data.read_text(INPUTS[0])
if WHAT == "wordcount":
    result = lines.map_batches(count, batch_size=None).groupby("word").sum("n")
elif WHAT == "grep":
    result = lines.map_batches(grep, batch_size=None, batch_format="pyarrow")
else:
    result = lines.sort("text")
plain = {"include_header": False, "delimiter": "\t", "quoting_style": "none"}
result.write_csv(OUTPUT, arrow_csv_args_fn=lambda: {"write_options": WriteOptions(**plain)})
