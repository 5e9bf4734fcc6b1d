"""The Python worker. A job takes arrays and returns the function to time, which takes `tol`."""

import os
import sys
import time
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np

from bench import by_hand


def read_array(path):
    raw = np.fromfile(path)
    axes = int(raw[0])
    return raw[1 + axes :].reshape(raw[1 : 1 + axes].astype(int), order="F")[()]


def write_array(path, value):
    value = np.asarray(value, dtype=float)
    np.concatenate([[value.ndim], value.shape, value.ravel(order="F")]).tofile(path)


def adelie_path(X, y, alphas, mix):
    import adelie

    threads = int(os.getenv("OMP_NUM_THREADS", os.cpu_count()))

    def run(tol):
        strict = {"tol": tol, "early_exit": False, "max_iters": 10**8} if tol else {}
        return adelie.grpnet(
            X, adelie.glm.gaussian(y), alpha=mix, lmda_path=alphas, intercept=False,
            n_threads=threads, progress_bar=False, **strict,
        ).betas  # fmt: skip

    return run


def adelie_groups(X, y, alphas, groups, fixed_tol):
    import adelie

    options = {"tol": fixed_tol, "early_exit": False, "max_iters": 10**8} if fixed_tol else {}
    options |= {"groups": np.flatnonzero(np.diff(groups, prepend=-1)), "n_threads": os.cpu_count()}
    return lambda _: adelie.grpnet(
        X, adelie.glm.gaussian(y), lmda_path=alphas, intercept=False, progress_bar=False, **options
    ).betas  # fmt: skip


def tinygp_learn(X, y, start):
    import jax
    import tinygp

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    @jax.value_and_grad
    def loss(log_scales):
        scales = jax.numpy.exp(log_scales)
        kernel = scales[-2] ** 2 * tinygp.kernels.ExpSquared()
        process = tinygp.GaussianProcess(kernel, X / scales[:-2], diag=scales[-1] ** 2)
        return -process.log_probability(y)

    loss(np.log(start))[0].block_until_ready()
    return lambda _: by_hand.minimise(lambda at: tuple(map(np.array, loss(at))), start)


def sklearn_rbf_ridge(X, y, length_scale, l2):
    from sklearn.kernel_ridge import KernelRidge

    model = KernelRidge(l2, kernel="rbf", gamma=0.5 / length_scale**2)
    return lambda _: model.fit(X, y).dual_coef_


def by_hand_rbf_ridge(X, y, length_scale, l2):
    return lambda _: by_hand.rbf_ridge(X, y, length_scale, l2)


def serve():
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    run = None
    for line in sys.stdin:
        verb, word, folder = line.rstrip("\n").split("\t")
        try:
            if verb == "version":
                reply = metadata.version(word)
            elif verb == "load":
                files = [path for path in Path(folder).iterdir() if path.name != "answer"]
                run, reply = globals()[word](**{f.name: read_array(f) for f in files}), "ready"
            else:
                start = time.perf_counter()
                answer = run(float(word))
                reply = time.perf_counter() - start
                dense = answer.toarray() if hasattr(answer, "toarray") else answer
                write_array(Path(folder, "answer"), dense)
        except ImportError:
            reply = "missing"
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
