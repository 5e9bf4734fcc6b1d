"""The error for an optional dependency that is not installed."""

from importlib.util import find_spec


def require(module: str, package: str, extra: str, user: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{user} needs {package}. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a checkout of fastridge-numba.',
            name=module,
        )
