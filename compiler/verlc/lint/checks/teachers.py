"""The checks on distillation that span several named teachers. Those on one teacher are plain data."""

from verlc.lint.checks.arithmetic import PARALLEL_SIZE
from verlc.lint.checks.conflicts import CONFLICTING_SETTINGS
from verlc.lint.errors import BadValueError, mistyped, shown
from verlc.lint.expression import evaluate
from verlc.lint.fault_table import TeacherCheck
from verlc.lint.reader import Reader


def _teachers(entry: TeacherCheck, reader: Reader) -> list[Reader]:
    """A reader for each named teacher. They all record their reads in `reader`."""
    view, teachers = reader.view, []
    for name, content in view.config.get(entry["teachers"]).items():
        key = f"{entry['teachers']}.{name}"
        if name == entry["excluding"]:
            continue
        if key not in view.nodes:
            reader.read(key)
            raise mistyped(key, content, "a section")
        teachers.append(Reader(view, view.nodes[key]))
        teachers[-1].seen = reader.seen
    return teachers


def check_routes(entry: TeacherCheck, reader: Reader) -> None:
    owners: dict[str, str] = {}
    for teacher in _teachers(entry, reader):
        route, key = shown(teacher.read(entry["key"])), teacher.key(entry["key"])
        if owners.setdefault(route, key) != key:
            complaint = f"is `{route}`, as is `{owners[route]}`, so samples cannot be routed"
            raise BadValueError(CONFLICTING_SETTINGS, key, complaint, "give each teacher its own key")


def check_pool(entry: TeacherCheck, reader: Reader) -> None:
    pool = evaluate(entry["pool"], reader)
    pool_keys = [*reader.seen]
    shares = [evaluate(entry["share"], teacher) for teacher in _teachers(entry, reader)]
    if sum(shares) != pool and not reader.view.may_be_overridden(reader.seen):
        factors = " \N{MULTIPLICATION SIGN} ".join(f"`{key}`" for key in pool_keys)
        message = f"the teachers take {' + '.join(map(shown, shares))} GPUs, but their pool of {factors} has {pool}"
        help = f"size the pool to {sum(shares)} GPUs, or change the teachers' `num_replicas`"
        reader.view.report(PARALLEL_SIZE, message, reader.seen, reader.context, help)
