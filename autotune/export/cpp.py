"""A table as one C++17 header that stands alone."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.core.axes import BATCH, COMMON_AXES, Axis, M, N, Option, Size, in_order, is_flag
from autotune.core.names import ANY, DTYPES, FAST, SLOW, STOCK
from autotune.core.table import Entry, Table
from autotune.export import names, preamble
from autotune.export.branches import GUARD_MEANING, Branch, Syntax, branches, capabilities, own_axes
from autotune.ops.declaration import UntimedArgument
from autotune.ops.registry import OPS

PROBE = Path(__file__).with_name("probe.h")
# With `#pragma once`, compiling a header by itself would draw a warning. The first in a file defines this.
_GUARD = "AUTOTUNE_RULES_H_"
_MAX_OPS_IN_A_NAME = 2
_SYNTAX = Syntax(both=" && ", either=" || ", negation="!", divided_by=" / ", true="true", largest=2**63 - 1)
_WIDTH = 80
_STATES = {ANY: "State::kUnknown", FAST: "State::kFast", SLOW: "State::kSlow"}
_SCALAR_TYPES = dict(zip(DTYPES, ("Float", "Double", "ComplexFloat", "ComplexDouble"), strict=True))


def _string(text: str) -> str:
    raw = text.encode(errors="surrogatepass")
    spelt = "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in raw)
    return f'std::string_view("{spelt}", {len(raw)})' if 0 in raw else f'"{spelt}"'


def _used(candidates: Sequence[str], body: Sequence[str]) -> list[str]:
    words = set(re.findall(r"\w+", " ".join(body)))
    return [name for name in candidates if name in words]


def _definition(head: str, parameters: Sequence[str], body: Sequence[str]) -> list[str]:
    line = f"constexpr {head}({', '.join(parameters)}) {{"
    if len(line) <= _WIDTH:
        return [line, *body, "}", ""]
    *others, last = (f"    {parameter}" for parameter in parameters)
    return [f"constexpr {head}(", *(f"{other}," for other in others), f"{last}) {{", *body, "}", ""]


def _lookup(start: str, value: str, answers: Mapping[str, str], default: str) -> list[str]:
    """One statement, with a line for each case."""
    first, *rest = [*(f"{value} == {case} ? {answer}" for case, answer in answers.items()), f"{default};"]
    return [f"  {start} {first}", *(f"      : {line}" for line in rest)]


def _marked(declarations: Mapping[str, str], body: Sequence[str]) -> list[str]:
    used = _used(list(declarations), body)
    return [text if name in used else f"[[maybe_unused]] {text}" for name, text in declarations.items()]


def _untimed_arguments(op: str) -> tuple[UntimedArgument, ...]:
    return OPS[op].untimed_arguments if op in OPS else ()


def _type_of(axis: Axis) -> str:
    if is_flag(axis):
        return "bool"
    return "std::string_view" if isinstance(axis, Option) and isinstance(axis.default, str) else "int64_t"


def _default_of(axis: Axis) -> str:
    return json.dumps(axis.default) if isinstance(axis, Option) else "0"


def _parameters_of(op: str, entries: Sequence[Entry]) -> dict[str, str]:
    """The type of each, by name. As in LAPACK, the rows come before n."""
    declared = OPS[op].axes if op in OPS else ()
    # A table may be older than its op. It then keeps the function that it had.
    is_older = bool(set(declared) - set(COMMON_AXES)) and not any(e.range.own_axes for e in entries)
    axes = in_order((N, BATCH, *(() if is_older else declared), *(a for e in entries for a in e.axes)))
    types = {axis.name: _type_of(axis) for axis in axes}
    types |= {argument.name: argument.type for argument in _untimed_arguments(op)}
    return {
        "dtype": "Dtype",
        **dict(sorted(types.items(), key=lambda item: item[0] != M.name)),
        "state": "State",
    }


class _Header:
    def __init__(self, table: Table, namespace: str) -> None:
        self._table, self._namespace = table, namespace
        entries = table.entries.values()
        self._ops = names.distinct((entry.op for entry in entries), names.snake)
        dtypes = (*DTYPES, *(entry.dtype for entry in entries), "")  # no dtype has an empty name
        self._dtypes = names.distinct(dtypes, lambda name: names.constant(name or "other"))
        self._other_dtype = self._dtypes.pop("")
        self._routes = names.distinct(
            (STOCK, *(r for entry in entries for r in entry.routes)), names.constant
        )
        self._functions = names.distinct(map(repr, table.entries), lambda pair: f"for_{names.snake(pair)}")

    def _return(self, route: str, indent: str) -> str:
        return f"{indent}return Route::{self._routes[route]};"

    def _ifs(self, found: Sequence[Branch], indent: str) -> list[str]:
        lines = []
        for route, tests in found:
            terms = [f"({test})" if len(tests) > 1 and _SYNTAX.both in test else test for test in tests]
            condition = f" ||\n{indent}    ".join(terms)
            lines += [f"{indent}if ({condition}) {{", self._return(route, indent + "  "), f"{indent}}}"]
        return lines

    def _rules(self, entry: Entry, types: Mapping[str, str]) -> tuple[list[str], str]:
        """The function for one op and dtype, and a call of it."""
        shared, by_state = branches(entry, _SYNTAX)
        body = ["  // Not measured.", *self._ifs([(STOCK, _SYNTAX.out_of_range(entry)), *shared], "  ")]
        for state, own in by_state.items():
            body += [f"  if (state == {_STATES[state]}) {{", *self._ifs(own, "    "), "  }"]
        body.append(self._return(entry.otherwise, "  "))
        name, used = self._functions[repr((entry.op, entry.dtype))], _used(list(types), body)
        parameters = [f"{types[parameter]} {parameter}" for parameter in used]
        return _definition(f"Route {name}", parameters, body), f"by_dtype::{name}({', '.join(used)})"

    def _typed(self, op: str, calls: Mapping[str, str], types: Mapping[str, str]) -> list[str]:
        is_untimed = _SYNTAX.either.join(argument.is_untimed for argument in _untimed_arguments(op))
        body = self._ifs([(STOCK, [is_untimed])], "  ") if is_untimed else []
        for dtype, call in calls.items():
            body += [f"  if (dtype == Dtype::{self._dtypes[dtype]}) {{", f"    return {call};", "  }"]
        body.append(self._return(STOCK, "  "))
        declared = {name: f"{type_} {name}" for name, type_ in types.items()}
        declared["state"] += f" = {_STATES[ANY]}"
        return _definition(f"Route choose_{self._ops[op]}", _marked(declared, body), body)

    def _enums(self) -> list[str]:
        def enum(name: str, members: Sequence[str]) -> list[str]:
            line = f"enum class {name} {{ {', '.join(members)} }};"
            spread = [f"enum class {name} {{", *(f"  {member}," for member in members), "};"]
            return [line] if len(line) <= _WIDTH else spread

        return [
            *enum("Dtype", [*self._dtypes.values(), self._other_dtype]),
            *enum("Route", list(self._routes.values())),
            "",
        ]

    def _guard(self) -> list[str]:
        tests = [f"major == {major} && minor == {minor}" for major, minor in capabilities(self._table)]
        test = _SYNTAX.either.join(f"({each})" if tests[1:] else each for each in tests)
        body = [f"  return {test or 'false'};"]
        parameters = _marked({name: f"int {name}" for name in ("major", "minor")}, body)
        return [f"// {GUARD_MEANING}", *_definition("bool holds_for", parameters, body)]

    def _conversions(self) -> list[str]:
        scalar_types = {
            f"ScalarType::{name}": f"Dtype::{self._dtypes[d]}" for d, name in _SCALAR_TYPES.items()
        }
        route_names = {
            f"Route::{member}": _string(name) for name, member in self._routes.items() if name != STOCK
        }
        to_dtype = _lookup("return", "type", scalar_types, f"Dtype::{self._other_dtype}")
        to_name = _lookup("return", "route", route_names, f"std::string_view({_string(STOCK)})")
        return [
            "// For c10::ScalarType, without including it.",
            "template <typename ScalarType>",
            *_definition("Dtype dtype_of", ["ScalarType type"], to_dtype),
            *_definition("std::string_view name_of", _marked({"route": "Route route"}, to_name), to_name),
        ]

    def _on_strings(self, parameters: Mapping[str, Mapping[str, str]]) -> list[str]:
        timed = {entry.dtype for entry in self._table.entries.values()}
        dtypes = {_string(name): f"Dtype::{member}" for name, member in self._dtypes.items() if name in timed}
        states = {_string(state): _STATES[state] for state in (FAST, SLOW)}
        body = [
            *_lookup("const Dtype known_dtype =", "dtype", dtypes, f"Dtype::{self._other_dtype}"),
            *_lookup("const State known_state =", "state", states, _STATES[ANY]),
        ]
        axes, calls = (*COMMON_AXES, *own_axes(self._table)), []
        values = {"dtype": "known_dtype", "state": "known_state"}
        values |= {
            a.name: f"{a.name} ? {a.name} : n" for a in axes if isinstance(a, Size) and a.is_n_by_default
        }
        for op, own in parameters.items():
            as_timed = values | {argument.name: argument.as_timed for argument in _untimed_arguments(op)}
            calls.append(", ".join(as_timed.get(name, name) for name in own))
            body += [
                f"  if (op == {_string(op)}) {{",
                f"    return name_of(choose_{self._ops[op]}(\n        {calls[-1]}));",
                "  }",
            ]
        declared = ["std::string_view op", "std::string_view dtype", "int64_t n", "int64_t batch"]
        declared += [
            'std::string_view state = ""',
            *_marked({a.name: f"{_type_of(a)} {a.name} = {_default_of(a)}" for a in axes}, calls),
        ]
        return [
            '// By name, as in Python. `state` is "fast" or "slow", or else not known.',
            "// A solve needs `nrhs`.",
            *_definition("std::string_view choose", declared, [*body, f"  return {_string(STOCK)};"]),
        ]

    def lines(self) -> list[str]:
        details, typed, parameters = [], [], {}
        for op in self._ops:
            entries = [entry for entry in self._table.entries.values() if entry.op == op]
            calls, parameters[op] = {}, _parameters_of(op, entries)
            for entry in entries:
                definition, calls[entry.dtype] = self._rules(entry, parameters[op])
                details += definition
            typed += self._typed(op, calls, parameters[op])
        own = [
            *(f"namespace {self._namespace} {{", "", *self._enums(), *self._guard()),
            *("namespace by_dtype {", "", *details, "} // namespace by_dtype", ""),
            *typed,
            *self._conversions(),
            *self._on_strings(parameters),
            *(f"}} // namespace {self._namespace}", ""),
        ]
        guard = f"AUTOTUNE_RULES_{hashlib.sha256(''.join(own).encode()).hexdigest()[:12].upper()}_H_"
        states = ", ".join(state.removeprefix("State::") for state in _STATES.values())
        return [
            *(names.comment("//", line) for line in preamble.lines(self._table, "cpp")),
            *(
                "",
                f"#ifndef {guard}",
                f"#define {guard}",
                "",
                "#include <cstdint>",
                "#include <string_view>",
                "",
            ),
            *("namespace autotune {", "", "using std::int64_t;", "", f"#ifndef {_GUARD}"),
            "// Whether MAGMA's queue allocates cheaply: `autotune export --format probe`.",
            *(f"enum class State {{ {states} }};", "#endif", ""),
            *own,
            "// The names of a file's first such header need only `autotune::`.",
            *(f"#ifndef {_GUARD}", f"#define {_GUARD}", f"using namespace {self._namespace};", "#endif", ""),
            *("} // namespace autotune", "", f"#endif // {guard}"),
        ]

    def short_function(self, entry: Entry) -> list[str]:
        """With an enum of its own. What was not timed and what no rule holds both end in stock."""
        types = _parameters_of(entry.op, [entry])
        name = self._functions[repr((entry.op, entry.dtype))]
        enum = f"Route{name.title().replace('_', '')}"
        untimed = [argument.is_untimed for argument in _untimed_arguments(entry.op)]
        not_measured = STOCK, [*untimed, *_SYNTAX.out_of_range(entry)]
        body = self._ifs([not_measured, *branches(entry, _SYNTAX)[0]], "  ")
        body = ["  // Not measured.", *body, self._return(entry.otherwise, "  ")]
        routes = (self._routes[route] for route in dict.fromkeys((STOCK, *sorted(entry.chosen_routes))))
        parameters = [f"{types[each]} {each}" for each in _used(list(types), body)]
        return [
            f"enum class {enum} {{ {', '.join(routes)} }};",
            *_definition(
                f"{enum} route_{name}",
                parameters,
                [line.replace("Route::", f"{enum}::") for line in body],
            ),
        ]


def namespace_for(table: Table) -> str:
    """It stays the same when the table is fitted again, and tells apart the tables of different sweeps."""
    ops, dtypes = (list(dict.fromkeys(each)) for each in zip(*table.entries, strict=True))
    cards = dict.fromkeys(re.sub(r"(?i)^nvidia | \d+gb.*", "", machine.name) for machine in table.machines)
    what = ops if len(ops) <= _MAX_OPS_IN_A_NAME else [f"{len(ops)} ops"]
    return "_".join(
        map(names.snake, ["rules", table.kind, *what, *(dtypes if len(dtypes) == 1 else ()), *cards])
    )


def render(table: Table, namespace: str | None = None) -> str:
    return "\n".join(_Header(table, namespace or namespace_for(table)).lines()) + "\n"


def render_functions(table: Table) -> str:
    """For a table whose rules do not depend on the state: a function for each entry, to paste in."""
    header, lines = _Header(table, ""), []
    for entry in table.entries.values():
        lines += [names.comment("//", line) for line in preamble.in_short(table, entry)]
        lines += header.short_function(entry)
    return "\n".join(lines)
