"""Looking up a job's words by place and by key, as a script may have thousands of them and a finding on each."""

from bisect import bisect_right
from collections import defaultdict

from verlc.core.caching import per_run
from verlc.core.source import Position
from verlc.core.trees import key_and_sections
from verlc.frontend.launch import Word
from verlc.lint.job import Job


class WordIndex:
    """The launches on every path, each known by its number."""

    def __init__(self, job: Job) -> None:
        self.all = [*(target.launch for target in job.targets), *job.analysis.alternatives]
        self._holders: dict[Position | None, set[int]] = defaultdict(set)
        self._under: dict[tuple[int, str], list[Word]] = defaultdict(list)
        for number, launch in enumerate(self.all):
            self._holders[launch.position].add(number)
            for word in launch.words:
                self._holders[word.position].add(number)
                for section in key_and_sections(key_of(word)):
                    self._under[number, section].append(word)
        self._places = sorted({word.position for launch in self.all for word in launch.words})

    def at(self, position: Position) -> tuple[int, ...]:
        """The launches that start at a position, or have a word there."""
        end = bisect_right(self._places, position[:3], key=lambda place: place[:3])
        around = [place for place in self._places[max(end - 1, 0) : end] if lies_in(position, place)]
        return tuple(sorted({number for place in (position, *around) for number in self._holders.get(place, ())}))

    def under(self, number: int, key: str) -> list[Word]:
        return self._under.get((number, key), [])


word_index = per_run(WordIndex)


def key_of(word: Word) -> str:
    return word.text.partition("=")[0].lstrip("+~-")


def lies_in(position: Position, place: Position) -> bool:
    return place[:2] == position[:2] and place.column <= position.column < place.column + place.length
