"""A table as one Python module with no imports."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.core.axes import Axis, Option, Size
from autotune.core.names import ANY, STOCK
from autotune.core.table import Entry, Table
from autotune.export import names, preamble
from autotune.export.branches import GUARD_MEANING, Branch, Syntax, branches, capabilities, own_axes

_SYNTAX = Syntax(both=" and ", either=" or ", negation="not ", divided_by=" // ", true="True")


def _default(axis: Axis) -> str:
    return repr(axis.default) if isinstance(axis, Option) else "None"


def _argument(axis: Axis) -> str:
    if not isinstance(axis, Size):
        return axis.name
    return f"int({'n' if axis.is_n_by_default else 0} if {axis.name} is None else {axis.name})"


def _choose(axes: Sequence[Axis]) -> str:
    parameters = "".join(f", {axis.name}={_default(axis)}" for axis in axes)
    arguments = "".join(f", {_argument(axis)}" for axis in axes)
    return f'''def choose(op, dtype, n, batch, state=None, nrhs=None, upper=False{parameters}):
    """The name of the route to take. `state` is "fast", "slow" or None. A solve needs `nrhs`."""
    if state not in ("fast", "slow", None):
        raise ValueError(f'There is no state {{state!r}}. Give "fast", "slow" or None.')
    rules = _RULES.get((op, str(dtype).removeprefix("torch.")))
    if rules is None:
        return {STOCK!r}
    return rules(int(n), int(batch), max(0, int(nrhs or 0)), upper, state{arguments})
'''


def _if(tests: list[str], route: str, indent: str) -> list[str]:
    answer = f"{indent}    return {route!a}"
    if len(tests) == 1:
        return [f"{indent}if {tests[0]}:", answer]
    terms = [f"({test})" if _SYNTAX.both in test else test for test in tests]
    rest = (f"{indent}    or {term}" for term in terms[1:])
    return [f"{indent}if (", f"{indent}    {terms[0]}", *rest, f"{indent}):", answer]


def _ifs(found: list[Branch], indent: str) -> list[str]:
    return [line for route, tests in found for line in _if(tests, route, indent)]


def _function(name: str, entry: Entry, axes: Sequence[Axis]) -> list[str]:
    shared, by_state = branches(entry, _SYNTAX)
    lines = [f"def {name}(n, batch, nrhs, upper, state{''.join(f', {axis.name}' for axis in axes)}):"]
    lines += _ifs([(STOCK, _SYNTAX.out_of_range(entry)), *shared], "    ")
    for state, own in by_state.items():
        lines += [
            "    if state is None:" if state == ANY else f"    if state == {state!r}:",
            *_ifs(own, " " * 8),
        ]
    return [*lines, f"    return {entry.otherwise!a}", "", ""]


def render(table: Table) -> str:
    ops, dtypes = (names.distinct(each, names.snake) for each in zip(*table.entries, strict=True))
    functions = {(op, dtype): f"_rules_{ops[op]}__{dtypes[dtype]}" for op, dtype in table.entries}
    lines = [*(names.comment("#", line) for line in preamble.lines(table, "python")), "", ""]
    lines += [
        "def holds_for(major, minor):",
        f'    """{GUARD_MEANING}"""',
        f"    return (major, minor) in {capabilities(table)}",
        "",
        "",
    ]
    for pair, entry in table.entries.items():
        lines += _function(functions[pair], entry, own_axes(table))
    lines += ["_RULES = {", *(f"    {pair!a}: {name}," for pair, name in functions.items()), "}", "", ""]
    return "\n".join([*lines, _choose(own_axes(table))])
