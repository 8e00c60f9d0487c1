"""An op, as all that the rest of the package needs to know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from autotune.core.axes import NRHS, Axis, M, N, Option, Size, Value, in_order
from autotune.core.names import FUSED
from autotune.core.problem import Problem
from autotune.ops.behaviour import StockBehaviour
from autotune.ops.route_spec import RouteSpec

Dimension = Size | Callable[[Problem], int]  # only an output's may be a function
REAL, COMPLEX = "real", "complex"  # as dtypes, they have the problem's precision
_IN_PRECISION = {
    REAL: {"complex64": "float32", "complex128": "float64"},
    COMPLEX: {"float32": "complex64", "float64": "complex128"},
}
# The families of hard matrices on which routes are judged (`checking/families.py`).
ILL_CONDITIONED = ("kernel", "Hilbert", "graded")
POSITIVE_DEFINITE = (*ILL_CONDITIONED, "tiny", "huge")  # where they are Hermitian
OF_FULL_RANK = (*POSITIVE_DEFINITE, "identity", "clustered")
OF_ANY_RANK = (*OF_FULL_RANK, "zero", "rank-deficient")
# Their small eigenvalues and singular values are well determined, and are judged by their relative error.
BADLY_SCALED = ("scaled rows", "scaled columns", "mixed units", "one large entry")
# Their eigenvalues reach about 20, and so their exponentials are in range.
OF_MODERATE_NORM = ("skew", "nilpotent", "non-normal", "decaying", "unbalanced", "large corner")


def _size(dimension: Dimension, problem: Problem) -> int:
    return dimension.code(problem) if isinstance(dimension, Size) else dimension(problem)


def shorter_side(problem: Problem) -> int:
    return min(M.code(problem) or problem.n, problem.n)


def longer_side(problem: Problem) -> int:
    return max(M.code(problem), problem.n)


@dataclass(frozen=True)
class Operand:
    """One tensor that an op takes or returns. It has the batch's dimensions, and then these."""

    dimensions: tuple[Dimension, ...]
    dtype: str | None = None  # by default the problem's
    column_major: bool = False  # as PyTorch returns it, or as a plug-in is given it
    # An input of one column may lack that dimension. The first output then lacks it too.
    may_be_vector: bool = False
    has_as_many_dimensions: bool = False  # as the first input, unless it is such a vector
    # The rest is for outputs.
    is_wanted: Callable[[Problem], bool] = lambda problem: True  # or else it has the shape (0,)
    cut_from: Dimension | None = None  # its columns are the tops of columns of this length
    is_adjoint_on_gpu: bool = False  # there it is the `mH` of a column-major matrix
    is_row_major_on_gpu: bool = False
    is_adjoint_on_the_right: bool = False  # the same, with `left=False`
    is_row_major_beside_adjoint: bool = False  # if the first input is the `mH` of a row-major matrix
    is_of_first_input: bool = False  # it has that input's batch, and is not broadcast

    @property
    def is_matrix(self) -> bool:
        return len(self.dimensions) == 2

    def shape_for(self, problem: Problem) -> tuple[int, ...]:
        return tuple(_size(each, problem) for each in self.dimensions)

    def dtype_for(self, dtype: str) -> str:
        if self.dtype in _IN_PRECISION:
            return _IN_PRECISION[self.dtype].get(dtype, dtype)
        return self.dtype or dtype

    def column_pitch(self, problem: Problem) -> int:
        """From one column to the next, if it is column-major."""
        return _size(self.cut_from or self.dimensions[0], problem)


def row_major(rows: Dimension, columns: Dimension) -> Operand:
    return Operand((rows, columns))


def column_major(rows: Dimension, columns: Dimension, **facts: Any) -> Operand:
    return Operand((rows, columns), column_major=True, **facts)


INFO = Operand((), "int32")  # for each matrix 0, or where its factorisation failed


@dataclass(frozen=True)
class Operator:
    """A functional operator in PyTorch's dispatcher, which a table takes over."""

    name: str
    setting: Mapping[Option, Value] = field(default_factory=dict)  # the options that it has no argument for
    returns: tuple[str, ...] = ()  # which outputs, unless it returns all
    has_out: bool = True  # without `out=`, stock can only be called in a way that holds the GIL
    helper: str = (
        ""  # where `out=` calls the operator itself: the one that does the work, without broadcasting
    )


@dataclass(frozen=True)
class Function:
    """A function of `torch.linalg` that does its work in an op, and has another name."""

    name: str
    setting: Mapping[Option, Value]  # with which it calls the op


@dataclass(frozen=True)
class HiddenWait:
    """A public function that runs the op and then waits, to look at `info` on the host."""

    function: str  # as its errors name it
    looks_for: str


@dataclass(frozen=True)
class KnownRule:
    """A hand-made choice between routes, which the report scores beside ours."""

    name: str
    explanation: str
    routes: tuple[str, ...]
    route_for: Callable[[Problem], str]


@dataclass(frozen=True)
class UpstreamRule(KnownRule):
    """One that is in PyTorch. Ours is then also fitted over just its routes."""

    between: str  # the routes, in words
    decides_on_main: Callable[[Problem], bool]


@dataclass(frozen=True)
class UntimedArgument:
    """An argument of the exported C++ function. No sweep varies it, so other values go to stock."""

    name: str
    type: str
    is_untimed: str  # a C++ test
    as_timed: str  # a C++ value


