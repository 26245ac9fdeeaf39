"""Real stores on loopback, each with a side door that bypasses stagefs.

A constructor starts its server and makes the first volume. tools/install-test-servers fetches the
programs that are not on PATH.
"""

import contextlib
import functools
import itertools
import os
import random
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

HOST = "127.0.0.1"
USER, PASSWORD = "tester", "open-sesame-7"
PASSWORD_HASH = "$1$stagefs$XAPwdS7.BIFcTIAF7dAeW0"  # from openssl passwd -1
NOBODY = 65534
INSTALLER = Path(__file__).resolve().parents[2] / "tools" / "install-test-servers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stagefs-tests"


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(f"NOT TESTED: {reason}")


def installed(name):
    places = [os.environ["PATH"], "/usr/sbin", f"{CACHE}/{name}/bin", f"{CACHE}/{name}/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(places))


@functools.cache
def install(name):
    """Returns the installer's complaints."""
    return subprocess.run([INSTALLER, name], capture_output=True, text=True).stderr.strip()


def python_with(package):
    """The interpreter of an environment that has it."""
    python = CACHE / package / "bin" / "python"
    complaints = "" if python.exists() else install(package)
    return python if python.exists() else unavailable(f"{package} is missing: {complaints}")


def program(name):
    complaints = "" if installed(name) else install(name)
    return installed(name) or unavailable(f"{name} is missing: {complaints}")


def reserve_port():
    """A free port, and a socket that keeps other test processes off it while it is open.

    The port is below the kernel's own range, so nothing takes it while its server is stopped.
    """
    while True:
        port, claim = random.SystemRandom().randrange(30000, 32700), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0stagefs-test-port-{port}")
            with socket.socket() as trial:
                trial.bind((HOST, port))
            return port, claim
        except OSError:
            claim.close()


def kill_tree(pid):
    """FTP servers put each connection into a session of its own, so no process group has all."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        os.kill(pid, signal.SIGSTOP)
        found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
        for child in found.stdout.split():
            kill_tree(int(child))
        os.kill(pid, signal.SIGKILL)


class Directory:
    """A plain directory."""

    has_objects = False

    def __init__(self, work_dir):
        self.work_dir = Path(work_dir)
        self.work_dir.mkdir(parents=True, exist_ok=True)
        self.home = self.work_dir / "volumes"
        self._make_directory(self.home)
        self.options, self.env = [], {}
        self._numbers = itertools.count(1)
        self.fresh()

    def fresh(self):
        """Moves this object on to a new, empty volume, and returns it."""
        self.root = self.home / f"volume-{next(self._numbers)}"
        self._make_directory(self.root)
        return self

    @property
    def url(self):
        return str(self.root)

    def _hand_over(self, path):
        """Lets the server change what the side door made."""

    def _make_directory(self, path):
        if not path.is_dir():
            self._make_directory(path.parent)
            path.mkdir(exist_ok=True)
            self._hand_over(path)

    def put(self, key, data):
        """A new file on a volume that has never been mounted is two days old.

        A mount that lists a file within the tick of its stamp downloads it for a hash, and again
        later. How soon it starts must not decide that. Two days are more than any time zone.
        """
        path = self.root / key
        self._make_directory(path.parent)
        is_old = not path.exists() and not (self.root / ".stagefs").exists()
        path.write_bytes(data)
        if is_old:
            os.utime(path, (time.time() - 2 * 24 * 3600,) * 2)
        self._hand_over(path)

    def get(self, key):
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def delete(self, key):
        (self.root / key).unlink(missing_ok=True)

    def keys(self):
        return sorted(
            str(Path(directory, name).relative_to(self.root))
            for directory, _, names in os.walk(self.root)
            for name in names
        )

    def stop(self):
        """Takes the directory away, as when a disk is unplugged. The side door follows it."""
        if self.root.parent == self.home:
            self.root = self.root.rename(self.work_dir / self.root.name)

    def start(self):
        if self.root.parent != self.home:
            self.root = self.root.rename(self.home / self.root.name)

    def close(self):
        pass


class Server:
    """A process that listens on self.port."""

    def _prepare(self, name):
        self.program = program(name)
        self.process, self._claims = None, []
        libraries = ":".join(map(str, (CACHE / name).glob("usr/lib/*-linux-*")))
        self._server_env = {"LD_LIBRARY_PATH": libraries} if libraries else {}
        self.port = self._new_port()

    def _new_port(self):
        port, claim = reserve_port()
        self._claims.append(claim)
        return port

    def _is_ready(self):
        with socket.create_connection((HOST, self.port), timeout=5):
            return True

    def start(self):
        if self.process:
            return
        log_path = self.work_dir / "server.log"
        with open(log_path, "ab") as log:
            self.process = subprocess.Popen(
                [self.program, *map(str, self._arguments)],
                env={**os.environ, **self._server_env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                restore_signals=False,  # a file size limit then fails the write, not the server
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self._is_ready():
                    return
            time.sleep(0.02)
        self.close()
        raise RuntimeError(f"{self.program} did not start: {log_path.read_text()[-2000:]}")

    def stop(self):
        """Kills the server and all its connections."""
        if self.process and self.process.poll() is None:
            kill_tree(self.process.pid)
            self.process.wait()
            self._await_closed_port()
        self.process = None

    def _await_closed_port(self):
        """A dying child may still listen, and would pass for the next server being ready."""
        deadline = time.monotonic() + 10
        with contextlib.suppress(ConnectionRefusedError):
            while time.monotonic() < deadline:
                with contextlib.suppress(ConnectionResetError, TimeoutError):
                    socket.create_connection((HOST, self.port), timeout=1).close()
                time.sleep(0.005)

    def close(self):
        self.stop()
        for claim in self._claims:
            claim.close()


class FtpServer(Server, Directory):
    """max_connections limits the logins. Other settings go into the server's configuration."""

    name = None
    scheme, user = "ftp", USER

    def __init__(self, work_dir, max_connections=200, **settings):
        self._prepare(self.name)
        Directory.__init__(self, work_dir)
        password_file = self.work_dir / "password"
        password_file.write_text(PASSWORD + "\n")
        self.options = [f"password_file={password_file}"]
        self._arguments = self._configure(max_connections, settings)
        self.start()

    @property
    def url(self):
        return f"{self.scheme}://{self.user}@{HOST}:{self.port}/{self.root.name}"

    def _write_config(self, settings, separator):
        path = self.work_dir / "server.conf"
        path.write_text("".join(f"{key}{separator}{value}\n" for key, value in settings.items()))
        return path


class Vsftpd(FtpServer):
    """No MLSD and no MFMT. Without root only its anonymous user works, here with a password."""

    name = "vsftpd"
    user = "anonymous"

    def _configure(self, max_connections, settings):
        switched_on = """listen run_as_launching_user anonymous_enable secure_email_list_enable
            write_enable anon_upload_enable anon_mkdir_write_enable anon_other_write_enable"""
        switched_off = """background seccomp_sandbox isolate isolate_network port_enable
            anon_world_readable_only"""
        base = {
            **dict.fromkeys(switched_on.split(), "YES"),
            **dict.fromkeys(switched_off.split(), "NO"),
            "listen_address": HOST,
            "listen_port": self.port,
            # The account and the directory that its package would have made are not there.
            "ftp_username": "nobody",
            "secure_chroot_dir": self.work_dir,
            "anon_root": self.home,
            "anon_umask": "022",
            "email_password_file": self.work_dir / "password",
            "delay_failed_login": 0,
            "max_clients": max_connections,
            "max_per_ip": 0,
        }
        return [self._write_config(base | settings, "=")]


class Proftpd(FtpServer):
    """Renames over a file only with AllowOverwrite."""

    name = "proftpd"

    def _configure(self, max_connections, settings):
        users = self.work_dir / "users"
        users.write_text(f"{USER}:{PASSWORD_HASH}:{os.geteuid()}:{os.getegid()}::{self.home}:/\n")
        users.chmod(0o600)
        base = {
            "DefaultAddress": HOST,
            "SocketBindTight": "on",
            "Port": self.port,
            "UseIPv6": "off",
            "UseReverseDNS": "off",
            "TcpBacklog": 128,
            "PidFile": self.work_dir / "pid",
            "ScoreboardFile": self.work_dir / "scoreboard",
            "AuthUserFile": users,
            "AuthOrder": "mod_auth_file.c",
            "RequireValidShell": "off",
            "RootLogin": "on",
            "UseFtpUsers": "off",
            "WtmpLog": "off",
            "TransferLog": "none",
            "DelayEngine": "off",
            "DelayTable": "none",
            "ControlsEngine": "off",
            "AllowOverwrite": "on",
            "AllowStoreRestart": "on",
            "MaxClients": max_connections,
        }
        return ["--nodaemon", "--config", self._write_config(base | settings, " ")]


class PureFtpd(FtpServer):
    """Needs root. A setting is a long option: quota="100:1" gives --quota 100:1."""

    name = "pure-ftpd"

    def __init__(self, work_dir, **settings):
        if os.geteuid() != 0:
            unavailable("Pure-FTPd runs only as root")
        super().__init__(work_dir, **settings)

    def _hand_over(self, path):
        os.chown(path, NOBODY, NOBODY)

    def _serve_logins(self):
        """Answers the server's questions about passwords. Returns the socket's path."""
        account = f"auth_ok:1\nuid:{NOBODY}\ngid:{NOBODY}\ndir:{self.home}\nend\n".encode()

        class Login(socketserver.StreamRequestHandler):
            def handle(self):
                lines = set(itertools.takewhile(lambda line: line != b"end\n", self.rfile))
                right = {f"account:{USER}\n".encode(), f"password:{PASSWORD}\n".encode()} <= lines
                self.wfile.write(account if right else b"auth_ok:-1\nend\n")

        # The work directory may be too long for a socket's name.
        self._socket_dir = tempfile.TemporaryDirectory()
        self._logins = socketserver.UnixStreamServer(f"{self._socket_dir.name}/logins", Login)
        self._logins.socket.listen(128)
        threading.Thread(target=self._logins.serve_forever, args=(0.05,), daemon=True).start()
        return self._logins.server_address

    def _configure(self, max_connections, settings):
        base = {
            "bind": f"{HOST},{self.port}",
            "login": f"extauth:{self._serve_logins()}",
            "pidfile": self.work_dir / "pid",
            "syslogfacility": "none",
            "maxclientsnumber": max_connections,
            "maxdiskusagepct": 100,
        }
        switches = ["--chrooteveryone", "--noanonymous", "--dontresolve"]
        return switches + [f"--{key}={value}" for key, value in (base | settings).items()]

    def close(self):
        super().close()
        self._logins.shutdown()
        self._logins.server_close()
        self._socket_dir.cleanup()


class S3Server(Server):
    """Settings are added to the server's environment."""

    name, has_objects = None, True
    region = "us-east-1"
    key_id, secret = USER, PASSWORD

    def __init__(self, work_dir, **settings):
        import boto3
        from botocore.config import Config
        from botocore.handlers import add_expect_header

        self._prepare(self.name)
        self.work_dir = Path(work_dir)
        self.work_dir.mkdir(parents=True, exist_ok=True)
        self.endpoint = f"http://{HOST}:{self.port}"
        self.options = [f"endpoint={self.endpoint}"]
        self.env = {
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": self.region,
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=self.key_id,
            aws_secret_access_key=self.secret,
            config=Config(s3={"addressing_style": "path"}, proxies={}),
        )
        # With that header, the request after an empty upload hangs for 30 s.
        self.client.meta.events.unregister("before-call.s3", add_expect_header)
        self._numbers = itertools.count(1)
        self._arguments = self._configure()
        self._server_env.update(settings)
        self.start()
        try:
            self._set_up()
            self.fresh()
        except BaseException:
            self.close()
            raise

    def _set_up(self):
        """Runs once, after the first start."""

    def fresh(self):
        """Moves this object on to a new, empty bucket, and returns it."""
        self.bucket = f"volume-{next(self._numbers)}"
        self.client.create_bucket(Bucket=self.bucket)
        return self

    @property
    def url(self):
        return f"s3://{self.bucket}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key):
        try:
            return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            return None

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=key)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        found = (item["Key"] for page in pages for item in page.get("Contents", []))
        return sorted(key for key in found if not key.endswith("/"))


