//! Tests of TLS listeners, their key and trust stores, and client certificates.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::ApiVersionsRequest;
use pkcs8::der::asn1::BitString;
use pkcs8::der::{Any, Decode, Encode};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    SigningKey,
};
use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use tempfile::TempDir;

use crate::support::*;

type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;

const SSL_LISTENER: &str = "listeners=SSL://127.0.0.1:0";
/// The override for a key store that has the certificate chain and the key in one file.
const COMBINED_KEY_STORE: &str = "ssl.keystore.location=both.pem";

// These are the years in which certificates expire.
const FUTURE_YEAR: i32 = 3000;
const PAST_YEAR: i32 = 2000;

/// A certificate with its private key.
struct Identity {
    certificate: Certificate,
    key: KeyPair,
}

/// A broker's certificate chain and private key, as PEM text.
struct BrokerPem {
    chain: String,
    key: String,
}

struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// Returns the parameters of a certificate for `localhost`, whose subject has this common name.
fn certificate_params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme, Inc");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl CertificateAuthority {
    fn new() -> Self {
        let mut params = certificate_params("authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap() }
    }

    fn issue(&self, common_name: &str, expiry_year: i32) -> Identity {
        let mut params = certificate_params(common_name);
        params.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.issuer).unwrap(), key }
    }

    /// Issues a broker certificate, and writes `chain.pem`, `key.pem`, `both.pem` and the trust store `ca.pem`.
    fn write_broker_files(&self, dir: &TempDir) -> BrokerPem {
        let identity = self.issue("broker", FUTURE_YEAR);
        let ca = self.issuer.pem();
        let chain = ca.clone() + &identity.certificate.pem();
        let key = identity.key.serialize_pem();
        // The combined file has what tools leave behind: a byte order mark, extra text and Windows line ends.
        let both = format!("\u{feff}Bag Attributes\n{chain}{key}").replace('\n', "\r\n");

        for (name, content) in [("chain.pem", &chain), ("key.pem", &key), ("both.pem", &both), ("ca.pem", &ca)] {
            fs::write(dir.path().join(name), content).unwrap();
        }
        BrokerPem { chain, key }
    }

    /// Connects to the broker's first listener, trusting only this authority and without a client certificate.
    fn connect(&self, broker: &BrokerProcess) -> TlsClient {
        self.connect_to(broker.addresses[0], None)
    }

    /// Connects to `address`, trusting only this authority. The handshake happens with the first read or write.
    fn connect_to(&self, address: SocketAddr, client_identity: Option<&Identity>) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[expect(deprecated, reason = "it uses ring, as the broker does")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match client_identity {
            Some(Identity { certificate, key }) => builder
                .with_client_auth_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
                .unwrap(),
            None => builder.with_no_client_auth(),
        };
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client { stream: StreamOwned::new(session, Client::connect(address).stream) }
    }
}

/// Returns whether the handshake succeeds and the broker then answers a request.
fn is_served(mut client: TlsClient) -> bool {
    let request = Client::frame(0, &ApiVersionsRequest::default());
    if client.stream.write_all(&request).is_err() {
        return false;
    }
    client.stream.read_exact(&mut [0; 4]).is_ok()
}

#[test]
fn requests_and_responses_of_all_sizes_pass() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    authority.write_broker_files(&dir);
    let broker = BrokerProcess::start(dir.path(), &[SSL_LISTENER, COMBINED_KEY_STORE, "socket.send.buffer.bytes=8192"]);
    let mut client = authority.connect(&broker);
    client.create_topic("t", 1, &[]);

    // The random shift spreads the sizes over all orders of magnitude.
    let mut random = fastrand::Rng::with_seed(1);
    let mut random_size = || random.usize(..1 << 19) >> random.usize(..16);
    let sent: Vec<_> = (0..100).map(|offset| format!("{offset}{}", "x".repeat(random_size()))).collect();
    for value in &sent {
        client.send(12, &Client::append_request("t", &[value]));
    }
    for offset in 0..100 {
        assert_eq!(client.receive_produce(), Ok(offset));
    }
    assert!(client.consume("t") == sent);
    assert!(client.fetch("t", 99) == sent[99..]);

    // The log explains why a plaintext client is refused.
    let mut plaintext_client = broker.client();
    plaintext_client.send(0, &ApiVersionsRequest::default());
    broker.read_log_until("it did not speak TLS");
}

