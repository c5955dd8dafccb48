"""The checks on distillation that span several named teachers. Those on one teacher are plain data."""

from verlc.lint import plan
from verlc.lint.faults import BadValueError, UndecidableError, mistyped, shown
from verlc.lint.reader import Reader
from verlc.lint.rules.arithmetic import PARALLEL_SIZE
from verlc.lint.rules.conflicts import CONFLICTING_SETTINGS
from verlc.lint.view import View


def check(view: View) -> None:
    plan.run(view, "teacher_routes", _check_routes)
    plan.run(view, "teacher_pools", _check_pool)


def _teachers(entry: plan.Entry, reader: Reader) -> list[Reader]:
    """A reader for each teacher beside the placeholder, all noting their reads in `reader`."""
    view, teachers = reader.view, []
    for name, content in view.config.get(entry["teachers"]).items():
        key = f"{entry['teachers']}.{name}"
        if name == entry["except"]:
            continue
        if key not in view.nodes:
            reader.read(key)
            raise mistyped(key, content, "a section")
        teachers.append(Reader(view, view.nodes[key]))
        teachers[-1].seen = reader.seen
    return teachers


def _check_routes(entry: plan.Entry, reader: Reader) -> None:
    owners: dict[str, str] = {}
    for teacher in _teachers(entry, reader):
        route, key = shown(teacher.read(entry["key"])), teacher.key(entry["key"])
        if owners.setdefault(route, key) != key:
            complaint = f"is `{route}`, as is `{owners[route]}`, so samples cannot be routed"
            raise BadValueError(CONFLICTING_SETTINGS, key, complaint, "give each teacher its own key")


def _check_pool(entry: plan.Entry, reader: Reader) -> None:
    pool = plan.evaluate(entry["pool"], reader)
    pool_keys = [*reader.seen]
    shares = [plan.evaluate(entry["share"], teacher) for teacher in _teachers(entry, reader)]
    if reader.view.may_be_overridden(reader.seen):
        raise UndecidableError
    if sum(shares) != pool:
        factors = " \N{MULTIPLICATION SIGN} ".join(f"`{key}`" for key in pool_keys)
        message = f"the teachers take {' + '.join(map(shown, shares))} GPUs, but their pool of {factors} has {pool}"
        help = f"size the pool to {sum(shares)} GPUs, or change the teachers' `num_replicas`"
        reader.view.report(PARALLEL_SIZE, message, reader.seen, reader.context, help)
