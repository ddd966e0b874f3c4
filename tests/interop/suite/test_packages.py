"""The Dockerfile, the compose file and the systemd unit in config/, step by step, with no Docker engine or systemd."""

import json
import os
import re
import shlex
import socket

import pytest
import yaml

from harness.image import READY, ROOT, Image, copy_context, private_network, stages
from harness.java import ENVIRONMENT, kafka_home
from harness.process import background, run, until

pytestmark = pytest.mark.kbroker_only

UNIT = ROOT / "config/kbroker.service"
# Those of docker/examples/docker-compose-files/single-node/plaintext in Apache Kafka's repository.
APACHE_VARIABLES = {
    "CLUSTER_ID": "4L6g3nShT-eMCtK--X86sw",
    "KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT_HOST://localhost:9092,PLAINTEXT://broker:19092",
    "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
    "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@broker:29093",
    "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    "KAFKA_INTER_BROKER_LISTENER_NAME": "PLAINTEXT",
    "KAFKA_LISTENERS": "CONTROLLER://:29093,PLAINTEXT_HOST://:9092,PLAINTEXT://:19092",
    "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT",
    "KAFKA_LOG_DIRS": "/tmp/kraft-combined-logs",
    "KAFKA_NODE_ID": "1",
    "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
    "KAFKA_PROCESS_ROLES": "broker,controller",
    "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
}


@pytest.fixture
def network(tmp_path):
    with private_network(tmp_path) as private:
        yield private


@pytest.fixture
def image(tmp_path, network):
    return Image(tmp_path, network)


def advertised(network, address):
    return json.loads(network.run("kcat", "-b", address, "-L", "-J").stdout)["brokers"][0]["name"]


def produce(network, address, value):
    network.run("kcat", "-b", address, "-t", "songs", "-P", stdin=value)


def consume(network, address):
    return network.run("kcat", "-b", address, "-t", "songs", "-C", "-e", "-X", "fetch.wait.max.ms=10").lines


def test_the_build_context_holds_the_workspace(tmp_path):
    context = tmp_path / "context"
    copy_context(context)
    found = run(["cargo", "metadata", "--no-deps", "--format-version=1", "--manifest-path", context / "Cargo.toml"])
    packages = {package["name"]: package for package in json.loads(found.stdout)["packages"]}
    assert all(os.path.exists(target["src_path"]) for package in packages.values() for target in package["targets"])

    build, last = stages()
    compiler = re.match(r"rust:1\.(\d+)-(\w+)", dict(build)["FROM"])
    assert int(compiler[1]) >= int(packages["kbroker"]["rust_version"].split(".")[1])
    assert compiler[2] in dict(last)["FROM"], "both stages need the same C library"
    installed = re.search(r"--root (\S+)", dict(build)["RUN"])[1]
    assert ("COPY", f"--from=build {installed}/bin/kbroker /usr/local/bin/kbroker") in last


def test_the_image_serves_the_host_and_keeps_its_data_in_the_volume(image, network):
    port, [volume] = image.declared["EXPOSE"], json.loads(image.declared["VOLUME"])
    assert int(image.uid) != 0
    image.check_health({}, status=1)
    with image.running({}):
        # A published port leads to the container's own address, which the host may have no route to.
        assert advertised(network, f"kafka:{port}") == f"localhost:{port}"
        produce(network, f"localhost:{port}", "hello")
    assert image.path(f"{volume}/data/meta.toml").stat().st_uid != 0
    assert "ERROR" not in image.log.read_text()
    with image.running({}):
        assert consume(network, f"localhost:{port}") == ["hello"]


@pytest.mark.parametrize(
    ("variables", "address", "expected"),
    [
        ({"KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://kafka:9092"}, "localhost:9092", "kafka:9092"),
        ({"KAFKA_LISTENERS": "PLAINTEXT://0.0.0.0:9094"}, "kafka:9094", "localhost:9094"),
        ({"KAFKA_ADVERTISED_LISTENERS": ""}, "kafka:9092", "127.0.0.2:9092"),
    ],
)
def test_one_variable_is_enough(image, network, variables, address, expected):
    with image.running(variables):
        assert advertised(network, address) == expected


