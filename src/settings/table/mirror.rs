//! Following another broker. All of these are kbroker's own.

use crate::settings::definition::Status::Honoured;
use crate::settings::definition::{Check, Definition};

const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const FORMATS: Check = Check::AnyCaseOf(&["PEM", "PKCS12", "JKS"]);
const BY_CONTENT: &str = "Not needed, since the content tells the format.";

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("mirror.bootstrap.servers").default("").internal().help("The source to follow, as host:port. While it is set, clients can only read."),
    Honoured.string("mirror.topics").default(".*").internal().help("Regular expressions, with commas between them, for the names of the topics to copy. Internal topics never are."),
    Honoured.int("mirror.refresh.interval.ms").default("1000").min(10).internal().help("Time between looks at the source's topics, settings and group offsets. Records do not wait for it."),
    Honoured.string("mirror.security.protocol").default("PLAINTEXT").check(Check::AnyCaseOf(PROTOCOLS)).internal().help("The protocol of the source's listener."),
    Honoured.string("mirror.sasl.mechanism").default("PLAIN").check(Check::AnyCaseOf(MECHANISMS)).internal().help("How to log in at the source."),
    Honoured.password("mirror.sasl.jaas.config").internal().help("The login, as for a Java client: a module with username and password."),
    Honoured.string("mirror.ssl.truststore.location").internal().help("A PEM or PKCS#12 file with the CAs of the source. Without one, the system's are trusted."),
    Honoured.password("mirror.ssl.truststore.certificates").internal().help("Those CAs as PEM."),
    Honoured.password("mirror.ssl.truststore.password").internal().help("Opens a PKCS#12 trust store."),
    Honoured.string("mirror.ssl.truststore.type").check(FORMATS).internal().help(BY_CONTENT),
    Honoured.string("mirror.ssl.keystore.location").internal().help("A PEM or PKCS#12 file with the mirror's client certificate and its key."),
    Honoured.password("mirror.ssl.keystore.key").internal().help("That key, as PEM or as the path of a file."),
    Honoured.password("mirror.ssl.keystore.certificate.chain").internal().help("That certificate, as PEM or as the path of a file."),
    Honoured.password("mirror.ssl.keystore.password").internal().help("Opens a PKCS#12 key store."),
    Honoured.password("mirror.ssl.key.password").internal().help("Opens an encrypted key."),
    Honoured.string("mirror.ssl.keystore.type").check(FORMATS).internal().help(BY_CONTENT),
    Honoured.string("mirror.ssl.endpoint.identification.algorithm").default("https").internal().help("If empty or none, the source's certificate need not have its host name."),
];
