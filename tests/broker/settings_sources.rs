//! Tests of settings as people bring them from Kafka: a `server.properties`, and the Docker images' variables.

use std::fs;
use std::net::SocketAddr;

use crate::support::*;

const CLUSTER_ID: &str = "q1Sh-9_ISia_zwGINzRvyQ";
const SASL_LISTENER: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:0";

fn can_log_in(address: SocketAddr, user: &str, password: &str) -> bool {
    Client::connect(address).log_in(user, password).error_code == NONE
}

#[test]
fn a_properties_file_of_a_combined_node_starts() {
    let dir = tempfile::tempdir().unwrap();
    // The file has a byte order mark, Windows line ends, all three separators and a continued line.
    let properties = "\u{feff}# One node\r\nprocess.roles=broker,controller\r\nnode.id: 7\r\nlog.dirs kept\r\n\
        controller.listener.names=CONTROLLER\r\nnum.partitions=\\\r\n  2\r\nzookeeper.connect=zk:2181\r\n";
    fs::write(dir.path().join("server.properties"), properties).unwrap();

    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).args(["--config", "server.properties"]));
    assert_eq!(broker.client().metadata().brokers[0].node_id, 7);
    assert_contains(&broker.start_log, "server.properties:8: zookeeper.connect is ignored");
    assert!(dir.path().join("kept/meta.toml").exists());
}

#[test]
fn the_variables_of_a_one_node_compose_file_start() {
    let dir = tempfile::tempdir().unwrap();
    let listeners = "listeners=CONTROLLER://127.0.0.1:0,PLAINTEXT_HOST://127.0.0.1:0,PLAINTEXT://127.0.0.1:0";
    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[listeners]).envs([
        ("CLUSTER_ID", CLUSTER_ID),
        ("KAFKA_NODE_ID", "1"),
        ("KAFKA_PROCESS_ROLES", "broker,controller"),
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT_HOST://localhost:29092,PLAINTEXT://kafka:9092"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT,CONTROLLER:PLAINTEXT"),
        ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@kafka:9093"),
        ("KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR", "1"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_PORT", "tcp://kafka:9092"),
    ]));

    let metadata = broker.client().metadata();
    assert_eq!(metadata.cluster_id.as_deref(), Some(CLUSTER_ID));
    assert_eq!(metadata.brokers[0].port, 29092);
    assert_not_contains(&broker.start_log, "is ignored");
}

#[test]
fn variables_win_over_the_file_and_lose_to_overrides() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("settings"), "broker.rack=a\nnode.id=1\nnum.partitions=1").unwrap();
    let mut command = kbroker_command(dir.path(), &["num.partitions=3"]);
    command.args(["--check", "--config", "settings"]).envs([("KAFKA_NODE_ID", "2"), ("KAFKA_NUM_PARTITIONS", "2")]);

    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap().replace('"', "");
    for line in ["broker.rack = a  # settings:1", "node.id = 2  # $KAFKA_NODE_ID", "num.partitions = 3  # --override"] {
        assert_contains(&printed, line);
    }
}

#[test]
fn a_data_directory_keeps_its_cluster_id() {
    let dir = tempfile::tempdir().unwrap();

    // The last start is given no cluster id, and keeps the stored one.
    for variable in ["CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID", "UNRELATED"] {
        let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).env(variable, CLUSTER_ID));
        assert_eq!(broker.client().metadata().cluster_id.as_deref(), Some(CLUSTER_ID));
    }

    let message = failure_message(kbroker_command(dir.path(), &[]).env("CLUSTER_ID", "other"));
    assert_contains(&message, &format!("belongs to the cluster {CLUSTER_ID}, not other"));
    let message = failure_message(kbroker_command(dir.path(), &[]).env("CLUSTER_ID", "a\"b"));
    assert_contains(&message, "$CLUSTER_ID: cluster.id must be");
}

#[test]
fn unsupported_security_stops_the_start_from_every_source_without_showing_the_secret() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("s.properties"), "sasl.kerberos.service.name=hunter2").unwrap();
    for message in [
        failure_message(kbroker_command(dir.path(), &[]).args(["--config", "s.properties"])),
        failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_DELEGATION_TOKEN_SECRET_KEY", "hunter2")),
        failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_CFG_DELEGATION_TOKEN_SECRET_KEY", "hunter2")),
    ] {
        assert_contains(&message, "asks for security");
        assert_not_contains(&message, "hunter2");
    }
}

