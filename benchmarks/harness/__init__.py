"""Runs the suites and reports on them; knows nothing of any one suite."""
