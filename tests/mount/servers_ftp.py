"""More FTP servers, in the manner of servers.py."""

import importlib.util
import sys

from servers import CACHE, HOST, PASSWORD, USER, FtpServer, install, unavailable
from servers_rclone import Rclone


class RcloneFtp(Rclone, FtpServer):
    """Has MLSD but no MLST, cannot append or set times, and merges directories at a rename."""

    leaves_stamps_unproven = True

    def _configure(self, max_connections, settings):
        ports = {"passive-port": "20000-29999"}  # its default has those of reserve_port
        return self._serve("ftp", **{"user": USER, "pass": PASSWORD}, **ports, **settings)


class Pyftpdlib(FtpServer):
    """Has MLST and MFMT, and refuses OPTS UTF8 ON although FEAT offers UTF8."""

    name = "pyftpdlib"

    def _prepare(self, name):
        self.program, self.process, self._claims, self._server_env = sys.executable, None, [], {}
        if not importlib.util.find_spec(name):
            packages, complaints = CACHE / name / "usr/lib/python3/dist-packages", install(name)
            if not packages.exists():
                unavailable(f"{name} is missing: {complaints}")
            self._server_env["PYTHONPATH"] = str(packages)
        self.port = self._new_port()

    def _configure(self, max_connections, settings):
        base = {"interface": HOST, "port": self.port, "username": USER, "password": PASSWORD}
        flags = [f"--{key}={value}" for key, value in (base | settings).items()]
        return ["-m", self.name, "--write", f"--directory={self.home}", *flags]


KINDS = {"rclone-ftp": RcloneFtp, "pyftpdlib": Pyftpdlib}
