//! `ssl.principal.mapping.rules`, which turn the subject of a client's certificate into a user name.

use std::iter::Peekable;
use std::str::Chars;

use regex_lite::{Captures, Regex};

use crate::settings::value::excerpt;

/// The rules of one listener, in the order in which they are tried.
#[derive(Clone, Debug)]
pub(super) struct PrincipalMapper {
    rules: Vec<MappingRule>,
}

#[derive(Clone, Debug)]
enum MappingRule {
    /// `DEFAULT` uses the whole subject as the user name.
    Default,
    /// `RULE:pattern/replacement/` rewrites a subject that the pattern matches as a whole.
    Replace {
        /// The pattern, anchored at both ends, decides whether the rule applies.
        anchored_pattern: Regex,
        /// The pattern as it was written does the replacing. It may match less than the anchored pattern does.
        pattern: Regex,
        /// The replacement is in the syntax of `regex_lite`.
        replacement: String,
        case: CaseConversion,
    },
}

/// What a rule does to the case of the user name, as the `L` or `U` at the rule's end says.
#[derive(Clone, Copy, Debug)]
enum CaseConversion {
    Keep,
    Lower,
    Upper,
}

impl PrincipalMapper {
    /// Parses comma-separated rules. Each is `DEFAULT`, or `RULE:pattern/replacement/` with an optional `L` or `U`.
    /// Empty text means `DEFAULT`. An error is worded to follow the setting's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        /// This matches text up to the next slash that is not escaped.
        const UNTIL_SLASH: &str = r"(?:\\.|[^\\/])*";
        let replace_rule = format!("RULE:(?<pattern>{UNTIL_SLASH})/(?<replacement>{UNTIL_SLASH})/(?<case>[LU])?");
        let first_rule =
            Regex::new(&format!(r"^\s*(?:DEFAULT|{replace_rule})\s*(?:,|$)")).map_err(|error| error.to_string())?;

        let mut rules = Vec::new();
        let mut rest = if text.is_empty() { "DEFAULT" } else { text };
        while !rest.trim().is_empty() {
            let Some(captures) = first_rule.captures(rest) else {
                return Err(format!(
                    "has {:?}, which is neither DEFAULT nor RULE:pattern/replacement/ with L or U or nothing.",
                    excerpt(rest)
                ));
            };
            rules.push(MappingRule::from_captures(&captures)?);
            rest = &rest[captures[0].len()..];
        }
        Ok(Self { rules })
    }

    /// Returns the user name from the first rule that matches the subject.
    pub fn map(&self, subject: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| rule.apply(subject))
    }
}

impl MappingRule {
    fn from_captures(captures: &Captures<'_>) -> Result<Self, String> {
        let Some(pattern) = captures.name("pattern") else {
            return Ok(Self::Default);
        };
        let pattern_text = pattern.as_str();
        let invalid = |error| format!("has {:?}, which is no regular expression: {error}.", excerpt(pattern_text));
        let anchored_pattern = Regex::new(&format!("^(?:{pattern_text})$")).map_err(invalid)?;
        let pattern = Regex::new(pattern_text).map_err(invalid)?;

        // Group 0 is the whole match, so the highest group number is one less than the count.
        let last_group = anchored_pattern.captures_len() - 1;
        let replacement = translate_java_replacement(&captures["replacement"], last_group);
        let case = match captures.name("case").map(|letter| letter.as_str()) {
            None => CaseConversion::Keep,
            Some("L") => CaseConversion::Lower,
            Some(_) => CaseConversion::Upper,
        };
        Ok(Self::Replace { anchored_pattern, pattern, replacement, case })
    }

    /// Returns the user name, or `None` if the rule does not match the subject.
    fn apply(&self, subject: &str) -> Option<String> {
        let Self::Replace { anchored_pattern, pattern, replacement, case } = self else {
            return Some(subject.into());
        };
        if !anchored_pattern.is_match(subject) {
            return None;
        }
        let user = replace_all(pattern, subject, replacement);
        Some(match case {
            CaseConversion::Keep => user,
            CaseConversion::Lower => user.to_lowercase(),
            CaseConversion::Upper => user.to_uppercase(),
        })
    }
}

