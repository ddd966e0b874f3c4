"""The commands in docs/security.md, as they are written but for the port."""

import os
import re
import socket
from contextlib import ExitStack

import pytest

from harness.java import ENVIRONMENT, kafka_home
from harness.process import INTEROP, background, run, until

ROOT = INTEROP.parent.parent


def is_listening(port):
    try:
        socket.create_connection(("localhost", port)).close()
    except ConnectionRefusedError:
        return False
    return True


@pytest.mark.kbroker_only
def test_from_nothing_to_tls_one_user_and_one_acl(own_broker, tmp_path, monkeypatch):
    def read(path):
        return (ROOT / path).read_text().replace(":9093", f":{own_broker.port}")

    programs, folder, log = tmp_path / "bin", tmp_path / "empty", tmp_path / "log"
    programs.mkdir()
    (programs / "kbroker").symlink_to(os.environ["KBROKER"])
    env = ENVIRONMENT | {"PATH": f"{programs}:{kafka_home()}/bin:{os.environ['PATH']}"}
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "secure.toml").write_text(read("config/secure.toml"))

    printed = []
    with ExitStack() as stack:
        for block in re.findall(r"^```sh\n(.*?)\n```$", read("docs/security.md"), re.M | re.S):
            if block.startswith("kbroker "):
                broker = stack.enter_context(background(["sh", "-c", f"exec {block} 2>&1"], log, env))
                until(lambda broker=broker: broker.poll() is not None or is_listening(own_broker.port))
                assert broker.poll() is None, log.read_text()
            else:
                printed += run(["sh", "-ec", block], env=env).lines
    assert printed[-1] == "hello"

    logged = log.read_text()
    assert not re.search("WARN|ERROR", logged)
    for user in ("admin", "alice"):
        assert (folder / f"{user}.password").read_text().strip() not in logged
