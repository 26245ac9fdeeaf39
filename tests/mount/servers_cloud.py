"""Two SFTP servers, SeaweedFS, and MinIO over HTTPS. servers.py says what a server offers."""

import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

from certificates import make_certificates
from servers import CACHE, HOST, NOBODY, USER, Directory, Minio, S3Server, Server
from servers import install, program, unavailable
from servers_rclone import Rclone

# boto3 would read the user's own ~/.aws.
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ.pop("AWS_PROFILE", None)


def make_ssh_key(path):
    """Returns the public half."""
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def write_settings(path, settings):
    path.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    return path


def ssh_with(config, key, known_hosts):
    """A command with which ssh opens nothing in ~/.ssh."""
    settings = {
        "IdentityFile": key,
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "UserKnownHostsFile": known_hosts,
        "HostKeyAlias": "server",  # also behind a relay
        "GlobalKnownHostsFile": "none",
        "KexAlgorithms": "ecdh-sha2-nistp256",  # the default costs ten times as much
        "Ciphers": "aes128-gcm@openssh.com",
    }
    return f"ssh -F {shlex.quote(str(write_settings(config, settings)))}"


class Sshd(Server, Directory):
    """`sftp` has options for the SFTP server. Other settings go into sshd's configuration.

    nss_wrapper shows sshd a test account in place of the machine's. As root it would need a
    directory in /run, so it then runs as nobody.
    """

    def __init__(self, work_dir, sftp="", **settings):
        self._prepare("sshd")
        self.uid, self.gid = (os.geteuid(), os.getegid()) if os.geteuid() else (NOBODY, NOBODY)
        Directory.__init__(self, work_dir)
        self._make_account()
        self.client_key, self.known_hosts = self.work_dir / "key", self.work_dir / "known_hosts"
        self._arguments = ["-D", "-e", "-f", self._configure_server(sftp, settings)]
        self.ssh_config = self.work_dir / "ssh_config"
        self.ssh = ssh_with(self.ssh_config, self.client_key, self.known_hosts)
        self.options = [f"ssh_command={self.ssh}"]
        if os.geteuid() == 0:
            self._drop_privileges()
        self.start()

    @property
    def url(self):
        return f"sftp://{USER}@{HOST}:{self.port}/{self.root.name}"

    def _hand_over(self, path):
        os.chown(path, self.uid, self.gid)

    def _make_account(self):
        """The programs are copied, because the cache may lie in a home that only root can enter."""
        unpacked = CACHE / "sshd"
        complaints = "" if unpacked.exists() else install("sshd")
        if not unpacked.exists():
            unavailable(f"sshd is missing: {complaints}")
        self.program = shutil.copy(unpacked / "usr/sbin/sshd", self.work_dir)
        for library in unpacked.glob("**/lib*.so*"):
            shutil.copy(library, self.work_dir)
        (self.work_dir / "passwd").write_text(f"{USER}:x:{self.uid}:{self.gid}::{self.home}:\n")
        (self.work_dir / "group").write_text(f"{USER}:x:{self.gid}:\n")
        self._server_env = {
            "LD_LIBRARY_PATH": str(self.work_dir),
            "LD_PRELOAD": str(self.work_dir / "libnss_wrapper.so"),
            "NSS_WRAPPER_PASSWD": str(self.work_dir / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.work_dir / "group"),
        }

    def _configure_server(self, sftp, settings):
        host_key, authorized = self.work_dir / "host_key", self.work_dir / "authorized_keys"
        self.known_hosts.write_text(f"server {make_ssh_key(host_key)}")
        authorized.write_text(make_ssh_key(self.client_key))
        self._hand_over(host_key)
        base = {
            "ListenAddress": f"{HOST}:{self.port}",
            "HostKey": host_key,
            "AuthorizedKeysFile": authorized,
            "AuthenticationMethods": "publickey",
            "StrictModes": "no",
            "PermitUserRC": "no",
            "PidFile": "none",
            "Subsystem": f"sftp internal-sftp {sftp}",
        }
        return write_settings(self.work_dir / "sshd_config", base | settings)

    def _drop_privileges(self):
        for folder in self.home.parents:
            if not folder.stat().st_mode & 0o1 and folder != Path.home():
                folder.chmod(folder.stat().st_mode | 0o11)
        identity = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        self._arguments = [*identity, self.program, *self._arguments]
        self.program = program("setpriv")

    def logins(self):
        return (self.work_dir / "server.log").read_text().count("Accepted publickey")


