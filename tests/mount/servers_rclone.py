"""What rclone's FTP, SFTP and WebDAV servers have in common, in the manner of servers.py."""

import os
import time

from servers import HOST


class Rclone:
    """The side door waits for its cache of directories to expire. With none, it would spin."""

    name = "rclone"
    cache_time = 0.02
    lacks_modes = True

    def _serve(self, protocol, cache_time=cache_time, **flags):
        """A test that gives a `cache_time` wants the side door's changes to go unseen."""
        base = {
            "addr": f"{HOST}:{self.port}",
            "config": os.devnull,
            "cache-dir": self.work_dir / "cache",
            "dir-cache-time": f"{cache_time}s",
        }
        options = [f"--{name}={value}" for name, value in (base | flags).items()]
        return ["serve", protocol, self.home, *options]

    def _hand_over(self, path):
        time.sleep(self.cache_time)

    def delete(self, key):
        super().delete(key)
        time.sleep(self.cache_time)
