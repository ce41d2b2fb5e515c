"""A worker and a dispatcher that move only when told to, on a clock that the test sets."""

from itertools import count

from inproc_queue import Attempt
from inproc_queue.runtime.maintenance import declare_retention
from inproc_queue.store import admission, claims, control, processes, retention, runs, schedules, waiting


class Driver:
    def __init__(self, jobs):
        self.jobs = jobs
        self.database = jobs.database
        self.held = {}
        """The claimed jobs by id, each with its worker."""
        self._claims = count(1)

    def register(self, worker):
        process = processes.NewProcess(worker, "worker", "here", 1, "async", "[]", "[]", 0, 0)
        self.database.write(processes.report, process)

    def claim(self, most=100, worker="w"):
        """Start whatever may start, and return the ids."""
        self.register(worker)
        rules = {name: task.rules for name, task in self.jobs.definitions.items()}
        started, full = [], set()
        while len(started) < most:
            lanes = [
                lane
                for lane in self.database.write(claims.lanes)
                if not lane.paused and lane.held_until <= self.database.now() and (lane.queue, lane.task) not in full
            ]
            if not lanes:
                break
            request = claims.Request(worker, next(self._claims), lanes, most - len(started))
            admitted = self.database.transact(admission.admit, request, rules, claims.Claimed)
            full |= admitted.full.keys()
            started += [run.id for run in admitted.jobs]
            self.held |= {run.id: (worker, run) for run in admitted.jobs}
        return started

    def succeed(self, *jobs, result=None):
        now = self.database.now()
        successes = [runs.Success(run.seq, run.claim, now, 0, result) for run in map(self._release, jobs)]
        if not self.database.write(runs.succeed, successes, frees_room=True):
            self.database.transact(runs.end, [success.ending() for success in successes])

    def fail(self, job, retry_in=None):
        run, now = self._release(job), self.database.now()
        ending = runs.Ending(run.seq, run.claim, "failed", now, now, counts_as="failure")
        ending.attempt = Attempt(run.attempts, "failed", "w", now, now, "builtins.ValueError", "broken")
        if retry_in is not None:
            ending.state, ending.run_at = "again", now + retry_in
        self.database.transact(runs.end, [ending])

    def hand_back(self, job):
        run = self._release(job)
        self.database.transact(runs.end, [runs.Ending(run.seq, run.claim, "again", counts_as="nothing")])

    def crash(self, worker="w"):
        self.database.transact(processes.remove, worker)
        self.held = {job: holder for job, holder in self.held.items() if holder[0] != worker}

    def advance(self, seconds):
        self.database.clock_offset += seconds
        self.database.transact(control.expire)
        self.database.transact(waiting.release_due)

    def fire(self, declared=()):
        """Fire the schedules that are due, and return the ids of their jobs."""
        fired = []
        while (due := self.database.read(schedules.next_due, declared)) and due <= self.database.now():
            fired += [draft.id for draft in self.database.transact(schedules.fire_due, declared)]
        return fired

    def prune(self):
        for _ in retention.sweep(self.database, self.jobs.retention.policy(), declare_retention(self.jobs)):
            pass

    def _release(self, job):
        return self.held.pop(getattr(job, "id", job))[1]


def ids(*jobs):
    return [job.id for job in jobs]


def states(*jobs):
    return [job.refresh().state for job in jobs]
