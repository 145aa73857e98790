"""A param has the value that its author meant, or the job is refused."""

import datetime
import sys

import pytest

from redmr import Job, JobError
from redmr.cli.overrides import load_job

START = "input: data\noutput: out\n"
DECLARED = (
    START + "params: {day: 2024-03-01, at: 2024-03-01 10:00:00, n: 1, rate: 0.5, zip: '01', ids: [1], pattern: x}"
)


@pytest.mark.parametrize("shape", ["{a: %s}", "{a: {b: [1, %s]}}", "{a: {%s : 1}}", "{a: !!set {%s }}"])
@pytest.mark.parametrize(
    ("typed", "other"),
    [
        ("NO", "false"),
        ("on", "true"),
        ("01234", "668"),
        ("-007", "-7"),
        ("01.5", "1.5"),
        ("12:30", "750"),
        ("1:30.5", "90.5"),
        ("2024_03", "202403"),
        ("0b11", "3"),
        ("1e-3", "0.001"),
        ("1e30", "1.0e+30"),
    ],
)
def test_an_ambiguous_param_is_refused_with_both_spellings(project, shape, typed, other):
    with pytest.raises(JobError, match=r"line 3: params\.a") as refusal:
        Job.load(project.write("job.yaml", START + "params: " + shape % typed))
    assert f'`"{typed}"`' in str(refusal.value) and f"`{other}`" in str(refusal.value)


def test_plain_params_keep_their_types(project):
    text = "params: {a: [2024-03-01, 'NO', true, 0, -5, 1_000, 0.50, 1.0e-3, 0xff, null, n, 089, =, '12:30']}"
    expected = [datetime.date(2024, 3, 1), "NO", True, 0, -5, 1000, 0.5, 0.001, 255, None, "n", "089", "=", "12:30"]
    assert repr(Job.load(project.write("job.yaml", START + text)).params["a"]) == repr(expected)


@pytest.mark.parametrize(
    ("param", "value"),
    [
        ("day=2024-04-02", datetime.date(2024, 4, 2)),
        ("at=2024-04-02T01:02", datetime.datetime(2024, 4, 2, 1, 2)),
        ("n=007", 7),
        ("n=1e3", 1000),
        ("n=0.5", 0.5),
        ("rate=2", 2.0),
        ("zip=02", "02"),
        ("ids=[2024-03-01, a]", [datetime.date(2024, 3, 1), "a"]),
        ("other=[1]", [1]),
        ("other=NaN", "NaN"),
    ],
)
def test_a_param_on_the_command_line_has_the_type_of_the_files(project, param, value):
    job = load_job(str(project.write("job.yaml", DECLARED)), (), None, [param])
    assert repr(job.params[param.partition("=")[0]]) == repr(value)


@pytest.mark.parametrize(
    ("param", "message"),
    [
        ("day=tomorrow", "expected a date"),
        ("n=ten", "expected a number"),
        ("ids=1,2", "expected a list"),
        ("ids=[NO]", "ambiguous"),
        ("patern=y", "did you mean `pattern`"),
        ("Day=2024-04-02", "did you mean `day`"),
        ("dya=2024-04-02", "did you mean `day`"),
        ("dat=2024-04-02", "did you mean `day`"),
    ],
)
def test_a_param_of_the_wrong_type_or_a_misspelt_name_is_refused(project, param, message):
    with pytest.raises(JobError, match=message):
        load_job(str(project.write("job.yaml", DECLARED)), (), None, [param])


def test_memory_with_no_unit_is_not_taken_for_a_few_bytes(project):
    with pytest.raises(JobError, match=r"line 3: memory: .*`512MB`.*`512B`"):
        Job.load(project.write("job.yaml", START + "memory: 512"))
    assert [Job(input="a", memory=size).memory for size in ("512B", 10**8)] == [512, 10**8]


@pytest.mark.parametrize("level", ["[%s]", "{<<: [%s]}"])
def test_nested_aliases_are_refused_before_they_are_expanded(project, level):
    lines = [f"  a{n}: &a{n} " + level % ",".join([f"*a{n - 1}"] * 9) for n in range(1, 10)]
    project.write("job.yaml", START + "params:\n  a0: &a0 {x: 1}\n" + "\n".join(lines))
    capped = ["sh", "-c", 'ulimit -t 10; exec "$@"', "-", sys.executable, "-m", "redmr", "run"]
    assert "aliases" in project.finish(project.spawn(capped), 2).err()


def test_ordinary_anchors_work_and_one_inside_itself_is_refused(project):
    text = START + "params: {a: &a {x: 1}, b: *a, c: {<<: *a, y: 2}}"
    assert Job.load(project.write("job.yaml", text)).params == {"a": {"x": 1}, "b": {"x": 1}, "c": {"x": 1, "y": 2}}
    with pytest.raises(JobError, match="aliases"):
        Job.load(project.write("job.yaml", START + "params: &a {a: *a}"))
