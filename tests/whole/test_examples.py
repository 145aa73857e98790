import gzip
import json
import random
import shutil
import sys
from pathlib import Path

import duckdb
import pytest
import yaml

from benchmarks.cases import SQL

JOBS = Path(__file__).parents[2] / "jobs"
WORDS = "and 2|boats 2|by 1|comes 1|follow 1|go 1|goes 2|gulls 1|in 2|lamp 1|night 1|out 2|the 7|tide 2|turns 1"
PIPELINES = ("corpus", "tpch_q3")  # each has a test of its own
ANSWERS = {
    "wordcount": WORDS.replace(" ", "\t").split("|"),
    "grep": ["xyz comes last", "plot the xyz axes"],
    "sort": ["2029-12-31 stocktake", "2029-12-31 party", "2030-02-14 roses", "2031-07-04 fireworks"],
    "sessions": ["u1\t2", "u2\t1"],
    "url_frequency": ["/\t1", "/docs\t2"],
    "reverse_links": ['a.example\t["c.example"]', 'b.example\t["a.example"]', 'c.example\t["a.example","b.example"]'],
    "term_vectors": [
        'shop.bakery.example\t{"flour":2,"yeast":1}',
        'www.bakery.example\t{"bread":3,"cake":2}',
        'www.garage.example\t{"tyres":2,"oil":1}',
    ],
    "inverted_index": ['fox\t["one.txt"]', 'hen\t["two.txt"]', 'red\t["one.txt","two.txt"]'],
    "join": ["key,city,cents", "A8,Lyon,400", 'A7,"Portland, OR",1250'],
    "top_n": ["rain\t3", "wind\t2"],
    "sqlite_reader": ["east\t80", "north\t750", "south\t200"],
    "awk_streaming": ["tick\t3", "tock\t2"],
    "nightly_logs": [
        "at,path,status,date",
        "2030-03-01T08:15:00,/,200,2030-03-01",
        "2030-03-01T08:15:04,/docs,200,2030-03-01",
        "2030-03-01T21:40:12,/old,404,2030-03-01",
    ],
}


@pytest.mark.parametrize(
    "name", [path.parent.name for path in sorted(JOBS.glob("*/job.yaml")) if path.parent.name not in PIPELINES]
)
def test_an_example_gives_its_answer(project, name):
    shutil.copytree(JOBS / name, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    if name == "sqlite_reader":
        project.finish(project.spawn([sys.executable, "shop.py"]))
    project.run()
    assert project.redmr("cat", "out").out().splitlines() == ANSWERS[name]


def test_nightly_logs_on_s3_add_a_day_and_backfill_one(project, minio, bucket):
    shutil.copytree(JOBS / "nightly_logs", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    minio.fs.put(str(project.folder / "data"), f"{bucket}/logs", recursive=True)
    job = yaml.safe_load((project.folder / "job.yaml").read_text())
    job["input"], job["output"]["path"] = job["input"].replace("data", f"{bucket}/logs"), f"{bucket}/table"
    project.write("job.yaml", yaml.safe_dump(job))

    def views_and_errors():
        minio.fs.invalidate_cache()
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.register_filesystem(minio.fs)
            table = f"read_parquet('{bucket}/table/*/*.parquet')"
            return database.sql(
                f"select day(date), count(*), count_if(status >= 400) from {table} group by all order by all"
            ).fetchall()

    project.run()
    assert views_and_errors() == [(1, 3, 1)]
    project.run("--param", "day=2030-03-02")
    assert views_and_errors() == [(1, 3, 1), (2, 3, 1)]
    minio.fs.pipe_file(f"{bucket}/logs/date=2030-03-01/web3.log.gz", gzip.compress(b"2030-03-01T23:59:59 /late 503\n"))
    project.run("--overwrite")
    assert views_and_errors() == [(1, 4, 2), (2, 3, 1)]


def test_pagerank_follows_its_formula(project):
    ranks = dict.fromkeys("abcd", 1.0)
    for _ in range(3):
        shares = {"a": ranks["c"], "b": ranks["a"] / 2, "c": ranks["a"] / 2 + ranks["b"] + ranks["d"], "d": 0}
        ranks = {page: 0.15 + 0.85 * share for page, share in shares.items()}
    process = project.spawn([sys.executable, JOBS / "pagerank/pagerank.py", JOBS / "pagerank/data", 3])
    printed = map(str.split, project.finish(process).out().splitlines())
    assert {page: float(rank) for page, rank in printed} == pytest.approx(ranks)


def test_tpch_q3_agrees_with_duckdb_in_twenty_lines(project):
    shutil.copytree(JOBS / "tpch_q3", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    project.run()
    query = SQL["q3"]
    for number, table in enumerate(("customer", "orders", "lineitem"), 1):
        query = query.replace(f"${number}", f"'{project.folder}/data/{table}.parquet'")
    rows = duckdb.sql(query).fetchall()
    expected = [f'{order}\t["{revenue}","{day}",{priority}]' for order, revenue, day, priority in rows]
    assert project.redmr("cat", "out").out().splitlines() == expected and len(expected) == 10
    assert len(list(filter(None, (JOBS / "tpch_q3/tpch_q3.py").read_text().splitlines()))) <= 20


def test_the_corpus_keeps_what_comparing_every_two_documents_would(project):
    shutil.copytree(JOBS / "corpus", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    rng = random.Random(1)
    texts = [" ".join(f"w{rng.randrange(5000)}" for _ in range(150)) for _ in range(40)]
    texts += [rng.choice(texts) + rng.choice(["", " ", " more", " and more"]) for _ in range(40)]
    more = (json.dumps({"id": f"e{number:02}", "text": text}) for number, text in enumerate(texts))
    project.write("data/more.jsonl", "\n".join(more))
    docs = [
        json.loads(line) for path in sorted(project.folder.glob("data/*")) for line in path.read_text().splitlines()
    ]
    kept, seen = [], []
    for doc in docs:
        words = doc["text"].lower().split()
        if len(words) >= 20 and len(set(words)) >= 0.3 * len(words):
            own = set(zip(words, words[1:], words[2:]))
            kept += [doc] if all(len(own & other) < 0.8 * len(own | other) for other in seen) else []
            seen.append(own)
    counters = project.run()["counters"]
    assert sorted(map(json.loads, project.lines()), key=lambda doc: doc["id"]) == kept and len(kept) == 43
    dropped = [counters[name] for name in ("too short", "repetitive", "exact copies", "near copies")]
    assert all(dropped) and sum(dropped) == len(docs) - len(kept)
    assert "d5\td1" in project.redmr("cat", "out/_outputs/copies").out().splitlines()
