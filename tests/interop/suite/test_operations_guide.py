"""Backup, restore and upgrade in docs/operations.md, as they are written but for the folders."""

import os
import re
import shutil

import pytest

from harness.java import table
from harness.process import INTEROP, run

pytestmark = pytest.mark.kbroker_only

GUIDE = INTEROP.parent.parent / "docs/operations.md"
SYSTEMCTL = """#!/bin/sh -e
[ "$2" = kbroker ]
[ "$1" = start ] || "{control}" stop "{folder}"
[ "$1" = stop ] || "{control}" start "{folder}" {port}
"""


@pytest.fixture
def follow(own_broker, tmp_path):
    """Runs the commands under a heading, on a machine where the broker is installed and running."""
    programs, built = tmp_path / "bin", tmp_path / ".cargo/bin"
    for folder in (programs, built):
        folder.mkdir(parents=True)
        shutil.copy(os.environ["KBROKER"], folder / "kbroker")
    systemctl = programs / "systemctl"
    control = INTEROP / "tools/broker"
    systemctl.write_text(SYSTEMCTL.format(control=control, folder=own_broker.folder, port=own_broker.port))
    systemctl.chmod(0o755)
    env = {"HOME": str(tmp_path), "PATH": f"{programs}:{os.environ['PATH']}", "KBROKER": str(programs / "kbroker")}
    places = {
        "/var/lib/kbroker": own_broker.folder,
        "/etc/kbroker": own_broker.folder,
        "/var/backups": tmp_path,
        "/usr/local/bin": programs,
    }

    def commands_under(heading):
        section = GUIDE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        [block] = re.findall(r"^```sh\n(.*?)\n```$", section, re.M | re.S)
        return run(["sh", "-ec", re.sub("|".join(places), lambda found: str(places[found[0]]), block)], env=env)

    run([systemctl, "start", "kbroker"], env=env)
    return commands_under


def read_as_group(kcat, topic, count):
    settings = ["-X", "auto.offset.reset=earliest", "-X", "fetch.wait.max.ms=10"]
    return kcat.run("-G", "readers", *settings, "-c", str(count), topic).lines


def test_a_restore_brings_back_records_offsets_and_settings(own_broker, follow, java, kcat, topic):
    java.create_topic(topic, config={"retention.ms": 123456789})
    kcat.produce(topic, ["a", "b", "c"])
    assert read_as_group(kcat, topic, 2) == ["a", "b"]
    follow("Backup")

    kcat.produce(topic, ["d"])
    assert read_as_group(kcat, topic, 2) == ["c", "d"]
    java.run("topics", "--delete", "--topic", topic)
    kcat.produce("later", ["e"])
    follow("Restore")

    assert "later" not in kcat.topics()
    assert kcat.values(topic) == ["a", "b", "c"]
    [offsets] = table(java.run("consumer-groups", "--describe", "--group", "readers"))
    assert (offsets["TOPIC"], offsets["CURRENT-OFFSET"]) == (topic, "2")
    assert "retention.ms=123456789" in java.run("topics", "--describe", "--topic", topic).stdout
    assert not re.search("WARN|ERROR", own_broker.output())


def test_an_upgrade_runs_the_new_program_on_the_old_data(own_broker, follow, kcat, topic, tmp_path):
    # A mark after its end changes nothing in how a program runs.
    with (tmp_path / ".cargo/bin/kbroker").open("ab") as program:
        program.write(b"the new version")
    kcat.produce(topic, ["a"])
    assert "is healthy" in follow("Upgrade").lines[-1]
    pid = (own_broker.folder / "pid").read_text().strip()
    assert run(["tail", "-c", "15", f"/proc/{pid}/exe"]).stdout == "the new version"
    assert kcat.values(topic) == ["a"]


def test_a_newer_format_is_refused_untouched(own_broker, kcat, topic):
    own_broker.start()
    kcat.produce(topic, ["a"])
    own_broker.stop()
    data = own_broker.folder / "data"
    meta = data / "meta.toml"
    meta.write_text(re.sub(r"= \d+$", "= 999", meta.read_text(), flags=re.M))

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in data.rglob("*")}

    before = contents()
    refusal = run([os.environ["KBROKER"], "--config", own_broker.folder / "broker.toml"], status=1)
    assert "format version 999" in refusal.stderr
    assert contents() == before