#[test]
fn references_are_resolved_in_every_source_and_their_text_is_no_password() {
    let dir = tempfile::tempdir().unwrap();
    let settings = r#"
        "config.providers" = ["env", "file", "secrets"]
        config.providers.secrets.class = "org.apache.kafka.common.config.provider.DirectoryConfigProvider"
        sasl.jaas.config = 'PlainLoginModule required user_ann="${env:ANN}" user_bob="${file:values:bob}";'
        [[users]]
        name = "cy"
        password = "${secrets:.:cy}"
        [[topics]]
        name = "${file:values:topic}"
        partitions = "${env:COUNT}"
    "#;
    fs::write(dir.path().join("broker.toml"), settings).unwrap();
    fs::write(dir.path().join("values"), "bob=old\r\nbob = hunter2-b\r\ntopic=orders\r\n").unwrap();
    fs::write(dir.path().join("cy"), "hunter2-c\n").unwrap();
    let mut command = kbroker_command(dir.path(), &[SASL_LISTENER, "log.dirs=${env:PLACE}/logs"]);
    command.args(["--config", "broker.toml"]);
    command.envs([("ANN", "hunter2-a"), ("COUNT", "3"), ("PLACE", "here"), ("KAFKA_NODE_ID", "${env:COUNT}")]);

    let broker = BrokerProcess::spawn(&mut command);
    for (user, password) in [("ann", "hunter2-a"), ("bob", "hunter2-b"), ("cy", "hunter2-c")] {
        assert!(can_log_in(broker.addresses[0], user, password), "{user}");
    }
    assert!(!can_log_in(broker.addresses[0], "ann", "${env:ANN}"));
    let mut client = broker.client();
    client.log_in("ann", "hunter2-a");
    assert_eq!(client.metadata().brokers[0].node_id, 3);
    assert_eq!(client.topic_metadata("orders").partitions.len(), 3);
    assert!(dir.path().join("here/logs/meta.toml").exists());

    let checked = command.arg("--check").output().unwrap();
    assert!(checked.status.success());
    assert_not_contains(&String::from_utf8(checked.stdout).unwrap(), "hunter2");
    assert_not_contains(&broker.start_log, "hunter2");
}

#[test]
fn an_unresolved_reference_stops_the_start_and_makes_no_directory() {
    let dir = tempfile::tempdir().unwrap();
    for reference in ["${env:KBROKER_UNSET}", "${vault:kafka:dir}", "${DATA:-data}"] {
        let message = failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_LOG_DIRS", reference));
        assert_contains(&message, "$KAFKA_LOG_DIRS: log.dirs has the reference ${");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn an_embedded_broker_resolves_references_and_takes_none_from_a_client() {
    let broker = EmbeddedBroker::start(&[("broker.rack", "${env:PATH}")]);
    let mut client = broker.client();
    assert_contains(&client.describe_config(ConfigResource::BROKER, "broker.rack"), &std::env::var("PATH").unwrap());

    let change = [("cordoned.log.dirs", Some("${env:PATH}"))];
    assert_ne!(client.try_alter_configs(ConfigResource::BROKER, &change), NONE);
    assert_eq!(client.describe_config(ConfigResource::BROKER, "cordoned.log.dirs"), " from DEFAULT_CONFIG");
}

#[test]
fn a_jaas_file_gives_each_listener_the_users_of_its_section_unless_a_setting_does() {
    let dir = tempfile::tempdir().unwrap();
    let jaas = r#"
        KafkaServer {
            org.apache.kafka.common.security.plain.PlainLoginModule required
            // user_gone="secret"
            username="admin" password="secret" user_ann="${ann.password}";
            org.apache.kafka.common.security.scram.ScramLoginModule required;
        };
        b.KafkaServer { org.apache.kafka.common.security.plain.PlainLoginModule required user_bob="${env:BOB}"; };
        Client { org.apache.zookeeper.server.auth.DigestLoginModule required; };
    "#;
    fs::write(dir.path().join("jaas.conf"), format!("\u{feff}{}", jaas.replace('\n', "\r\n"))).unwrap();
    let overrides = [
        "listeners=A://127.0.0.1:0,B://127.0.0.1:0,C://127.0.0.1:0",
        "listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:SASL_PLAINTEXT",
        "listener.name.c.plain.sasl.jaas.config=PlainLoginModule required user_cy=secret;",
        "connection.failed.authentication.delay.ms=0",
    ];
    let mut command = kbroker_command(dir.path(), &overrides);
    command.env("BOB", "secret").env("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas.conf");
    assert_contains(
        &failure_message(&mut command),
        "jaas.conf:2: user_ann has a ${…} that no -D in KAFKA_OPTS defines",
    );

    command.env("KAFKA_OPTS", "-Xmx1G -Djava.security.auth.login.config=jaas.conf -Dann.password=secret");
    let broker = BrokerProcess::spawn(&mut command);
    for (index, own_user) in ["ann", "bob", "cy"].into_iter().enumerate() {
        for user in ["ann", "bob", "cy", "gone", "admin"] {
            assert_eq!(can_log_in(broker.addresses[index], user, "secret"), user == own_user, "{user} on {index}");
        }
    }
}

#[test]
fn a_jaas_file_that_cannot_be_honoured_stops_the_start_if_a_listener_needs_it() {
    let dir = tempfile::tempdir().unwrap();
    let options = [("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas.conf")];
    let failure = || failure_message(kbroker_command(dir.path(), &[SASL_LISTENER]).envs(options));
    assert_contains(&failure(), "jaas.conf");
    fs::write(dir.path().join("jaas.conf"), "KafkaServer { a.Krb5LoginModule required; };").unwrap();
    assert_contains(&failure(), "jaas.conf:1: this section names \"Krb5LoginModule\"");

    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).envs(options));
    assert_contains(&broker.start_log, "$KAFKA_OPTS: the JAAS file is not read");
}

