"""More S3 servers. servers.py says what a server offers."""

import os

from servers import HOST, S3Server


class RcloneS3(S3Server):
    """Serves a directory, and ignores all conditions. `files` is the bucket on the disk."""

    name = "rclone"

    def _configure(self):
        (self.work_dir / "data").mkdir()
        settings = {
            "addr": f"{HOST}:{self.port}",
            "auth-key": f"{self.key_id},{self.secret}",
            "config": os.devnull,
            "cache-dir": self.work_dir / "cache",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return ["serve", "s3", self.work_dir / "data", *options]

    @property
    def files(self):
        return self.work_dir / "data" / self.bucket


KINDS = {"rclone-s3": RcloneS3}
