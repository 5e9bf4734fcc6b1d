"""Rewrite docs/performance.md from the results in bench/out."""

import textwrap

from bench import crossover, differential, learning, optimise, real, results, shapes, startup
from bench.rows import TABLES
from bench.timing import OURS

METHOD = """\
- Each figure times a public call, input checks included, beside its peers in one run on the same
  cores. glmnet has no threads of its own. A run refuses a BLAS held to an older CPU's kernels.
- Every contestant is warmed up and its answer is checked. They then alternate for three rounds,
  0.2 s apart; the time is the best of the warm-up and the rounds' medians. A call over 1.5 s is
  timed once, and compiling is never counted outside the start-up table.
- A peer is cut off ("over") once it takes four times as long as the best peer before it, or 5 s
  longer, but never before 0.5 s. Peers in other processes report their own time, without the
  cost of moving data to them.
- A ratio is the fastest peer's time over ours. "By hand" is the NumPy and SciPy code in
  `bench/by_hand.py`; where it has a ratio of its own, the target is only to be no slower.
- Lasso peers run with early exits off, at the loosest power-of-ten tolerance whose measured
  relative duality gap is 1e-6 or less. "Default" entries keep their loose tolerance; their gap is
  shown. Paths have 100 penalties, on standardised columns.
- "Of peak" is the textbook operation count per second over the measured float64 FMA limit. Work
  done in float32 can pass 100%. Memory is the peak resident size above the data and imports.
- On a virtual machine, a call that touches much fresh memory can take three times as long in one
  run as in another, and so can its peers.
- Two virtual cores are at times far apart, which can undo what a second thread gains on work of
  under a few milliseconds. A random shape whose ratio is near 1 can then fall either side of it.
- The random shapes get one round, a 0.1 s pause and a 0.2 s floor on cut-offs. "By hand" counts
  as a peer there; celer and skglm are left out, and so is intelex under a thread or CPU limit.
  Real designs may be so ill-conditioned that only the objective or the held-out error is judged.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def targets(records):
    """The section on missed targets, then one section a table."""
    sections, missed, absent = [], [], []
    for title, rows in TABLES.items():
        absent += [row.name for row in rows if row.name not in records]
        lines = []
        for row in (row for row in rows if row.name in records):
            found, times = row.findings(records[row.name]), records[row.name]["times"]
            missed += [(row.name, text) for text, met in found if not met]
            figures = "; ".join(text if met else f"**{text}**" for text, met in found)
            lines.append((row.name, results.outcome(times[OURS]), figures, results.peers(times)))
        if lines:
            sections += [f"## {title}", table(("Case", OURS, "Result", "Peers"), lines)]
    verdict = table(("Case", "Result"), missed) if missed else "None of those measured."
    unmeasured = [textwrap.fill(f"Not measured: {'; '.join(absent)}.", 100)] if absent else []
    return ["## Targets missed", verdict, *unmeasured, *sections]


def opening(records, machine):
    rows = [row for rows in TABLES.values() for row in rows if row.name in records]
    met = sum(all(ok for _, ok in row.findings(records[row.name])) for row in rows)
    text = f"On {machine['setup']['CPU']}, {met} of the {len(rows)} rows below meet their targets."
    return textwrap.fill(f"{text} The sweeps of random shapes and real tables follow them.", 100)


def sweeps():
    sections = []
    if installs := results.load("startup"):
        sections += ["## F. Start-up", "`python -m bench.startup wheel`, and the same with `path`"]
        sections += [textwrap.fill(startup.summary(*item), 100) for item in installs.items()]
    if points := results.load("crossover").get("points"):
        sections += ["## Primal or dual", "`python -m bench.crossover`"]
        sections += [textwrap.fill(crossover.summary(points), 100)]
    for limits, sweep in results.load("shapes").items():
        cases = sweep["cases"]
        sentence, worst = shapes.summary(cases, worst=5)
        lines = [(n, results.outcome(cases[n][OURS]), results.peers(cases[n])) for n in worst]
        sections += [f"## Random shapes: {limits}", f"`{sweep['command']}`"]
        sections += [textwrap.fill(sentence, 100), table(("Worst cases", OURS, "Peers"), lines)]
    if seeds := results.load("differential").get("seeds"):
        sections += ["## Accuracy", "`python -m bench.differential`"]
        sections += [textwrap.fill(differential.summary(seeds), 100)]
    if counts := results.load("real").get("counts"):
        sections += ["## Real tables", "`python -m bench.real`"]
        sections += [textwrap.fill(real.summary(counts), 100)]
    if gaps := results.load("learning").get("gaps"):
        sections += ["## Learning kernels", "`python -m bench.learning`"]
        sections += [textwrap.fill(learning.summary(gaps), 100)]
    if loops := results.load("optimise"):
        sections += ["## Bayesian optimisation", "`python -m bench.optimise`"]
        sections += [textwrap.fill(optimise.METHOD, 100)]
        sections += [table(("Function", OURS, "scikit-learn"), optimise.lines(loops))]
    return sections


def main():
    if not (machine := results.load("machine")):
        raise SystemExit("There are no results yet: run `python -m bench.targets` first.")
    peak = {"FMA limit": f"{machine['peak']:.0f} GFLOP/s in float64"} if "peak" in machine else {}
    sections = [
        "# Performance",
        opening(results.load("targets"), machine),
        "`python -m bench.targets --report` measures tables A to E and rewrites this page.\n"
        "[bench/README.md](../bench/README.md) has the other commands. Misses are in bold.",
        "## Machine",
        table(("Item", "Value"), (machine["setup"] | peak).items()),
        *targets(results.load("targets")),
        *sweeps(),
        "## Method",
        METHOD,
    ]
    (results.ROOT / "docs" / "performance.md").write_text("\n\n".join(sections), encoding="utf-8")


if __name__ == "__main__":
    main()
