"""`save` and `load`: a result as one .npz of plain arrays and a JSON header.

docs/file-format.md describes the format.
"""

import json
import math
import os
import pathlib
import stat
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from .._data.arrays import is_dask, is_sparse, read
from .._data.layout import Layout, Level, plain_labels
from .._data.moments import MomentRecord
from .._data.scaling import Scaling
from .._results.draws import Draws
from .._results.fit import Expansion, Fit
from .._results.fits import Fits
from .._results.held import portable
from .._results.path import Path
from .._results.posterior import Posterior
from .._results.selection import Curve, Selection
from .._solvers.bayes.covariance import FeatureCovariance, KernelCovariance, SampleCovariance
from .._solvers.bayes.leave_one_out import Batch
from .._solvers.bayes.mixture import Directions, Mixture
from .._solvers.bayes.series import SeriesCovariance
from .._solvers.linalg.cholesky import Factor
from .._solvers.linalg.saddle_point import SaddlePoint
from .._solvers.solution import Report
from ..kernels._algebra import Constant, OnColumns, Product, Scaled, Sum
from ..kernels._basis import Basis, KernelBasis, Monomials
from ..kernels._bounds import Bounded
from ..kernels._given import Function, Precomputed
from ..kernels._nystrom import Nystrom, Whitened
from ..kernels._polynomial import Linear, Polynomial
from ..kernels._stationary import RBF, Laplacian, Matern, Periodic, RationalQuadratic
from ..kernels._tanimoto import Tanimoto
from .moments import Moments

VERSION = 3
# What zipfile raises on bytes that make no sense, and then NumPy, json and the records.
DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError)
MISREAD = (AttributeError, LookupError, TypeError, ValueError)

# Everything that a file can hold, by tag. Files outlive releases: a class may move or be renamed,
# but a tag or a field never changes its meaning, and a new field needs a default. An attribute
# with another name than its field follows a colon.
RECORDS: dict[str, tuple[Any, str]] = {
    "fit": (
        Fit,
        "coef intercept route report feature_names dual_coef expansion:_expansion layout:_layout "
        "spreads:_spreads",
    ),
    "path": (
        Path,
        "penalties intercepts route reports stored:_stored feature_names dual_coefs "
        "expansion:_expansion layout:_layout spreads:_spreads",
    ),
    "selection": (
        Selection,
        "penalty kernel fit penalties errors std_errors held_out fold_errors report level l2_ratio "
        "relax curves:_curves path:_path other_fit:_other_fit",
    ),
    "curve": (Curve, "penalties errors std_errors kernel l2_ratio relax"),
    "posterior": (
        Posterior,
        "fit belief:_covariance scale:_scale prior_std noise_std kernel log_evidence "
        "mixtures:_mixtures peak:_peak batches:_batches held_out:_held_out",
    ),
    "fits": (
        Fits,
        "coef intercept count labels feature_names status:_status layout:_layout forecast "
        "coef_std intercept_std noise_std r2",
    ),
    "draws": (Draws, "draws intercept_draws noise_draws rate_draws ess r_hat fit"),
    "layout": (Layout, "library key target_names index:row_index"),
    "level": (Level, "name values dtype"),
    "moments": (
        Moments,
        "record:_record feature_names one_target:_one_target log_weights:_log_weights "
        "layout:_layout",
    ),
    "moment_record": (MomentRecord, "count total means xx xy yy eps"),
    "report": (
        Report,
        "method condition rank gap iterations check_error solver declined converged at_bounds",
    ),
    "expansion": (Expansion, "basis weights n_features"),
    "basis": (Basis, "functions scaling trend recentred:is_recentred"),
    "scaling": (Scaling, "shift scale"),
    "sections": (KernelBasis, "kernel anchors:centers"),
    "monomials": (Monomials, "kernel width"),
    "whitened": (Whitened, "kernel centers L"),
    "feature_belief": (FeatureCovariance, "L l2 x_mean total basis"),
    "kernel_belief": (KernelCovariance, "system basis shift"),
    "series_belief": (SeriesCovariance, "basis shift noise F"),
    "sample_belief": (SampleCovariance, "system Z shift prior noise unit"),
    "mixture": (
        Mixture,
        "belief:covariance degrees probabilities variances priors noises directions",
    ),
    "directions": (Directions, "factors shares rests means loadings levels sources"),
    "batch": (Batch, "y:Y weights errors"),
    "bordered": (SaddlePoint, "factor condition Q root"),
    "factor": (Factor, "L failed inverse_norm condition"),
    "rbf": (RBF, "length_scale"),
    "matern": (Matern, "length_scale nu"),
    "rational_quadratic": (RationalQuadratic, "length_scale alpha"),
    "periodic": (Periodic, "length_scale period"),
    "laplacian": (Laplacian, "length_scale"),
    "tanimoto": (Tanimoto, ""),
    "constant": (Constant, "factor"),
    "on_columns": (OnColumns, "kernel columns positions:_found"),
    "bounded": (Bounded, "value low high"),
    "linear": (Linear, ""),
    "polynomial": (Polynomial, "degree gamma coef0"),
    "sum": (Sum, "left right"),
    "product": (Product, "left right"),
    "scaled": (Scaled, "kernel factor"),
    "nystrom": (Nystrom, "kernel centers seed"),
    "precomputed": (Precomputed, ""),
}
TAGS = {kind: tag for tag, (kind, _) in RECORDS.items()}

