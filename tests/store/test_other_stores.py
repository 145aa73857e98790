"""fsspec filesystems that are neither a disk nor S3."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from redmr import JobError, JobFailed
from redmr.system import threads
from tests.project import TEXT, counted


class ObjectStore(MemoryFileSystem):
    protocol = "objects"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("objects://"))


def words(offset, line):
    return [(word, 1) for word in line.split()]


def test_a_job_reads_shuffles_and_commits_there(run):
    fsspec.register_implementation("objects", ObjectStore, clobber=True)
    objects = ObjectStore()
    objects.pipe_file("/box/in/a[1].txt", TEXT.encode())
    job = {"input": "objects://box/in", "output": {"path": "objects://box/out"}, "mapper": words, "reducer": "sum"}
    result = run(split_size=500, reducers=2, **job)
    assert sorted(map("\t".join, result.pairs())) == counted()
    assert objects.find("/box/out") == sorted(
        ["/box/out/_SUCCESS", "/box/out/_manifest", *map(objects._strip_protocol, result.files)]
    )
    with pytest.raises(JobError, match="already holds a result"):
        run(**job)


def test_a_web_server_that_ignores_ranges_is_named_as_the_cause(run, files):
    handler = partial(SimpleHTTPRequestHandler, directory=files({"small.txt": TEXT, "large.txt": TEXT * 1000}))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threads.start(server.serve_forever)
        site = f"http://127.0.0.1:{server.server_port}"
        assert [line for _, line in run(input=f"{site}/small.txt").pairs()] == TEXT.splitlines()
        with pytest.raises(JobFailed, match="sends the whole file"):
            run(input=f"{site}/large.txt")
        server.shutdown()


def test_a_chained_url_is_refused(run):
    with pytest.raises(JobError, match="chained"):
        run(input="zip://a.txt::archive.zip")
