"""FTPS and WebDAV servers, in the manner of servers.py."""

import os
import shutil
from pathlib import Path

from certificates import make_certificates
from servers import CACHE, HOST, NOBODY, PASSWORD, PASSWORD_HASH, USER
from servers import Directory, PureFtpd, Server, Vsftpd

OTHER_HOST = "127.0.0.2"  # for a relay that has the same ports as its server


def certify(server):
    server.certificates = make_certificates(server.work_dir / "tls", f"IP:{HOST},IP:{OTHER_HOST}")
    server.options.append(f"ca_file={server.certificates.ca}")
    return server.certificates


class ExplicitFtps(Vsftpd):
    """Takes nothing in clear text, and only data connections that resume the login's session."""

    scheme = "ftpes"

    def _configure(self, max_connections, settings):
        certify(self)
        switched_on = """ssl_enable allow_anon_ssl force_anon_logins_ssl force_anon_data_ssl
            require_ssl_reuse strict_ssl_read_eof"""
        base = {
            **dict.fromkeys(switched_on.split(), "YES"),
            "implicit_ssl": "YES" if self.scheme == "ftps" else "NO",
            "rsa_cert_file": self.certificates.certificate,
            "rsa_private_key_file": self.certificates.key,
            "ssl_ciphers": "HIGH",
        }
        return super()._configure(max_connections, base | settings)


class ImplicitFtps(ExplicitFtps):
    scheme = "ftps"


class PureFtps(PureFtpd):
    scheme = "ftpes"

    def _configure(self, max_connections, settings):
        made, both = certify(self), self.work_dir / "tls" / "both.pem"
        both.write_text(made.key.read_text() + made.certificate.read_text())
        return super()._configure(max_connections, {"tls": 3, "certfile": both} | settings)


class Webdav(Server, Directory):
    """Apache with mod_dav, and the modules of Debian's default setup that get in its way.

    `directives` go into the section of the shared directory, and `globally` outside it.
    """

    scheme, user = "webdav", USER
    modules = """mpm_event authn_core authn_file authz_core authz_user auth_basic dav dav_fs
        alias dir autoindex headers"""

    def __init__(self, work_dir, directives="", globally=""):
        self._prepare("apache2")
        Directory.__init__(self, work_dir)
        (self.work_dir / "password").write_text(PASSWORD + "\n")
        (self.work_dir / "users").write_text(f"{USER}:{PASSWORD_HASH}\n")
        self._make_directory(self.work_dir / "locks")
        self.options = [f"password_file={self.work_dir}/password"]
        config = self.work_dir / "server.conf"
        config.write_text(self._configure(directives) + globally)
        self._arguments = ["-D", "FOREGROUND", "-f", config]
        if os.geteuid() == 0:
            self._admit_nobody()
        self.start()

    def _admit_nobody(self):
        """Apache gives up root before it opens its files and loads the lock database's driver."""
        for folder in (self.work_dir, *self.work_dir.parents):
            if not folder.stat().st_mode & 0o1:
                folder.chmod(folder.stat().st_mode | 0o11)
        for libraries in (CACHE / "apache2").glob("usr/lib/*-linux-*"):
            copy = shutil.copytree(libraries, self.work_dir / "libraries", symlinks=True)
            self._server_env["LD_LIBRARY_PATH"] = str(copy)

    @property
    def url(self):
        return f"{self.scheme}://{USER}@{HOST}:{self.port}/dav/{self.root.name}"

    def _hand_over(self, path):
        if os.geteuid() == 0:
            os.chown(path, NOBODY, NOBODY)

    def _configure(self, directives):
        folder = Path(self.program).parents[1] / "lib/apache2/modules"
        names = self.modules.split()
        loads = (f"LoadModule {name}_module {folder}/mod_{name}.so" for name in names)
        return "\n".join(loads) + f"""
            ServerRoot {self.work_dir}
            ServerName {HOST}
            Listen {HOST}:{self.port}
            User #{NOBODY}
            Group #{NOBODY}
            PidFile pid
            DefaultRuntimeDir .
            ErrorLog server.log
            StartServers 1
            ServerLimit 1
            ThreadsPerChild 64
            MaxRequestWorkers 64
            AsyncRequestWorkerFactor 8
            DavLockDB locks/db
            DocumentRoot locks
            Alias /dav {self.home}
            <Directory {self.home}>
                Dav On
                Options Indexes
                AuthType Basic
                AuthName test
                AuthUserFile users
                Require valid-user
                {directives}
            </Directory>
            """


class Webdavs(Webdav):
    scheme = "webdavs"
    modules = Webdav.modules + " ssl"

    def _configure(self, directives):
        certify(self)
        return f"""{super()._configure(directives)}
            SSLEngine on
            SSLCertificateFile {self.certificates.certificate}
            SSLCertificateKeyFile {self.certificates.key}
            """


KINDS = {"ftpes": ExplicitFtps, "ftps": ImplicitFtps, "webdav": Webdav, "webdavs": Webdavs}
