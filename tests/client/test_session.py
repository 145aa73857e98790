"""A session keeps its processes from job to job, and leaves nothing behind."""

import inspect
import os
from dataclasses import fields

import psutil
import pytest

import redmr
from redmr.client.session import Session
from redmr.job.options import SessionOptions, StartOptions


def job(mapper, **keys):
    return redmr.Job(input=redmr.Pairs([(0, "a b a")]), mapper=mapper, max_attempts=1, **keys)


def parent_of_task():
    return job(lambda key, line: [(os.getppid(), 1)])


def test_jobs_in_turn_share_one_redis_worker_and_fork_server_even_after_a_failure():
    before = set(psutil.Process().children())
    with Session(SessionOptions(workers=1)) as session:
        first = session.run(parent_of_task(), StartOptions())
        with pytest.raises(redmr.JobFailed, match="ZeroDivisionError") as failure:
            session.run(job(lambda key, line: [(1 / key, 1)]), StartOptions())
        second = session.run(parent_of_task(), StartOptions())
        assert {status.id for status in session.fleet.statuses()} == {first.id, failure.value.status.id, second.id}
        assert len(session.fleet.workers()) == 1
    assert list(first.pairs()) == list(second.pairs()) != []
    assert set(psutil.Process().children()) <= before
    assert not os.path.exists(os.path.dirname(failure.value.status.output))


def test_the_hint_to_resume_from_python_names_the_fleet(redis, tmp_path):
    handle = redmr.submit(job(lambda key, line: [], output=str(tmp_path / "out")), redis=redis.url, queue="gpu")
    handle.cancel()
    with pytest.raises(redmr.JobFailed) as failure:
        handle.wait()
    assert str(failure.value).endswith(f"Continue it:  redmr.run(job, resume=True, redis='{redis.url}', queue='gpu')")


def test_the_public_functions_take_every_declared_option():
    declared = {option.name for option in (*fields(SessionOptions), *fields(StartOptions)) if option.metadata}
    assert set(inspect.signature(redmr.run).parameters) == declared | {"job", "local"}
    assert set(inspect.signature(redmr.submit).parameters) == declared - {"workers"} | {"job"}