#[test]
fn bitnamis_client_users_log_in_with_plain_and_scram() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = kbroker_command(dir.path(), &[SASL_LISTENER]);
    command.envs([("KAFKA_CLIENT_USERS", "ann,bob"), ("KAFKA_CLIENT_PASSWORDS", "hunter2")]);
    let message = failure_message(&mut command);
    assert_contains(&message, "give one password for each user");
    assert_not_contains(&message, "hunter2");

    let broker = BrokerProcess::spawn(command.env("KAFKA_CLIENT_PASSWORDS", "first; second"));
    assert!(can_log_in(broker.addresses[0], "ann", "first"));
    assert!(!can_log_in(broker.addresses[0], "ann", "second"));
    assert_eq!(broker.client().log_in_with_scram(&ScramClient::new("bob", "second")).response.error_code, NONE);
}

#[test]
fn a_key_store_and_its_password_come_from_the_files_that_the_images_variables_name() {
    let dir = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key_store = dir.path().join("broker.pem");
    fs::write(&key_store, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    let credentials = dir.path().join("credentials");
    let mut command = kbroker_command(dir.path(), &["listeners=SSL://127.0.0.1:0"]);
    command
        .arg("--check")
        .env("KAFKA_SSL_KEYSTORE_FILENAME", &key_store)
        .env("KAFKA_SSL_KEY_CREDENTIALS", &credentials);
    assert_contains(&failure_message(&mut command), "$KAFKA_SSL_KEY_CREDENTIALS: ");

    fs::write(&credentials, "hunter2\n").unwrap();
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert_contains(&printed, "broker.pem\"  # $KAFKA_SSL_KEYSTORE_FILENAME");
    assert_contains(&printed, "\"ssl.key.password\" is secret  # $KAFKA_SSL_KEY_CREDENTIALS");
}

#[test]
fn kafka_create_topics_creates_missing_topics_and_changes_no_other() {
    let dir = tempfile::tempdir().unwrap();
    for topics in ["a:2:1, b:1:3:compact", "a:5:1:compact"] {
        let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).env("KAFKA_CREATE_TOPICS", topics));
        let mut client = broker.client();
        assert_eq!(client.topic_metadata("a").partitions.len(), 2);
        assert_eq!(client.describe_config(ConfigResource::topic("a"), "cleanup.policy"), "delete from DEFAULT_CONFIG");
        assert_contains(&client.describe_config(ConfigResource::topic("b"), "cleanup.policy"), "compact from ");
    }

    let message = failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_CREATE_TOPICS", "a:x:1"));
    assert_contains(&message, "$KAFKA_CREATE_TOPICS: partitions must be a whole number from 1, not \"x\".");
}
