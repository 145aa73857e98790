import re

LINK = re.compile(r'href="([^"]+)"')


def links(offset, page):
    for target in set(LINK.findall(page["html"])):
        yield target, page["url"]


def sources(target, urls):
    yield target, sorted(urls)
