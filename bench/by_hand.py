"""The best few lines of NumPy and SciPy: in place, with no finiteness checks."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import lapack


def solve_positive(A, l2, b, switch_costs=True):
    """After a threaded NumPy product, SciPy's own BLAS threads cost more than LU's extra work."""
    A.flat[:: len(A) + 1] += l2
    if switch_costs and 100 < len(A) < 1500:
        return np.linalg.solve(A, b)
    posv = lapack.dposv if A.dtype == np.float64 else lapack.sposv
    return posv(A.T, b, lower=True, overwrite_a=True)[1]


def ridge(X, y, l2, weights=None):
    if weights is None:
        X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    else:
        root, share = np.sqrt(weights), weights / weights.sum()
        X, y = X - share @ X, ((y - share @ y).T * root).T
        X *= root[:, None]
    if len(X) >= X.shape[1]:
        return solve_positive(X.T @ X, l2, X.T @ y)
    return X.T @ solve_positive(X @ X.T, l2, y)


def rbf(X, Z, length_scale):
    X, Z = X / length_scale, Z / length_scale
    K = X @ Z.T
    K -= (X * X).sum(axis=1)[:, None] / 2
    K -= (Z * Z).sum(axis=1) / 2
    return np.exp(K, out=K)


def cubic(X):
    K = X @ (X.T / X.shape[1])
    K += 1
    for row in range(0, len(K), 32):  # pow() is far slower than two products
        block = K[row : row + 32]
        block *= block * block
    return K


def rbf_ridge(X, y, length_scale, l2):
    return solve_positive(rbf(X, X, length_scale), l2, y, switch_costs=len(X) > 300)


def rbf_predict(X, train, dual, length_scale):
    blocks = range(0, len(X), 256)
    return np.concatenate([rbf(X[i : i + 256], train, length_scale) @ dual for i in blocks])


def cubic_ridge(X, y, l2):
    """Returns the predictor."""
    terms = list(combinations_with_replacement(range(X.shape[1] + 1), 3))
    counts = np.array([(1, 3, 6)[len(set(term)) - 1] for term in terms])

    def monomials(X):
        U, Phi = np.ones((X.shape[1] + 1, len(X))), np.empty((len(terms), len(X)))
        U[1:] = X.T
        for row, (i, j, k) in enumerate(terms):
            if j == k:
                np.multiply(U[i] * U[j], U[j:], out=Phi[row : row + len(U) - j])
        return Phi

    Phi = monomials(X)
    w = solve_positive(Phi @ Phi.T, l2 / counts, Phi @ y)
    return lambda X: w @ monomials(X)


def nystrom(X, y, length_scale, l2, count):
    """Returns the predictor."""
    centers = X[:count]
    values, V = np.linalg.eigh(rbf(centers, centers, length_scale))
    whiten = V / np.sqrt(np.maximum(values, 1e-12))
    G, c, mean = 0, 0, y.mean()
    for i in range(0, len(X), 8192):
        Phi = rbf(X[i : i + 8192], centers, length_scale) @ whiten
        G, c = G + Phi.T @ Phi, c + Phi.T @ (y[i : i + 8192] - mean)
    dual = whiten @ solve_positive(G, l2, c)
    return lambda X: rbf_predict(X, centers, dual, length_scale) + mean


def ridge_path(X, y, l2s):
    X, y = X - X.mean(axis=0), y - y.mean()
    if len(X) >= X.shape[1]:
        s, V = np.linalg.eigh(X.T @ X)
        return (y @ X @ V / (s + l2s[:, None])) @ V.T
    s, U = np.linalg.eigh(X @ X.T)
    return (y @ U / (s + l2s[:, None])) @ U.T @ X


def leave_one_out(X, y, l2s):
    """The smallest mean squared error."""
    X, y, N = X - X.mean(axis=0), y - y.mean(), len(X)
    if X.shape[1] <= N:
        s, V = np.linalg.eigh(X.T @ X)
        U, inverse = X @ V, 1 / (s[:, None] + l2s)
    else:
        s, U = np.linalg.eigh(X @ X.T)
        inverse = s[:, None] / (s[:, None] + l2s)
    residuals = y[:, None] - U @ ((y @ U)[:, None] * inverse)
    residuals /= 1 - 1 / N - np.square(U, out=U) @ inverse
    return (np.einsum("nk,nk->k", residuals, residuals) / N).min()


def five_fold(X, Y, l2s, length_scale=None):
    """Squared errors by penalty and target, with no intercept."""
    dual = length_scale or X.shape[1] > len(X)
    G = rbf(X, X, length_scale) if length_scale else X @ X.T if dual else X.T @ X
    C = None if dual else X.T @ Y
    errors = np.zeros((len(l2s), Y.shape[1]))
    for test in np.array_split(np.arange(len(X)), 5):
        if dual:
            train = np.delete(np.arange(len(X)), test)
            A, B, new = G[np.ix_(train, train)], Y[train], G[np.ix_(test, train)]
        else:
            new = X[test]
            A, B = G - new.T @ new, C - new.T @ Y[test]
        s, V = np.linalg.eigh(A)
        new, B, wanted = new @ V, V.T @ B, Y[test]
        for k, l2 in enumerate(l2s):
            residuals = (new / (s + l2)) @ B - wanted
            errors[k] += np.einsum("nt,nt->t", residuals, residuals)
    return errors


def evidence(X, y):
    """The coefficients at MacKay's fixed point, for N > D."""
    X, y, l2 = X - X.mean(axis=0), y - y.mean(), 1.0
    s, V = np.linalg.eigh(X.T @ X)
    c, total = y @ X @ V, y @ y
    for _ in range(30):
        w, used = c / (s + l2), (s / (s + l2)).sum()
        l2 = (total - w @ c - l2 * w @ w) / (len(X) - 1 - used) * used / (w @ w)
    return V @ w


def process_std(X, new, length_scale, noise_std):
    K = rbf(X, X, length_scale)
    K.flat[:: len(K) + 1] += noise_std**2
    L = lapack.dpotrf(K.T, lower=True, overwrite_a=True, clean=False)[0]
    V = linalg.solve_triangular(L, rbf(new, X, length_scale).T, lower=True, check_finite=False)
    return np.sqrt(1 - np.einsum("nm,nm->m", V, V))


def process_loss(X, y, log_scales):
    """Minus the log evidence, and its gradient in the logs of (length scales, prior, noise)."""
    *lengths, prior, noise = np.exp(log_scales)
    X = X / lengths
    K = rbf(X, X, 1.0)
    K *= prior**2
    C = K.copy()
    C.flat[:: len(C) + 1] += noise**2
    L, a, _ = lapack.dposv(C.T, y, lower=True, overwrite_a=True)
    loss = y @ a / 2 + np.log(L.diagonal()).sum() + len(y) * np.log(2 * np.pi) / 2
    W = np.tril(lapack.dpotri(L, lower=True, overwrite_c=True)[0])
    W += np.tril(W, -1).T - np.outer(a, a)
    by_noise = noise**2 * W.trace()
    W *= K
    sums = W.sum(axis=1)
    return loss, np.r_[sums @ X**2 - (X * (W @ X)).sum(axis=0), sums.sum(), by_noise]


def minimise(loss, start):
    bounds = [(np.log(1e-3), np.log(1e3))] * len(start)
    return np.exp(optimize.minimize(loss, np.log(start), jac=True, bounds=bounds).x)
