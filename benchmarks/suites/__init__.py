"""The suites. To add one, write a module here that defines `TABLES`, and name it in a group."""

GROUPS = {
    "goals": [
        "throughput",
        "enqueue",
        "pickup",
        "memory",
        "idle",
        "web",
        "backlog",
    ],
    "wide": [
        "recovery",
        "sustained",
        "hosts",
        "workloads",
        "requests",
        "scaling",
        "boot",
        "flow",
        "control",
        "dashboard",
    ],
}
SUITES = [name for names in GROUPS.values() for name in names]
CHARTED = ["throughput", "enqueue", "pickup"]
