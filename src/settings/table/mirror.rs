//! The settings for mirroring another broker. Kafka has none of them.

use super::{BY_CONTENT, STORE_TYPES};
use crate::settings::definition::Definition;
use crate::settings::definition::Status::Honoured;

const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("mirror.bootstrap.servers").default("").internal().help("The broker mirrors the source at this host:port. Clients can only read, until the broker is promoted."),
    Honoured.string("mirror.topics").default(".*").internal().help("The mirror copies the topics whose names match one of these comma-separated regular expressions. It never copies internal topics."),
    Honoured.int("mirror.refresh.interval.ms").default("1000").min(10).internal().help("The mirror copies the source's list of topics, settings and committed offsets at this interval. Records are copied without this delay."),
    Honoured.string("mirror.security.protocol").default("PLAINTEXT").any_case_of(PROTOCOLS).internal().help("The mirror connects to the source with this security protocol."),
    Honoured.string("mirror.sasl.mechanism").default("PLAIN").any_case_of(MECHANISMS).internal().help("The mirror logs in at the source with this SASL mechanism."),
    Honoured.password("mirror.sasl.jaas.config").internal().help("The mirror logs in with these credentials, written as for a Java client: a login module with username and password."),
    Honoured.string("mirror.ssl.truststore.location").internal().help("This PEM or PKCS#12 file holds the CAs that sign the source's certificate. Without a trust store, the system's CAs are trusted."),
    Honoured.password("mirror.ssl.truststore.certificates").internal().help("These are the CAs that sign the source's certificate, as PEM."),
    Honoured.password("mirror.ssl.truststore.password").internal().help("This password opens a PKCS#12 trust store."),
    Honoured.string("mirror.ssl.truststore.type").any_case_of(STORE_TYPES).internal().help(BY_CONTENT),
    Honoured.string("mirror.ssl.keystore.location").internal().help("This PEM or PKCS#12 file holds the mirror's client certificate and its key."),
    Honoured.password("mirror.ssl.keystore.key").internal().help("This is the mirror's private key, as PEM or as the path of a file."),
    Honoured.password("mirror.ssl.keystore.certificate.chain").internal().help("This is the mirror's client certificate, as PEM or as the path of a file."),
    Honoured.password("mirror.ssl.keystore.password").internal().help("This password opens a PKCS#12 key store."),
    Honoured.password("mirror.ssl.key.password").internal().help("This password decrypts the private key."),
    Honoured.string("mirror.ssl.keystore.type").any_case_of(STORE_TYPES).internal().help(BY_CONTENT),
    Honoured.string("mirror.ssl.endpoint.identification.algorithm").default("https").internal().help("If this is empty or none, the source's certificate does not have to match the source's host name."),
];
