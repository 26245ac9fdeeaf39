"""A private certificate authority and a server certificate, made with the openssl command."""

import collections
import subprocess
from pathlib import Path

from servers import HOST, program

Certificates = collections.namedtuple("Certificates", "ca certificate key")


def make_certificates(directory, names=f"IP:{HOST},DNS:localhost"):
    """Returns the paths of three PEM files. Each call makes another authority."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    made = Certificates(*(directory / name for name in ("ca.pem", "server.pem", "server.key")))
    ca_key = directory / "ca.key"
    _issue("stagefs test authority", made.ca, ca_key)
    _issue(
        "stagefs test server",
        made.certificate,
        made.key,
        *("-CA", made.ca, "-CAkey", ca_key),
        *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
    )
    return made


def _issue(name, certificate, key, *more):
    request = "req -x509 -days 30 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    files = ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *request, *files, *more], check=True, capture_output=True)