/// Replaces every match as Java does. Unlike `Regex::replace_all`, Java also replaces an empty match that directly
/// follows another match, so `(.*)` matches twice: the whole text, and then nothing at its end.
fn replace_all(pattern: &Regex, text: &str, replacement: &str) -> String {
    let mut replaced = String::new();
    let mut copied_until = 0;
    let mut search_from = 0;
    while let Some(captures) = pattern.captures_at(text, search_from)
        && let Some(found) = captures.get(0)
    {
        replaced += &text[copied_until..found.start()];
        captures.expand(replacement, &mut replaced);
        copied_until = found.end();
        search_from = found.end();

        if found.is_empty() {
            let Some(next) = text[search_from..].chars().next() else { break };
            search_from += next.len_utf8();
        }
    }
    replaced + &text[copied_until..]
}

/// Translates a replacement from Java's syntax to the syntax of `regex_lite`.
///
/// `$1` becomes `${1}`, so that a letter after it is not read as part of a group's name. `${name}` is the same in both.
/// A backslash makes the next character literal. A `$` that refers to no group stays literal too.
fn translate_java_replacement(java: &str, last_group: usize) -> String {
    const LITERAL_DOLLAR: &str = "$$";

    let mut translated = String::new();
    let mut chars = java.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '$' if chars.peek() == Some(&'{') => translated.push('$'),
            '$' => match read_group_number(&mut chars, last_group) {
                Some(group) => translated += &format!("${{{group}}}"),
                None => translated += LITERAL_DOLLAR,
            },
            '\\' => match chars.next() {
                Some('$') => translated += LITERAL_DOLLAR,
                Some(escaped) => translated.push(escaped),
                None => translated.push('\\'),
            },
            _ => translated.push(c),
        }
    }
    translated
}

/// Reads as many digits as still form the number of a group, as Java does. Returns `None` if not even one digit does.
fn read_group_number(chars: &mut Peekable<Chars<'_>>, last_group: usize) -> Option<usize> {
    let mut group = None;
    while let Some(digit) = chars.peek().and_then(|c| c.to_digit(10)) {
        let with_digit = group.unwrap_or(0) * 10 + digit as usize;
        if with_digit > last_group {
            break;
        }
        group = Some(with_digit);
        chars.next();
    }
    group
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_names_the_user() {
        let rules =
            r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(.*?),OU=(.*?)$/$1_$2\/$3/L ,RULE:O=(a|ab)/$1/U,DEFAULT";
        let mapper = PrincipalMapper::parse(rules).unwrap();
        for (subject, user) in
            [("CN=App,OU=Services,O=x", "App"), ("CN=Ann,OU=Dev", "ann_dev/$3"), ("O=a", "A"), ("CN=other", "CN=other")]
        {
            assert_eq!(mapper.map(subject).as_deref(), Some(user));
        }
    }

    #[test]
    fn every_match_is_replaced_and_an_empty_one_too() {
        for (rule, subject, user) in [
            ("RULE:[A-Z]+=(.*?)(,|$)/$1./", "CN=ann,OU=dev", "ann.dev."),
            ("RULE:(.*)/$1@x/", "CN=ann", "CN=ann@x@x"),
            ("RULE:^(.*)$/$1@x/", "CN=ann", "CN=ann@x"),
            ("RULE:.*?/-/", "O=é", "-O-=-é-"),
        ] {
            assert_eq!(PrincipalMapper::parse(rule).unwrap().map(subject).as_deref(), Some(user), "{rule}");
        }
    }

    #[test]
    fn a_rule_without_its_last_slash_is_refused() {
        assert!(PrincipalMapper::parse("RULE:x/y").is_err());
    }
}