# The axes of all that the engine reads, which it takes on trust. A letter has one size in a file:
# features, targets, penalties, a kernel's functions and those with the trend's, factored rows and
# their unpenalised columns, chains and their draws.
# Each mixture has its own number of components and of directions.
AXES = {
    Fit: "coef:DT intercept:T _spreads:D",
    Draws: "draws:HJD intercept_draws:HJ noise_draws:HJ",
    Path: "penalties:K intercepts:KT _spreads:D",
    MomentRecord: "xx:DD xy:DT yy:T",
    Expansion: "weights:WT",
    Scaling: "shift:D scale:D",
    Whitened: "centers:CD L:CC",
    FeatureCovariance: "L:WW x_mean:W",
    SampleCovariance: "Z:RD shift:D prior:D noise:R",
    SeriesCovariance: "noise:R F:RF",
    SaddlePoint: "Q:RF root:FF",
    Mixture: "probabilities:M variances:M priors:M noises:M",
    Directions: "factors:M shares:E rests:E means:E loadings:WE levels:E",
}

Result = Fit | Fits | Path | Selection | Posterior | Draws | Moments


def save(path: str | os.PathLike[str], result: Result) -> None:
    """Write a result to one .npz file, which every later release can load.

    Parameters
    ----------
    path : str or path-like
        Exactly where to write: no suffix is added. An old file is replaced atomically, and keeps
        its permissions.
    result : Fit, Fits, Path, Selection, Posterior, Draws or Moments
        What to write. With an exact kernel or a dual posterior, it includes the training rows.

    Raises
    ------
    TypeError
        If `result` is something else, or has a kernel that is your own function or class.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> fr.save("model.npz", fr.solve(X, y, l2=5.0))
    """
    if not isinstance(result, Result):
        raise TypeError(
            "result must be a Fit, Fits, Path, Selection, Posterior, Draws or Moments, "
            f"not {type(result).__name__}"
        )
    arrays: dict[int, tuple[str, Any]] = {}
    tree = {"version": VERSION, "result": _encode(_portable(result), arrays)}
    header = json.dumps(tree, allow_nan=False)
    target = pathlib.Path(path).resolve()
    draft = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.tmp")
    old = target.stat() if target.exists() else None
    # Until it has the old file's permissions, only its owner can read the draft.
    create = partial(os.open, mode=0o600 if old else 0o666)
    try:
        with open(draft, "xb", opener=create) as file:
            members: Any = {name: np.asarray(array) for name, array in arrays.values()}
            np.savez(file, fastridge=header, **members)
            file.flush()
            os.fsync(file.fileno())
        if old:
            _copy_permissions(old, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _portable(result: Result) -> Result:
    """With no reference to the caller's arrays, and no Python objects."""
    match result:
        case Posterior():
            return portable(result)
        case Fits(labels=labels) if labels is not None:
            return replace(result, labels=plain_labels(labels))
        case Selection():
            curves = (c._replace(kernel=_kernel_or_name(c.kernel)) for c in result._curves)
            return replace(result._portable(), _curves=tuple(curves))
    return result


def _kernel_or_name(kernel: Any) -> Any:
    """A kernel that was not chosen is no reason to refuse the result."""
    try:
        _encode(kernel, {})
    except TypeError:
        return getattr(kernel, "__name__", None) or repr(kernel)
    return kernel


def _copy_permissions(old: os.stat_result, draft: pathlib.Path) -> None:
    mode, new = stat.S_IMODE(old.st_mode), draft.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:  # only root can give a file away
            os.chown(draft, -1 if os.geteuid() else old.st_uid, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # these rights were another group's
    draft.chmod(mode)


def load(path: str | os.PathLike[str]) -> Result:
    """Read what `save` wrote, in this release or an earlier one. No pickle is involved.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    Fit, Fits, Path, Selection, Posterior, Draws or Moments
        The result that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or has a newer format.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> fr.save("model.npz", fr.solve(X, y, l2=5.0))
    >>> fr.load("model.npz").predict([4])
    array([6.5])
    """
    with open(path, "rb") as file:
        try:
            with ZipFile(file) as archive:
                arrays = cache(partial(_read_member, archive, os.fstat(file.fileno()).st_size))
                header = json.loads(str(arrays("fastridge")))
                is_known = header["version"] <= VERSION
                result = _decode_apart(header["result"], arrays) if is_known else None
        except DAMAGE + MISREAD as error:
            raise ValueError(f"{path} is not a fastridge file, or is damaged: {error}") from error
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, but this release reads up to "
            f"{VERSION}; upgrade fastridge"
        )
    if not isinstance(result, Result):
        raise ValueError(f"{path} holds no result")
    return result


def _read_member(archive: ZipFile, file_size: int, name: str) -> Any:
    """One array, in no more memory than it takes on disk."""
    info = archive.getinfo(f"{name}.npy")
    if info.compress_type != ZIP_STORED:
        raise ValueError(f"{name} is compressed, which `save` never does")
    with archive.open(info) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        # NumPy allocates the stated shape, and a short read would never reach the checksum.
        size = member.tell() + math.prod(shape) * dtype.itemsize
        if not size == info.file_size <= file_size:
            raise ValueError(f"{name} does not have the size of its shape, {shape}")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)  # the only order that the engine reads


