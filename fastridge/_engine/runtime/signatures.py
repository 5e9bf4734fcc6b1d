"""Annotations by which an entry declares its signatures.

A parameter is an `int`, a `float`, a `bool`, one of the array aliases below, or a NamedTuple of
these. An alias fixes dtype and rank alone: any layout will do, writable or not. To a type checker
each is a plain array.
"""

from collections.abc import Iterable
from itertools import product
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from numba import types
from numpy.typing import NDArray

from .llvm import Kind

Array: TypeAlias = NDArray[Any]
Signature: TypeAlias = tuple[Kind, ...]

FLOATS = types.float64, types.float32
INDICES = types.int32, types.int64
TUPLES: Any = tuple, types.BaseTuple
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class Arrays(NamedTuple):
    """The arrays that a parameter takes."""

    ranks: tuple[int, ...]
    dtypes: tuple[Kind, ...]
    tied: bool = False  # in one call, all tied FLOATS have one dtype, and all tied INDICES one


F64Vector: TypeAlias = Annotated[Array, Arrays((1,), (types.float64,))]
F64Matrix: TypeAlias = Annotated[Array, Arrays((2,), (types.float64,))]
F64Array: TypeAlias = Annotated[Array, Arrays((1, 2), (types.float64,))]
F32Vector: TypeAlias = Annotated[Array, Arrays((1,), (types.float32,))]
I64Vector: TypeAlias = Annotated[Array, Arrays((1,), (types.int64,))]
U8Vector: TypeAlias = Annotated[Array, Arrays((1,), (types.uint8,))]
I64Matrix: TypeAlias = Annotated[Array, Arrays((2,), (types.int64,))]

# Either precision, whatever the other arguments have.
FloatVector: TypeAlias = Annotated[Array, Arrays((1,), FLOATS)]
FloatMatrix: TypeAlias = Annotated[Array, Arrays((2,), FLOATS)]
FloatArray: TypeAlias = Annotated[Array, Arrays((1, 2), FLOATS)]

# Either precision, but the same for all of these in one call.
TiedVector: TypeAlias = Annotated[Array, Arrays((1,), FLOATS, tied=True)]
TiedMatrix: TypeAlias = Annotated[Array, Arrays((2,), FLOATS, tied=True)]

# SciPy's sparse indices, which have one dtype in a matrix; and indices as narrow as will fit.
IndexVector: TypeAlias = Annotated[Array, Arrays((1,), INDICES, tied=True)]
ShortIndexVector: TypeAlias = Annotated[Array, Arrays((1,), (types.uint16, types.uint32))]


def annotations(owner: Any) -> dict[str, Any]:
    """Of a function's parameters, or of a record's fields."""
    hints = get_type_hints(owner, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return"}


def expand(hints: Iterable[Any]) -> list[Signature]:
    """Every signature that these parameters' annotations allow."""
    found: list[Signature] = []
    for tie in product(FLOATS, INDICES):
        found += product(*(_choices(hint, tie) for hint in hints))
    return list(dict.fromkeys(found))


def _choices(hint: Any, tie: tuple[Kind, ...]) -> list[Kind]:
    """The Numba types for one annotation, where tied arrays have the dtypes in `tie`."""
    if hint in SCALARS:
        return [SCALARS[hint]]
    if isinstance(hint, type) and issubclass(hint, tuple):
        fields = product(*(_choices(field, tie) for field in annotations(hint).values()))
        return [types.BaseTuple.from_types(kinds, hint) for kinds in fields]
    if not hasattr(hint, "__metadata__"):
        raise TypeError(f"{hint} does not declare a signature: use an alias from {__name__}")
    ranks, dtypes, tied = hint.__metadata__[0]
    dtypes = [dtype for dtype in dtypes if dtype in tie or not tied]
    return [types.Array(dtype, rank, "A", readonly=True) for dtype in dtypes for rank in ranks]


def accepts(declared: Kind, given: Kind) -> bool:
    """Whether a value of the `given` type can be passed as the `declared` one."""
    if isinstance(declared, types.Array):
        is_array = isinstance(given, types.Array)
        return is_array and given.dtype == declared.dtype and given.ndim == declared.ndim
    if isinstance(declared, TUPLES):
        is_tuple = isinstance(given, TUPLES)
        return is_tuple and len(given) == len(declared) and all(map(accepts, declared, given))
    if isinstance(given, types.Float):
        return isinstance(declared, types.Float)
    return isinstance(given, types.Integer | types.Boolean)
