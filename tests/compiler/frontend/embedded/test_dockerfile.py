import pytest

from tests.compiler.frontend.embedded.harness import LAUNCH, commands, misplaced, read
from verlc.frontend.embedded import kind_of

EXEC = '["python3", "-m", "verl.trainer.main_ppo"'

IMAGES = [
    ("FROM x\nCMD LAUNCH \\  \n  # a comment\n\n  a.b=1 \\\n  a.c=2\n", ["a.b=1 a.c=2"]),
    (
        f'FROM x\nENV N=1\nentrypoint {EXEC}, \\\n  "a.b=$N"]\nCMD ["a.c=0"]\nCMD ["a.c=[\\"x\\"]"]',
        ['a.b=$N a.c=["x"]'],
    ),
    ('FROM x\nENTRYPOINT ["bash", "-lc"]\nENV A="x y" B=${C:-2}\nENV D 3\nCMD ["LAUNCH a.b=$B$D"]', ["a.b=23"]),
    ('FROM x\nENTRYPOINT LAUNCH a.b=1\nCMD ["a.c=2"]', ["a.b=1"]),
    (
        "ARG N=2\nFROM x\nARG N\nARG M\nRUN --mount=type=cache LAUNCH a.b=$N a.c=$M\nCMD LAUNCH a.b=$N",
        ["a.b=2 a.c=?", "a.b=?"],
    ),
    (
        "FROM x AS base\nENV N=1\nCMD LAUNCH a.b=$N\nFROM base\nENV N=2\nFROM y\nCMD LAUNCH a.c=$N",
        ["a.b=2", "a.c=?"],
    ),
    ("FROM x\nRUN <<EOF\nn=1\nLAUNCH \\\n  a.b=$n\nEOF\nRUN if (\n", ["a.b=1"]),
    ('FROM x\nCOPY --chmod=755 <<"EOF" /go.sh\nLAUNCH a.b=$1\nEOF\nCMD ["/go.sh", "4"]', ["a.b=4"]),
    ("# escape=`\nFROM x\nCMD LAUNCH `\n a.b=1", ["a.b=1"]),
]


@pytest.mark.parametrize(("text", "expected"), IMAGES)
def test_what_an_image_runs(text, expected):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        analysis = read("Dockerfile", saved)
        assert (commands(analysis.launches), misplaced(analysis), analysis.diagnostics) == (expected, [], [])


@pytest.mark.parametrize(
    "lines", ['COPY jobs/run.sh /start.sh\nCMD ["/start.sh"]', "WORKDIR /app\nCMD bash /app/jobs/run.sh"]
)
def test_a_script_of_the_project(lines, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/run.sh").write_text(f"{LAUNCH} a.b=$N\n")
    assert commands(read("Dockerfile", f"FROM x\nENV N=3\n{lines}", directory=tmp_path).launches) == ["a.b=3"]


def test_kinds_by_name():
    names = (
        "Dockerfile.rocm a/train.dockerfile Containerfile GNUmakefile x.mk Makefile.gpu a.PY b.yml Dockerfile.sh run"
    )
    kinds = ["dockerfile"] * 3 + ["makefile"] * 3 + ["python", "yaml", None, None]
    assert list(map(kind_of, names.split())) == kinds
