//! Listeners, connections and the limits on requests.

use super::THREADS;
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("listeners").default("PLAINTEXT://localhost:9092").help("Addresses to serve, as NAME://host:port. An empty host is every interface; port 0 is any free port."),
    Honoured.list("advertised.listeners").help("The address that clients of each listener are told to use."),
    Honoured.string("listener.security.protocol.map").default("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT").help("The protocol of each listener, as NAME:PROTOCOL pairs."),
    Honoured.list("controller.listener.names").default("").help("Listeners meant for a controller, which are not opened."),
    Honoured.string("http.listener").internal().help("Where to serve health, metrics and the console, as host:port. Off if unset."),
    Honoured.list("http.allowed.hosts").default("").internal().help("Names by which the console may be asked for, besides addresses, localhost, the machine's name and those of the listeners; * is any."),
    Honoured.int("http.metrics.max.series").default("200000").min(0).internal().help("Most series about topics and groups in /metrics."),
    Honoured.int("socket.request.max.bytes").default("104857600").min(1).help("Largest request accepted."),
    Honoured.long("queued.max.request.bytes").default("16777216").help("Memory for requests in flight on all connections; -1 or 0 is no bound."),
    Honoured.int("socket.listen.backlog.size").default("50").min(1).help("Connections that may wait to be accepted."),
    Honoured.int("socket.send.buffer.bytes").default("-1").min(-1).help("Send buffer of each socket; -1 lets the kernel tune it."),
    Honoured.int("socket.receive.buffer.bytes").default("-1").min(-1).help("Receive buffer of each socket; -1 lets the kernel tune it."),
    Honoured.long("socket.connection.setup.timeout.ms").default("10000").min(1).help("Time in which a new connection has to finish its TLS handshake and its login."),
    Honoured.long("connections.max.idle.ms").default("600000").help("Silence after which a connection is closed; -1 is never."),
    Honoured.int("max.connections").default("2147483647").min(0).dynamic().help("Most connections open at once."),
    Honoured.int("max.connections.per.ip").default("2147483647").min(0).dynamic().help("Most connections open at once from one address."),
    Honoured.string("max.connections.per.ip.overrides").default("").dynamic().help("Other limits for some addresses, as host:count pairs."),
    Honoured.int("max.connection.creation.rate").default("2147483647").min(0).dynamic().help("Most new connections per second; more wait."),
    Honoured.int("fetch.max.bytes").default("57671680").min(1024).help("Most bytes of records in one fetch response."),
    Honoured.int("max.incremental.fetch.session.cache.slots").default("1000").min(0).help("Most fetch sessions remembered."),
    Honoured.int("max.request.partition.size.limit").default("2000").min(1).help("Most partitions in one page of a topic description."),
    Honoured.int("quota.window.num").default("11").min(1).help("A client may use its quota for one window less than this many at once."),
    Honoured.int("quota.window.size.seconds").default("1").min(1).help("Length of such a window."),
    Honoured.int("controller.quota.window.num").default("11").min(1).help("A client may use its controller_mutation_rate for this many windows at once."),
    Honoured.int("controller.quota.window.size.seconds").default("1").min(1).help("Length of such a window."),
    Inactive.int("telemetry.max.bytes").default("1048576").min(1).help("Largest set of metrics that a client may push."),
    NoEffect.int("num.network.threads").default("3").min(1).dynamic().help(THREADS),
    NoEffect.int("num.io.threads").default("8").min(1).dynamic().help(THREADS),
    NoEffect.int("background.threads").default("10").min(1).dynamic().help(THREADS),
    NoEffect.int("num.recovery.threads.per.data.dir").default("2").min(1).dynamic().help(THREADS),
    NoEffect.int("queued.max.requests").default("500").min(1).help(THREADS),
    NoEffect.int("delete.records.purgatory.purge.interval.requests").default("1").help(THREADS),
    NoEffect.int("fetch.purgatory.purge.interval.requests").default("1000").help(THREADS),
    NoEffect.int("producer.purgatory.purge.interval.requests").default("1000").help(THREADS),
    NoEffect.int("share.fetch.purgatory.purge.interval.requests").default("1000").help(THREADS),
    NoEffect.boolean("unstable.api.versions.enable").default("false").internal().help("Only released protocol versions and features are served."),
    NoEffect.boolean("unstable.feature.versions.enable").default("false").internal().help("Only released protocol versions and features are served."),
];
