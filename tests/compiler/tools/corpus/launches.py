"""The launches of upstream's examples, from which their verdicts are replayed without a checkout.

`python -m tests.compiler.tools.corpus.launches [PROFILE [CHECKOUT]]` records them again, after `verlc corpus --update`.
The record holds each launch's directory, exported variables, module and words, as numbers into one table of words.
"""

import json
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from tests.checkouts import checkout
from verlc.core.unknown import placeholder
from verlc.frontend.quoting import quote_word
from verlc.lint.job import load_job
from verlc.tools.command import split_unknowns
from verlc.tools.corpus.manifest import bundled_manifests
from verlc.tools.corpus.verdicts import ENVIRONMENT, inside, judge

RECORD = Path(__file__).with_name("launches.json")
NO_LAUNCH, NEEDS_CHECKOUT = "no launch", "needs the checkout"


@cache
def recorded():
    return json.loads(RECORD.read_bytes())


def recorded_words(profile, path):
    """None for an example that cannot be replayed."""
    numbers = recorded()[profile][path]
    return None if numbers in (NO_LAUNCH, NEEDS_CHECKOUT) else [recorded()["words"][int(n)] for n in numbers.split()]


def replay(example, words, profile, folder):
    """The verdict on a script of these words, alone in `folder`."""
    (folder / "launch.sh").write_text(" ".join(words) + "\n")
    with inside(folder):
        return judge("launch.sh", example.sha256, profile).model_copy(update={"path": example.path})


def _shell_words(path, profile):
    """A script that starts the same launches. Call it `inside` the checkout."""
    job, root = load_job(path, profile=profile, environment=ENVIRONMENT), placeholder("checkout")
    unknowns = {**job.analysis.unknowns, root: "${root}"}

    def quoted(text):
        return quote_word(text.replace(str(Path.cwd()), root), unknowns)

    words = []
    for target in job.targets:
        launch, unquoted = target.launch, split_unknowns(job, target)
        words += [f"cd {quoted(launch.directory)};", *(quoted(f"{n}={v}") for n, v in launch.exports.items())]
        words.append(f"python3 {'' if launch.module.endswith('.py') else '-m '}{quoted(launch.module)}")
        words += [*(unknowns[w.text] if w.text in unquoted else quoted(w.text) for w in launch.words), ";"]
    return ["root=$PWD;", *words] if words else None


def _record(manifest, root, scratch):
    for example in manifest.examples:
        with inside(root):
            words = _shell_words(example.path, manifest.profile)
        is_same = words and replay(example, words, manifest.profile, scratch) == example
        yield example.path, words if is_same else NEEDS_CHECKOUT if words else NO_LAUNCH


def main(only=None, root=None):
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for manifest in bundled_manifests():
            name = manifest.profile
            if only in (None, name):
                found[name] = dict(_record(manifest, Path(root or checkout(name)), Path(scratch)))
            else:
                found[name] = {path: recorded_words(name, path) or entry for path, entry in recorded()[name].items()}
    scripts = [words for examples in found.values() for words in examples.values() if isinstance(words, list)]
    table = [word for word, _ in Counter(word for words in scripts for word in words).most_common()]
    numbers = {word: str(number) for number, word in enumerate(table)}
    for examples in found.values():
        for path, words in examples.items():
            examples[path] = " ".join(map(numbers.get, words)) if isinstance(words, list) else words
    RECORD.write_text(json.dumps({**found, "words": table}, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
