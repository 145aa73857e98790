"""An input never silently lacks what its name seems to take in."""

import pytest

from redmr import JobError, JobFailed


def test_an_output_with_no_result_yet_is_refused_by_name(run, files, tmp_path):
    data, res = files({"a.txt": "a\n"}), tmp_path / "res"
    run(input=data, output={"path": res / "d1"})
    with pytest.raises(JobFailed):
        run(input=data, output={"path": res / "d2"}, mapper=lambda key, line: 1 / 0, max_attempts=1)
    for pattern in ("", "/d*", "/*", "/*/part-*", "/**/*.tsv"):
        with pytest.raises(JobError, match=r"res/d2, an output with nothing committed.*--resume"):
            run(input=f"{res}{pattern}")
    (res / "notes.txt").write_text("n\n")
    assert list(run(input=f"{res}/**/*.txt").pairs()) == [(0, "n")]
    assert list(run(input=f"{res}/d[1]").pairs()) == [(0, "0\ta")]


def test_a_glob_that_matches_only_underscored_names_says_so(run, files):
    with pytest.raises(JobError, match=r"leading _ or \., such as _2020\.txt"):
        run(input=f"{files({'_2020.txt': 'a'})}/*.txt")