#[test]
fn pem_is_read_from_two_files_or_from_the_settings_themselves() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    let pem = authority.write_broker_files(&dir);

    // Inside a setting, a line break may be written as a space or as `\n`.
    let inline_chain = pem.chain.replace('\n', " ");
    let inline_key = pem.key.replace('\n', "\\n");
    for (chain, key) in [("chain.pem", "key.pem"), (&inline_chain, &inline_key)] {
        let chain = format!("listener.name.ssl.ssl.keystore.certificate.chain={chain}");
        let key = format!("listener.name.ssl.ssl.keystore.key={key}");
        let broker = BrokerProcess::start(dir.path(), &[SSL_LISTENER, &chain, &key]);
        assert!(is_served(authority.connect(&broker)));
    }
}

#[test]
fn a_store_that_cannot_be_used_stops_the_start_with_the_reason() {
    const JKS_HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";

    let dir = tempfile::tempdir().unwrap();
    CertificateAuthority::new().write_broker_files(&dir);
    fs::write(dir.path().join("other.pem"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    fs::write(dir.path().join("old.jks"), JKS_HEADER).unwrap();
    fs::write(dir.path().join("noise"), "hello").unwrap();

    let cases: [(&[&str], &str); 8] = [
        (&["ssl.keystore.location=old.jks"], "keytool -importkeystore -srckeystore 'old.jks' -destkeystore 'old.p12'"),
        (&["ssl.keystore.location=noise"], "noise is neither PEM nor PKCS#12"),
        (&["ssl.keystore.location=absent"], "cannot read absent"),
        (&["ssl.keystore.location=chain.pem"], "has no private key"),
        (&["ssl.keystore.location=chain.pem", "ssl.keystore.key=other.pem"], "no certificate for its private key"),
        (&["ssl.keystore.key=hunter2"], "ssl.keystore.key is neither PEM nor the path of a file"),
        (&[COMBINED_KEY_STORE, "ssl.cipher.suites=TLS_RSA_WITH_NULL_MD5"], "has none of TLS_AES_256_GCM_SHA384"),
        (
            &[COMBINED_KEY_STORE, "ssl.client.auth=required", "ssl.truststore.location=key.pem"],
            "trust store has no certificate",
        ),
    ];
    for (overrides, reason) in cases {
        let mut command = kbroker_command(dir.path(), &[&[SSL_LISTENER], overrides].concat());
        let message = failure_message(command.env("RUST_LOG", "error"));
        assert_contains(&message, reason);
        assert_not_contains(&message, "hunter2");
    }
}

#[test]
fn a_client_certificate_is_verified_and_mapped_to_a_principal() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    authority.write_broker_files(&dir);
    let rules = "ssl.principal.mapping.rules=RULE:CN=(App),.*/$1/L,RULE:(CN=x.*)/$1/";

    for (client_auth, serves_without_certificate) in [("required", false), ("requested", true)] {
        let client_auth = format!("ssl.client.auth={client_auth}");
        let overrides = [SSL_LISTENER, COMBINED_KEY_STORE, "ssl.truststore.location=ca.pem", &client_auth, rules];
        let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &overrides).env("RUST_LOG", "trace"));
        let serves = |identity: &Identity| is_served(authority.connect_to(broker.addresses[0], Some(identity)));

        for (name, principal) in [("App", r#"principal="app""#), ("x+y", r#"principal="CN=x\\+y,O=Acme\\, Inc""#)] {
            assert!(serves(&authority.issue(name, FUTURE_YEAR)));
            broker.read_log_until(principal);
        }

        let expired = authority.issue("App", PAST_YEAR);
        let untrusted = CertificateAuthority::new().issue("App", FUTURE_YEAR);
        let unmapped = authority.issue("unmapped", FUTURE_YEAR);
        assert!(!serves(&expired));
        assert!(!serves(&untrusted));
        assert!(!serves(&unmapped));
        assert_eq!(is_served(authority.connect(&broker)), serves_without_certificate);
    }
}

