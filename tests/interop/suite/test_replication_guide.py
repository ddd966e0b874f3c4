"""The commands in docs/replication.md and the services of its compose file, on hosts of the test's own network."""

import json
import os
import re
import shutil
from contextlib import ExitStack

import pytest
import yaml

from harness.hosts import Router
from harness.image import ROOT
from harness.process import background, run, until

pytestmark = pytest.mark.kbroker_only

IMAGE_SETTINGS = "/etc/kbroker/broker.toml"


def blocks_of(heading):
    page = (ROOT / "docs/replication.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)\n```$", section, re.M | re.S)


class Machines:
    """Hosts that know each other by name. Each has a folder, and programs end with the script that ran them."""

    def __init__(self, folder, stack, names):
        self.folder, self.stack = folder, stack
        router = Router(folder, stack)
        self.hosts = {name: router.add_host() for name in names}
        lines = ["127.0.0.1 localhost", *(f"{host.ip} {name}" for name, host in self.hosts.items())]
        (folder / "hosts").write_text("\n".join(lines) + "\n")
        (folder / "bin").mkdir()
        (folder / "bin/kbroker").symlink_to(os.environ["KBROKER"])
        for name in names:
            (folder / name).mkdir()

    def command(self, name, script, variables):
        environment = [f"PATH={self.folder}/bin:{os.environ['PATH']}", *(f"{k}={v}" for k, v in variables.items())]
        isolation = ["unshare", "--mount", "--pid", "--kill-child", f"--wd={self.folder / name}"]
        script = f"mount --bind {self.folder}/hosts /etc/hosts\n{script}"
        return self.hosts[name].enter([*isolation, "env", "-i", *environment, "bash", "-ec", script])

    def run(self, name, script, **variables):
        return run(self.command(name, script, variables))

    def start(self, name, script, log_name, **variables):
        command = self.command(name, f"exec 2>&1\n{script}", variables)
        return self.stack.enter_context(background(command, self.folder / name / log_name))


@pytest.fixture
def machines(tmp_path):
    with ExitStack() as stack:
        yield lambda *names: Machines(tmp_path, stack, names)


def test_one_machine_keeps_its_records_when_the_leader_is_killed(machines):
    printed = machines("laptop").run("laptop", "\n".join(blocks_of("On one machine"))).lines
    assert [line for line in printed if line in ("before", "after")] == ["before", "after"]
    assert sorted(line.split()[2] for line in printed[-3:]) == ["leader", "standby", "standby"]


def test_three_machines_with_tls_and_logins_switch_over_and_fail_over(machines, tmp_path):
    names = ["kafka1", "kafka2", "kafka3"]
    site = machines("desk", *names)
    create_secrets, start_etcd, create_users, start_node, switch_over = blocks_of("On three machines")

    site.run("desk", create_secrets)
    for name in names:
        for pattern in ("ca.crt", f"{name}.*", "*.password"):
            for file in (tmp_path / "desk").glob(pattern):
                shutil.copy(file, tmp_path / name)
    etcds = {name: site.start(name, start_etcd, "etcd.log", n=name[-1]) for name in names}
    site.run("kafka2", create_users)
    nodes = {name: site.start(name, start_node, "node.log", n=name[-1]) for name in names}

    printed = site.run("kafka3", switch_over).lines
    assert printed[-2:] == ["before", "after"]
    leader = "kafka" + re.match(r"node (\d) has taken over", printed[-3])[1]
    assert "leads its replica set" in site.run(leader, "kbroker health --config node.toml").stdout

    survivor = next(name for name in names if name != leader)
    site.run(survivor, "until kbroker cluster status --config node.toml; do sleep 0.1; done")
    nodes[leader].kill()
    etcds[leader].kill()
    last_two_commands = "\n".join(switch_over.splitlines()[-2:])
    assert site.run("kafka3", last_two_commands).lines == ["before", "after", "after"]


def test_the_compose_services_form_a_set_that_fails_over(machines):
    compose = yaml.safe_load((ROOT / "config/compose-replica-set.yaml").read_text())
    services = compose["services"]
    site = machines(*services)
    settings = str(ROOT / "config/container.toml")

    processes, variables = {}, {}
    for name, service in services.items():
        [(volume, mount_point)] = (entry.split(":") for entry in service["volumes"])
        assert volume == name and volume in compose["volumes"]
        # The host's folder stands in for the volume.
        if name.startswith("etcd"):
            variables[name] = service["environment"] | {"ETCD_DATA_DIR": "data"}
            assert service["environment"]["ETCD_DATA_DIR"].startswith(f"{mount_point}/")
            command = " ".join(service["command"])
        else:
            variables[name] = service["environment"] | {"KAFKA_LOG_DIRS": "data"}
            assert f'log.dirs = "{mount_point}/' in (ROOT / "config/container.toml").read_text()
            command = f"kbroker --config {settings}"
        processes[name] = site.start(name, command, "log", **variables[name])

    def inside(name, script):
        return site.run(name, script.replace(IMAGE_SETTINGS, settings), **variables[name])

    def brokers(address):
        return sorted(it["name"] for it in json.loads(inside("kafka2", f"kcat -b {address} -L -J").stdout)["brokers"])

    nodes = {name: service for name, service in services.items() if name.startswith("kafka")}
    for name, service in nodes.items():
        inside(name, f"until {' '.join(service['healthcheck']['test'][1:])}; do sleep 0.1; done")
    ports = [entry.split(":") for service in nodes.values() for entry in service["ports"]]
    [outside_port] = {port for _, _, port in ports}
    published = [f"localhost:{port}" for _, port, _ in ports]
    until(lambda: brokers(f"kafka1:{outside_port}"), lambda found: found == published)
    assert brokers("kafka1:9092") == [f"{name}:9092" for name in nodes]

    kcat = "kcat -b kafka1:9092,kafka2:9092,kafka3:9092 -t songs"
    inside("kafka2", f"echo before | {kcat} -P")
    status = json.loads(inside("kafka2", f"kbroker cluster status --json --config {IMAGE_SETTINGS}").stdout)
    processes[f"kafka{status['leader']}"].kill()
    inside("kafka2", f"echo after | {kcat} -P")
    assert inside("kafka2", f"{kcat} -C -e").lines == ["before", "after"]
