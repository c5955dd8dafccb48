"""Telling from its source whether a reward that takes a batch scores each response by itself.

Only then may the batch be divided among the cores. Any other function might compare its responses.
"""

import ast
import inspect

from verlc_runtime.rewards.loading import UserFunction

_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Yield)


def scores_each_alone(function: UserFunction) -> bool:
    """True for a body that is one list comprehension over the batch, or one loop that appends to a new list."""
    try:
        # Given the function, `getsource` would skip a wrapper.
        definition = ast.parse(inspect.getsource(function.call.__code__)).body[0]
    except (AttributeError, OSError, SyntaxError):
        return False
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list or not definition.args.args:
        return False
    batch, *others = (one.arg for one in ast.walk(definition.args) if isinstance(one, ast.arg))
    body = [statement for statement in definition.body if not _is_preamble(statement, batch)]
    names = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)]
    uses = [name.id for name in names]
    if uses.count(batch) != 1 or any(name.id in others and isinstance(name.ctx, ast.Store) for name in names):
        return False
    match body:
        case [ast.Return(ast.ListComp(generators=[ast.comprehension(iter=ast.Name(source), ifs=[])]))]:
            return source == batch
        case [
            ast.Assign([ast.Name(scores)], ast.List([])) | ast.AnnAssign(ast.Name(scores), value=ast.List([])),
            ast.For(iter=ast.Name(source), orelse=[]) as loop,
            ast.Return(ast.Name(returned)),
        ] if (source, returned, uses.count(scores)) == (batch, scores, 3):
            jumps = any(isinstance(node, _JUMPS) for node in ast.walk(loop))
            return not jumps and ast.unparse(loop.body[-1]).startswith(f"{scores}.append(")
    return False


def _is_preamble(statement: ast.stmt, batch: str) -> bool:
    """A docstring, or the check of the batch's type that EasyR1's examples start with."""
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.If(test, [ast.Raise()], []):
            return ast.unparse(test) == f"not isinstance({batch}, list)"
    return False
