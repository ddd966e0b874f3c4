//! Tests against a real S3 server, and against a scripted one for the answers that a real one does not give on demand.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the tests look at files from outside, as an operator would"
)]

#[path = "../../../../tests/broker/support/ports.rs"]
mod ports;
#[path = "../../../../tests/broker/support/s3.rs"]
mod real_server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::Signal;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::remote::store::tests::{check_every_call, check_paging, keys, try_open};
use crate::remote::{RequestKind, Store};
use ports::ReservedPort;
use real_server::S3Server;

const TIMEOUT: Duration = Duration::from_secs(30);
const DUMMY_KEY: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hunter2"), ("AWS_SESSION_TOKEN", "token")];

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn open_real(server: &S3Server, prefix: &str, further_settings: &[&str]) -> Store {
    let mut settings = server.settings(prefix);
    settings.extend(further_settings.iter().map(|setting| setting.to_string()));
    try_open(settings, &[]).unwrap()
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_bucket_serves_every_call_under_any_prefix() {
    let server = S3Server::start();
    check_every_call(&open_real(&server, "", &[])).await;

    let neighbour = open_real(&server, "ab", &[]);
    neighbour.put("data/1", "x".into()).await.unwrap();
    for prefix in ["a", "/my backups//caf%C3%A9+1=2&3/"] {
        check_every_call(&open_real(&server, prefix, &[])).await;
    }
    check_paging(&open_real(&server, "a", &[])).await;
    assert_eq!(keys(&neighbour, "", None, None).await, ["data/1"]);
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_wrong_setting_is_named_by_every_call() {
    let server = S3Server::start();
    for (setting, cause) in [
        ("remote.storage.url=s3://other", "the bucket does not exist"),
        ("remote.storage.s3.access.key.id=other", "does not know the access key"),
        ("remote.storage.s3.secret.access.key=other", "the secret does not belong to the access key"),
        ("remote.storage.s3.region=us-east-2", "set remote.storage.s3.region"),
    ] {
        let store = open_real(&server, "a", &[setting]);
        for error in [
            store.put("a", "x".into()).await.unwrap_err(),
            store.get("a").await.unwrap_err(),
            store.list("a", None, None).await.unwrap_err(),
            store.delete(vec!["a".into()]).await.unwrap_err(),
        ] {
            assert!(error.to_string().contains(cause), "{setting}: {error}");
        }
    }

    let error = open_real(&server, "a", &["remote.storage.s3.region=us-east-2"]).get("a").await.unwrap_err();
    assert!(error.to_string().contains("the bucket is in the region eu-west-1"), "{error}");
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn requests_fail_while_the_server_is_frozen_or_down_and_work_afterwards() {
    let mut server = S3Server::start();
    let store = open_real(&server, "a", &[]);
    let impatient = open_real(&server, "a", &["remote.storage.request.timeout.ms=200"]);
    store.put("a", "x".into()).await.unwrap();

    server.signal(Signal::STOP);
    let times_out = async { while !impatient.get("a").await.is_err_and(|e| matches!(e.cause, Cause::TimedOut(_))) {} };
    tokio::time::timeout(TIMEOUT, times_out).await.unwrap();

    server.stop();
    let error = store.get("a").await.unwrap_err().to_string();
    assert!(error.starts_with("cannot read s3://bucket/a/a: cannot connect to http://127.0.0.1:"), "{error}");

    server.restart();
    assert_eq!(store.get("a").await.unwrap(), "x");
}

/// A server that gives each connection the next of its answers, and repeats the last.
struct ScriptedServer {
    port: u16,
    /// The request line and the headers of each request so far.
    requests: Arc<Mutex<Vec<String>>>,
}

impl ScriptedServer {
    async fn start(answers: Vec<String>, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            for answer in answers.iter().chain(std::iter::repeat(&answers[answers.len() - 1])) {
                let (stream, _) = listener.accept().await.unwrap();
                // A client may hang up on an answer that it refuses.
                let _ = match &tls {
                    Some(tls) => async { serve(tls.accept(stream).await?, answer, &requests).await }.await,
                    None => serve(stream, answer, &requests).await,
                };
            }
        });
        server
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn store(&self) -> Store {
        try_open(settings_for(&self.url()), &DUMMY_KEY).unwrap()
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: &str,
    requests: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let content_length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; content_length.unwrap_or(0)]).await?;
    requests.lock().push(head);

    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await
}

fn settings_for(endpoint: &str) -> Vec<String> {
    vec!["remote.storage.url=s3://bucket/p".into(), format!("remote.storage.s3.endpoint={endpoint}")]
}

/// `head` is the status, which headers may follow.
fn answer(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\nconnection: close\r\netag: \"1\"\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn error_answer(head: &str, code: &str) -> String {
    answer(head, &format!("<Error><Code>{code}</Code><Message>a\n\x1bb</Message><Signed>hunter2</Signed></Error>"))
}

#[tokio::test]
async fn failures_that_pass_are_retried() {
    let broken_off = answer("200 OK", "content").replace("\r\n\r\ncontent", "\r\n\r\ncon");
    for failure in [
        error_answer("503 Slow Down", "SlowDown"),
        error_answer("500 Internal Server Error", "InternalError"),
        error_answer("400 Bad Request", "RequestTimeout"),
        answer("502 Bad Gateway", "<html>"),
        answer("429 Too Many Requests", ""),
        String::new(),
        broken_off,
    ] {
        let server = ScriptedServer::start(vec![failure, answer("200 OK", "content")], None).await;
        let store = server.store();
        assert_eq!(store.get("a").await.unwrap(), "content");
        assert_eq!(store.stats().requests(RequestKind::Get), 2);
        assert_eq!(store.stats().failures(RequestKind::Get), 1);
    }
}

#[tokio::test]
async fn retries_end_with_the_last_cause() {
    let server = ScriptedServer::start(vec![error_answer("503 Slow Down", "SlowDown")], None).await;
    let error = server.store().put("a", "x".into()).await.unwrap_err().to_string();
    assert!(error.starts_with("cannot write s3://bucket/p/a: the store is overloaded"), "{error}");
    assert_eq!(server.requests.lock().len(), 6);
}

#[tokio::test]
async fn a_lasting_failure_is_explained_at_once_and_shows_no_secret() {
    for (failure, cause) in [
        (error_answer("403 Forbidden", "AccessDenied"), "access is denied"),
        (error_answer("301 Moved\r\nx-amz-bucket-region: eu-north-1", "PermanentRedirect"), "region eu-north-1"),
        (error_answer("400 Bad Request", "Novel"), "the store answers 400 Bad Request (Novel: a  b)"),
        (answer("404 Not Found", ""), "404 Not Found; check remote.storage.s3.endpoint"),
        (answer("200 OK\r\ncontent-type: text/html", "<html></html>"), "not one of S3"),
        (answer("200 OK", &" ".repeat(9 << 20)), "not one of S3"),
    ] {
        let server = ScriptedServer::start(vec![failure], None).await;
        let error = server.store().list("a", None, None).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        assert_eq!(server.requests.lock().len(), 1);
    }
}

#[tokio::test]
async fn a_deletion_that_fails_for_one_key_is_retried_or_reported() {
    let result = |code| {
        let error = format!("<Error><Key>p/a</Key><Code>{code}</Code><Message>m</Message></Error>");
        answer("200 OK", &format!("<DeleteResult>{error}</DeleteResult>"))
    };
    let server = ScriptedServer::start(vec![result("InternalError"), result("AccessDenied")], None).await;
    let error = server.store().delete(vec!["a".into()]).await.unwrap_err().to_string();
    assert!(error.contains("access is denied"), "{error}");
    assert_eq!(server.requests.lock().len(), 2);
}

#[tokio::test]
async fn a_store_with_tls_has_to_have_a_trusted_certificate_for_its_name() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let stranger = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(transport::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())
        .unwrap();
    let server = ScriptedServer::start(vec![answer("200 OK", "")], Some(Arc::new(config).into())).await;

    let dir = tempfile::tempdir().unwrap();
    let open = |host: &str, ca: &str| {
        let path = dir.path().join("ca.pem");
        std::fs::write(&path, ca).unwrap();
        let mut settings = settings_for(&format!("https://{host}:{}", server.port));
        settings.push(format!("remote.storage.s3.ca.location={}", path.display()));
        try_open(settings, &DUMMY_KEY)
    };

    for (host, ca, cause) in [("localhost", &stranger, "a trusted CA"), ("127.0.0.1", &identity, "not valid for name")]
    {
        let error = open(host, &ca.cert.pem()).unwrap().put("a", "x".into()).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(open("localhost", "text").err().unwrap().to_string().ends_with("has no certificate in PEM format"));

    open("localhost", &identity.cert.pem()).unwrap().put("a", "x".into()).await.unwrap();
    let [request] = &server.requests.lock()[..] else { panic!("an untrusted server got a request") };
    assert!(request.starts_with("PUT /bucket/p/a "), "{request}");
    assert!(request.contains("x-amz-content-sha256: UNSIGNED-PAYLOAD"), "{request}");
    assert!(request.contains("x-amz-security-token: token"), "{request}");
}

#[tokio::test]
async fn without_a_key_the_credentials_come_from_the_role() {
    let credentials =
        r#"{"AccessKeyId":"of-role","SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z"}"#;
    let no_role = answer("404 Not Found", "");
    let answers = vec![no_role, answer("200 OK", "token"), answer("200 OK", "role"), answer("200 OK", credentials)];
    let role_server = ScriptedServer::start(answers, None).await;
    let server = ScriptedServer::start(vec![answer("200 OK", "x")], None).await;
    let role_url = role_server.url();
    let store = try_open(settings_for(&server.url()), &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &role_url)]).unwrap();

    let error = store.get("a").await.unwrap_err().to_string();
    assert!(error.contains("there are no credentials; set remote.storage.s3.access.key.id"), "{error}");
    assert_eq!(store.get("a").await.unwrap(), "x");
    assert!(server.requests.lock()[0].contains("Credential=of-role/"));
}

#[test]
fn the_bucket_goes_in_the_host_name_or_in_the_path() {
    for (endpoint, region, uses_path_style, expected) in [
        (None, "eu-west-1", false, "https://b.s3.eu-west-1.amazonaws.com/"),
        (None, "cn-north-1", true, "https://s3.cn-north-1.amazonaws.com.cn/b"),
        (Some("http://host:9000/s3"), "", true, "http://host:9000/s3/b"),
        (Some("https://host"), "", false, "https://b.host/"),
    ] {
        let endpoint = endpoint.map(String::from);
        let settings = S3Settings { endpoint, region: region.into(), uses_path_style, ..S3Settings::default() };
        assert_eq!(bucket_url("b", &settings).unwrap().as_str(), expected);
    }
}