class RcloneSftp(Rclone, Server, Directory):
    """`rclone serve sftp`, which has few extensions and may truncate a file at every open."""

    def __init__(self, work_dir, **settings):
        self._prepare(self.name)
        Directory.__init__(self, work_dir)
        key, host_key = self.work_dir / "key", self.work_dir / "host_key"
        (self.work_dir / "authorized_keys").write_text(make_ssh_key(key))
        known_hosts = self.work_dir / "known_hosts"
        known_hosts.write_text(f"server {make_ssh_key(host_key)}")
        self.options = [f"ssh_command={ssh_with(self.work_dir / 'config', key, known_hosts)}"]
        keys = {"key": host_key, "authorized-keys": self.work_dir / "authorized_keys"}
        self._arguments = self._serve("sftp", **keys, **settings)
        self.start()

    url = Sshd.url


class SeaweedFs(S3Server):
    """Master, volume server, filer and S3 gateway in one process."""

    name = "weed"

    def _configure(self):
        keys = {"accessKey": self.key_id, "secretKey": self.secret}
        identity = {"name": self.key_id, "credentials": [keys], "actions": ["Admin"]}
        (self.work_dir / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.work_dir / "data").mkdir()
        self._socket_dir = tempfile.TemporaryDirectory()  # work_dir may be too long for a socket
        # Each bucket gets volumes of its own: seven, unless this says otherwise.
        self._server_env.update(HOME=str(self.work_dir), WEED_MASTER_VOLUME_GROWTH_COPY_1="1")
        self._grpc_ports = {name: self._new_port() for name in ("master", "volume", "filer", "s3")}
        settings = {
            "ip": HOST,
            "ip.bind": HOST,
            "dir": self.work_dir / "data",
            "master.port": self._new_port(),
            "volume.port": self._new_port(),
            "filer.port": self._new_port(),
            **{f"{name}.port.grpc": port for name, port in self._grpc_ports.items()},
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 10000,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{self._socket_dir.name}/filer",
            "s3": "true",
            "s3.config": self.work_dir / "s3.json",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{self._socket_dir.name}/s3",
        }
        options = [f"-{name}={value}" for name, value in settings.items()]
        return ["-logtostderr=true", "server", *options]

    def close(self):
        super().close()
        self._socket_dir.cleanup()
        for name, port in self._grpc_ports.items():  # no option moves these
            Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)


class MinioOverTls(Minio):
    """Its certificate comes from a private authority."""

    def _configure(self):
        import boto3

        made = make_certificates(self.work_dir / "certificates")
        made.certificate.rename(made.certificate.with_name("public.crt"))
        made.key.rename(made.key.with_name("private.key"))
        self.ca, self.endpoint = made.ca, f"https://{HOST}:{self.port}"
        self.options = [f"endpoint={self.endpoint}", f"ca_file={self.ca}"]
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            verify=str(self.ca),
            aws_access_key_id=self.key_id,
            aws_secret_access_key=self.secret,
            config=self.client.meta.config,
        )
        return super()._configure()

    def _is_ready(self):
        context = ssl.create_default_context(cafile=self.ca)
        with socket.create_connection((HOST, self.port), timeout=5) as plain:
            with context.wrap_socket(plain, server_hostname=HOST) as connection:
                connection.sendall(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")
                return b" 200 " in connection.recv(20)


KINDS = {"sftp": Sshd, "rclone-sftp": RcloneSftp, "seaweedfs": SeaweedFs, "s3-tls": MinioOverTls}