#[test]
fn sighup_loads_new_certificates_and_drops_no_connection() {
    let dir = tempfile::tempdir().unwrap();
    let old_authority = CertificateAuthority::new();
    let new_authority = CertificateAuthority::new();
    old_authority.write_broker_files(&dir);
    let broker = BrokerProcess::start(dir.path(), &[SSL_LISTENER, COMBINED_KEY_STORE]);
    let mut open_client = old_authority.connect(&broker);
    open_client.create_topic("t", 1, &[]);

    // An unusable key store leaves the old certificate in place.
    fs::write(dir.path().join("both.pem"), "").unwrap();
    broker.signal(Signal::HUP);
    broker.read_log_until("stay as they were");
    assert!(is_served(old_authority.connect(&broker)));
    assert!(!is_served(new_authority.connect(&broker)));

    new_authority.write_broker_files(&dir);
    broker.signal(Signal::HUP);
    broker.read_log_until("read the certificates");
    assert!(!is_served(old_authority.connect(&broker)));
    assert!(is_served(new_authority.connect(&broker)));
    assert_eq!(open_client.append("t", &["a"]), 0);
}

/// Returns the address in the console's `https://` URL in the start log.
fn console_address(broker: &BrokerProcess) -> SocketAddr {
    let (_, after_scheme) = broker.start_log.split_once("https://").unwrap();
    let (address, _) = after_scheme.split_once('/').unwrap();
    address.parse().unwrap()
}

#[test]
fn the_health_command_and_the_console_use_tls() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    authority.write_broker_files(&dir);
    fs::write(dir.path().join("other.pem"), CertificateAuthority::new().issuer.pem()).unwrap();
    let key_store = format!("ssl.keystore.location={}", dir.path().join("both.pem").display());

    // In the last case the broker does not trust its own certificate, so the command learns only that the broker runs.
    for (client_auth, trust_store, health, console_status) in [
        ("none", "ca.pem", "is healthy", b"HTTP/1.1 200"),
        ("required", "ca.pem", "is healthy", b"HTTP/1.1 401"),
        ("required", "other.pem", "is running", b"HTTP/1.1 401"),
    ] {
        let trust_store = format!("ssl.truststore.location={}", dir.path().join(trust_store).display());
        let tls_overrides = [&*key_store, &trust_store, &format!("ssl.client.auth={client_auth}")];
        let listeners = [SSL_LISTENER, "http.listener=127.0.0.1:0"];
        let broker = BrokerProcess::start(dir.path(), &[&tls_overrides[..], &listeners].concat());

        let output = run_health_command("SSL", broker.addresses[0], &tls_overrides);
        assert!(output.status.success(), "{output:?}");
        assert_contains(&String::from_utf8_lossy(&output.stdout), health);

        let mut stream = authority.connect_to(console_address(&broker), None).stream;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, console_status);
    }
}

/// A private key with its certificate chain, which may have certificates of X.509 version 1.
struct Credentials {
    chain: Vec<CertificateDer<'static>>,
    key: KeyPair,
}

impl Credentials {
    fn to_pem(&self) -> String {
        self.chain.iter().map(certificate_pem).collect::<String>() + &self.key.serialize_pem()
    }

    fn with_intermediate(mut self, intermediate: &CertificateDer<'static>) -> Self {
        self.chain.push(intermediate.clone());
        self
    }

    /// Connects with these credentials, whether or not the key belongs to the certificate.
    fn connect(
        &self,
        broker: &BrokerProcess,
        authority: &CertificateAuthority,
        version: &'static SupportedProtocolVersion,
    ) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(authority.issuer.der().clone()).unwrap();
        #[expect(deprecated, reason = "it uses ring, as the broker does")]
        let builder = ClientConfig::builder_with_protocol_versions(&[version]).with_root_certificates(roots);

        let key_der = self.key.serialize_der().try_into().unwrap();
        let key = builder.crypto_provider().key_provider.load_private_key(key_der).unwrap();
        let resolver = SingleCertAndKey::from(CertifiedKey::new(self.chain.clone(), key));
        let config = builder.with_client_cert_resolver(Arc::new(resolver));
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client { stream: StreamOwned::new(session, broker.client().stream) }
    }
}

fn certificate_pem(certificate: &CertificateDer<'_>) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(certificate))
}

impl CertificateAuthority {
    fn issue_version_1(&self, common_name: &str, expiry_year: i32) -> Credentials {
        let Identity { certificate, key } = self.issue(common_name, expiry_year);
        Credentials { chain: vec![self.sign_as_version_1(certificate.der())], key }
    }