class Minio(S3Server):
    """Honours conditions on PUT, but not on a copy."""

    name = "minio"

    def _configure(self):
        self._server_env.update(
            MINIO_ROOT_USER=self.key_id,
            MINIO_ROOT_PASSWORD=self.secret,
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
        )
        address, certificates = f"{HOST}:{self.port}", self.work_dir / "certificates"
        data = self.work_dir / "data"
        return ["server", "--quiet", "--address", address, "--certs-dir", certificates, data]

    def _is_ready(self):
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return b" 200 " in connection.recv(20)


class Garage(S3Server):
    """Ignores all conditions on writes."""

    name = "garage"
    region = "garage"
    key_id, secret = "GK" + "12ab" * 6, "34cd" * 16

    def _configure(self):
        rpc_address = f"{HOST}:{self._new_port()}"
        config = self.work_dir / "garage.toml"
        config.write_text(
            f"""metadata_dir = "{self.work_dir}/metadata"
            data_dir = "{self.work_dir}/data"
            db_engine = "sqlite"
            replication_factor = 1
            rpc_bind_addr = "{rpc_address}"
            rpc_public_addr = "{rpc_address}"
            rpc_secret = "{"56ef" * 16}"
            [s3_api]
            s3_region = "{self.region}"
            api_bind_addr = "{HOST}:{self.port}"
            root_domain = ".localhost"
            """
        )
        self._server_env.update(GARAGE_CONFIG_FILE=str(config), RUST_LOG="warn")
        return ["server"]

    def admin(self, *arguments):
        """Runs Garage's own command line."""
        return subprocess.run(
            [self.program, *arguments],
            env={**os.environ, **self._server_env},
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def _set_up(self):
        node = self.admin("node", "id", "--quiet").split("@")[0]
        self.admin("layout", "assign", "--zone", "test", "--capacity", "10G", node)
        self.admin("layout", "apply", "--version", "1")
        self.admin("key", "import", "--yes", self.key_id, self.secret)
        self.admin("key", "allow", "--create-bucket", self.key_id)
