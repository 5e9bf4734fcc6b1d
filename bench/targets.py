"""Time rows beside the peers, and print each ratio against its target."""

import argparse
from dataclasses import replace
from functools import cache

from bench import machine, report, results
from bench.data import MissingData
from bench.rows import TABLES
from bench.timing import BY_HAND, OURS, Method, entry, race

peak_gflops = cache(machine.peak_gflops)


def select(words):
    """Rows by table letter or by part of a name. Slow rows run only when S is among the words."""
    letters = [word.upper() for word in words if len(word) == 1]
    parts = [word.lower() for word in words if len(word) > 1]
    letters = letters or ("ABCDEGHKMPQ" if parts else "ABCDE")
    rows = [row for title, table in TABLES.items() if title[0] in letters for row in table]
    return [row for row in rows if not parts or any(part in row.name.lower() for part in parts)]


def measure(row, ours_only):
    case = row.build()
    peers = {} if ours_only else dict(case.peers)
    if BY_HAND in peers and not row.hand:
        peers[BY_HAND] = replace(entry(peers[BY_HAND]), floor=1)
    calibrated = results.load("tolerances").get(row.name, {})
    times = race(replace(case, peers=peers), Method(memory=bool(row.memory), calibrated=calibrated))
    if calibrated:
        results.merge("tolerances", row.name, calibrated)
    record = {"times": times, "error_name": case.error_name}
    if case.flops and "seconds" in times[OURS]:
        record["share"] = case.flops / times[OURS]["seconds"] / (1e9 * peak_gflops())
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="table letters, parts of names; default A to E")
    parser.add_argument("--ours", action="store_true", help="reuse stored peer times; save nothing")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--report", action="store_true", help="then rewrite docs/performance.md")
    args = parser.parse_args()
    if not (rows := select(args.words)):
        parser.error("no row matches")
    if args.list:
        print(*(row.name for row in rows), sep="\n")
        return
    on_avx2 = [row.name.startswith("AVX2") for row in rows]
    if any(on_avx2) != all(on_avx2):
        parser.error("table V holds the whole run to AVX2, so it needs a run of its own")
    machine.hold_to(["AVX2"] * all(on_avx2))
    if not (args.ours or all(on_avx2)):
        results.merge("machine", "setup", machine.describe())
    for row in rows:
        try:
            record = measure(row, args.ours)
        except MissingData as reason:
            print(f"skip  {row.name}: {reason}")
            continue
        if args.ours:
            stored = results.load("targets").get(row.name, record)
            record["times"] = stored["times"] | record["times"]
        else:
            results.merge("targets", row.name, record)
            if "share" in record:
                results.merge("machine", "peak", peak_gflops())
        found, times = row.findings(record), record["times"]
        print("ok   " if all(met for _, met in found) else "MISS ", end=" ")
        print(f"{row.name}: {results.outcome(times[OURS])}", *(t for t, _ in found), sep="; ")
        print("     ", results.peers(times) or "no peers", flush=True)
    if args.report:
        report.main()


if __name__ == "__main__":
    main()
