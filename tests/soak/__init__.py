"""A seeded chaos run against real gunicorn, judged by a ledger that the queue has no part in."""
