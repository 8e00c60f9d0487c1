"""The many spellings of units, ops, dtypes and shapes."""

from __future__ import annotations

import math
import re

from autotune.readers.numerals import POWER, is_number, power

_UNIT_NAMES = {
    1e-3: "ns nsec nsecs nanosecond nanoseconds",
    1.0: "us \u03bcs usec usecs \u03bcsec microsecond microseconds micros",
    1e3: "ms msec msecs millisecond milliseconds millis",
    1e6: "s sec secs second seconds",
}
MICROSECONDS = {name: factor for factor, names in _UNIT_NAMES.items() for name in names.split()}
UNITS_HINT = "Use ns, us, ms or s, as in `time_us` or `magma (us)`."
_UNIT = "|".join(sorted(MICROSECONDS, key=len, reverse=True))
_UNIT_IN_PROSE = re.compile(rf"(?:\bin |\bunits? ?[:=] ?|[(\[])({_UNIT})\b")

_DTYPE_NAMES = {
    "float32": "float32 fp32 f32 float single",
    "float64": "float64 fp64 f64 double",
    "complex64": "complex64 c64 cfloat",
    "complex128": "complex128 c128 cdouble",
}
_DTYPES = {name: dtype for dtype, names in _DTYPE_NAMES.items() for name in names.split()}


def plain(text: str) -> str:
    """A name without its case, spacing or closing full stop."""
    return " ".join(text.lower().split()).rstrip(".")


def dtype_named(text: str) -> str:
    name = plain(text).removeprefix("torch.")
    return _DTYPES.get(name, name)


def op_named(text: str) -> str:
    name = plain(text).removeprefix("torch.").removeprefix("linalg.").removesuffix("_ex")
    return "inv" if name == "inverse" else re.sub(r"[ -]", "_", name)


def units_in(prose: str) -> set[float]:
    return {MICROSECONDS[name] for name in _UNIT_IN_PROSE.findall(re.sub(r"[*`]", "", prose.lower()))}


IS_UPPER = {
    **dict.fromkeys(("upper", "u", "true", "yes", "1"), True),
    **dict.fromkeys(("lower", "l", "false", "no", "0"), False),
}
_SETTING = re.compile(r"\b(?:(nrhs|upper) ?[=:] ?(\w+)|(upper|lower))\b")


def settings_in(words: str) -> tuple[dict[str, str], str]:
    """`nrhs=4`, `upper=True` or `lower` in a shape's label, and the label's other words."""
    found = {name or "upper": value or factor for name, value, factor in _SETTING.findall(words)}
    return found, _SETTING.sub("", words).strip(" ,")


_NUMBERS = r"\d{1,12}(?: ?, ?\d{1,12}){0,8} ?,?"
_BATCH_THEN_N = re.compile(rf"[\[(] ?({_NUMBERS})? ?[\])],? (\d{{1,12}})\b")
_DIMENSIONS = re.compile(
    rf"(?:torch\.size\()?[\[(] ?({_NUMBERS}) ?[\])]\)?|\b(\d{{1,12}}(?: ?[x×] ?\d{{1,12}}){{1,8}})\b"
)
_NAMED_N = re.compile(r"\b(?:n|(?<!batch )size) ?[=:] ?(\d{1,12})")
_NAMED_BATCH = re.compile(r"\b(?:b|batch|batch[_ ]size) ?[=:] ?(\d{1,12})")


def _without_powers(label: str) -> str:
    """A lone square ends a shape, as in `8 x 32^2`."""
    powers = list(POWER.finditer(label))
    if len(powers) != 1 or powers[0][2] != "2" or powers[0][1] in ("2", "10"):
        return POWER.sub(power, label)
    before, side, after = label[: powers[0].start()], powers[0][1], label[powers[0].end() :]
    if re.search(r"[\])=:],? ?$", before):  # there n stands alone
        return before + side + after
    separator = "," if after.lstrip().startswith((")", "]")) else "x"
    return f"{before}{side}{separator}{side}{after}"


def right_hand_sides_in(label: str) -> tuple[str, int] | None:
    """Of a label with two shapes, such as `(2, 6, 6) (2, 6, 48)`: the rest without the sides, and nrhs."""
    matches = list(_DIMENSIONS.finditer(label := label.lower()))
    if len(matches) != 2:
        return None
    shapes = [list(map(int, re.findall(r"\d+", match[1] or match[2]))) for match in matches]
    for own, other in ((0, 1), (1, 0)):
        matrix, sides = shapes[own], shapes[other]
        if len(matrix) < 2 or matrix[-1] != matrix[-2]:
            continue
        if sides in (matrix[:-1], matrix[-1:]) or sides[:-1] == matrix[:-1]:
            rest = label[: matches[other].start()] + label[matches[other].end() :]
            return rest, sides[-1] if len(sides) == len(matrix) else 1
    raise ValueError(f"the shapes '{label:.60}' are not those of square matrices and their right-hand sides")


def rows_in(label: str) -> tuple[str, int | None]:
    """A shape's label as if its matrices were square, and their rows if they are not."""
    match = (
        None if is_number(label) else _DIMENSIONS.search(plain_label := _without_powers(label[:200].lower()))
    )
    dimensions = list(re.finditer(r"\d+", match[0])) if match else []
    if not match or len(dimensions) < 2 or int(dimensions[-2][0]) == int(dimensions[-1][0]):
        return label, None
    start, end = (match.start() + place for place in dimensions[-2].span())
    return plain_label[:start] + dimensions[-1][0] + plain_label[end:], int(dimensions[-2][0])


def shape_in(label: str) -> tuple[int, int | None, str] | None:
    """n, the batch if the label gives one, and the label's other words; None if it holds no shape.

    Reads `(4, 32, 32)`, `torch.Size([4, 32, 32])`, `4x32x32`, `[4] 32` and `n=32, batch=4`.
    """
    if is_number(label) or POWER.fullmatch(label):  # one number alone is a count
        return None
    label = _without_powers(" ".join(label[:200].lower().split()))
    named_batch = int(match[1]) if (match := _NAMED_BATCH.search(label)) else None

    def numbers(text: str | None) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text or "")]

    def rest(*patterns: re.Pattern[str]) -> str:
        words = label
        for pattern in patterns:
            words = pattern.sub(" ", words, count=1)
        return words.strip(" ,")

    if match := _BATCH_THEN_N.search(label):
        return int(match[2]), math.prod(numbers(match[1])), rest(_BATCH_THEN_N)
    if match := _DIMENSIONS.search(label):
        dimensions = numbers(match[1] or match[2])
        if len(dimensions) < 2 or dimensions[-1] != dimensions[-2]:
            raise ValueError(f"the shape '{label}' does not end in a square matrix")
        batch = math.prod(dimensions[:-2]) if dimensions[2:] else named_batch
        return dimensions[-1], batch, rest(_DIMENSIONS, _NAMED_BATCH)
    if match := _NAMED_N.search(label):
        return int(match[1]), named_batch, rest(_NAMED_BATCH, _NAMED_N)
    return None
