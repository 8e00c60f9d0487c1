"""A table as one C++17 header that stands alone."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.core.problem import ANY, FAST, SLOW, STOCK
from autotune.core.table import Entry, Table
from autotune.export import names, preamble
from autotune.export.branches import Branch, Syntax, branches
from autotune.ops import catalog

PROBE = Path(__file__).with_name("probe.h")
_GUARD = "AUTOTUNE_RULES_H_"  # with `#pragma once`, compiling the header by itself draws a warning
_SYNTAX = Syntax(both=" && ", either=" || ", negation="!", divided_by=" / ", true="true", largest=2**63 - 1)
_STATES = {ANY: "State::kUnknown", FAST: "State::kFast", SLOW: "State::kSlow"}
_SCALAR_TYPES = dict(zip(catalog.DTYPES, ("Float", "Double", "ComplexFloat", "ComplexDouble"), strict=True))
_TYPES = {
    "dtype": "Dtype", "m": "int64_t", "n": "int64_t", "batch": "int64_t", "nrhs": "int64_t", "upper": "bool",
    "pivot": "bool", "transposed": "bool", "state": "State",
}  # fmt: skip
# What a sweep never varies: the test that abstains, and the value that was timed.
_UNMEASURED = {"lu_factor": "m != n || !pivot", "lu_solve": "transposed"}
_AS_MEASURED = {
    "m": "n",
    "pivot": "/*pivot=*/true",
    "transposed": "/*transposed=*/false",
    "state": "known_state",
}


def _string(text: str) -> str:
    raw = text.encode(errors="surrogatepass")
    spelt = "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in raw)
    return f'std::string_view("{spelt}", {len(raw)})' if 0 in raw else f'"{spelt}"'


def _used(candidates: Sequence[str], body: Sequence[str]) -> list[str]:
    words = set(re.findall(r"\w+", " ".join(body)))
    return [name for name in candidates if name in words]


def _definition(head: str, parameters: Sequence[str], body: Sequence[str]) -> list[str]:
    line = f"constexpr {head}({', '.join(parameters)}) {{"
    if len(line) <= 80:
        return [line, *body, "}", ""]
    *others, last = (f"    {parameter}" for parameter in parameters)
    return [f"constexpr {head}(", *(f"{other}," for other in others), f"{last}) {{", *body, "}", ""]


def _marked(declarations: Mapping[str, str], body: Sequence[str]) -> list[str]:
    used = _used(list(declarations), body)
    return [text if name in used else f"[[maybe_unused]] {text}" for name, text in declarations.items()]


def _parameters_of(op: str, entries: Sequence[Entry]) -> list[str]:
    spec = catalog.op_spec(op)
    boxes = [e.range.box for e in entries] + [r.box for e in entries for rs in e.rules.values() for r in rs]
    axes = {axis.removesuffix("_is_n") for box in boxes for axis in box.bounds}
    present = {"dtype", "n", "batch", "state", *axes, *_used(list(_TYPES), [_UNMEASURED.get(op, "")])}
    present |= {"nrhs"} if spec.has_nrhs else set()
    present |= {"upper"} if spec.has_upper else set()
    return [name for name in _TYPES if name in present]


class _Header:
    def __init__(self, table: Table) -> None:
        self._table = table
        entries = table.entries.values()
        self._ops = names.distinct((entry.op for entry in entries), names.snake)
        dtypes = (*catalog.DTYPES, *(entry.dtype for entry in entries), "")  # no dtype has an empty name
        self._dtypes = names.distinct(dtypes, lambda name: names.constant(name or "other"))
        self._other_dtype = self._dtypes.pop("")
        self._routes = names.distinct(
            (STOCK, *(r for entry in entries for r in entry.routes)), names.constant
        )
        self._functions = names.distinct(map(repr, table.entries), lambda kind: f"for_{names.snake(kind)}")

    def _return(self, route: str, indent: str) -> str:
        return f"{indent}return Route::{self._routes[route]};"

    def _ifs(self, found: Sequence[Branch], indent: str) -> list[str]:
        lines = []
        for route, tests in found:
            terms = [f"({test})" if len(tests) > 1 and _SYNTAX.both in test else test for test in tests]
            condition = f" ||\n{indent}    ".join(terms)
            lines += [f"{indent}if ({condition}) {{", self._return(route, indent + "  "), f"{indent}}}"]
        return lines

    def _rules(self, entry: Entry) -> tuple[list[str], str]:
        """The function for one op and dtype, and a call of it."""
        shared, by_state = branches(entry, _SYNTAX)
        body = ["  // Not measured.", *self._ifs([(STOCK, _SYNTAX.out_of_range(entry)), *shared], "  ")]
        for state, own in by_state.items():
            body += [f"  if (state == {_STATES[state]}) {{", *self._ifs(own, "    "), "  }"]
        body.append(self._return(entry.otherwise, "  "))
        name, used = self._functions[repr((entry.op, entry.dtype))], _used(list(_TYPES), body)
        parameters = [f"{_TYPES[parameter]} {parameter}" for parameter in used]
        return _definition(f"Route {name}", parameters, body), f"detail::{name}({', '.join(used)})"

    def _typed(self, op: str, calls: Mapping[str, str], parameters: Sequence[str]) -> list[str]:
        body = self._ifs([(STOCK, [_UNMEASURED[op]])], "  ") if op in _UNMEASURED else []
        for dtype, call in calls.items():
            body += [f"  if (dtype == Dtype::{self._dtypes[dtype]}) {{", f"    return {call};", "  }"]
        body.append(self._return(STOCK, "  "))
        declared = {name: f"{_TYPES[name]} {name}" for name in parameters}
        declared["state"] += f" = {_STATES[ANY]}"
        return _definition(f"Route choose_{self._ops[op]}", _marked(declared, body), body)

    def _types(self) -> list[str]:
        def enum(name: str, members: Sequence[str]) -> list[str]:
            return [f"enum class {name} {{", *(f"  {member}," for member in members), "};", ""]

        def switch(value: str, cases: Mapping[str, str], default: str) -> list[str]:
            arms = [*((f"case {case}", answer) for case, answer in cases.items()), ("default", default)]
            lines = (line for arm, answer in arms for line in (f"    {arm}:", f"      return {answer};"))
            return [f"  switch ({value}) {{", *lines, "  }"]

        scalar_types = {
            f"ScalarType::{name}": f"Dtype::{self._dtypes[d]}" for d, name in _SCALAR_TYPES.items()
        }
        route_names = {
            f"Route::{member}": _string(name) for name, member in self._routes.items() if name != STOCK
        }
        return [
            *enum("Dtype", [*self._dtypes.values(), self._other_dtype]),
            "// Whether MAGMA's queue allocates cheaply: `autotune export --format probe`.",
            *enum("State", [state.removeprefix("State::") for state in _STATES.values()]),
            *enum("Route", list(self._routes.values())),
            "// For c10::ScalarType, without including it.",
            "template <typename ScalarType>",
            *_definition(
                "Dtype dtype_of",
                ["ScalarType type"],
                switch("type", scalar_types, f"Dtype::{self._other_dtype}"),
            ),
            *_definition(
                "std::string_view name_of", ["Route route"], switch("route", route_names, _string(STOCK))
            ),
        ]

    def _on_strings(self, parameters: Mapping[str, Sequence[str]]) -> list[str]:
        body = [f"  Dtype known_dtype = Dtype::{self._other_dtype};"]
        for name, member in self._dtypes.items():
            body += [f"  if (dtype == {_string(name)}) {{", f"    known_dtype = Dtype::{member};", "  }"]
        body += [f"  State known_state = {_STATES[ANY]};"]
        for state in (FAST, SLOW):
            body += [f'  if (state == "{state}") {{', f"    known_state = {_STATES[state]};", "  }"]
        calls = []
        for op, own in parameters.items():
            calls.append(", ".join(["known_dtype", *(_AS_MEASURED.get(name, name) for name in own[1:])]))
            body += [
                f"  if (op == {_string(op)}) {{",
                f"    return name_of(choose_{self._ops[op]}(\n        {calls[-1]}));",
                "  }",
            ]
        declared = ["std::string_view op", "std::string_view dtype", "int64_t n", "int64_t batch"]
        declared += [
            'std::string_view state = ""',
            *_marked({"nrhs": "int64_t nrhs = 0", "upper": "bool upper = false"}, calls),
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
            calls = {}
            for entry in entries:
                definition, calls[entry.dtype] = self._rules(entry)
                details += definition
            parameters[op] = _parameters_of(op, entries)
            typed += self._typed(op, calls, parameters[op])
        return [
            *(names.comment("//", line) for line in preamble.lines(self._table, "cpp")),
            *(
                "",
                f"#ifndef {_GUARD}",
                f"#define {_GUARD}",
                "",
                "#include <cstdint>",
                "#include <string_view>",
                "",
            ),
            *("namespace autotune {", "", "using std::int64_t;", "", *self._types()),
            *("namespace detail {", "", *details, "} // namespace detail", ""),
            *typed,
            *self._on_strings(parameters),
            *("} // namespace autotune", "", f"#endif // {_GUARD}"),
        ]


def render(table: Table) -> str:
    return "\n".join(_Header(table).lines()) + "\n"
