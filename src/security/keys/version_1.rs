//! Certificates of X.509 version 1, which `openssl x509 -req` makes when it is given no extensions.
//!
//! webpki, which verifies certificates for rustls, parses only version 3. A certificate of version 1 says what one of
//! version 3 without extensions says, so webpki is given that *restated* form and makes every check on it. The issuer
//! has signed the original bytes, so for the signature alone, the original takes the place of the restated form.
//!
//! A server's certificate that has its host only as the common name is restated in the same way, whatever its version.
//!
//! Only a peer's own certificate is ever restated. Version 1 cannot mark a certificate as a CA, so it is refused as an
//! intermediate. As a trust anchor, webpki reads it by itself.

use std::sync::Arc;

use pkcs8::der::{Any, Decode, Encode, Tag, TagNumber, Tagged};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm, UnixTime,
};
use rustls::{CertificateError, OtherError, RootCertStore};
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;
use x509_parser::parse_x509_certificate;

/// Version 1 has a serial number, a signature algorithm, an issuer, a validity, a subject and a public key.
const FIELD_COUNT: usize = 6;
/// X.509 counts its versions from 0.
const VERSION_3: u8 = 2;
const VERSION_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
const DNS_NAME_TAG: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };

/// A certificate, restated in the form in which webpki understands it.
pub struct RestatedCertificate {
    pub der: CertificateDer<'static>,
    /// The part of `der` that a signature would cover.
    restated_body: Vec<u8>,
    /// The part of the original certificate that its issuer has signed.
    signed_body: Vec<u8>,
}

impl RestatedCertificate {
    /// Returns `None` unless `certificate` is of version 1.
    pub fn new(certificate: &CertificateDer<'_>) -> Option<Self> {
        Self::with_changed_fields(certificate, |fields| raise_to_version_3(fields).then_some(()))
    }

    /// Restates a server's certificate of any version that has no DNS name among its alternative names, and returns `None`
    /// for any other. As in Java, the subject's last common name is then the server's host name. It becomes an alternative
    /// name, which is where webpki looks for the host, and what a CA's name constraints limit.
    pub fn with_common_name_as_host(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(certificate).ok()?;
        let host = parsed.subject().iter_common_name().last()?.as_str().ok()?;
        Self::with_changed_fields(certificate, |fields| {
            raise_to_version_3(fields);
            let mut extensions: Vec<Vec<Any>> = match fields.pop_if(|field| field.tag() == EXTENSIONS_TAG) {
                Some(field) => Vec::from_der(field.value()).ok()?,
                None => Vec::new(),
            };
            add_only_dns_name(&mut extensions, host)?;
            fields.push(wrap(EXTENSIONS_TAG, &extensions)?);
            Some(())
        })
    }

    fn with_changed_fields(
        certificate: &CertificateDer<'_>,
        change: impl FnOnce(&mut Vec<Any>) -> Option<()>,
    ) -> Option<Self> {
        let [body, algorithm, signature] = Vec::<Any>::from_der(certificate).ok()?.try_into().ok()?;
        let mut fields: Vec<Any> = body.decode_as().ok()?;
        change(&mut fields)?;

        let restated_body = Any::encode_from(&fields).ok()?;
        Some(Self {
            restated_body: restated_body.to_der().ok()?,
            signed_body: body.to_der().ok()?,
            der: vec![restated_body, algorithm, signature].to_der().ok()?.into(),
        })
    }

    /// Verifies that the certificate is valid at `now`, and that a valid chain leads from it to one of `roots`.
    pub fn verify(
        &self,
        intermediates: &[CertificateDer<'_>],
        roots: &RootCertStore,
        usage: KeyUsage,
        now: UnixTime,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Result<(), rustls::Error> {
        let adapters: Vec<_> = algorithms
            .iter()
            .map(|&algorithm| SignedBodyAlgorithm {
                algorithm,
                restated_body: &self.restated_body,
                signed_body: &self.signed_body,
            })
            .collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            adapters.iter().map(|adapter| adapter as _).collect();

        let certificate = EndEntityCert::try_from(&self.der).map_err(to_rustls_error)?;
        certificate
            .verify_for_usage(&algorithms, &roots.roots, intermediates, now, usage, None, None)
            .map_err(to_rustls_error)?;
        Ok(())
    }
}

/// Returns the certificate in a form from which rustls can read the public key.
pub fn readable_by_rustls<'a>(certificate: &'a CertificateDer<'_>) -> CertificateDer<'a> {
    match RestatedCertificate::new(certificate) {
        Some(restated) => restated.der,
        None => CertificateDer::from(certificate.as_ref()),
    }
}

/// Gives the fields of a certificate of version 1 a version field, and returns whether they were of version 1.
fn raise_to_version_3(fields: &mut Vec<Any>) -> bool {
    // Later versions begin with a version field, and version 1 begins with the serial number.
    let is_version_1 = fields.len() == FIELD_COUNT && fields[0].tag() == Tag::Integer;
    if is_version_1 && let Some(version) = wrap(VERSION_TAG, &VERSION_3) {
        fields.insert(0, version);
        return true;
    }
    false
}

/// Adds `host` to the alternative names. Returns `None` if they have a DNS name already, or cannot be read.
///
/// Each extension is a list of its id, an optional flag, and its encoded value.
fn add_only_dns_name(extensions: &mut Vec<Vec<Any>>, host: &str) -> Option<()> {
    let id = Any::new(Tag::ObjectIdentifier, OID_X509_EXT_SUBJECT_ALT_NAME.as_bytes()).ok()?;
    let mut names: Vec<Any> = Vec::new();
    if let Some(position) = extensions.iter().position(|extension| extension.first() == Some(&id)) {
        names = Vec::from_der(extensions.remove(position).last()?.value()).ok()?;
    }
    if names.iter().any(|name| name.tag() == DNS_NAME_TAG) {
        return None;
    }

    names.push(Any::new(DNS_NAME_TAG, host.as_bytes()).ok()?);
    extensions.push(vec![id, wrap(Tag::OctetString, &names)?]);
    Some(())
}

/// Returns a value with this tag, whose content is the encoding of `inner`.
fn wrap(tag: Tag, inner: &impl Encode) -> Option<Any> {
    Any::new(tag, inner.to_der().ok()?).ok()
}

/// Picks the error that rustls gives for a certificate of version 3, which also decides the alert that the peer gets.
fn to_rustls_error(error: webpki::Error) -> rustls::Error {
    rustls::Error::InvalidCertificate(match error {
        webpki::Error::CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        webpki::Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}

/// Adds the cause and the cure to webpki's error for a chain that needs a certificate of version 1 as an intermediate.
pub fn explain_version_error(error: rustls::Error) -> rustls::Error {
    let rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) = &error else { return error };
    if !matches!(cause.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)) {
        return error;
    }
    rustls::Error::General(
        "the chain has a certificate of X.509 version 1 or 2 that is not in the trust store, and such a certificate \
         cannot be an intermediate CA; add the CA to the trust store, or issue its certificate again with \
         `openssl x509 -req -extfile <(echo basicConstraints=critical,CA:TRUE)`"
            .into(),
    )
}

/// A signature algorithm that verifies `signed_body` when it is asked about `restated_body`.
#[derive(Debug)]
struct SignedBodyAlgorithm<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    restated_body: &'a [u8],
    signed_body: &'a [u8],
}

impl SignatureVerificationAlgorithm for SignedBodyAlgorithm<'_> {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let signed = if message == self.restated_body { self.signed_body } else { message };
        self.algorithm.verify_signature(public_key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
