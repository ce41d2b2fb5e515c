"""Parsing a PostgreSQL URL into libpq parameters, including the parameters of other drivers.

No error message quotes a value, or any text that could be part of a password.
"""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..errors import ConfigError

_MALFORMED_URL_MESSAGE = (
    "the PostgreSQL URL is malformed: write postgresql://user:password@host:port/database?name=value, "
    "and percent-encode any of @ / % ? # & in the password"
)
# As in libpq, the credentials end at the first @ that precedes every /, so they can contain a ?.
_URL_PATTERN = re.compile(r"(postgresql://(?:[^@/]*@)?[^?]*)\??(.*)", re.DOTALL)
_LIBPQ_PARAMETERS = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()} | {"requiressl"}
_RENAMED_PARAMETERS = {"database": "dbname", "timeout": "connect_timeout", "ssl": "sslmode"}
# These configure another driver's statement cache, connection pool or client-side timers.
_IGNORED_PARAMETERS = {
    *("async_fallback", "prepared_statement_cache_size"),  # SQLAlchemy
    *("command_timeout", "max_cacheable_statement_size", "max_cached_statement_lifetime"),  # asyncpg
    "statement_cache_size",  # asyncpg and Prisma
    "prepare_threshold",  # psycopg
    "tcp_keepalive",  # pg8000
    *("connection_limit", "max_connection_lifetime", "max_idle_connection_lifetime"),  # Prisma
    *("pgbouncer", "pool_timeout", "socket_timeout"),  # Prisma
}
_SSL_MODES_BY_STRICTNESS = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_BOOLEAN_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


@dataclass(frozen=True)
class ParsedUrl:
    libpq_parameters: dict[str, str]
    search_path: str | None
    """The value of `schema=` or `search_path=`. libpq has neither parameter."""


def parse_url(url: str) -> ParsedUrl:
    url_match = _URL_PATTERN.fullmatch(url.replace(" ", "%20"))  # SQLAlchemy does not encode a space in a password.
    assert url_match
    base_url, query = url_match.groups()
    query_values = _parse_query(query)
    schema_names, search_paths = query_values.pop("schema", None), query_values.pop("search_path", None)
    if schema_names and search_paths:
        raise ConfigError("the PostgreSQL URL has both 'schema' and 'search_path'; remove one of them")
    if schema_names:
        search_paths = ['"{}"'.format(name.replace('"', '""')) for name in schema_names]
    libpq_query = "&".join(f"{name}={quote(value)}" for name, value in _merge_values(query_values).items())
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(f"{base_url}?{libpq_query}").items()}
    except (psycopg.Error, UnicodeError):  # The message would quote the URL.
        raise ConfigError(_MALFORMED_URL_MESSAGE) from None
    # An unescaped character in a password moves the rest of the password into one of these parameters.
    host_and_database = parameters.get("host", "") + parameters.get("dbname", "")
    if "@" in host_and_database or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise ConfigError(_MALFORMED_URL_MESSAGE)
    return ParsedUrl(parameters, search_paths[-1] if search_paths else None)


def parse_options(options: str) -> dict[str, str]:
    """Return the server settings in libpq's `options`: `-c name=value` or `--name=value`, with backslash escapes."""
    arguments = [re.sub(r"\\(.)", r"\1", argument) for argument in re.findall(r"(?:\\.|\S)+", options)]
    assignments = (re.fullmatch(r"(?:-c|--)?([\w.-]+)=(.*)", argument) for argument in arguments)
    return {match[1].lower().replace("-", "_"): match[2] for match in assignments if match}


def _parse_query(query: str) -> dict[str, list[str]]:
    """Return the decoded values of each parameter, under libpq's name for it."""
    values: dict[str, list[str]] = {}
    pairs = [pair for pair in query.split("&") if pair]
    for index, pair in enumerate(pairs):
        encoded_name, separator, encoded_value = pair.partition("=")
        if not separator or re.search(r"%(?![0-9a-fA-F]{2})", pair):
            raise ConfigError(_MALFORMED_URL_MESSAGE)
        if encoded_name == "options":  # SQLAlchemy encodes the space between arguments as +.
            encoded_value = re.sub(r"(?<=-c)\+|\+(?=-)", " ", encoded_value)
        try:
            name, value = unquote(encoded_name), unquote(encoded_value, errors="strict")
            value.encode()
        except UnicodeError:
            raise ConfigError(_MALFORMED_URL_MESSAGE) from None
        if name == "ssl":
            value = _BOOLEAN_SSL_MODES.get(value.lower(), value.replace("_", "-"))
            if value not in _SSL_MODES_BY_STRICTNESS:
                modes = ", ".join(_SSL_MODES_BY_STRICTNESS)
                raise ConfigError(f"the PostgreSQL URL's parameter 'ssl' must be true, false or one of {modes}")
        name = _RENAMED_PARAMETERS.get(name, name)
        if name in _LIBPQ_PARAMETERS or name in ("schema", "search_path", "unix_sock"):
            values.setdefault(name, []).append(value)
        elif name not in _IGNORED_PARAMETERS:
            raise ConfigError(_describe_unsupported_parameter(name, pairs, index))
    return values


def _describe_unsupported_parameter(name: str, pairs: list[str], index: int) -> str:
    if any("@" in pair for pair in pairs[index:]):  # The credentials may extend to that @.
        return _MALFORMED_URL_MESSAGE
    if any(re.match(r"\w*(password|secret)=", pair) for pair in pairs[:index]):
        return (
            f"parameter {index + 1} of the PostgreSQL URL is not supported; remove it or, "
            "if it is part of the password before it, percent-encode the & as %26"
        )
    remedy = "remove it, or use the equivalent libpq parameter"
    if re.search(r"(?i)ssl|tls", name):
        remedy = "configure TLS with libpq's sslmode, sslrootcert, sslcert, sslkey and sslnegotiation"
    return f"the PostgreSQL URL's parameter {name[:50]!r} is not supported; {remedy}"


def _merge_values(query_values: dict[str, list[str]]) -> dict[str, str]:
    """Reduce each parameter to one value. The last value takes precedence, except for hosts and `sslmode`."""
    parameters = {name: values[-1] for name, values in query_values.items()}
    ssl_modes = query_values.get("sslmode")
    if ssl_modes and set(ssl_modes) <= set(_SSL_MODES_BY_STRICTNESS):
        parameters["sslmode"] = max(ssl_modes, key=_SSL_MODES_BY_STRICTNESS.index)
    if hosts := query_values.get("host"):  # SQLAlchemy's form is host=a:5432&host=b:5433.
        matches = [re.fullmatch(r"([\w.-]*):(\d*)", host) for host in hosts]
        parameters["host"] = ",".join(match[1] if match else host for match, host in zip(matches, hosts, strict=True))
        if any(matches):
            parameters["port"] = ",".join(match[2] if match else parameters.get("port", "") for match in matches)
    if (socket_path := parameters.pop("unix_sock", None)) is not None:
        if not (socket_match := re.fullmatch(r"(/.*)/\.s\.PGSQL\.(\d+)", socket_path)):
            raise ConfigError("the PostgreSQL URL's parameter 'unix_sock' must have the form /directory/.s.PGSQL.port")
        parameters["host"], parameters["port"] = socket_match.groups()
    return parameters