    /// Signs `certificate` again without its first field, which is the version, and its last, which has the extensions.
    fn sign_as_version_1(&self, certificate: &CertificateDer<'_>) -> CertificateDer<'static> {
        let parts = Vec::<Any>::from_der(certificate).unwrap();
        let fields: Vec<Any> = parts[0].decode_as().unwrap();
        let body = Any::encode_from(&fields[1..fields.len() - 1].to_vec()).unwrap();

        let signature = self.issuer.key().sign(&body.to_der().unwrap()).unwrap();
        let signature = Any::encode_from(&BitString::from_bytes(&signature).unwrap()).unwrap();
        vec![body, parts[1].clone(), signature].to_der().unwrap().into()
    }

    /// Returns a signer whose own certificate this authority has issued, as a CA or not.
    fn issue_intermediate(&self, is_ca: IsCa) -> Self {
        let mut params = certificate_params("intermediate");
        params.is_ca = is_ca;
        Self { issuer: CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.issuer).unwrap() }
    }

    /// Writes the trust store `ca.pem`, with this authority's certificate in version 1.
    fn write_version_1_trust_store(&self, dir: &TempDir) {
        fs::write(dir.path().join("ca.pem"), certificate_pem(&self.sign_as_version_1(self.issuer.der()))).unwrap();
    }
}

const CLIENT_AUTH: [&str; 3] = [COMBINED_KEY_STORE, "ssl.truststore.location=ca.pem", "ssl.client.auth=required"];

#[test]
fn a_client_certificate_of_version_1_gets_every_check() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    authority.write_broker_files(&dir);
    authority.write_version_1_trust_store(&dir);
    let overrides = [&[SSL_LISTENER][..], &CLIENT_AUTH].concat();
    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &overrides).env("RUST_LOG", "trace"));

    let intermediate = authority.issue_intermediate(IsCa::Ca(BasicConstraints::Unconstrained));
    let not_a_ca = authority.issue_intermediate(IsCa::ExplicitNoCa);
    let issue = |signer: &CertificateAuthority| signer.issue_version_1("App", FUTURE_YEAR);

    // A certificate of version 1 cannot say that it is a CA, so its holder could otherwise sign for any name.
    let under_version_1 = issue(&not_a_ca).with_intermediate(&authority.sign_as_version_1(not_a_ca.issuer.der()));
    assert!(!is_served(under_version_1.connect(&broker, &authority, &TLS13)));
    broker.read_log_until("cannot be an intermediate CA; add the CA to the trust store");

    let accepted = [issue(&authority), issue(&intermediate).with_intermediate(intermediate.issuer.der())];
    let refused = [
        ("expired", authority.issue_version_1("App", PAST_YEAR)),
        ("signed by another CA of the same name", issue(&CertificateAuthority::new())),
        ("without its intermediate", issue(&intermediate)),
        ("signed by no CA", issue(&not_a_ca).with_intermediate(not_a_ca.issuer.der())),
        ("with another key", Credentials { key: KeyPair::generate().unwrap(), ..issue(&authority) }),
    ];
    for version in [&TLS12, &TLS13] {
        for credentials in &accepted {
            assert!(is_served(credentials.connect(&broker, &authority, version)));
            broker.read_log_until(r#"principal="CN=App,O=Acme"#);
        }
        for (fault, credentials) in &refused {
            assert!(!is_served(credentials.connect(&broker, &authority, version)), "{fault}");
        }
    }
}