def test_the_variables_of_apaches_compose_example_start_the_image(image, network):
    with image.running(APACHE_VARIABLES):
        assert [advertised(network, it) for it in ("broker:9092", "broker:19092")] == ["localhost:9092", "broker:19092"]
        produce(network, "localhost:9092", "hello")
        assert consume(network, "broker:19092") == ["hello"]
    assert APACHE_VARIABLES["CLUSTER_ID"] in image.path("/tmp/kraft-combined-logs/meta.toml").read_text()


def test_the_image_has_ca_certificates_where_the_broker_looks_for_them(image):
    assert "BEGIN CERTIFICATE" in image.path("/etc/ssl/certs/ca-certificates.crt").read_text()


def test_compose_serves_the_stock_tools_and_the_host(image, network):
    services = yaml.safe_load((ROOT / "config/compose.yaml").read_text())["services"]
    kafka, tools = services["kafka"], services["tools"]
    assert (ROOT / "config" / kafka["build"]["context"] / kafka["build"]["dockerfile"]).is_file()
    assert [volume.split(":")[1] for volume in kafka["volumes"]] == json.loads(image.declared["VOLUME"])
    [(_, published, port)] = (entry.split(":") for entry in kafka["ports"])
    with image.running(kafka["environment"]):
        assert advertised(network, "kafka:9092") == "kafka:9092"
        assert advertised(network, f"kafka:{port}") == f"localhost:{published}"
        command = [word.replace("/opt/kafka", str(kafka_home())) for word in tools["command"]]
        assert network.run(*command, env=ENVIRONMENT).lines[-1] == "hello"
        assert consume(network, f"localhost:{published}") == ["hello"]


def unit_values(key):
    return re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.M)


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    _, *members = (line.strip() for line in run(["systemd-analyze", "syscall-filter", name]).lines)
    return {call for member in members if member and member[0] != "#" for call in system_calls(member)}


def test_systemd_accepts_the_unit_and_rates_it_as_confined(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/kbroker", os.environ["KBROKER"]))
    # A line that it does not understand is only a warning.
    assert UNIT.name not in run(["systemd-analyze", "verify", unit]).stderr
    run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit])


def test_the_units_commands_notify_reload_and_stay_within_its_filter(network, tmp_path):
    [start], [reload] = unit_values("ExecStart"), unit_values("ExecReload")
    start = start.replace("/usr/local/bin/kbroker", os.environ["KBROKER"]).replace("/etc/kbroker", f"{ROOT}/config")
    log, trace = tmp_path / "log", tmp_path / "trace"
    # -D leaves the broker in the process that was started.
    traced = ["strace", "-D", "-f", "-o", trace, *shlex.split(start)]
    command = network.enter(["env", f"--chdir={tmp_path}", "sh", "-c", 'exec "$@" 2>&1', "sh", *traced])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "n"))
        manager.settimeout(60)
        with background(command, log, os.environ | {"NOTIFY_SOCKET": manager.getsockname()}) as broker:
            assert b"READY=1" in manager.recv(4096).split()
            network.run(*shlex.split(start), "health")
            run(shlex.split(reload.replace("$MAINPID", str(broker.pid))))
            large = "x" * 500_000
            produce(network, "localhost:9092", large)
            assert consume(network, "localhost:9092") == [large]
            broker.terminate()
            assert b"STOPPING=1" in manager.recv(4096).split()
            assert broker.wait(60) == 0
    assert READY in log.read_text()
    assert (tmp_path / "data/meta.toml").exists()

    calls = until(trace.read_text, lambda text: re.search(rf"^{broker.pid} +\+\+\+ exited", text, re.M))
    allowed, denied = unit_values("SystemCallFilter")
    # So short a run need not reach all of src/disk/platform.rs.
    needed = {"fadvise64", "fallocate", "fcntl", "mincore", "preadv2", "prlimit64", "sendfile", "sync_file_range"}
    needed |= set(re.findall(r"^\d+ +(\w+)\(", calls, re.M))
    allowed_calls = {call for name in allowed.split() for call in system_calls(name)}
    assert needed - (allowed_calls - system_calls(denied.removeprefix("~"))) == set()
    # The C library asks netlink which addresses the machine has, and does without when it is refused.
    families = set(re.findall(r" socket\((AF_\w+)", calls)) - {"AF_NETLINK"}
    assert families <= set(unit_values("RestrictAddressFamilies")[0].split())
