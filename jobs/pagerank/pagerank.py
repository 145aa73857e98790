"""PageRank as one job, with a step for each round:  python pagerank.py [LINKS] [ROUNDS]

Each line of LINKS is a page and then the pages that it links to.
"""

import sys
from pathlib import Path

import redmr

DAMPING = 0.85


def by_page(offset, line):
    yield line.split(maxsplit=1)[0], line


def first_shares(page, line):
    links = line.split()[1:]
    for link in links:
        yield link, 1 / len(links)


def next_shares(page, lines, shares):
    rank = 1 - DAMPING + DAMPING * sum(shares)
    for line in lines:
        links = line.split()[1:]
        for link in links:
            yield link, rank / len(links)


def ranks(page, lines, shares):
    yield page, 1 - DAMPING + DAMPING * sum(shares)


def pagerank(links, rounds):
    """Each round joins the pages with the shares of rank that the round before sent them."""
    steps = [{"name": "pages", "mapper": by_page}, {"name": "round0", "mapper": first_shares}]
    for number in range(1, rounds + 1):
        sides = {"lines": {"step": "pages"}, "shares": {"step": f"round{number - 1}"}}
        steps.append({"name": f"round{number}", "join": sides, "reducer": next_shares if number < rounds else ranks})
    return dict(redmr.run(redmr.Job(input=links, steps=steps)).pairs())


if __name__ == "__main__":
    links = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "data"
    for page, rank in pagerank(links, int(sys.argv[2]) if len(sys.argv) > 2 else 10).items():
        print(f"{page}\t{rank}")
