"""What the ledger proves. Nothing here asks the queue."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.soak.app import CONCURRENCY, PER, RATE

CLOCK_ERROR = 0.02


@dataclass
class Run:
    """`first` and `last` are places in the ledger. A run that was killed lasted until its process's last entry."""

    kind: str
    key: str
    detail: str
    first: int
    last: int
    ending: str = "killed"


def runs_of(entries):
    last_word = {entry.process: place for place, entry in enumerate(entries)}
    runs, open_runs = [], defaultdict(list)
    for place, entry in enumerate(entries):
        if entry.event == "start":
            runs.append(Run(entry.kind, entry.key, entry.detail, place, last_word[entry.process]))
            open_runs[entry.process, entry.key].append(runs[-1])
        elif entry.event in ("done", "raised"):
            run = open_runs[entry.process, entry.key].pop()
            run.last, run.ending = place, entry.event
    return runs


def most_at_once(runs):
    most, going = 0, []
    for run in runs:
        going = [other for other in going if other.last > run.first] + [run]
        most = max(most, len(going))
    return most


def most_in_a_window(times, window):
    times, most, left = sorted(times), 0, 0
    for right, time in enumerate(times):
        while times[left] <= time - window:
            left += 1
        most = max(most, right - left + 1)
    return most


def audit(entries, acknowledged, slots):
    """Return the figures, and for each kind of violation its cases."""
    runs = runs_of(entries)
    by_key, by_kind, by_group = defaultdict(list), defaultdict(list), defaultdict(list)
    for run in runs:
        by_key[run.key].append(run)
        by_kind[run.kind].append(run)
    for run in by_kind["limited"]:
        by_group[run.detail].append(run)
    done = Counter(run.key for run in runs if run.ending == "done")
    at_once = max(map(most_at_once, by_group.values()), default=0)
    in_window = most_in_a_window([float(run.detail) for run in by_kind["rated"]], PER - CLOCK_ERROR)
    ticks = len({run.key for run in by_kind["tick"] if run.ending == "done"})

    def waited_for(part, merge):
        return done[part] and by_key[part][-1].last < merge.first

    figures = {
        "jobs acknowledged": len(acknowledged),
        "runs": len(runs),
        "runs cut off by a kill": sum(run.ending == "killed" for run in runs),
        "runs that raised (planned retries, outages)": sum(run.ending == "raised" for run in runs),
        "repeats of a run that had finished": done.total() - len(done),
        f"most at once under a limit of {CONCURRENCY}": at_once,
        f"most starts in {PER} s under a limit of {RATE}": in_window,
        "schedule slots fired": ticks,
    }
    violations = {
        "acknowledged jobs unfinished": [key for key in acknowledged if not done[key]],
        "jobs run twice at once": [key for key, same in by_key.items() if len(same) > 1 and most_at_once(same) > 1],
        "limits exceeded": ["concurrency"] * (at_once > CONCURRENCY) + ["rate"] * (in_window > RATE),
        "duplicates let through": [run.key for run in by_kind["deduped"] if run.detail != by_key[run.key][0].detail],
        "jobs started before a dependency ended": [
            run.key for run in by_kind["merge"] if not all(waited_for(f"{run.key}.{part}", run) for part in "ab")
        ],
        "saved steps repeated": repeated_steps(entries),
        "schedule slots missed or doubled": [f"{ticks} of {slots}"] * abs(ticks - slots),
    }
    return figures, violations


def repeated_steps(entries):
    saved, repeated = set(), []
    for entry in entries:
        if entry.event == "saved":
            saved.add(entry.key)
        elif entry.event == "effect" and entry.key in saved:
            repeated.append(entry.key)
    return repeated
