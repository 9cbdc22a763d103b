"""The embedded cluster's dashboard, and links that work from the user's browser."""

import os
from typing import Any
from urllib.parse import urlsplit

import dask
from distributed import Client, Scheduler
from distributed.http import get_handlers
from distributed.utils import format_dashboard_link

from acid.runtime.cluster import LOOPBACK, hush_loggers

# Pages that only show things. Dask's proxy and its API are left out, since the server has no login.
_PAGES = [f"distributed.http.{name}" for name in ("scheduler.info", "scheduler.json", "health", "statics")]
_PLAIN_LINK = "{scheme}://{host}:{port}/status"


async def serve(scheduler: Any) -> int:
    """Give a running scheduler its dashboard, on a free port of loopback."""
    from distributed.dashboard.scheduler import connect  # bokeh takes a second to import

    routes = get_handlers(scheduler, _PAGES)
    hush_loggers()
    Scheduler.start_http_server(scheduler, routes, f"{LOOPBACK}:0")
    connect(scheduler.http_application, scheduler.http_server, scheduler, prefix="/")
    return int(scheduler.http_server.port)


def local_link(port: int) -> str:
    try:
        return _through_hub(port) or format_dashboard_link(LOOPBACK, port)
    except KeyError:  # the site's template names a variable that is not set here
        return _PLAIN_LINK.format(scheme="http", host=LOOPBACK, port=port)


def link_of(client: Client) -> str | None:
    """For a cluster of the user's. None if it has no dashboard."""
    try:
        link = client.dashboard_link
    except KeyError:
        return None
    address = urlsplit(link or "")
    here = address.hostname in (LOOPBACK, "localhost") or (
        isinstance(scheduler := getattr(client.cluster, "scheduler", None), Scheduler)
        and scheduler.http_server.address == "0.0.0.0"
    )
    return (_through_hub(address.port) if here and address.port else None) or link


def _through_hub(port: int) -> str | None:
    """jupyter-server-proxy's address for a port of this machine, unless the site has its own template."""
    server = os.environ.get("JUPYTERHUB_PUBLIC_URL") or os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    if server and dask.config.get("distributed.dashboard.link") == _PLAIN_LINK:
        return f"{server.rstrip('/')}/proxy/{port}/status"
    return None
