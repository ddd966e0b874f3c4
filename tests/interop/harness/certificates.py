"""Keys and certificates, which openssl makes while the tests run."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.process import run, until

KEY_KINDS = {
    "p256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "p384": ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "ed25519": ["ed25519"],
    "rsa": ["rsa:2048"],
}
OF_AUTHORITY = "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign"
OF_PEER = "subjectAltName=IP:127.0.0.1"


def openssl(*arguments: str | Path) -> str:
    return run(["openssl", *arguments]).stdout


def joined(target: Path, *parts: Path) -> Path:
    target.touch(0o600)
    target.write_text("".join(part.read_text() for part in parts))
    return target


@dataclass(frozen=True)
class Identity:
    """A key and its certificate as PEM, in a folder of their own."""

    folder: Path

    @property
    def key(self) -> Path:
        return self.folder / "key.pem"

    @property
    def certificate(self) -> Path:
        return self.folder / "certificate.pem"

    def in_one_file(self) -> Path:
        return joined(self.folder / "both.pem", self.key, self.certificate)


class Authority(Identity):
    """Subjects are in openssl's spelling, as /O=Example/CN=app."""

    @staticmethod
    def create(parent: Path) -> "Authority":
        """Each has the same name, so that only the signature tells whose a certificate is."""
        root = Authority(Path(tempfile.mkdtemp(dir=parent)))
        _sign(_request(root, "/CN=root", "p256"), root.certificate, OF_AUTHORITY, "-signkey", root.key)
        return root

    def intermediate(self) -> "Authority":
        return Authority(self.issue("/CN=intermediate", extensions=OF_AUTHORITY).folder)

    def issue(self, subject: str, kind: str = "p256", days: int = 2, extensions: str = OF_PEER) -> Identity:
        issued = Identity(Path(tempfile.mkdtemp(dir=self.folder)))
        self.sign(_request(issued, subject, kind), issued.certificate, days, extensions)
        return issued

    def issue_expired(self, subject: str) -> Identity:
        """openssl x509 takes no dates before version 3.4, so this one is valid for the second in which it is made."""
        issued, second = self.issue(subject, days=0), int(time.time())
        until(time.time, lambda now: now > second + 1)
        return issued

    def sign(self, request: Path, certificate: Path, days: int = 2, extensions: str = OF_PEER) -> None:
        _sign(request, certificate, extensions, "-CA", self.certificate, "-CAkey", self.key, "-days", str(days))


def _request(identity: Identity, subject: str, kind: str) -> Path:
    request = identity.folder / "request.pem"
    key = ["-newkey", *KEY_KINDS[kind], "-nodes", "-keyout", str(identity.key)]
    openssl("req", "-new", *key, "-utf8", "-multivalue-rdn", "-subj", subject, "-out", request)
    return request


def _sign(request: Path, certificate: Path, extensions: str, *signer: str | Path) -> None:
    listed = certificate.with_suffix(".extensions")
    listed.write_text(extensions)
    openssl("x509", "-req", "-in", request, "-extfile", listed, *signer, "-out", certificate)