@dataclass(frozen=True)
class Op:
    name: str
    aten: str | tuple[Operator, ...]  # a name will do for one operator with no further facts
    inputs: Mapping[str, Operand]  # the operator's first arguments, of which one or two are matrices
    outputs: Mapping[str, Operand]
    reference: str  # the module with its inputs, stock's call and its checks (see `ops.checking`)
    routes: Sequence[RouteSpec]
    # Named as the operator's arguments. A call stays on stock unless all others are at their defaults.
    options: tuple[Option, ...] = ()
    forms: tuple[Option, ...] = ()  # further arguments, which share the rules of their defaults
    # Where that is not the rule: from a device, an argument's name and its value, whether routes serve it.
    serves_argument: Callable[[str, str, Any], bool] | None = None
    functions: tuple[Function, ...] = ()
    is_same_for_transpose: bool = False  # but for its LU, which is the transpose's for real, contiguous input
    is_hermitian: bool = False  # what its matrices must be
    families: tuple[str, ...] = POSITIVE_DEFINITE
    # Where this flag is true, the op returns vectors that are unique only up to sign or phase.
    returns_vectors: Option | None = None
    has_free_order: bool = False  # its values come in no fixed order, which counts as a matter of signs
    signs_cancel_in: tuple[str, ...] = ()  # the operators that ask it for vectors, and hand none on
    # For some of those, the module with a quicker way on a GPU (`runtime/shortcuts.py`).
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    # Rounding can flip a sign, and activation checkpointing needs the same answer twice.
    keeps_one_route: bool = False

    # What stock does, and what it takes for another route to do the same.
    stock: StockBehaviour = field(default_factory=StockBehaviour)
    # Stock waits, and may raise for a flawed matrix. So a route waits too, and hands such a call over.
    leaves_flaws_to_stock: bool = False
    needs_one_batch_stride: bool = False  # stock raises for a batch that it cannot view as one axis
    gets_negated_views: bool = False  # PyTorch's dispatcher copies them first for most operators
    hidden_wait: HiddenWait | None = None
    # The functions that wait only to check `info`, as their errors name them.
    checked_by: tuple[str, ...] = ()
    magma_routine: str | None = None  # what the MAGMA preference must have to mean anything
    shape_on_magma: tuple[int, int] | None = None  # an n and a batch at which stock has run MAGMA

    # For a default GPU sweep.
    largest_n: int = 2048
    longest_shapes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # n and batch, by dtype
    large_shapes: tuple[tuple[int, int, int], ...] = ()  # m, n and batch: a few that lie past the grid

    # For a bench. An op that has a setting is timed in that alone, on square, tall and wide shapes.
    bench_setting: Mapping[Option, Value] | None = None
    bench_bounds: tuple[int, int] | None = None  # the largest n and batch, for an op that has its own
    bench_with_backward: bool = False
    peers: str | None = None  # "module:name" of its `PeerCall`, for other array libraries

    # For the report and for a patch to PyTorch.
    known_rules: tuple[KnownRule, ...] = ()
    upstream_rule: UpstreamRule | None = None
    patch_through: tuple[str, ...] = ()  # the ops in which PyTorch chooses, if it does not in this one
    untimed_arguments: tuple[UntimedArgument, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "routes", tuple(map(self._as_own, self.routes)))
        is_matrix = [operand.is_matrix for operand in self.inputs.values()]
        # As many as the router has a way for.
        if not is_matrix[0] or sum(is_matrix) > 2 or len(is_matrix) > 3:
            raise ValueError(
                f"{self.name} must take a matrix first, at most one more, and three tensors in all"
            )

    def _as_own(self, spec: RouteSpec) -> RouteSpec:
        if self.leaves_flaws_to_stock and spec.library == FUSED:
            spec = replace(spec, waits=True, skips_wait_in_capture=True)
        return replace(spec, op=self.name)

    @cached_property
    def operators(self) -> tuple[Operator, ...]:
        return (Operator(self.aten),) if isinstance(self.aten, str) else self.aten

    @cached_property
    def sizes(self) -> tuple[Size, ...]:
        """Beyond n and batch."""
        named = {each for operand in self.inputs.values() for each in operand.dimensions} - {N}
        return tuple(sorted((each for each in named if isinstance(each, Size)), key=lambda size: size.order))

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Beyond n and batch."""
        return in_order((*self.sizes, *self.options))

    @cached_property
    def settings(self) -> list[dict[Option, Value]]:
        """Every combination of its options' values, the defaults first."""
        each = (dict.fromkeys((option.default, *option.values)) for option in self.options)
        return [dict(zip(self.options, values, strict=True)) for values in product(*each)]

    @cached_property
    def rhs_at(self) -> int | None:
        """Among the inputs."""
        return next((at for at, each in enumerate(self.inputs.values()) if NRHS in each.dimensions), None)

    @cached_property
    def matrices_at(self) -> int:
        """Among the inputs, the matrices that are no right-hand sides."""
        return next(
            at for at, each in enumerate(self.inputs.values()) if each.is_matrix and at != self.rhs_at
        )

    def shows_signs(self, problem: Problem) -> bool:
        return self.has_free_order or bool(self.returns_vectors and self.returns_vectors.code(problem))

    @cached_property
    def info_at(self) -> int | None:
        """Among the outputs."""
        return next((index for index, name in enumerate(self.outputs) if name == "info"), None)

    def problem(self, dtype: str, n: int, batch: int, values: Mapping[Axis, Value] | None = None) -> Problem:
        """Sizes are n and options have their defaults, unless `values` has them. It may have further axes."""
        defaults: dict[Axis, Value] = {
            **dict.fromkeys(self.sizes, n),
            **{option: option.default for option in self.options},
        }
        given = values or {}
        return Problem(self.name, dtype, n, batch, {a: given.get(a, value) for a, value in defaults.items()})
