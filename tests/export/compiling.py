import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests/samples/version-1"
STRICT = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-Wconversion", "-Wshadow", "-pedantic"]

_TYPES = {bool: "bool", int: "std::int64_t", str: "std::string"}

# Names travel in hex, so that any byte can be in them.
_ASKER = r"""
#include "rules.h"
#include <iostream>
#include <string>

static std::string decoded(const std::string& hex) {
  std::string text;
  for (std::size_t at = 1; at < hex.size(); at += 2) {
    text += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return text;
}

int main() {
  std::string op, dtype, state;
  std::int64_t n, batch, nrhs;
  bool upper;
  FURTHER_DECLARED
  while (std::cin >> op >> dtype >> n >> batch >> state >> nrhs >> upper FURTHER_READ) {
    auto route = autotune::choose(decoded(op), decoded(dtype), n, batch, state, nrhs, upper FURTHER_GIVEN);
    for (char byte : route) {
      std::cout << "0123456789abcdef"[byte >> 4 & 15] << "0123456789abcdef"[byte & 15];
    }
    std::cout << '\n';
  }
}
"""


def run_program(folder, header, source, given=""):
    """Any overflow, or division by zero, ends it with an error."""
    (folder / "rules.h").write_text(header)
    (folder / "main.cpp").write_text(source)
    checked = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    subprocess.run([*STRICT, "-fsyntax-only", "-x", "c++", "rules.h"], cwd=folder, check=True)
    subprocess.run([*STRICT, *checked, "main.cpp", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], input=given, capture_output=True, text=True, check=True).stdout


def ask_header(folder, header, calls):
    def word(text):
        return "x" + text.encode().hex()

    lines = [
        f"{word(op)} {word(dtype)} {n} {batch} {state} {nrhs or 0} {int(upper)} "
        + " ".join(value if isinstance(value, str) else str(int(value)) for value in further)
        + "\n"
        for op, dtype, n, batch, state, nrhs, upper, *further in calls
    ]
    types = {f"further{at}": _TYPES[type(value)] for at, value in enumerate(calls[0][7:])}
    asker = (
        _ASKER.replace("FURTHER_DECLARED", "".join(f"{kind} {name};" for name, kind in types.items()))
        .replace("FURTHER_READ", "".join(f" >> {name}" for name in types))
        .replace("FURTHER_GIVEN", "".join(f", {name}" for name in types))
    )
    return [
        bytes.fromhex(line).decode() for line in run_program(folder, header, asker, "".join(lines)).split()
    ]
