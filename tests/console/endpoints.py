"""An HTTP server on loopback that a test answers itself."""

from types import SimpleNamespace

from processes import free_address
from s3 import proxy


def listening(respond):
    """A context that gives the server's URL. `respond` turns each Request into a Reply, so nothing goes upstream."""
    return proxy(SimpleNamespace(address=free_address()), lambda request, _: respond(request))
