"""The PostgreSQL settings that the queue's statements depend on, whatever the server, database or role defaults to."""

import re

READ_COMMITTED = "SET LOCAL TRANSACTION ISOLATION LEVEL READ COMMITTED; "
"""Must precede the first query of a message. The statements of one message form one implicit transaction."""

_MAX_MILLISECONDS = 2**31 - 1
_COMMON_SETTINGS = {
    "jit": "'off'",
    # A bitmap scan loses an index's order, so a page of jobs would read and sort every job in its state.
    "enable_bitmapscan": "'off'",
    # A value below 1 rounds timestamps, which are then no longer equal to the stored ones.
    "extra_float_digits": "'3'",
    # Parameters are bound on the client, so `column = :value` can reach the server as `column = NULL`.
    "transform_null_equals": "'off'",
}
_WRITE_SETTINGS = {
    # A queue's statistics are always out of date, and every write is meant to use an index.
    **{f"enable_{plan}": "'off'" for plan in ("seqscan", "sort", "hashjoin", "mergejoin")},
    **{f"enable_{plan}": "'on'" for plan in ("indexscan", "nestloop")},
    "plan_cache_mode": "'force_generic_plan'",
    # An enqueue is synced even where the server's commits are not; a stricter setting stays.
    "synchronous_commit": "replace(current_setting('synchronous_commit'), 'off', 'local')",
}


def build_settings(timeout: float, schema_name: str | None, server_version: int, *, writes: bool) -> dict[str, str]:
    """Return each setting's value as a SQL expression. `schema_name` is None until the schema has been resolved."""
    settings = {
        "lock_timeout": format_duration(timeout),
        # After `lock_timeout`, whose error is more specific, and before the client stops waiting for a response.
        "statement_timeout": format_duration(timeout + 1),
        # Releases the queue's lock from an unresponsive holder before its waiters time out.
        "idle_in_transaction_session_timeout": format_duration(timeout * 0.8),
    }
    if server_version >= 170000:
        settings["transaction_timeout"] = "'0'"
    if schema_name is not None:
        settings["search_path"] = f"quote_ident({quote_literal(schema_name)})"
    return settings | _COMMON_SETTINGS | (_WRITE_SETTINGS if writes else {})


def build_set_statement(settings: dict[str, str], *, is_local: bool) -> str:
    calls = ", ".join(f"set_config('{name}', {value}, {is_local})" for name, value in settings.items())
    return f"SELECT {calls}; " if calls else ""


def format_duration(seconds: float) -> str:
    """Return a literal in milliseconds. It is never 0, which disables a timeout."""
    return f"'{int(min(max(seconds * 1000, 1), _MAX_MILLISECONDS))}'"


def quote_literal(text: str) -> str:
    """Return a literal that contains no %, so it can be part of a statement that has placeholders."""
    return "E'{}'".format(re.sub(r"[%'\\]", lambda match: f"\\x{ord(match[0]):02x}", text))
