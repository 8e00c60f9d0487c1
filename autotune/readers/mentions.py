"""What a title, a column's name or a row's label says of the op, the dtype, the device and the library."""

from __future__ import annotations

import functools
import re

from autotune.core.names import CPU, CUBLAS, CUDA, CUSOLVER, DTYPES, MAGMA
from autotune.ops.registry import OPS
from autotune.readers.vocabulary import dtype_named, op_named

# The first that fits a place in the text wins. Ops that we do not tune are here so that none passes for ours.
_OP_WORDS = {
    "cholesky_inverse": r"cholesky inv(?:erse|ersion)?|[sdcz]?potri",
    "cholesky_solve": r"cho(?:l|lesky)? solver?s?|[sdcz]?potrs",
    "cholesky": r"cholesky|[sdcz]?potrf",
    "lu_solve": r"lu solver?s?|[sdcz]?getrs",
    "lu_factor": r"lu (?:factor|decompos)[a-z]*|[sdcz]?getrf",
    "pinv": r"pinv(?:erse)?|pseudo ?inverses?",
    "inv": r"inv|inverses?|inversions?|invert(?:ing)?|[sdcz]?getri",
    "solve_triangular": r"solve triangular|triangular solver?s?|[sdcz]?trsm",
    "solve": r"(?<=linalg )solve|linear solver?s?|[sdcz]?gesv",
    "lstsq": r"lstsq|least squares?|[sdcz]?gels",
    "svd": r"svd(?:vals)?|singular value decompositions?|[sdcz]?ges(?:vd[ja]?|dd)",
    "eigh": r"eigh|eigvalsh|symeig|[sdcz]?(?:sy|he)ev[dj]?",
    "eig": r"eig|eigvals|eigen ?decompositions?|[sdcz]?geev",
    "matrix_exp": r"matrix exp(?:onentials?)?|expm",
    "qr": r"qr|[sdcz]?geqrf",
    "slogdet": r"s?logdet",
    "det": r"det|determinants?",
}
# These may be ordinary words, or a step of another op. They count where nothing else does.
_LOOSE_OP_WORDS = {"lu_factor": "lu", "solve": "solves?|solving", "matmul": "matmul|bmm|[sdcz]?gemm"}
# In a title they hint at an op. As a row's op they stand for themselves, since one file may compare several.
_OWN_ROUTINE = re.compile(r"svdvals|eigvalsh|symeig|[sdcz]?(?:ges(?:vd[ja]?|dd)|geqrf|(?:sy|he)ev[dj]?)")
_AS_A_METHOD = re.compile(r"\b(?:via|by|using|through|with) (?:an? |the )?$")
_IN_LINALG = re.compile(r"\blinalg\.([a-z]\w{1,39})")
# What people shorten an op's name to.
_MAY_MEAN = {
    "inv": ("cholesky_inverse",),
    "cholesky": ("cholesky_inverse", "cholesky_solve"),
    "lu_factor": ("lu_solve",),
    "solve": ("lu_solve", "cholesky_solve"),
}

_DTYPE_BY_LETTER = dict(zip("sdcz", DTYPES, strict=True))
# A bare "float", "single" or "double" may mean anything.
_DTYPE = re.compile(r"\b((?:float|fp|f)(?:32|64)|complex(?:64|128))\b|\btorch (c?float|c?double)\b")
_IN_A_TEMPLATE = re.compile(r"(complex)?< ?(float|double)\b")
_LAPACK_LETTER = re.compile(r"\b([sdcz])(?:getr|potr)[fsi]\b")

_LIBRARY = re.compile(rf"\b({MAGMA}|{CUSOLVER}|{CUBLAS})\b")
_NEGATION = re.compile(r"\b(?:no|non|not|without|w o|off|disabled)\b")
_GPU = re.compile(r"\b(?:gpus?|cuda|card|nvidia|rocm|cupy|[rg]tx ?\d*|(?:[abhpv]|g[bh])[12]00|l40s?)\b")
_CPU = re.compile(r"\b(?:cpus?|xeon|epyc|ryzen)\b")
_CPU_LIBRARY = re.compile(r"\b(?:numpy|scipy|lapack|mkl|openblas)\b")
_BATCH = re.compile(r"\bbatch(?:es| ?size| ?count)?(?: of| is)? (\d{1,12})\b")


def _any_of(words: dict[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(rf"\b(?P<{op}>{pattern})\b" for op, pattern in words.items()))


_OP, _LOOSE_OP = _any_of(_OP_WORDS), _any_of(_LOOSE_OP_WORDS)


def _words(text: str) -> str:
    """In lower case with one space between them, also within a name such as cublasSgetrfBatched."""
    parted = re.sub(r"(magma|cublas|cusolver)(?:dn)?|(?=batched)", r"\1 ", text.lower())
    return " ".join(re.findall(r"[^\W_]+", parted))


def ops_in(text: str, *, loosely: bool = True) -> set[str]:
    found: set[str] = set()
    loose: set[str] = set()
    for words in map(_words, text.splitlines()):
        for match in _OP.finditer(words):
            is_method = _AS_A_METHOD.search(words[max(0, match.start() - 12) : match.start()])
            (loose if is_method else found).add(str(match.lastgroup))
        loose |= {str(match.lastgroup) for match in _LOOSE_OP.finditer(_OP.sub("", words))}
    others = {name for name in _IN_LINALG.findall(text.lower()) if not _OP.search(_words(f"linalg {name}"))}
    return found | {"lu_factor" if name == "lu" else name for name in others} or (loose if loosely else set())


@functools.lru_cache(maxsize=256)
def op_named_in_words(cell: str) -> str:
    """For a cell that holds nothing but an op, such as `LU factorization` or `dgetrf`."""
    match = _OP.fullmatch(_words(name := op_named(cell)))
    return match.lastgroup if match and match.lastgroup in OPS and not _OWN_ROUTINE.fullmatch(name) else name


def without_op(name: str) -> str:
    return " ".join(_LOOSE_OP.sub("", _OP.sub("", _DTYPE.sub("", _words(name)))).split())


def may_mean(mentioned: str, op: str) -> bool:
    return op == mentioned or op in _MAY_MEAN.get(mentioned, ())


def dtypes_in(text: str) -> set[str]:
    words = _words(text)
    named = {dtype_named(bare or in_torch) for bare, in_torch in _DTYPE.findall(words)}
    templates = _IN_A_TEMPLATE.findall(text.lower())
    named |= {DTYPES[2 * bool(is_complex) + (real == "double")] for is_complex, real in templates}
    return named or {_DTYPE_BY_LETTER[letter] for letter in _LAPACK_LETTER.findall(words)}


def library_in(text: str) -> str | None:
    """The one GPU library that it speaks of."""
    found = set(_LIBRARY.findall(words := _words(text)))
    return found.pop() if len(found) == 1 and not _NEGATION.search(words) else None


def device_in(text: str) -> str | None:
    """A text that names both describes a GPU's host."""
    words = _words(text)
    if _GPU.search(words) or _LIBRARY.search(words):
        return CUDA
    return CPU if _CPU.search(words) else None


def names_a_cpu_library(name: str) -> bool:
    return bool(_CPU_LIBRARY.search(_words(name)))


def batches_in(text: str) -> set[int]:
    ungrouped = re.sub(r"(?<=\d)[,.' ](?=\d{3}\b)", "", text)
    return {int(number) for line in ungrouped.splitlines() for number in _BATCH.findall(_words(line))}
