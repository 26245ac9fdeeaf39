"""WebDAV servers other than Apache, in the manner of servers.py."""

import os
from pathlib import Path

from servers import HOST, PASSWORD, USER, Directory, Server, unavailable
from servers_rclone import Rclone


class DavServer(Server, Directory):
    """Runs as the user of the tests, and asks for their password."""

    name = None
    leaves_stamps_unproven = True  # they may count whole seconds, and cannot be set

    def __init__(self, work_dir, **settings):
        self._prepare(self.name)
        Directory.__init__(self, work_dir)
        self.options = [f"password_file={self._write('password', PASSWORD)}"]
        self._arguments = self._configure(**settings)
        self.start()

    @property
    def url(self):
        return f"webdav://{USER}@{HOST}:{self.port}/{self.root.name}"

    def _write(self, name, text):
        (self.work_dir / name).write_text(text + "\n")
        return self.work_dir / name

    def _modules_with(self, folder, module):
        """The folder of modules that belongs to the program."""
        folder = Path(self.program).parents[1] / folder
        if not (folder / module).exists():
            unavailable(f"{folder}/{module} is missing")
        return folder


class Nginx(DavServer):
    """Its own module has no PROPFIND, which dav_ext adds. A `limit` of "1m" is nginx's default."""

    name = "nginx"

    def _configure(self, dav_ext=True, limit="0", directives=""):
        module = "ngx_http_dav_ext_module.so"
        self.env = {"STAGEFS_TEST_NO_DOTS": "1"}
        kinds = "client_body proxy fastcgi uwsgi scgi".split()
        config = f"""
            load_module {self._modules_with("lib/nginx/modules", module)}/{module};
            daemon off;
            master_process off;
            pid {self.work_dir}/pid;
            error_log stderr;
            events {{ }}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {self.work_dir}/{kind};" for kind in kinds)}
                server {{
                    listen {HOST}:{self.port};
                    root {self.home};
                    auth_basic test;
                    auth_basic_user_file {self._write("users", f"{USER}:{{PLAIN}}{PASSWORD}")};
                    client_max_body_size {limit};
                    dav_methods PUT DELETE MKCOL COPY MOVE;
                    {"dav_ext_methods PROPFIND OPTIONS;" if dav_ext else ""}
                    {directives}
                }}
            }}"""
        if os.geteuid() == 0:
            config = "user root;" + config
        return ["-e", "stderr", "-c", self._write("server.conf", config)]


class Lighttpd(DavServer):
    """Its downloads have no ETag unless `directives` give files a MIME type."""

    name = "lighttpd"

    def _configure(self, directives=""):
        config = f"""
            server.modules = ("mod_auth", "mod_authn_file", "mod_webdav")
            server.bind = "{HOST}"
            server.port = {self.port}
            server.document-root = "{self.home}"
            server.upload-dirs = ("{self.work_dir}")
            auth.backend = "plain"
            auth.backend.plain.userfile = "{self._write("users", f"{USER}:{PASSWORD}")}"
            auth.require = ("" => ("method" => "basic", "realm" => "t", "require" => "valid-user"))
            webdav.activate = "enable"
            {directives}"""
        modules = self._modules_with("lib/lighttpd", "mod_webdav.so")
        return ["-D", "-m", modules, "-f", self._write("server.conf", config)]


class RcloneWebdav(Rclone, DavServer):
    def _configure(self, **settings):
        return self._serve("webdav", **{"user": USER, "pass": PASSWORD}, **settings)


KINDS = {"nginx": Nginx, "lighttpd": Lighttpd, "rclone-webdav": RcloneWebdav}
