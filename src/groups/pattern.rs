//! Compiles the regular expressions that clients send. The syntax is RE2's without its Unicode classes, whose case
//! folding can take seconds to compile. Compiling and matching take linear time, whatever the pattern is.

use regex_lite::{Regex, RegexBuilder};

use super::GroupError;

/// A compiled pattern may take this much memory.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Compiles a pattern that has to match a whole name.
pub fn compile_full_match(pattern: &str) -> Result<Regex, GroupError> {
    let pattern = escape_quoted_text(pattern);
    // The pattern is compiled alone first, because the added brackets would make one such as `a)(b` valid.
    compile(&pattern)?;
    compile(&format!("^(?:{pattern})$"))
}

fn compile(pattern: &str) -> Result<Regex, GroupError> {
    let compiled = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    compiled.map_err(|error| GroupError::InvalidRegex(error.to_string()))
}

/// Replaces each `\Q…\E`, as Java's `Pattern.quote` writes it, with the escaped text between the two marks.
fn escape_quoted_text(pattern: &str) -> String {
    let mut result = String::new();
    let mut rest = pattern;
    while let Some((before_backslash, after_backslash)) = rest.split_once('\\') {
        result.push_str(before_backslash);

        if let Some(quoted) = after_backslash.strip_prefix('Q') {
            // A quote without `\E` runs to the end of the pattern.
            let (text, after_quote) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            result.push_str(&regex_lite::escape(text));
            rest = after_quote;
        } else {
            // Any other escape is copied whole, so that the second backslash of `\\Q` does not start a quote.
            let mut chars = after_backslash.chars();
            result.push('\\');
            if let Some(escaped) = chars.next() {
                result.push(escaped);
            }
            rest = chars.as_str();
        }
    }
    result + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_matches_only_itself() {
        let matches = |pattern, name| compile_full_match(pattern).unwrap().is_match(name);
        assert!(matches(r"\Qa.b\E-\d+", "a.b-12"));
        assert!(!matches(r"\Qa.b\E", "axb"));
        assert!(matches(r"\Qa.b", "a.b"));
        assert!(matches(r"\\Qa", r"\Qa"));
    }

    #[test]
    fn malformed_and_costly_patterns_are_refused() {
        for pattern in ["a)(b", "a\\", r"(?i)\p{Any}", "(a{1000}){1000}"] {
            assert!(compile_full_match(pattern).is_err(), "{pattern}");
        }
    }
}
