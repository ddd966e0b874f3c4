//! The settings for listeners, connections and the limits on requests.

use super::SELF_SIZED;
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("listeners").default("PLAINTEXT://localhost:9092").help("The broker listens on these addresses, each written as NAME://host:port. An empty host means every interface, and port 0 means any free port."),
    Honoured.list("advertised.listeners").help("The broker tells the clients of each listener to connect to the address listed here."),
    Honoured.string("listener.default.host").default("localhost").internal().help("If listeners is not set, the broker opens the ports of advertised.listeners on this host. An empty host means every interface."),
    Honoured.string("listener.security.protocol.map").default("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT").help("These NAME:PROTOCOL pairs give each listener its security protocol."),
    Honoured.list("controller.listener.names").default("").help("These listeners are meant for a controller, so the broker does not open them."),
    Honoured.string("http.listener").internal().help("The broker serves its health check, metrics and console at this host:port. If it is not set, there is no HTTP listener."),
    Honoured.list("http.allowed.hosts").default("").internal().help("The console accepts these host names, and * accepts any. It always accepts IP addresses, localhost, the machine's name and the listeners' hosts."),
    Honoured.int("http.metrics.max.series").default("200000").min(0).internal().help("The page /metrics has at most this many series about topics and groups."),
    Honoured.int("socket.request.max.bytes").default("104857600").min(1).help("The broker accepts requests of up to this size."),
    Honoured.long("queued.max.request.bytes").default("16777216").help("The requests in flight on all connections may use this much memory. -1 or 0 means no limit."),
    Honoured.int("socket.listen.backlog.size").default("50").min(1).help("This many connections may wait to be accepted."),
    Honoured.int("socket.send.buffer.bytes").default("-1").min(-1).help("Each socket gets a send buffer of this size. -1 lets the kernel tune the size."),
    Honoured.int("socket.receive.buffer.bytes").default("-1").min(-1).help("Each socket gets a receive buffer of this size. -1 lets the kernel tune the size."),
    Honoured.long("socket.connection.setup.timeout.ms").default("10000").min(1).help("A new connection has this long to finish its TLS handshake and its login."),
    Honoured.long("connections.max.idle.ms").default("600000").help("A connection is closed after it has been idle for this long. -1 means never."),
    Honoured.int("max.connections").default("2147483647").min(0).dynamic().help("At most this many connections may be open at once."),
    Honoured.int("max.connections.per.ip").default("2147483647").min(0).dynamic().help("At most this many connections from one IP address may be open at once."),
    Honoured.string("max.connections.per.ip.overrides").default("").dynamic().help("These host:count pairs replace max.connections.per.ip for the hosts that they name."),
    Honoured.int("max.connection.creation.rate").default("2147483647").min(0).dynamic().help("The broker accepts this many new connections per second, and further connections wait."),
    Honoured.int("fetch.max.bytes").default("57671680").min(1024).help("A fetch response holds at most this many bytes of records."),
    Honoured.int("max.incremental.fetch.session.cache.slots").default("1000").min(0).help("The broker keeps at most this many incremental fetch sessions."),
    Honoured.long("max.incremental.fetch.session.cache.bytes").default("50331648").min(0).help("All incremental fetch sessions together may take about this much memory."),
    Honoured.int("max.quota.entities").default("20000").min(0).help("At most this many users, client ids and addresses may have quotas."),
    Honoured.int("max.request.partition.size.limit").default("2000").min(1).help("A DescribeTopicPartitions response lists at most this many partitions."),
    Honoured.int("quota.window.num").default("11").min(1).help("A client can save up unused quota for a burst. It can save this many windows' worth, less one."),
    Honoured.int("quota.window.size.seconds").default("1").min(1).help("Each window of quota.window.num is this many seconds long."),
    Honoured.int("controller.quota.window.num").default("11").min(1).help("A client can save up unused controller_mutation_rate for a burst. It can save this many windows' worth."),
    Honoured.int("controller.quota.window.size.seconds").default("1").min(1).help("Each window of controller.quota.window.num is this many seconds long."),
    Inactive.int("telemetry.max.bytes").default("1048576").min(1).help("This would limit the size of the metrics that a client pushes."),
    NoEffect.int("num.network.threads").default("3").min(1).dynamic().help(SELF_SIZED),
    NoEffect.int("num.io.threads").default("8").min(1).dynamic().help(SELF_SIZED),
    NoEffect.int("background.threads").default("10").min(1).dynamic().help(SELF_SIZED),
    NoEffect.int("num.recovery.threads.per.data.dir").default("2").min(1).dynamic().help(SELF_SIZED),
    NoEffect.int("queued.max.requests").default("500").min(1).help(SELF_SIZED),
    NoEffect.int("delete.records.purgatory.purge.interval.requests").default("1").help(SELF_SIZED),
    NoEffect.int("fetch.purgatory.purge.interval.requests").default("1000").help(SELF_SIZED),
    NoEffect.int("producer.purgatory.purge.interval.requests").default("1000").help(SELF_SIZED),
    NoEffect.int("share.fetch.purgatory.purge.interval.requests").default("1000").help(SELF_SIZED),
    NoEffect.boolean("unstable.api.versions.enable").default("false").internal().help("Only released protocol versions and features are served."),
    NoEffect.boolean("unstable.feature.versions.enable").default("false").internal().help("Only released protocol versions and features are served."),
];
