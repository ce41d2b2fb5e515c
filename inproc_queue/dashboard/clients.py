"""Identifying a request's client, for the password throttle."""

import hmac
import secrets
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network, ip_address

from starlette.requests import Request


class DeviceCookie:
    """A signed random id, which shows any process that this client once had the password. It grants no access."""

    def __init__(self, signing_key: bytes) -> None:
        self._signing_key = signing_key
        self._name = f"inproc_queue_{sign_message(signing_key, 'name')[:8]}"  # One site may mount several dashboards.

    def verify(self, request: Request) -> str | None:
        """Return the device id, if the request has a valid cookie."""
        device_id, _, signature = request.cookies.get(self._name, "").partition(".")
        expected_signature = sign_message(self._signing_key, f"device {device_id}")
        return device_id if hmac.compare_digest(signature.encode(), expected_signature.encode()) else None

    def issue(self, request: Request) -> str:
        """Return a Set-Cookie header. Its path is `/`, because a proxy may have changed the dashboard's prefix."""
        device_id = secrets.token_hex(8)
        value = f"{device_id}.{sign_message(self._signing_key, f'device {device_id}')}"
        secure = "; Secure" if request.scope.get("scheme") == "https" else ""
        return f"{self._name}={value}; Max-Age={365 * 86400}; Path=/; HttpOnly; SameSite=Lax{secure}"


def sign_message(key: bytes, message: str) -> str:
    return hmac.digest(key, message.encode(), "sha256")[:16].hex()


def get_peer_network(request: Request) -> str:
    """Return the network of the address that the server reports. Behind a proxy, that may be the proxy's."""
    # a2wsgi sets `client` only if the server also reports REMOTE_PORT.
    address = request.client.host if request.client else request.scope.get("wsgi_environ", {}).get("REMOTE_ADDR", "")
    return _get_network(address)


def get_forwarded_network(request: Request) -> str | None:
    """Return the network of the last X-Forwarded-For entry: a proxy appends that one, the client sends the others."""
    values = request.headers.getlist("x-forwarded-for")
    return _get_network(values[-1].rpartition(",")[2].strip()) if values else None


def get_fingerprint(request: Request) -> str:
    """Return what distinguishes a client that stores no cookies from others with the same peer address."""
    return repr((get_peer_network(request), get_forwarded_network(request), request.headers.get("user-agent")))


def _get_network(address: str) -> str:
    """Return an IPv4 address without its port, or the /64 of an IPv6 address, since one host can use all of it."""
    for host in (address, address.rpartition(":")[0]):
        with suppress(ValueError):
            parsed = ip_address(host.strip("[]"))
            if isinstance(parsed, IPv6Address):
                return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))
            return str(parsed)
    return ""
