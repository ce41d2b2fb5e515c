import time


def wait_until(condition, timeout=20, what=None):
    """Return the first true value of `condition()`. The timeout only ends a test that would hang."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)
    return value


def reach(job, *states, timeout=20):
    """Wait until the job is in one of the states, and return it."""
    wait_until(lambda: job.refresh().state in states, timeout, lambda: f"{job} to be {states} ({job.error})")
    return job
