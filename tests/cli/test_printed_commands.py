"""A command that redmr prints works as pasted, from any folder, and holds no password."""

import os
import pty
import re
import signal
import sys

import pytest

from tests import servers
from tests.cli.test_cli import FAILING, PAUSING
from tests.conftest import need
from tests.project import counted
from tests.servers import wait_for

FLAGS = ["--queue", "gpu s", "--prefix", "team", "--store", "work", "--input", "data", "--output", "result"]


@pytest.fixture
def url(tmp_path):
    need("redis-server")
    with servers.Redis(tmp_path / "redis", "--requirepass", "open sesame") as server:
        yield server.url.replace("//", "//:open sesame@")


def paste(project, label, process, **options):
    command = wait_for(lambda: re.search(f"{label}:  redmr (.*)\n", process.err()))[1]
    assert "sesame" not in process.err()
    elsewhere = project.folder.parent / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    return project.spawn(["sh", "-c", f"exec {sys.executable} -m redmr {command}"], cwd=elsewhere, **options)


def test_an_interrupted_job_continues_on_the_same_workers(project, url):
    project.job()
    project.run("--output", "result")
    project.job(PAUSING, mapper="job:slow", backups=False)
    first = project.start("run", "job.yaml", "--redis", url, "--overwrite", *FLAGS)
    paste(project, "start one with", first, env={"REDMR_REDIS_URL": url})
    project.paused("map")
    first.send_signal(signal.SIGINT)
    project.finish(first, 130)

    assert "set REDMR_REDIS_URL" in project.finish(paste(project, "Continue it", first), 2).err()
    keyboard, terminal = pty.openpty()
    again = paste(project, "Continue it", first, stdin=terminal)
    wait_for(lambda: "assword for" in again.err())
    os.write(keyboard, b"open sesame\n")
    assert "resuming job" in project.finish(again).err() and project.lines("result") == counted()
    assert "--queue 'gpu s' --prefix team" in project.manifest("result")["status"]["command"]
    os.close(keyboard), os.close(terminal)


def test_a_fleets_failure_can_be_debugged_with_no_redis(project, url):
    project.job(FAILING, mapper="job:picky", max_attempts=1)
    failed = project.redmr("run", "--redis", url, "--workers", 1, *FLAGS, status=1)
    assert "at byte 436" in project.finish(paste(project, "Debug it", failed), 1).err()


def test_a_job_whose_files_were_deleted_can_be_tried_again(project):
    project.job(PAUSING, mapper="job:slow", backups=False)
    first = project.start("run", ".", *FLAGS)
    project.paused("map")
    (project.folder / "result").rename(project.folder / "moved")
    project.finish(first, 1)
    project.finish(paste(project, "Try again", first))
    assert project.lines("result") == counted()