def _encode(value: Any, arrays: dict[int, tuple[str, Any]]) -> Any:
    """The JSON for a value. Its arrays go into `arrays`, once each however often they are used."""
    value = value.portable() if isinstance(value, Layout) else value
    if tag := TAGS.get(type(value)):
        fields = {field: getattr(value, name) for field, name in _attributes(tag).items()}
        return _record(tag, fields, arrays)
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) or is_dask(value):
        name, _ = arrays.setdefault(id(value), (f"array_{len(arrays)}", value))
        return {"type": "array", "name": name}
    if is_sparse(value):
        rows = value.tocsr()
        parts = {part: getattr(rows, part) for part in ("data", "indices", "indptr", "shape")}
        return _record("csr", parts, arrays)
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Function) or callable(value):
        raise TypeError(
            "A kernel that is your own function or class cannot be saved, since a file holds no "
            "code. Build it from fastridge's kernels, or pickle the result"
        )
    raise TypeError(f"{value!r} cannot be saved; column names must be text, numbers or tuples")


def _attributes(tag: str) -> dict[str, str]:
    """The attribute that holds each field of a record."""
    entries = (entry.split(":") for entry in RECORDS[tag][1].split())
    return {names[0]: names[-1] for names in entries}


def _record(tag: str, fields: dict[str, Any], arrays: dict[int, tuple[str, Any]]) -> Any:
    return {"type": tag} | {name: _encode(value, arrays) for name, value in fields.items()}


