"""Paths and URLs. Credentials move from a URL into its storage options, so that its text is safe to show."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
from upath import UPath

from acid.errors import RegistryError

Place: TypeAlias = str | os.PathLike[str] | UPath
Options: TypeAlias = Mapping[str, Any]

PLACES = (str, os.PathLike, UPath)
HTTP, SSH, GCS, AZURE = ("http", "https"), ("ssh", "sftp"), ("gs", "gcs"), ("abfs", "abfss", "az")
OBJECT_STORES = ("s3", *GCS, *AZURE, "hf")
CACHE = "acid_cache"  # the storage option that takes a CacheSetting wherever a path goes; fsspec never sees it
_EXTRAS = {"s3": ("s3",), "ssh": SSH, "gcs": GCS, "azure": AZURE, "hf": ("hf",)}
_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_IN_URL = re.compile(r"(?<=://)[^\s'\"]*@|(?<=\S)\?[^\s'\"=]*=[^\s'\"]*")
_HARMLESS = "host username account_name endpoint_url region_name profile key_filename Accept User-Agent".split()
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class CacheSetting:
    directory: str
    limit: int  # in bytes


def cache_of(path: UPath) -> CacheSetting | None:
    setting = path.storage_options.get(CACHE)
    return setting if isinstance(setting, CacheSetting) else None


def with_cache_from(options: Options, path: UPath) -> UPath:
    """Give a path that was located earlier the cache that these options name, and none of their secrets."""
    return locate(path, {CACHE: options[CACHE]}) if CACHE in options and not is_local(path) else path


def fsspec_options(path: UPath) -> dict[str, Any]:
    return {key: value for key, value in path.storage_options.items() if key != CACHE}


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def is_url(place: object) -> bool:
    return not is_local(place) if isinstance(place, UPath) else isinstance(place, str) and bool(_URL.match(place))


def is_path(name: str) -> bool:
    """Whether the text says where it is, with no need of a root to look in."""
    return bool(_URL.match(name)) or os.path.isabs(name) or name.startswith("~") or name.split("/")[0] in (".", "..")


def locate(given: Place, storage_options: Options | None = None, base: UPath | None = None) -> UPath:
    """Return an absolute path. A relative one starts at `base`, or else the working directory."""
    if isinstance(given, UPath) and not is_local(given):
        url = given.path if given.protocol in HTTP else printable(given)
        return _remote(url, {**_options_for(printable(given), storage_options or {}), **given.storage_options})
    if not isinstance(given, PLACES) or not str(given):
        raise RegistryError(f"Expected a name, a path or a URL, not {given if given == '' else type(given)!r}.")
    text = given.path if isinstance(given, UPath) else os.fspath(given)
    if _URL.match(text) and not text.startswith("file://"):
        return _remote(text, storage_options or {}, base)
    text = text.removeprefix("file://")
    if base is not None and not is_local(base):  # a remote file never points at this machine's own
        return base.joinpath(text).resolve(follow_redirects=False) if base.protocol in HTTP else base / text  # type: ignore[call-arg]
    text = os.path.join(base.path if base else "", os.path.expanduser(text))
    return UPath(os.path.realpath(text) if ".." in text.split(os.sep) else os.path.abspath(text), protocol="")


def _remote(url: str, storage_options: Options, base: UPath | None = None) -> UPath:
    try:
        parts = urlsplit(url)
        protocol, server, port = parts.scheme, parts.netloc.rpartition("@")[2], parts.port
    except ValueError:
        hint = "In a password, write / as %2F, ? as %3F and # as %23, or pass it in storage_options."
        raise RegistryError(f"{redact(url)!r} is not a valid URL.", hint) from None
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        extra = next((extra for extra, protocols in _EXTRAS.items() if protocol in protocols), None)
        hint = f"pip install 'acid-dask[{extra}]'" if extra else str(error)
        raise RegistryError(f"{protocol}:// needs a package that is not installed.", hint) from None
    except ValueError:
        raise RegistryError(f"Unknown protocol {protocol}://.", "Use http, https, s3, gs, abfs, hf or ssh.") from None
    server = parts.netloc if protocol in AZURE else server  # where container@account is no login
    url = f"{protocol}://{server}{parts.path.rstrip('/') or '/'}"
    # Credentials follow a link only as far as the server that they were given for.
    inherited = base.storage_options if base is not None and _server(printable(base)) == _server(url) else {}
    cache = {CACHE: cache_of(base)} if base is not None and cache_of(base) else {}
    options = {**cache, **inherited, **_options_for(url, storage_options)}
    user, password = (part and unquote(part) for part in (parts.username, parts.password))
    if protocol in HTTP:
        if user:
            login = base64.b64encode(f"{user}:{password or ''}".encode()).decode()
            options["headers"] = {**options.get("headers", {}), "Authorization": f"Basic {login}"}
        if parts.query:
            options["params"] = parse_qsl(parts.query, keep_blank_values=True)
    elif protocol in SSH:
        from acid.io.filesystems.stores import ssh  # paramiko is optional

        in_url = {"host": parts.hostname, "port": port, "username": user, "password": password}
        options = ssh.options({**options, **{key: value for key, value in in_url.items() if value}})
        url = parts.path.rstrip("/") or "/"
    elif protocol == "s3":
        options |= {"key": user, "secret": password} if user else {}
        # Left to search for credentials, botocore waits on the cloud's metadata address.
        if not (has_s3_login(options) or os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_PROFILE")):
            options.setdefault("anon", True)
        options.setdefault("use_listings_cache", False)
    elif protocol in GCS:  # and so do Google's and Azure's packages
        options.setdefault("token", "google_default" if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") else "anon")
    elif protocol in AZURE:
        options |= {"sas_token": parts.query} if parts.query else {}
        options.setdefault("anon", True)  # which only stops that search: a key or token that is given is used
        if user and parts.hostname:
            account, _, domain = parts.hostname.replace(".dfs.", ".blob.").partition(".")
            options |= {"account_name": account} | ({"account_host": f"{account}.{domain}"} if domain else {})
            url = f"{protocol}://{user}{parts.path.rstrip('/') or '/'}"
    elif user:
        options |= {"username": user} | ({"password": password} if password else {})
    return UPath(url, protocol=protocol, **options)


def has_s3_login(options: Options) -> bool:
    named = options.keys() & {"key", "username", "profile", "session"}
    return bool(named) or "aws_access_key_id" in options.get("client_kwargs", {})


def server_of(path: UPath) -> str:
    """Return the protocol with the host or bucket."""
    return "/".join(_server(printable(path)))


def _server(url: str) -> list[str]:
    return url.split("/")[:3]


def _options_for(url: str, given: Options) -> dict[str, Any]:
    """A key that is a URL prefix, such as "s3://", holds options for the URLs under it alone."""
    options = {key: value for key, value in given.items() if "://" not in key}
    for prefix in sorted((key for key in given if "://" in key), key=len):
        if f"{url}/".startswith(prefix if prefix.endswith("/") else f"{prefix}/"):
            options |= given[prefix]
    return options


def printable(root: UPath, path: str = "") -> str:
    """Return a location as messages show it: with its server, and without credentials."""
    place = root / path if path else root
    if root.protocol in AZURE and (account := root.storage_options.get("account_name")):
        container, _, inside = place.path.partition("/")
        return f"{root.protocol}://{container}@{account}/{inside}"
    if root.protocol not in (*HTTP, *OBJECT_STORES) and (host := root.storage_options.get("host")):
        port = root.storage_options.get("port") or 22
        return f"{root.protocol}://{host}{'' if port == 22 else f':{port}'}{place.path}"
    if root.protocol in HTTP:
        parts = urlsplit(str(place))
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return str(place)


def identity(root: UPath, path: str = "") -> str:
    """Return a name for a file that is the same in every process, and holds no secret.

    The options count too: they may name another server, or change what this one sends.
    """
    options = json.dumps(fsspec_options(root), sort_keys=True, default=_plain)
    return f"{hashlib.sha256(options.encode()).hexdigest()[:32]} {printable(root, path)}"


def _plain(option: object) -> object:
    return dict(option) if isinstance(option, Mapping) else str(type(option))


def redact(text: str, root: UPath | None = None) -> str:
    """Remove from a text the logins and queries of its URLs, and the secrets of `root`."""
    if "://" in text:
        text = _IN_URL.sub("", text)
    for secret in sorted(_secrets(root.storage_options if root is not None else {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (word for word in value.split() if len(word) >= _SHORTEST_SECRET and word != "anon")
    elif isinstance(value, Mapping):
        yield from (secret for key in value if key not in _HARMLESS for secret in _secrets(value[key]))
    elif isinstance(value, list | tuple):
        yield from (secret for item in value for secret in _secrets(item))
