"""`python -m benchmarks`: read the arguments, move to the peers' environment, and run the suites."""

import argparse
import sys
from pathlib import Path

from benchmarks.harness import environment
from benchmarks.suites import GROUPS, SUITES
from benchmarks.systems import SYSTEMS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure inproc-queue beside its peers.",
        epilog="\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="suites or groups of them (default: all)")
    parser.add_argument("--only", metavar="A,B", help=f"systems to measure: {', '.join(SYSTEMS)}")
    parser.add_argument("--case", metavar="TEXT", default="", help="only rows whose label contains TEXT")
    parser.add_argument("--repeat", type=int, metavar="N", help="runs of each row (default: 1 or 3)")
    parser.add_argument("--quick", action="store_true", help="one tiny run of each row, to see that it works")
    parser.add_argument(
        "--output",
        type=Path,
        default=environment.HERE / "results.json",
        help="the JSON file; the Markdown goes beside it (default: benchmarks/results.json)",
    )
    parser.add_argument("--chart", type=Path, help="draw here (default: docs/benchmarks.svg, if complete)")
    options = parser.parse_args()

    names = [name for word in options.suites or GROUPS for name in GROUPS.get(word, [word])]
    options.suites = list(dict.fromkeys(names))
    options.only = options.only.split(",") if options.only else []
    for kind, given, known in (("suite", options.suites, SUITES), ("system", options.only, SYSTEMS)):
        for name in given:
            if name not in known:
                parser.error(f"no {kind} is called {name!r}; choose from {', '.join(known)}")
    if options.repeat is not None and options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


def main() -> int:
    options = parse_arguments()
    environment.enter()

    from benchmarks.harness.runner import run  # Needs packages that only that environment is sure to have.

    try:
        return run(options)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