#[test]
fn a_mirror_and_its_source_verify_each_others_certificates_of_version_1() {
    let authority = CertificateAuthority::new();
    for (source_credentials, refusal) in [
        (authority.issue_version_1("localhost", FUTURE_YEAR), None),
        (authority.issue_version_1("elsewhere", FUTURE_YEAR), Some("not valid for name")),
        (authority.issue_version_1("localhost", PAST_YEAR), Some("expired")),
        (CertificateAuthority::new().issue_version_1("localhost", FUTURE_YEAR), Some("BadSignature")),
    ] {
        let dir = tempfile::tempdir().unwrap();
        authority.write_version_1_trust_store(&dir);
        fs::write(dir.path().join("both.pem"), source_credentials.to_pem()).unwrap();
        fs::write(dir.path().join("mirror.pem"), authority.issue_version_1("mirror", FUTURE_YEAR).to_pem()).unwrap();

        let listeners = "listeners=PLAINTEXT://127.0.0.1:0,SSL://localhost:0";
        let source = BrokerProcess::start(dir.path(), &[&[listeners][..], &CLIENT_AUTH].concat());
        source.client().create_topic("t", 1, &[]);
        let overrides = [
            "log.dirs=mirror",
            &format!("mirror.bootstrap.servers=localhost:{}", source.addresses[1].port()),
            "mirror.security.protocol=SSL",
            "mirror.ssl.truststore.location=ca.pem",
            "mirror.ssl.keystore.location=mirror.pem",
        ];
        let mirror = BrokerProcess::start(dir.path(), &overrides);

        match refusal {
            None => wait_until("the topic is copied", || !mirror.client().metadata().topics.is_empty()),
            Some(reason) if mirror.start_log.contains(reason) => {}
            Some(reason) => drop(mirror.read_log_until(reason)),
        }
    }
}

/// Starts a source with the key store `both.pem`, and a mirror that reaches it at `host` and trusts `ca.pem`.
fn start_source_and_mirror(dir: &TempDir, host: &str) -> (BrokerProcess, BrokerProcess) {
    let listeners = format!("listeners=PLAINTEXT://127.0.0.1:0,SSL://{host}:0");
    let source = BrokerProcess::start(dir.path(), &[&listeners, COMBINED_KEY_STORE]);
    source.client().create_topic("t", 1, &[]);
    let overrides = [
        "log.dirs=mirror",
        &format!("mirror.bootstrap.servers={host}:{}", source.addresses[1].port()),
        "mirror.security.protocol=SSL",
        "mirror.ssl.truststore.location=ca.pem",
    ];
    let mirror = BrokerProcess::start(dir.path(), &overrides);
    (source, mirror)
}

fn wait_for_log(broker: &BrokerProcess, text: &str) {
    if !broker.start_log.contains(text) {
        broker.read_log_until(text);
    }
}

#[test]
fn a_common_name_counts_as_the_host_name_only_if_the_certificate_has_no_dns_name() {
    const WRONG_NAME: Option<&str> = Some("connect by a name that the server's certificate has");
    let authority = CertificateAuthority::new();
    let untrusted = CertificateAuthority::new();
    for (issuer, common_name, alternative_name, host, refusal) in [
        (&authority, "LocalHost", None, "localhost", None),
        (&authority, "localhost", Some("127.0.0.9"), "localhost", None),
        (&authority, "localhost", Some("elsewhere"), "localhost", WRONG_NAME),
        (&authority, "Kafka Broker", None, "localhost", WRONG_NAME),
        (&authority, "127.0.0.1", None, "127.0.0.1", WRONG_NAME),
        (&untrusted, "localhost", None, "localhost", Some("checked against mirror.ssl.truststore.location")),
    ] {
        let mut params = CertificateParams::new(Vec::from_iter(alternative_name.map(str::to_owned))).unwrap();
        params.distinguished_name = certificate_params(common_name).distinguished_name;
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &issuer.issuer).unwrap();

        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("both.pem"), certificate.pem() + &key.serialize_pem()).unwrap();
        fs::write(dir.path().join("ca.pem"), authority.issuer.pem()).unwrap();
        let (_source, mirror) = start_source_and_mirror(&dir, host);
        match refusal {
            None => wait_until("the topic is copied", || !mirror.client().metadata().topics.is_empty()),
            Some(reason) => wait_for_log(&mirror, reason),
        }
    }
}

#[test]
fn sighup_reloads_a_mirrors_trust_store() {
    let dir = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::new();
    authority.write_broker_files(&dir);
    fs::write(dir.path().join("ca.pem"), CertificateAuthority::new().issuer.pem()).unwrap();
    let (source, mirror) = start_source_and_mirror(&dir, "localhost");
    source.client().append("t", &["a"]);
    wait_for_log(&mirror, "checked against mirror.ssl.truststore.location");

    fs::write(dir.path().join("ca.pem"), "").unwrap();
    mirror.signal(Signal::HUP);
    mirror.read_log_until("stay as they were");

    fs::write(dir.path().join("ca.pem"), authority.issuer.pem()).unwrap();
    mirror.signal(Signal::HUP);
    wait_until("the record is copied", || mirror.client().start_and_end_offsets("t") == (0, 1));
}
