"""Time the primal and dual routes over N and D, and judge the choice that `route="auto"` makes."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

import fastridge as fr
from bench import data, machine, results
from bench.cases import ridge
from bench.timing import OURS, Case, Method, race

SIZES = (40, 130, 400, 1300)
ASPECTS = (0.25, 0.5, 0.7, 0.85, 1, 1.2, 1.4, 2, 4)  # D / N
ROUTES = ("primal", "dual")
ALLOWED = 1.2
# The contestants share one thread pool; the rounds only have to outlast the check's BLAS threads.
METHOD = Method(pause=0, rounds=12, batch=0.015, grace=30)


def measure(N, D):
    X, y = data.linear(N, D)
    solve, error = partial(fr.solve, X, y, l2=ridge.L2), ridge.stationarity(X, y)
    routes = {route: partial(solve, route=route) for route in ROUTES}
    times = race(Case(solve, routes, lambda fit: error(fit.coef)), METHOD)
    if not all("seconds" in time for time in times.values()):
        raise SystemExit(f"{N} × {D}: auto {results.outcome(times[OURS])}; {results.peers(times)}")
    point = {name: time["seconds"] for name, time in times.items()}
    excess = point[OURS] / min(point[route] for route in ROUTES)
    return point | {"N": N, "D": D, "route": solve().route, "excess": excess}


def exponents(points, route):
    """a and b in time ∝ Nᵃ Dᵇ, leaving out the small sizes, where overhead hides the arithmetic."""
    large = [point for point in points if point["N"] >= SIZES[-2]]
    logs = np.log([[np.e, point["N"], point["D"], point[route]] for point in large])
    return np.linalg.lstsq(logs[:, :3], logs[:, 3])[0][1:]


def plot(points, path):
    figure = Figure(figsize=(3 * len(SIZES), 3.2), layout="constrained")
    for ax, N in zip(figure.subplots(1, len(SIZES)), SIZES, strict=True):
        row = [point for point in points if point["N"] == N]
        for route, colour in zip(ROUTES, ("C0", "C1"), strict=True):
            ax.loglog([p["D"] for p in row], [p[route] for p in row], colour, label=route)
            chosen = [p for p in row if p["route"] == route]
            xs, ys = [p["D"] for p in chosen], [p[OURS] for p in chosen]
            ax.plot(xs, ys, colour + "o", label=f"auto chose {route}")
        ax.set(title=f"N = {N:,}", xlabel="D")
        ax.set_xticks(ticks := [N // 4, N, 4 * N], map(str, ticks))
        ax.set_xticks([], minor=True)
    figure.axes[0].set_ylabel("seconds")
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)


def summary(points):
    worst = max(points, key=lambda point: point["excess"])
    fits = ["{} time grows as N^{:.2f} D^{:.2f}".format(r, *exponents(points, r)) for r in ROUTES]
    return (
        f"Over {len(points)} shapes, `auto` takes at worst {worst['excess']:.2f} times as long as "
        f"the faster route (at {worst['N']:,} × {worst['D']:,}; target {ALLOWED}). "
        f"From N = {SIZES[-2]}, {' and '.join(fits)}."
    )


def main():
    print("BLAS:", machine.require_fair_blas())
    points = []
    for N in SIZES:
        for aspect in ASPECTS:
            points.append(p := measure(N, round(N * aspect)))
            times = "  ".join(f"{route} {results.duration(p[route]):>8}" for route in ROUTES)
            print(f"{N:5} × {p['D']:<5} {times}  auto ({p['route']}) / best {p['excess']:.2f}")
    results.merge("crossover", "points", points)
    plot(points, results.OUT / "crossover.png")
    print(summary(points), "The plot is bench/out/crossover.png.")
    raise SystemExit(any(point["excess"] > ALLOWED for point in points))


if __name__ == "__main__":
    main()
