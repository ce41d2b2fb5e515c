"""Measures inproc-queue beside its peers. See README.md in this folder."""
