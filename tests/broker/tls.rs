//! TLS listeners, their files and client certificates.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use kafka_protocol::messages::ApiVersionsRequest;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustix::process::Signal;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::support::*;

type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;
type Identity = (Certificate, KeyPair);

const LISTENER: &str = "listeners=SSL://127.0.0.1:0";
const ONE_FILE: &str = "ssl.keystore.location=both.pem";

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme, Inc");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new() -> Self {
        let mut params = named("authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str, until_year: i32) -> Identity {
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes a broker's files, in each form.
    fn equip(&self, dir: &TempDir) -> (String, String) {
        let (certificate, key) = self.issue("broker", 3000);
        let (chain, key) = (self.0.pem() + &certificate.pem(), key.serialize_pem());
        let both = format!("\u{feff}Bag Attributes\n{chain}{key}").replace('\n', "\r\n");
        for (name, content) in
            [("chain.pem", &chain), ("key.pem", &key), ("both.pem", &both), ("ca.pem", &self.0.pem())]
        {
            fs::write(dir.path().join(name), content).unwrap();
        }
        (chain, key)
    }

    fn connect(&self, broker: &Process, identity: Option<&Identity>) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "it uses ring, as the broker does")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => builder
                .with_client_auth_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
                .unwrap(),
            None => builder.with_no_client_auth(),
        };
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client { stream: StreamOwned::new(session, broker.client().stream) }
    }
}

fn is_served(mut client: TlsClient) -> bool {
    let request = Client::frame(0, &ApiVersionsRequest::default());
    client.stream.write_all(&request).and_then(|()| client.stream.read_exact(&mut [0; 4])).is_ok()
}

#[test]
fn requests_and_replies_of_all_sizes_pass() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    authority.equip(&dir);
    let broker = Process::start(dir.path(), &[LISTENER, ONE_FILE, "socket.send.buffer.bytes=8192"]);
    let (mut client, mut random) = (authority.connect(&broker, None), fastrand::Rng::with_seed(1));
    client.create("t", 1, &[]);
    let sent =
        Vec::from_iter((0..100).map(|n| format!("{n}{}", "x".repeat(random.usize(..1 << 19) >> random.usize(..16)))));
    sent.iter().for_each(|value| client.send(12, &Client::produce_request("t", 0, batch(&[value], None))));
    (0..100).for_each(|offset| assert_eq!(client.produced(), Ok(offset)));
    assert!(client.consume("t") == sent && client.fetch("t", 99) == sent[99..]);

    let mut plain = broker.client();
    plain.send(0, &ApiVersionsRequest::default());
    broker.log_until("it did not speak TLS");
}

#[test]
fn pem_is_taken_from_two_files_and_from_the_settings() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    let (chain, key) = authority.equip(&dir);
    for (chain, key) in [("chain.pem".into(), "key.pem".into()), (chain.replace('\n', " "), key.replace('\n', "\\n"))] {
        let own = "listener.name.ssl.ssl.keystore";
        let settings = [LISTENER, &format!("{own}.certificate.chain={chain}"), &format!("{own}.key={key}")];
        assert!(is_served(authority.connect(&Process::start(dir.path(), &settings), None)));
    }
}

