//! Clients' patterns, in RE2's syntax without its Unicode classes, whose case folding can take seconds to compile.

use regex_lite::{Regex, RegexBuilder};

use super::GroupError;

/// For a compiled pattern. Compiling and matching take linear time whatever the pattern.
const MAX_BYTES: usize = 1 << 20;

/// A pattern that has to match a whole name.
pub fn whole_match(pattern: &str) -> Result<Regex, GroupError> {
    let (pattern, build) = (unquote(pattern), |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_BYTES).build());
    // Alone first, since the brackets around it could mend it.
    build(&pattern)
        .and_then(|_| build(&format!("^(?:{pattern})$")))
        .map_err(|error| GroupError::InvalidRegex(error.to_string()))
}

/// Escapes what stands between `\Q` and `\E`, as Java's `Pattern.quote` writes it.
fn unquote(mut pattern: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = pattern.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (text, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.push_str(&regex_lite::escape(text));
            pattern = rest;
        } else {
            let mut rest = escaped.chars();
            plain.extend(['\\'].into_iter().chain(rest.next()));
            pattern = rest.as_str();
        }
    }
    plain + pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_matches_only_itself() {
        let matches = |pattern, name| whole_match(pattern).unwrap().is_match(name);
        assert!(matches(r"\Qa.b\E-\d+", "a.b-12") && !matches(r"\Qa.b\E", "axb"));
        assert!(matches(r"\Qa.b", "a.b") && matches(r"\\Qa", r"\Qa"));
    }

    #[test]
    fn what_is_malformed_or_costly_is_refused() {
        for pattern in ["a)(b", "a\\", r"(?i)\p{Any}", "(a{1000}){1000}"] {
            assert!(whole_match(pattern).is_err(), "{pattern}");
        }
    }
}
