"""PageRank as a loop of jobs:  python pagerank.py [LINKS] [ROUNDS]

Each line of LINKS is a page and then the pages that it links to.
"""

import sys
from pathlib import Path

import redmr

DAMPING = 0.85


def first_ranks(offset, line):
    page, *links = line.split()
    yield from share_rank(page, (1.0, links))


def share_rank(page, state):
    rank, links = state
    yield page, (0.0, links)
    for link in links:
        yield link, (rank / len(links), [])


def add_shares(page, shares):
    total, links = 0.0, []
    for share, own_links in shares:
        total += share
        links = own_links or links
    yield page, (1 - DAMPING + DAMPING * total, links)


def pagerank(links, rounds):
    """A job with no `output` keeps its pairs, types intact, for as long as its result is in use."""
    result = redmr.run(redmr.Job(input=links, mapper=first_ranks, reducer=add_shares))
    for _ in range(rounds - 1):
        ranks = {"path": result.output, "format": "pairs"}
        result = redmr.run(redmr.Job(input=ranks, mapper=share_rank, reducer=add_shares))
    return {page: rank for page, (rank, _) in result.pairs()}


if __name__ == "__main__":
    links = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "data"
    for page, rank in pagerank(links, int(sys.argv[2]) if len(sys.argv) > 2 else 10).items():
        print(f"{page}\t{rank}")