def _decode(node: Any, arrays: Callable[[str], Any], records: list[Any]) -> Any:
    """The value for some JSON. Its records are added to `records`, the outermost last."""
    if isinstance(node, list):
        return tuple(_decode(item, arrays, records) for item in node)
    if not isinstance(node, dict):
        return node
    tag = node["type"]
    decode = _decode_apart if tag == "selection" else partial(_decode, records=records)
    fields = {name: decode(node[name], arrays) for name in node if name != "type"}
    if tag == "float":
        return float(fields["value"])
    if tag == "array":
        return arrays(fields["name"])
    records.append(_csr(**fields) if tag == "csr" else _build(tag, fields))
    return records[-1]


def _decode_apart(node: Any, arrays: Callable[[str], Any]) -> Any:
    """With sizes that must agree only within it. A selection's fits may differ in their bases."""
    records: list[Any] = []
    value = _decode(node, arrays, records)
    _check_shapes(records)
    return value


def _csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    return read(csr_array((data, indices, indptr), shape=shape), "one of its arrays")[0]


def _build(tag: str, fields: dict[str, Any]) -> Any:
    if tag not in RECORDS:
        raise ValueError(f"it has a record of unknown type {tag!r}")
    names = _attributes(tag)
    if unknown := fields.keys() - names:
        raise ValueError(f"its {tag} has unknown fields {sorted(unknown)}")
    return RECORDS[tag][0](**{names[field]: value for field, value in fields.items()})


def _check_shapes(records: list[Any]) -> None:
    sizes = {"0": 0, "2": 2}
    for record in records:
        for axes, shape in _shapes(record, sizes):
            if len(axes) != len(shape) or shape != tuple(map(sizes.setdefault, axes, shape)):
                raise ValueError(f"the shapes in its {TAGS[type(record)]} disagree with the rest")
        if isinstance(record, Mixture):
            sizes = {axis: size for axis, size in sizes.items() if axis not in "ME"}


def _shapes(record: Any, sizes: dict[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Axes, and the shape that a record gives them. `sizes` has those of all that came before."""
    for field, axes in (entry.split(":") for entry in AXES.get(type(record), "").split()):
        if (value := getattr(record, field)) is not None:
            one_target = isinstance(record, Result) and np.ndim(value) < len(axes)
            yield axes, _shape(value) + (1,) * one_target
    if names := getattr(record, "feature_names", None):
        yield "D", (len(names),)
    if isinstance(record, Fit | Path) and record.target_names:
        yield "T", (len(record.target_names),)
    if isinstance(record, Expansion | FeatureCovariance) and record.basis is None:
        yield "D", (sizes["W"],)
    match record:
        case Path():
            K, values = _shape(record._stored)
            yield "KKW0", (K, len(record.reports), *divmod(values, sizes["T"] or 1))
            yield "W" if record._expansion else "D", (sizes["W"],)
        case MomentRecord():
            yield "2D", tuple(np.subtract(_shape(record.means), (0, sizes["T"])))
        case Basis():
            yield "CW", (record.functions.width, record.width)
        case Expansion(Basis(Monomials(kernel, width)), _, D):
            yield "DCC", (D, width, kernel._basis_size(D))
        case Expansion(Basis(KernelBasis(Precomputed(), centers)), _, D):
            yield "DW", (D, *np.broadcast_to(0, D)[centers].shape)
        case Expansion(_, _, D):
            yield "D", (D,)
        case KernelBasis(kernel, centers) if not isinstance(kernel, Precomputed):
            yield "CD", _shape(centers)
        case KernelCovariance():
            yield "R0", (record.basis.functions.width, len(record.shift) - len(record.basis.trend))
        case Factor():
            rows, columns = record.L.shape  # a single row may hold a packed triangle
            n = math.isqrt(2 * columns) if rows == 1 else rows
            yield "RR", (n, n) if _shape(record.L) == (1, n * (n + 1) // 2) else record.L.shape


def _shape(value: Any) -> tuple[int, ...]:
    if (dtype := getattr(value, "dtype", None) or np.dtype(type(value))) not in (np.float32, float):
        raise TypeError(f"it has {dtype} values where floats belong")
    return np.shape(value)