#[test]
fn a_store_that_cannot_be_used_stops_the_start_with_the_reason() {
    let dir = tempfile::tempdir().unwrap();
    Authority::new().equip(&dir);
    fs::write(dir.path().join("other.pem"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    fs::write(dir.path().join("old.jks"), b"\xfe\xed\xfe\xed\0\0\0\x02").unwrap();
    fs::write(dir.path().join("noise"), "hello").unwrap();
    for (settings, reason) in [
        (
            &["ssl.keystore.location=old.jks"][..],
            "keytool -importkeystore -srckeystore 'old.jks' -destkeystore 'old.p12'",
        ),
        (&["ssl.keystore.location=noise"], "noise is neither PEM nor PKCS#12"),
        (&["ssl.keystore.location=absent"], "cannot read absent"),
        (&["ssl.keystore.location=chain.pem"], "has no private key"),
        (&["ssl.keystore.location=chain.pem", "ssl.keystore.key=other.pem"], "no certificate for its private key"),
        (&["ssl.keystore.key=hunter2"], "ssl.keystore.key is neither PEM nor the path of a file"),
        (&[ONE_FILE, "ssl.cipher.suites=TLS_RSA_WITH_NULL_MD5"], "has none of TLS_AES_256_GCM_SHA384"),
        (&[ONE_FILE, "ssl.client.auth=required", "ssl.truststore.location=key.pem"], "trust store has no certificate"),
    ] {
        let said = complaint(program(dir.path(), &[&[LISTENER], settings].concat()).env("RUST_LOG", "error"));
        assert!(said.contains(reason) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_clients_certificate_is_checked_and_names_its_user() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    authority.equip(&dir);
    let rules = "ssl.principal.mapping.rules=RULE:CN=(App),.*/$1/L,RULE:(CN=x.*)/$1/";
    for (mode, serves_anonymous) in [("required", false), ("requested", true)] {
        let settings =
            [LISTENER, ONE_FILE, "ssl.truststore.location=ca.pem", &format!("ssl.client.auth={mode}"), rules];
        let broker = Process::spawn(program(dir.path(), &settings).env("RUST_LOG", "trace"));
        let serves = |identity: Identity| is_served(authority.connect(&broker, Some(&identity)));
        for (name, principal) in [("App", r#"principal="app""#), ("x+y", r#"principal="CN=x\\+y,O=Acme\\, Inc""#)] {
            assert!(serves(authority.issue(name, 3000)));
            broker.log_until(principal);
        }
        let refused =
            [authority.issue("App", 2000), Authority::new().issue("App", 3000), authority.issue("unmapped", 3000)];
        assert_eq!(refused.map(serves), [false; 3]);
        assert_eq!(is_served(authority.connect(&broker, None)), serves_anonymous);
    }
}

#[test]
fn sighup_brings_new_certificates_and_drops_no_connection() {
    let (dir, old, new) = (tempfile::tempdir().unwrap(), Authority::new(), Authority::new());
    old.equip(&dir);
    let broker = Process::start(dir.path(), &[LISTENER, ONE_FILE]);
    let mut open = old.connect(&broker, None);
    open.create("t", 1, &[]);
    let served = || [&old, &new].map(|authority| is_served(authority.connect(&broker, None)));

    fs::write(dir.path().join("both.pem"), "").unwrap();
    broker.signal(Signal::HUP);
    broker.log_until("stay as they were");
    assert_eq!(served(), [true, false]);

    new.equip(&dir);
    broker.signal(Signal::HUP);
    broker.log_until("read the certificates");
    assert_eq!((served(), open.append("t", &["a"])), ([false, true], 0));
}

#[test]
fn health_is_asked_over_tls_and_the_console_has_it_too() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    authority.equip(&dir);
    fs::write(dir.path().join("other.pem"), Authority::new().0.pem()).unwrap();
    let key_store = format!("ssl.keystore.location={}", dir.path().join("both.pem").display());
    for (client_auth, trusted, said) in
        [("none", "ca", "is healthy"), ("required", "ca", "is healthy"), ("required", "other", "is running")]
    {
        let trusted = format!("ssl.truststore.location={}/{trusted}.pem", dir.path().display());
        let settings = [&*key_store, &trusted, &format!("ssl.client.auth={client_auth}")];
        let mut broker =
            Process::start(dir.path(), &[&settings[..], &[LISTENER, "http.listener=127.0.0.1:0"]].concat());
        let output = crate::health::ask_program("SSL", broker.addresses[0], &settings);
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(said), "{output:?}");

        let console = broker.start_log.split_once("https://").unwrap().1.split_once('/').unwrap().0;
        broker.addresses[0] = console.parse().unwrap();
        let (mut stream, mut status) = (authority.connect(&broker, None).stream, [0; 12]);
        stream
            .write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .and_then(|()| stream.read_exact(&mut status))
            .unwrap();
        assert_eq!(&status, if client_auth == "none" { b"HTTP/1.1 200" } else { b"HTTP/1.1 401" });
    }
}
