//! Formats a certificate's subject as Java does (RFC 2253), because Kafka's ACLs and mapping rules expect that form.

use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::x509::AttributeTypeAndValue;

/// The characters that need a backslash wherever they appear in a value.
const SPECIAL_CHARACTERS: &str = ",=+<>#;\"\\";

/// Returns the subject of a DER certificate, such as `CN=ann,O=Example`, or `None` if the certificate is malformed.
pub(super) fn distinguished_name(der: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;

    let mut relative_names = Vec::new();
    for relative_name in certificate.subject().iter() {
        let attributes: Vec<String> = relative_name.iter().map(format_attribute).collect::<Option<_>>()?;
        relative_names.push(attributes.join("+"));
    }

    // RFC 2253 lists the names in the reverse of their order in the certificate.
    relative_names.reverse();
    Some(relative_names.join(","))
}

/// Formats an attribute as `KEYWORD=text`. If its type has no keyword or its value is not text, the value is written as
/// `#` and its DER encoding in hexadecimal.
fn format_attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let oid = attribute.attr_type().to_id_string();
    let value = attribute.attr_value();
    let keyword = keyword_of(&oid);

    if let Some(keyword) = keyword
        && let Some(text) = decode_text(value)
    {
        return Some(format!("{keyword}={}", escape(&text)));
    }
    let der = value.to_der_vec().ok()?;
    Some(format!("{}=#{}", keyword.unwrap_or(&oid), hex::encode(der)))
}

/// Returns the keyword that RFC 2253 defines for an attribute type.
fn keyword_of(oid: &str) -> Option<&'static str> {
    match oid {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    }
}

/// Returns the text of `value`, or `None` if it is not a valid ASN.1 string of a known type.
fn decode_text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => str::from_utf8(value.data).ok().map(str::to_owned),
        Tag::TeletexString => Some(encoding_rs::mem::decode_latin1(value.data).into_owned()),
        Tag::BmpString => {
            let (text, _had_errors) = encoding_rs::UTF_16BE.decode_without_bom_handling(value.data);
            Some(text.into_owned())
        }
        _ => None,
    }
}

/// Escapes the special characters, NUL, and the spaces at both ends of `text`.
fn escape(text: &str) -> String {
    let leading_spaces_end = text.len() - text.trim_start_matches(' ').len();
    let trailing_spaces_start = text.trim_end_matches(' ').len();

    let mut escaped = String::new();
    for (position, character) in text.char_indices() {
        if character == '\0' {
            escaped.push_str("\\00");
            continue;
        }
        let is_outer_space = position < leading_spaces_end || position >= trailing_spaces_start;
        if is_outer_space || SPECIAL_CHARACTERS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
