"""PySpark's RDDs on two cores."""

import json
import shlex
from datetime import date
from operator import add

import shared
from pyspark import SparkConf, SparkContext
from shared import INPUTS, OUTPUT, OUTPUT_KEYS, STEPS, WHAT, as_line, visits

PARTITIONS = 4


def pagerank(lines):
    links = lines.map(str.split).map(lambda words: (words[0], words[1:])).partitionBy(PARTITIONS).cache()
    ranks = links.mapValues(lambda _: 1.0)

    def shares(entry):
        page, (targets, rank) = entry
        yield page, 0.0
        for target in targets:
            yield target, rank / len(targets)

    for _ in range(10):
        summed = links.join(ranks, PARTITIONS).flatMap(shares).reduceByKey(add, PARTITIONS)
        ranks = summed.mapValues(lambda total: 0.15 + 0.85 * total)
    return ranks.map(as_line)


def q3():
    """Spark is told which columns to read, and broadcasts what redmr looks up."""
    day = date(1995, 3, 15)

    def rows(number, *columns):
        return session().read.parquet(INPUTS[number]).select(*columns).rdd

    customers = rows(0, "c_custkey", "c_mktsegment").filter(lambda row: row[1] == "BUILDING")
    wanted = context.broadcast(set(customers.keys().collect()))
    orders = rows(1, "o_orderkey", "o_custkey", "o_orderdate", "o_shippriority")
    orders = orders.filter(lambda row: row[2] < day and row[1] in wanted.value).map(lambda row: (row[0], row[2:]))
    items = rows(2, "l_orderkey", "l_extendedprice", "l_discount", "l_shipdate").filter(lambda row: row[3] > day)
    revenues = items.map(lambda row: (row[0], row[1] * (1 - row[2]))).reduceByKey(add, PARTITIONS)
    placed = context.broadcast(orders.collectAsMap())
    joined = revenues.filter(lambda pair: pair[0] in placed.value).map(lambda pair: (*pair, *placed.value[pair[0]]))
    top = joined.takeOrdered(10, key=lambda row: (-row[1], row[2]))
    return context.parallelize(["\t".join(map(str, row)) for row in top], 1)


def idiom(lines):
    if WHAT == "wordcount":
        return lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add, PARTITIONS).map(as_line)
    if WHAT == "grep":
        return lines.filter(lambda line: "xyz" in line)
    if WHAT == "sort":
        return lines.map(lambda line: (line[:10], line[10:])).sortByKey(numPartitions=8).map("".join)
    if WHAT == "sessions":
        pairs = lines.map(json.loads).map(lambda event: (event["user"], event["ts"]))
        return pairs.groupByKey(PARTITIONS).mapValues(visits).map(as_line)
    return pagerank(lines)


def run_steps(pairs):
    for number, step in enumerate(STEPS):
        if isinstance(step["mapper"], dict):
            cells = pairs.pipe(shlex.join(step["mapper"]["command"])).map(str.split)
            pairs = cells.map(lambda cell: (cell[0], int(cell[1])))
        else:
            pairs = pairs.mapPartitions(shared.mapping(step, first=not number))
        if shared.is_sum(step):
            pairs = pairs.reduceByKey(add, PARTITIONS)
        elif step["reducer"] == "identity":
            pairs = pairs.sortByKey(numPartitions=PARTITIONS)
        else:
            pairs = pairs.groupByKey(PARTITIONS).mapPartitions(shared.reducing(step))
    return pairs


def session():
    from pyspark.sql import SparkSession

    return SparkSession(context)


settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.memory": "4g"}
context = SparkContext(conf=SparkConf().setMaster("local[2]").setAll([*settings.items()]))
context.setLogLevel("ERROR")
if WHAT == "q3":
    q3().saveAsTextFile(OUTPUT)
elif not shared.JOB:
    idiom(context.textFile(INPUTS[0])).saveAsTextFile(OUTPUT)
elif OUTPUT_KEYS.get("format") == "parquet":
    pairs = run_steps(session().read.parquet(*INPUTS).rdd)
    pairs.toDF("key string, value long").write.parquet(OUTPUT)
else:
    if len(shared.FILES) > 100:  # textFile would make a task of each
        lines = session().read.text(INPUTS).rdd.map(lambda row: row[0])
    else:
        lines = context.textFile(",".join(INPUTS))
    codec = "org.apache.hadoop.io.compress.GzipCodec" if OUTPUT_KEYS.get("compression") else None
    run_steps(lines.mapPartitions(shared.parse)).map(as_line).saveAsTextFile(OUTPUT, codec)
