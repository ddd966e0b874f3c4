//! Says in plain words why a request to S3 failed, and whether trying again can help.
//!
//! An error document can quote the request with its credentials, so only a few of its elements are ever shown.

use std::error::Error;
use std::io;

use hyper::StatusCode;
use hyper::http::response::Parts;
use object_store::client::{HttpError, HttpErrorKind};

use crate::remote::store::error::Cause;

pub const NOT_S3: &str = "the server's answer is not one of S3; check remote.storage.s3.endpoint and its port";
/// Text from the store is cut to this many characters.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// Returns the cause of an error of the crate.
pub fn cause_of(error: object_store::Error) -> Cause {
    if let Some(cause) = find_source::<Cause>(&error) {
        return cause.clone();
    }
    // The transport explains all that goes wrong before an answer's content arrives.
    if find_source::<HttpError>(&error).is_some() {
        return Cause::Transient("the connection to the store broke during its answer".into());
    }

    // A deletion succeeds as a request and fails for single keys. The crate gives their code only in its text.
    let text = error.to_string();
    if let Some((_, code)) = text.strip_suffix(')').and_then(|text| text.rsplit_once("(code: ")) {
        let code = printable(code);
        return cause_of_code(&code).unwrap_or_else(|| Cause::Other(format!("the store answers {code}")));
    }
    // It does the same with a failure that S3 reports after it has sent the status 200.
    let late_failure = element(&text, "Code").and_then(|code| cause_of_code(&code));
    late_failure.unwrap_or_else(|| Cause::Other(NOT_S3.into()))
}

/// Returns the cause for an error in asking for the credentials of a role.
pub fn cause_of_missing_credentials(error: object_store::Error) -> Cause {
    let mut text = "there are no credentials; set remote.storage.s3.access.key.id and \
                    remote.storage.s3.secret.access.key, or give the pod, the container or the instance a role"
        .to_owned();
    if find_source::<Cause>(&error).is_none() {
        // The source of credentials answered with something else, or the file with the token for it cannot be read.
        text += " and check the AWS_* variables of that role";
    }
    if matches!(cause_of(error), Cause::Transient(_)) { Cause::Transient(text) } else { Cause::Other(text) }
}

/// Returns the cause for a request to `server` that got no answer.
pub fn cause_of_connection(error: &HttpError, server: &str) -> Cause {
    match find_tls_error(error) {
        Some(rustls::Error::InvalidCertificate(problem)) => {
            let advice = match problem {
                rustls::CertificateError::UnknownIssuer => {
                    "is not signed by a trusted CA; name that CA in remote.storage.s3.ca.location".into()
                }
                rustls::CertificateError::NotValidForNameContext { .. }
                | rustls::CertificateError::ExpiredContext { .. }
                | rustls::CertificateError::NotValidYetContext { .. } => {
                    format!("is refused: {}", printable(&problem.to_string()))
                }
                _ => "is not valid; it has to be a server's certificate, signed by a trusted CA".to_owned(),
            };
            return Cause::Other(format!("the certificate of {server} {advice}"));
        }
        Some(_) => {
            let advice = "if the store has no TLS, write http:// in remote.storage.s3.endpoint";
            return Cause::Other(format!("the TLS handshake with {server} failed; {advice}"));
        }
        None => {}
    }

    let reason = find_source::<io::Error>(error).map_or_else(|| "no answer".into(), io::Error::to_string);
    Cause::Transient(match error.kind() {
        HttpErrorKind::Connect | HttpErrorKind::Timeout => {
            format!("cannot connect to {server} ({reason}); check that the store runs and can be reached")
        }
        _ => format!("the connection to {server} broke ({reason})"),
    })
}

/// Returns the cause for an answer whose status is not one of success.
pub fn cause_of_answer(head: &Parts, document: &str) -> Cause {
    let status = head.status;
    let code = element(document, "Code").unwrap_or_default();

    let region_header = head.headers.get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
    let is_misdirected = status.is_redirection() || code == "AuthorizationHeaderMalformed";
    if is_misdirected && let Some(region) = region_header.map(printable).or_else(|| element(document, "Region")) {
        return Cause::Other(format!("the bucket is in the region {region}; set remote.storage.s3.region to that"));
    }
    if let Some(cause) = cause_of_code(&code) {
        return cause;
    }

    let mut text = format!("the store answers {status}");
    if !code.is_empty() {
        text += &format!(" ({code}: {})", element(document, "Message").unwrap_or_default());
    }
    let is_overloaded = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
    let is_lasting = matches!(status, StatusCode::NOT_IMPLEMENTED | StatusCode::INSUFFICIENT_STORAGE);
    if is_overloaded || (status.is_server_error() && !is_lasting) {
        return Cause::Transient(text);
    }
    if code.is_empty() || status.is_redirection() {
        text += "; check remote.storage.s3.endpoint and remote.storage.s3.region";
    }
    Cause::Other(text)
}

/// Returns the cause for one of S3's error codes, if there is more to say about it than the store says.
fn cause_of_code(code: &str) -> Option<Cause> {
    let lasting = |text: &str| Cause::Other(text.into());
    Some(match code {
        "NoSuchKey" => Cause::NotFound,
        "InvalidRange" => Cause::Truncated,
        "SlowDown" => Cause::Transient("the store is overloaded, and asks for fewer requests (SlowDown)".into()),
        "InternalError" | "RequestTimeout" | "OperationAborted" => {
            Cause::Transient(format!("the store answers {code}"))
        }
        "AuthorizationHeaderMalformed" => {
            lasting("the bucket is in another region; set remote.storage.s3.region to that")
        }
        "NoSuchBucket" => lasting("the bucket does not exist; create it, or correct remote.storage.url"),
        "AccessDenied" => lasting(
            "access is denied; the credentials need s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject",
        ),
        "InvalidAccessKeyId" => {
            lasting("the store does not know the access key; check remote.storage.s3.access.key.id")
        }
        "SignatureDoesNotMatch" => {
            lasting("the secret does not belong to the access key; check remote.storage.s3.secret.access.key")
        }
        "ExpiredToken" | "InvalidToken" => {
            lasting("the session token has expired or is not valid; restart with a new one, or use a role")
        }
        "RequestTimeTooSkewed" => lasting("this machine's clock is too far from the store's; set the clock"),
        "InvalidObjectState" => {
            lasting("the object is archived; restore it, and keep the bucket's lifecycle rules off this prefix")
        }
        _ => return None,
    })
}

/// Returns the text of the first XML element with this name.
fn element(document: &str, name: &str) -> Option<String> {
    let (_, rest) = document.split_once(&format!("<{name}>"))?;
    let (text, _) = rest.split_once('<')?;
    Some(printable(text))
}

/// Makes text from the store safe for a log line.
fn printable(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARACTERS).map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect()
}

fn find_source<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}

/// A TLS error is wrapped in I/O errors, whose `source` skips it.
fn find_tls_error(error: &HttpError) -> Option<&rustls::Error> {
    let mut inner = find_source::<io::Error>(error)?.get_ref()?;
    while let Some(wrapper) = inner.downcast_ref::<io::Error>() {
        inner = wrapper.get_ref()?;
    }
    inner.downcast_ref()
}
