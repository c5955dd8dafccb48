"""A damaged file gives a result or a clear refusal, and every place that is reported exists."""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from tests.compiler.frontend.embedded.harness import cases_in, read
from tests.compiler.frontend.embedded.test_dockerfile import IMAGES
from tests.compiler.frontend.embedded.test_python import PRELUDE
from verlc.core.errors import InputError

HERE = Path(__file__).parent
SAMPLES = {
    "launch.py": [PRELUDE + text for text in cases_in(HERE / "launchers.txt").values()],
    "Makefile": list(cases_in(HERE / "makefiles.txt").values()),
    "job.yaml": list(cases_in(HERE / "schedulers.txt").values()),
    "Dockerfile": [text for text, _ in IMAGES],
}
ODD = ["None", "[]", "{}", "x()", '""', "0", "-1", "$(", "{{", "é", "\\", "\n", "\t", "\udc80", "()", "os", "...", "%"]


def damaged(text, chance):
    """Names and numbers are swapped most often, since that leaves the file readable."""
    tokens = re.findall(r"(?s)\w+|.", text)
    words = [at for at, token in enumerate(tokens) if token.isalnum()]
    for _ in range(chance.randint(1, 3)):
        at = chance.choice(words) if chance.random() < 0.7 else chance.randrange(len(tokens))
        tokens[at] = chance.choice([tokens[chance.choice(words)], chance.choice(ODD), ""])
    return "".join(tokens)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(name):
    chance = random.Random(name)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "60"))):
        text = damaged(chance.choice(SAMPLES[name]), chance)
        with suppress(InputError):
            analysis = read(name, text)
            words = (word for launch in analysis.launches for word in launch.words)
            for place in filter(None, (each.position for each in (*words, *analysis.diagnostics))):
                assert 0 < place.line <= len(analysis.sources[place.file].lines), text
