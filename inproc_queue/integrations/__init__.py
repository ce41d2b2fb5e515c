"""Thin adapters to servers and frameworks: they only start, stop and watch."""
