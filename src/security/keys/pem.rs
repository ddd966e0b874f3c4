//! Reads PEM text, also after a settings file or an environment variable has mangled its line breaks.
//!
//! The parser of `x509_parser` is used because it does not require the label of a section's end to match its beginning.

use regex_lite::Regex;
use x509_parser::error::PEMError;
use x509_parser::pem::Pem;

const BEGIN_MARKER: &str = "-----BEGIN ";
const END_MARKER: &str = "-----END";

/// Returns whether `text` contains the beginning of a PEM section.
pub(super) fn is_pem(text: &str) -> bool {
    text.contains(BEGIN_MARKER)
}

/// Returns the sections of `text`. The error is worded to follow the name of a file or a setting.
pub(super) fn parse(text: &str) -> Result<Vec<Pem>, &'static str> {
    let restored = restore_line_breaks(text);
    let sections: Result<Vec<Pem>, PEMError> = Pem::iter_from_buffer(restored.as_bytes()).collect();
    sections.map_err(|error| describe_error(&error, text))
}

/// Puts the markers of each section on lines of their own, and turns all other separators into line breaks.
///
/// A line may have ended in any kind of whitespace, in a backslash, or in a written `\n` or `\r`.
fn restore_line_breaks(text: &str) -> String {
    let marker_or_separator =
        Regex::new(r"(?<marker>-----BEGIN .*?(?:-----|$)|-----END)|\\[nr]?| ").expect("the pattern is valid");
    let one_line = text.replace(char::is_whitespace, " ");
    // The parser expects a space after `-----END`, and ignores one at the end of any other line.
    marker_or_separator.replace_all(&one_line, "\n${marker} \n").into_owned()
}

fn describe_error(error: &PEMError, text: &str) -> &'static str {
    // The parser takes a header for Base64, and does the same with the next section if one has no end.
    if text.contains("Proc-Type:") {
        return "has a key in OpenSSL's old encryption; convert it with: openssl pkcs8 -topk8";
    }
    let every_section_ends = text.matches(END_MARKER).count() >= text.matches(BEGIN_MARKER).count();
    match error {
        PEMError::Base64DecodeError if every_section_ends => "has a PEM section that is not Base64",
        _ => "has a PEM section without an end",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_may_end_in_any_way() {
        let lines = [
            "Bag Attributes",
            "-----BEGIN RSA PRIVATE KEY-----",
            "AQID",
            "BAU=",
            "-----END PRIVATE KEY-----",
            "-----BEGIN CERTIFICATE-----",
            "Bgc=",
            "-----END",
        ];
        for line_end in ["\n", "\r\n", "\r", "\n\n", " ", "\u{a0}", "\n\t ", "\\n", "\\r\\n", " \\\n", ""] {
            let sections = parse(&lines.join(line_end)).unwrap();
            assert_eq!(sections.len(), 2, "{line_end:?}");
            assert_eq!(sections[0].label, "RSA PRIVATE KEY", "{line_end:?}");
            assert_eq!(sections[0].contents, [1, 2, 3, 4, 5], "{line_end:?}");
            assert_eq!(sections[1].label, "CERTIFICATE", "{line_end:?}");
            assert_eq!(sections[1].contents, [6, 7], "{line_end:?}");
        }
    }

    #[test]
    fn an_error_says_what_is_wrong_with_the_section() {
        for (text, expected) in [
            ("-----BEGIN A", "without an end"),
            ("-----BEGIN A-----\nAQID\n", "without an end"),
            ("-----BEGIN A-----\nAQID\n-----BEGIN B-----\nAQID\n-----END B-----", "without an end"),
            ("-----BEGIN A-----\nA?ID\n-----END A-----", "not Base64"),
            ("-----BEGIN A-----\nProc-Type: 4,ENCRYPTED\n\nAQID\n-----END A-----", "old encryption"),
        ] {
            let message = parse(text).unwrap_err();
            assert!(message.contains(expected), "{text:?}: {message}");
        }
    }
}
