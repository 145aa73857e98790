"""No password is shown or stored, whole or in part."""

import os

import pytest

from redmr import settings
from redmr.errors import brief, redact
from redmr.worker.process.capture import Capture
from tests.servers import free_port

URLS = [
    "postgres://app:QQQQQQ@db/x",
    "redis://:QQQ QQQ@db",
    "x://me@corp:Q@Q/Q@db",
    "x://app:777777@db",
    "x://h?password=QQQQ",
]


def leaks(text):
    return "Q" in text or "77" in text


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("shape", [str, str.encode, lambda text: {"dsn": text}])
def test_a_record_is_masked_wherever_it_is_cut(url, shape):
    assert [shown for pad in range(150, 210) if leaks(shown := brief(shape("." * pad + url)))] == []


def test_text_that_something_else_has_cut_is_masked():
    assert redact("bad literal: 'postgres://app:QQ Q") == "bad literal: 'postgres://app:***"


@pytest.mark.parametrize(
    "text",
    [
        "http://host:8080/x is down; tell ops@example.com",
        "cannot use s3://bucket: denied for me@example.com",
        'get(f"http://{host}:{port}/x")',
        "http://[::1]:80/",
    ],
)
def test_text_with_no_password_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("url", URLS)
def test_a_long_log_is_masked_on_both_sides_of_its_gap(url):
    capture = Capture()
    for shift in range(len(url) + 1):
        capture.clear()
        for piece in ["." * shift, *[f"{url} " * 100] * (settings.MAX_LOG // 500), "." * shift]:
            os.write(capture.writer, piece.encode())
            capture.drain()
        head, _, tail = capture.text().partition("bytes left out]")
        assert tail and not leaks(head.rpartition("[")[0] + tail)
    capture.close()


@pytest.mark.parametrize("password", ["QQ QQ", "77 QQ"])
def test_a_redis_password_with_a_space_is_masked(project, password):
    message = project.redmr("status", "--redis", f"redis://me:{password}@127.0.0.1:{free_port()}", status=2).err()
    assert "redis://me:***@127.0.0.1" in message and "Q" not in message


def test_a_failing_record_is_masked_in_messages_logs_and_the_list_of_skipped(project):
    code = "def parse(offset, line):\n    yield 'n', int(line)"
    project.job(code, "1\npostgres://app:hunter2@db/x\n", mapper="job:parse", split_size=None, max_attempts=1)
    shown = [project.fails("--param", "db=x://me:hunter2@db"), project.redmr("status", "out").out()]
    shown.append(project.redmr("logs", "out").out())
    project.job(code, mapper="job:parse", split_size=None, skip_bad_records=1)
    project.run("--store", "store", "--param", "db=x://me:hunter2@db")
    shown.append(project.redmr("cat", "out/_skipped").out())
    assert all("postgres://app:***@db/x" in text and "hunter2" not in text for text in shown)
    kept = [path for name in ("out", "store") for path in (project.folder / name).rglob("*") if path.is_file()]
    assert [path for path in kept if b"hunter2" in path.read_bytes()] == []
