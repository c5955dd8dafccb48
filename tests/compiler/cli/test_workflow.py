"""Choosing rules, suppressing findings, and the reports for other tools."""

from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer, codes, write_script

FAULTS = ("trainer.nnode=2", "+trainer.total_epochs=3", "data.sed=1")
PINNED = ("--json", "--profile", "verl-0.9.0")


def faulty_lines(verlc, *words):
    found = answer(verlc("lint", *PINNED, *words))["diagnostics"]
    return [diagnostic["line"] for diagnostic in found if diagnostic["severity"] == "error"]


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ([], [7, 8, 9]),
        (["--select", "key-exists"], [8]),
        (["--select", "key-exists,unknown-*", "--ignore", "key-exists"], [7, 9]),
        (["--ignore", "unknown-key", "--ignore", "key-exists"], []),
    ],
)
def test_select_and_ignore(verlc, options, lines):
    assert faulty_lines(verlc, write_script(*FAULTS), *options) == lines
    assert verlc("lint", *PINNED, "run.sh", *options).exit_code == int(bool(lines))


def test_a_misspelt_code_is_refused(verlc):
    result = verlc("lint", "--ignore", "unknown-kye")
    assert (result.exit_code, "`unknown-key`" in result.stderr) == (2, True)


def test_each_file_takes_the_nearest_settings(verlc):
    Path("pyproject.toml").write_text('[tool.verlc]\nignore = ["unknown-key"]\nexclude = ["old/"]\n')
    for name in ("run.sh", "old/run.sh", "own/run.sh"):
        write_script(*FAULTS, name=name)
    Path("own/verlc.toml").write_text('select = ["unknown-key"]\n')
    assert faulty_lines(verlc, ".") == [8, 7, 9]
    assert faulty_lines(verlc, "old/run.sh") == [8]
    assert faulty_lines(verlc, "run.sh", "--select", "unknown-key") == [7, 9]


def test_strict_can_be_a_setting(verlc):
    script = write_script(module="elsewhere.main")
    assert verlc("lint", script).exit_code == 0
    Path("verlc.toml").write_text("strict = true\n")
    assert verlc("lint", script).exit_code == 1


@pytest.mark.parametrize(
    ("comment", "lines"),
    [
        ("# verlc: ignore", []),
        ("#verlc:ignore[unknown-key]", [8]),
        ("# verlc: ignore[unknown-key] nnode -- our fork has it", [8, 9]),
        ("# verlc: ignore[unknown-key, key-exists] data.sed trainer.total_epochs", [7]),
        ("# verlc: ignore-file[key-exists]", [7, 9]),
        ("true # verlc: ignore", [7, 8, 9]),
        ("# verlc: ignore[unknown-key", [7, 8, 9]),
    ],
)
def test_a_comment_above_a_command_covers_its_lines(verlc, comment, lines):
    assert faulty_lines(verlc, write_script(*FAULTS, before=comment)) == lines


def test_a_comment_in_backticks_covers_its_own_line_or_the_next(verlc):
    script = write_script("trainer.nnode=2 `# verlc: ignore`", "`# verlc: ignore`", *FAULTS[1:])
    assert faulty_lines(verlc, script) == [10]


def test_a_comment_covers_one_command_only(verlc):
    path = Path(write_script(FAULTS[0], before="# verlc: ignore"))
    path.write_text(path.read_text() + path.read_text().partition("\n")[2])
    assert faulty_lines(verlc, path) == [14]


def test_comments_work_in_arrays_and_yaml(verlc):
    array = "A=(\n  trainer.nnode=2  # verlc: ignore\n  # verlc: ignore\n  data.sed=1\n  data.shufle=1\n)"
    assert faulty_lines(verlc, write_script('"${A[@]}"', before=array)) == [5]
    Path("job.yaml").write_text("# verlc: ignore\ndata:\n  sed: 1\ntrainer:\n  nnode: 2\n")
    found = answer(verlc("lint", *PINNED, "job.yaml"))["diagnostics"]
    assert [diagnostic["line"] for diagnostic in found if diagnostic["severity"] != "info"] == [5]


@pytest.mark.parametrize(
    "value", ["(\ntrainer.nnode=2\n)", "(data.seed=1\n   trainer.nnode=2)", '"\n trainer.nnode=2"']
)
def test_a_comment_covers_a_whole_assignment(verlc, value):
    assert faulty_lines(
        verlc, write_script("${A[@]} ${B[@]}", before=f"# verlc: ignore\nA={value}\nB=(data.sed=1)")
    ) == [value.count("\n") + 3]


def test_a_comment_in_backticks_may_lead_its_line(verlc):
    assert faulty_lines(verlc, write_script(f"`# verlc: ignore` {FAULTS[0]}", FAULTS[1])) == [8]


def test_a_comment_cannot_hide_that_it_cuts_the_command_short(verlc):
    script = write_script(f"{FAULTS[0]} # verlc: ignore", "trainer.nnodes=1")
    assert "broken-continuation" in codes(verlc("lint", *PINNED, script))


@pytest.mark.parametrize("comment", ["ignore[unknown-kye]", "ignore_file", "ignore[unknown-key] our fork has it"])
def test_a_comment_that_cannot_work_is_reported(verlc, comment):
    assert "bad-suppression" in codes(verlc("lint", *PINNED, write_script(before=f"# verlc: {comment}")))


def test_sarif_places_each_result(verlc):
    report = answer(verlc("lint", "--format", "sarif", write_script(FAULTS[0], name="my jobs/run.sh")))
    (run,) = report["runs"]
    (result,) = run["results"]
    assert (report["version"], result["ruleId"], result["level"]) == ("2.1.0", "unknown-key", "error")
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["unknown-key"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20jobs/run.sh"},
        "region": {"startLine": 7, "startColumn": 3, "endColumn": 16},
    }


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        (["run.sh", "--", "trainer.nnode=1"], ("run.sh", 2)),
        (["gone.sh"], ("gone.sh", 1)),
        (["--", *VERL_WORDS, "trainer.nnode=1"], ("%3Ccommand%20line%3E", 5)),
        (["--profile", "verl"], ("%3Ccommand%20line%3E", 1)),
    ],
)
def test_sarif_places_what_is_in_no_file(verlc, arguments, place):
    write_script()
    results = answer(verlc("lint", "--format", "sarif", *arguments))["runs"][0]["results"]
    places = [result["locations"][0]["physicalLocation"] for result in results]
    assert {(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places} == {place}


def test_a_github_annotation_is_one_line_whatever_the_names(verlc):
    result = verlc("lint", "--format", "github", write_script(FAULTS[0], name="a,b::c\n::error::.sh"))
    (line,) = result.stdout.splitlines()
    assert line.startswith("::error title=verlc (unknown-key),file=a%2Cb%3A%3Ac%0A%3A%3Aerror%3A%3A.sh,line=7,col=3,")
    assert "%0Ahelp: " in line


def test_format_json_is_the_json_option(verlc):
    assert verlc("lint", "--format", "json", write_script(*FAULTS)).stdout == verlc("lint", "--json", "run.sh").stdout


def test_only_jobs_passes_over_other_named_files(verlc):
    Path("notes.txt").write_text("it's not bash\n")
    assert verlc("lint", "notes.txt").exit_code == 1
    assert verlc("lint", "--only-jobs", "notes.txt", write_script()).exit_code == 0
    assert verlc("lint", "--only-jobs", "notes.txt", write_script(*FAULTS)).exit_code == 1
