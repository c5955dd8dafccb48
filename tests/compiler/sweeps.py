"""Property tests that are short in the quick suite and long in the slow one."""

import pytest
from hypothesis import given, settings


def sweep(examples, *strategies):
    """Like `given`, with an eighth of the examples. It adds a slow test beside this one that runs them all."""

    def decorate(test):
        in_full = settings(max_examples=examples)(given(*strategies)(test))
        test.__globals__[f"{test.__name__}_in_full"] = pytest.mark.slow(in_full)
        return settings(max_examples=examples // 8)(given(*strategies)(test))

    return decorate
