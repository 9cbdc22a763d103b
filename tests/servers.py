"""Real servers on loopback, serving one directory."""

import asyncio
import os
import re
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from acid.io.filesystems import link

LOOPBACK = "127.0.0.1"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """For a test module to import: no pauses, none of the user's keys, and no look at a cloud's metadata address."""
    monkeypatch.setattr(link, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in list(os.environ):
        if re.match("AWS_(ACCESS|SECRET|PROFILE|ENDPOINT)|SSH_AUTH|AZURE_|GOOGLE_|HF_TOKEN", name):
            monkeypatch.delenv(name)


class Request(NamedTuple):
    path: str
    status: int
    sent: int


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        time.sleep(server.latency)
        fault = server.fault(self)
        if isinstance(fault, int | tuple):
            return self._send(*fault) if isinstance(fault, tuple) else self._send(fault)
        file = Path(self.translate_path(self.path))
        if urlsplit(self.path).query and not server.queries:
            return self._send(400)
        if file.is_dir() and server.listing:
            links = "".join(f'<a href="{child.name}{"/" * child.is_dir()}">x</a>' for child in file.iterdir())
            return self._send(200, f'<a href="../">up</a><a href="?C=N">sort</a>{links}'.encode())
        if not file.is_file():
            return self._send(404)
        about = file.stat()
        marks = {"ETag": f'"{about.st_mtime_ns}"', "Last-Modified": self.date_time_string(about.st_mtime)}
        headers = {name: marks[name] for name in server.validators}
        conditions = {"If-Match": "ETag", "If-Unmodified-Since": "Last-Modified"}
        if server.conditional and any(self.headers[ask] not in (None, marks[of]) for ask, of in conditions.items()):
            return self._send(412)
        start, stop, size = 0, about.st_size, about.st_size
        if server.ranges and (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            first, last = asked.groups()
            start, stop = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
            if start >= stop:
                return self._send(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{'*' if fault == 'sizeless' else size}"
        if self.command == "GET" and file.suffix == ".parquet":
            server.spans.append((file, start, stop))
        with file.open("rb") as stream:
            stream.seek(start)
            status = 206 if "Content-Range" in headers else 200
            headers |= fault if isinstance(fault, dict) else {}
            return self._send(status, stream.read(stop - start), headers, cut=fault == "cut")

    do_HEAD = do_GET

    def _send(self, status, body=b"", headers=None, cut=False):
        sent = b"" if self.command == "HEAD" else body[: len(body) // 2] if cut else body
        self.server.requests.append(Request(self.path, status, len(sent)))
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(sent)
        self.close_connection = cut or self.close_connection


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def repeated_bytes(self):
        """Count the bytes of Parquet files that have been sent again."""
        reached, repeated = {}, 0
        for file, start, stop in sorted(self.spans):
            repeated += max(min(stop, reached.get(file, 0)) - start, 0)
            reached[file] = max(stop, reached.get(file, 0))
        return repeated

    def handle_error(self, *_):
        """Clients hang up on replies that they have seen enough of."""


@contextmanager
def http_server(
    directory, *, ranges=True, listing=False, queries=False, latency=0, fault=lambda request: None, tls=None
):
    """`tls` is an SSL context. `fault` sees each request first, and may change its path and headers, or return:

    a status, or (status, body, headers), to answer with; a dict of headers to add to the usual reply; "cut" to break
    that reply off; or "sizeless" to leave the file's size out of its Content-Range.
    """
    with _Server((LOOPBACK, 0), lambda *args: _Handler(*args, directory=directory)) as server:
        vars(server).update(ranges=ranges, listing=listing, queries=queries, latency=latency, fault=fault, requests=[])
        server.validators, server.conditional, server.spans = ["ETag"], True, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def self_signed(file):
    """Write a certificate for loopback, with its key, and give a server's SSL context for it."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=acid test")
    now, day = datetime.now(UTC), timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))]), critical=False)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(draft.sign(key, SHA256()).public_bytes(Encoding.PEM) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


def s3_client(endpoint):
    import boto3

    login = {"aws_access_key_id": "x", "aws_secret_access_key": "x"}
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **login)


@contextmanager
def s3_server(directory):
    """The endpoint of a moto server that holds the directory in two buckets, `public` and `private`."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        client = s3_client(endpoint)
        for bucket, access in (("public", "public-read"), ("private", "private")):
            client.create_bucket(Bucket=bucket, ACL=access)
            for file in filter(Path.is_file, directory.rglob("*")):
                key = file.relative_to(directory).as_posix()
                client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes(), ACL=access)
        yield endpoint
    finally:
        server.stop()


class Ssh(NamedTuple):
    port: int
    known_host: str  # its line in known_hosts
    known_by_ecdsa: str  # and the line for its other key
    passwords: list  # all that it has been sent
    hang_up: object


@contextmanager
def ssh_server(directory, password):
    import asyncssh

    keys = [asyncssh.generate_private_key(kind) for kind in ("ssh-ed25519", "ecdsa-sha2-nistp256")]
    passwords, connections = [], []

    class Login(asyncssh.SSHServer):
        def connection_made(self, connection):
            connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, username, given):
            passwords.append(given)
            return (username, given) == ("vera", password)

    async def listen():
        return await asyncssh.listen(
            LOOPBACK,
            0,
            server_factory=Login,
            server_host_keys=keys,
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(directory)),
        )

    async def hang_up():
        while connections:
            connections.pop().abort()
        await asyncio.sleep(0.01)

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = run(listen())
    lines = [f"[{LOOPBACK}]:{server.get_port()} {key.export_public_key().decode()}" for key in keys]
    try:
        yield Ssh(server.get_port(), *lines, passwords, lambda: run(hang_up()))
    finally:
        loop.call_soon_threadsafe(server.close)
        run(hang_up())
        loop.call_soon_threadsafe(loop.stop)
