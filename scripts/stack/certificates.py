"""A throwaway certificate authority, for servers on loopback and their clients."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from scripts.stack import programs
from scripts.stack.server import HOST


class Identity(NamedTuple):
    certificate: Path
    key: Path
    both: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._own = self._create("authority", "-addext", "keyUsage=critical,keyCertSign")
        self.certificate = self._own.certificate

    def issue(self, name: str) -> Identity:
        """Its subject is CN=name, and as a server's it is good for 127.0.0.1 only."""
        signer = ("-CA", str(self._own.certificate), "-CAkey", str(self._own.key))
        return self._create(
            name, *signer, "-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"
        )

    def _create(self, name: str, *arguments: str) -> Identity:
        made = Identity(*(self._folder / f"{name}.{ending}" for ending in ("crt", "key", "pem")))
        openssl = str(programs.provide("openssl", "OpenSSL 3", "openssl", "openssl"))
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", str(made.key)]
        command = [openssl, "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", str(made.certificate)]
        result = subprocess.run([*command, *key, *arguments], capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"openssl could not make a certificate; it must be version 3 or later:\n{result.stderr}")
        made.both.write_text(made.key.read_text() + made.certificate.read_text())
        return made
