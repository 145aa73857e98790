"""A wrong job is refused before any task runs, with one clear message."""

import jsonschema
import pytest
import yaml

from redmr import Job, JobError
from redmr.protocol.units import parse_size, parse_time
from tests.whole.test_examples import JOBS

START = "input: data\noutput: out\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "reduser: sum", r"line 3: reduser: unknown key; did you mean `reducer`\?"),
        (START + "input: more", "line 3: input: repeated key, first given on line 1"),
        (START + "steps:\n- mapper: a:b\n  maper: a:b", r"line 5: steps\[0\]\.maper: .*`mapper`"),
        (START + "reducer: summ", "line 3: .*did you mean `sum`"),
        (START + "reducer: sum\nreducers: 0", "line 4: reducers: expected a whole number from 1"),
        (START + "memory: lots", "line 3: memory: expected a size"),
        (START + "combiner: a:b", "line 3: combiner: has no effect without a reducer"),
        (START + "mapper: a:b\nbatch_mapper: a:c", "line 4: .*not both"),
        (START + "mapper: a:b\nsteps: [{}]", "line 3: mapper: belongs inside one of the `steps`"),
        (START + "batch_mapper: a:b\nskip_bad_records: 1", "line 4: .*no single record can be blamed"),
        (START + "mapper: {command: [cat]}\nskip_bad_records: 1", "cannot be used with a command"),
        (START + "outputs: {../x: tsv}", "expected letters"),
        (START + "\tmapper: a:b", "line 3: .*not tabs"),
        (START + "params: {a: !!python/object/apply:os.getcwd []}", "not valid YAML"),
        ("input: data", "`output` is missing"),
        ("input: s3://key:hunter2@bucket/x\noutput: out", r"s3://key:\*\*\*@bucket/x holds a password"),
        ("", "expected keys"),
    ],
)
def test_a_wrong_job_file_names_the_line_and_the_cause(project, text, message):
    with pytest.raises(JobError, match=message):
        Job.load(project.write("job.yaml", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_typed(project, encoding):
    text = "name: no\r\ninput: 2030-01-02\r\noutput: 007\r\nbackups: No\r\n"
    text += "params: {n: 1}\r\nmapper: {command: [head, -n, 1]}\r\n"
    job = Job.load(project.write("job.yaml", text.encode(encoding)))
    assert (job.name, job.input[0].path, job.output.path, job.backups, job.params) == (
        "no",
        "2030-01-02",
        "007",
        False,
        {"n": 1},
    )
    assert job.steps[0].mapper.argv == ("head", "-n", "1")


def test_sizes_and_times_read_as_people_write_them():
    assert list(map(parse_size, ["64MB", "64 MiB", "1.5k", 100])) == [64_000_000, 2**26, 1500, 100]
    assert list(map(parse_time, ["90s", "10m", "1h 30min", 2.5, "250ms"])) == [90, 600, 5400, 2.5, 0.25]
    for ambiguous in ("1,5MB", "1 500", "-1", "0", "MB", ""):
        with pytest.raises(ValueError):
            parse_size(ambiguous)


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("", {"mapper": "jbo:words"}, "no module `jbo` is beside the job or installed; did you mean `job`?"),
        ("", {"mapper": "job:wrds"}, "`job` has no `wrds`; did you mean `words`?"),
        ("import no_such_library", {}, "No module named 'no_such_library'"),
        ("def broken(:", {}, 'File "job.py", line'),
        ("def one(line): pass", {"mapper": "job:one"}, "`one(line)` must take (key, value)"),
        ("os._exit(7)", {}, "exited with status 7"),
        ("", {"output": "data/out"}, "overlaps the input"),
        ("", {"files": ["absent.txt"]}, "absent.txt matches no file"),
    ],
)
def test_a_job_that_cannot_work_is_refused_and_leaves_nothing(project, code, keys, message):
    project.job(code, **keys)
    assert message in project.refused()
    assert not project.out.exists()


def test_the_schema_accepts_the_examples_and_rejects_a_typo():
    for path in JOBS.glob("*/job.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), Job.json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"input": {"path": "a", "formt": "csv"}}, Job.json_schema())
