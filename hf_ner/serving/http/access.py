"""Who may call the server: whoever has its token, or without one, programs and pages of this machine."""

import hashlib
import hmac
import ipaddress
from base64 import b64decode
from functools import lru_cache
from urllib.parse import urlsplit

TOKEN_VARIABLE = "HF_NER_TOKEN"
OPEN_UP = f"Set {TOKEN_VARIABLE} to a secret that clients must send, or serve anyone with --allow_unauthenticated."
# The second is what a container calls its host. No public name server can answer for either.
_LOCAL_NAMES = ("localhost", "host.docker.internal")


def has_token(authorization: bytes, token: str) -> bool:
    """Whether the header has `token` as a bearer token, or as a password, which is all that Label Studio can send."""
    scheme, _, given = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != b"bearer":
        return False
    # Digests, so that the time taken does not tell the token's length either.
    return hmac.compare_digest(hashlib.sha256(given.strip()).digest(), hashlib.sha256(token.encode()).digest())


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in _LOCAL_NAMES
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=16)
def is_local(address: str, host: bytes, origin: bytes | None) -> bool:
    """Whether a request is this machine's own, by the `address` that it arrived at and two of its headers.

    A browser lets any web page send to 127.0.0.1. It then names that page in `origin`, or in `host` if the page's
    owner has pointed their domain here.
    """
    try:
        name = urlsplit(b"//" + host).hostname or b""
        return is_loopback(address) and is_loopback(name.decode()) and (not origin or urlsplit(origin).netloc == host)
    except ValueError:
        return False
