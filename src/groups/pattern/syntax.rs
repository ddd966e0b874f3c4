//! Translates a pattern from the syntax of RE2/J to that of `regex_lite`.
//!
//! The two read many patterns differently, such as `[\w-.]`, `[a&&b]`, `a{,2}` and `\<`, and each takes some that the
//! other refuses. Nothing is therefore passed through: every class is spelled out, and every flag is applied here.

use std::collections::HashSet;

use regex_syntax::hir::ClassUnicode;

use super::{PatternError, class};

/// The highest count in a repetition such as `a{2,5}`.
const MAX_REPEAT_COUNT: u32 = 1000;
/// An octal escape has at most this many digits.
const MAX_OCTAL_DIGITS: usize = 3;

const INVALID_CLASS: PatternError = PatternError::Syntax("invalid character class range");
const INVALID_ESCAPE: PatternError = PatternError::Syntax("invalid escape sequence");
const INVALID_FLAGS: PatternError = PatternError::Syntax("invalid or unsupported Perl syntax");
const INVALID_GROUP_NAME: PatternError = PatternError::Syntax("invalid named capture");

/// Returns a pattern that matches the same names. Fails if that would be longer than `max_bytes`, or if its
/// classes take more than that many steps to work out.
pub(super) fn translate(pattern: &str, max_bytes: usize) -> Result<String, PatternError> {
    let mut translator = PatternTranslator { rest: pattern, max_bytes, ..PatternTranslator::default() };
    while !translator.rest.is_empty() {
        translator.translate_next()?;
        translator.check_size()?;
    }
    if !translator.outer_flags.is_empty() {
        return Err(PatternError::Syntax("missing closing )"));
    }
    Ok(translator.output)
}

/// What `(?i)`, `(?m)` and `(?s)` switch on.
#[derive(Clone, Copy, Default)]
struct PatternFlags {
    ignores_case: bool,
    is_multi_line: bool,
    dot_matches_newline: bool,
}

/// How often an expression is repeated.
struct RepeatCounts {
    min: u32,
    max: Option<u32>,
}

#[derive(Default)]
struct PatternTranslator<'a> {
    /// The part of the pattern that has not been read.
    rest: &'a str,
    output: String,
    max_bytes: usize,
    /// How many ranges and pairs of letters have been visited. A class can take many steps and yield little output.
    class_steps: usize,
    flags: PatternFlags,
    /// For each open group, these are the flags that hold again after it.
    outer_flags: Vec<PatternFlags>,
    group_names: HashSet<&'a str>,
    /// Whether the output ends in an expression that can be repeated.
    has_operand: bool,
    follows_repetition: bool,
    /// Whether `rest` is known to have no `:]`. Searching it again at each `[:` would take quadratic time.
    lacks_posix_class_end: bool,
}

impl<'a> PatternTranslator<'a> {
    fn check_size(&self) -> Result<(), PatternError> {
        if self.output.len().max(self.class_steps) > self.max_bytes { Err(PatternError::TooLarge) } else { Ok(()) }
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next()?;
        self.rest = chars.as_str();
        Some(next)
    }

    /// Reads `prefix` if it comes next, and returns whether it did.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = rest;
        true
    }

    /// Reads up to and including `end`, and returns the text before it. Without an `end`, this reads nothing.
    fn read_until(&mut self, end: &str) -> Option<&'a str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    fn translate_next(&mut self) -> Result<(), PatternError> {
        if let Some(counts) = self.read_repetition() {
            return self.write_repetition(&counts);
        }
        // RE2/J refuses to repeat a literal `{`, as if that were a repetition.
        self.follows_repetition = self.rest.starts_with('{');

        if let Some(class) = self.read_class_escape()? {
            self.write_class(&class);
            return Ok(());
        }
        let Some(next) = self.next_char() else {
            return Ok(());
        };
        match next {
            '(' => self.translate_group_start()?,
            ')' => {
                self.flags = self.outer_flags.pop().ok_or(PatternError::Syntax("unexpected )"))?;
                self.write_operand(")");
            }
            '|' => {
                self.output.push('|');
                self.has_operand = false;
            }
            '^' => self.write_operand(if self.flags.is_multi_line { "(?m:^)" } else { "^" }),
            '$' => self.write_operand(if self.flags.is_multi_line { "(?m:$)" } else { "$" }),
            '.' => self.write_operand(if self.flags.dot_matches_newline { "(?s:.)" } else { "." }),
            '[' => {
                let class = self.read_bracketed_class()?;
                self.write_class(&class);
            }
            '\\' => self.translate_escape()?,
            literal => self.write_literal(literal.into()),
        }
        Ok(())
    }

    /// Reads a repetition operator, if one comes next. A `{` that does not start one is a literal.
    fn read_repetition(&mut self) -> Option<RepeatCounts> {
        if self.skip("*") {
            return Some(RepeatCounts { min: 0, max: None });
        }
        if self.skip("+") {
            return Some(RepeatCounts { min: 1, max: None });
        }
        if self.skip("?") {
            return Some(RepeatCounts { min: 0, max: Some(1) });
        }

        let inside = self.rest.strip_prefix('{')?;
        let length = inside.find(|next: char| !next.is_ascii_digit() && next != ',')?;
        let (numbers, after_numbers) = inside.split_at(length);
        let (min, max) = numbers.split_once(',').unwrap_or((numbers, numbers));
        let min = parse_count(min)?;
        let max = if max.is_empty() { None } else { Some(parse_count(max)?) };
        self.rest = after_numbers.strip_prefix('}')?;
        Some(RepeatCounts { min, max })
    }

    fn write_repetition(&mut self, &RepeatCounts { min, max }: &RepeatCounts) -> Result<(), PatternError> {
        if !(min..=MAX_REPEAT_COUNT).contains(&max.unwrap_or(min)) {
            return Err(PatternError::Syntax("invalid repeat count"));
        }
        if self.follows_repetition {
            return Err(PatternError::Syntax("invalid nested repetition operator"));
        }
        if !self.has_operand {
            return Err(PatternError::Syntax("missing argument to repetition operator"));
        }

        // Whether a repetition is greedy makes no difference to which whole names match.
        self.skip("?");
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.output.push_str(&format!("{{{min},{max}}}"));
        self.follows_repetition = true;
        Ok(())
    }

    /// Translates what follows a `(`.
    fn translate_group_start(&mut self) -> Result<(), PatternError> {
        if self.skip("?P<") || self.skip("?<") {
            self.read_group_name()?;
        } else if self.skip("?") {
            return self.translate_flags();
        }
        self.open_group();
        Ok(())
    }

    fn open_group(&mut self) {
        self.outer_flags.push(self.flags);
        self.output.push_str("(?:");
        self.has_operand = false;
    }

    fn read_group_name(&mut self) -> Result<(), PatternError> {
        let name = self.read_until(">").ok_or(INVALID_GROUP_NAME)?;
        if name.is_empty() || !name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_') {
            return Err(INVALID_GROUP_NAME);
        }
        if !self.group_names.insert(name) {
            return Err(PatternError::Syntax("duplicate capture group name"));
        }
        Ok(())
    }

    /// Translates what follows the `(?` of `(?i-s)` or `(?i-s:…)`.
    fn translate_flags(&mut self) -> Result<(), PatternError> {
        let mut flags = self.flags;
        let mut is_switched_on = true;
        loop {
            match self.next_char().ok_or(INVALID_FLAGS)? {
                'i' => flags.ignores_case = is_switched_on,
                'm' => flags.is_multi_line = is_switched_on,
                's' => flags.dot_matches_newline = is_switched_on,
                // This flag only changes which repetitions are greedy.
                'U' => {}
                '-' if is_switched_on && !self.rest.starts_with([':', ')']) => is_switched_on = false,
                ':' => {
                    self.open_group();
                    break;
                }
                ')' => break,
                _ => return Err(INVALID_FLAGS),
            }
        }
        self.flags = flags;
        Ok(())
    }

    /// Translates what follows a backslash outside of brackets, unless that names a class.
    fn translate_escape(&mut self) -> Result<(), PatternError> {
        if self.skip("A") {
            self.write_operand("^");
        } else if self.skip("z") {
            self.write_operand("$");
        } else if self.skip("b") {
            self.write_operand(r"(?:\b)");
        } else if self.skip("B") {
            self.write_operand(r"(?:\B)");
        } else if self.skip("Q") {
            // A quote without `\E` runs to the end of the pattern.
            let quoted = self.read_until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            for literal in quoted.chars() {
                self.write_literal(literal.into());
            }
        } else {
            let code_point = self.read_escaped_char().ok_or(INVALID_ESCAPE)?;
            self.write_literal(code_point);
        }
        Ok(())
    }

    /// Reads what follows the backslash of an escape that stands for one character, and returns its code point.
    fn read_escaped_char(&mut self) -> Option<u32> {
        let octal_digits = self.rest.bytes().take(MAX_OCTAL_DIGITS).take_while(|byte| matches!(byte, b'0'..=b'7'));
        let octal_length = octal_digits.count();
        // Any other single digit would be a backreference, which RE2/J does not have.
        if octal_length > 1 || self.rest.starts_with('0') {
            return self.read_digits(octal_length, 8);
        }
        if self.skip("x{") {
            return parse_digits(self.read_until("}")?, 16).filter(|code_point| *code_point <= char::MAX.into());
        }

        let escaped = match self.next_char()? {
            'x' => return self.read_digits(2, 16),
            'a' => '\x07',
            'f' => '\x0C',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0B',
            other if other.is_ascii_alphanumeric() => return None,
            other => other,
        };
        Some(escaped.into())
    }

    fn read_digits(&mut self, length: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        parse_digits(digits, radix)
    }

    /// Reads an escape that names a class, such as `\d` or `\p{Lu}`, if one comes next.
    fn read_class_escape(&mut self) -> Result<Option<ClassUnicode>, PatternError> {
        let Some(escaped) = self.rest.strip_prefix('\\') else {
            return Ok(None);
        };
        let mut chars = escaped.chars();
        let Some(letter) = chars.next() else {
            return Ok(None);
        };
        let is_negated = letter.is_ascii_uppercase();

        if let Some(class) = class::perl(letter.to_ascii_lowercase()) {
            self.rest = chars.as_str();
            return Ok(Some(self.apply_case_and_negation(class, is_negated)));
        }
        if !letter.eq_ignore_ascii_case(&'p') {
            return Ok(None);
        }

        self.rest = chars.as_str();
        let name =
            if self.skip("{") { self.read_until("}").map(String::from) } else { self.next_char().map(String::from) };
        let name = name.ok_or(INVALID_CLASS)?;
        let class = class::unicode(name.strip_prefix('^').unwrap_or(&name)).ok_or(INVALID_CLASS)?;
        Ok(Some(self.apply_case_and_negation(class, is_negated != name.starts_with('^'))))
    }

    /// Reads what follows a `[`.
    fn read_bracketed_class(&mut self) -> Result<ClassUnicode, PatternError> {
        let is_negated = self.skip("^");
        // There is no empty class, so a `]` in the first place is a literal.
        let mut class = self.read_class_item()?;
        while !self.skip("]") {
            let item = self.read_class_item()?;
            self.class_steps += class.ranges().len() + item.ranges().len();
            self.check_size()?;
            class.union(&item);
        }
        if is_negated {
            class.negate();
        }
        Ok(class)
    }

    /// Reads a named class, a range or a single character between brackets.
    fn read_class_item(&mut self) -> Result<ClassUnicode, PatternError> {
        if let Some(opened) = self.read_posix_class() {
            let name = opened.strip_prefix("[:").ok_or(INVALID_CLASS)?;
            let class = class::posix(name.strip_prefix('^').unwrap_or(name)).ok_or(INVALID_CLASS)?;
            return Ok(self.apply_case_and_negation(class, name.starts_with('^')));
        }
        if let Some(class) = self.read_class_escape()? {
            return Ok(class);
        }

        let first = self.read_class_char()?;
        let is_range = !self.rest.starts_with("-]") && self.skip("-");
        let last = if is_range { self.read_class_char()? } else { first };
        if last < first {
            return Err(INVALID_CLASS);
        }
        Ok(self.apply_case(class::of_range(first, last)))
    }

    /// Reads a class such as `[:alpha:]`, if one comes next, and returns it without its `:]`.
    fn read_posix_class(&mut self) -> Option<&'a str> {
        if self.lacks_posix_class_end || !self.rest.starts_with("[:") {
            return None;
        }
        let opened = self.read_until(":]");
        self.lacks_posix_class_end = opened.is_none();
        opened
    }

    fn read_class_char(&mut self) -> Result<u32, PatternError> {
        match self.next_char().ok_or(PatternError::Syntax("missing closing ]"))? {
            '\\' => self.read_escaped_char().ok_or(INVALID_ESCAPE),
            literal => Ok(literal.into()),
        }
    }

    fn apply_case(&mut self, mut class: ClassUnicode) -> ClassUnicode {
        if self.flags.ignores_case {
            self.class_steps += class::add_other_cases(&mut class);
        }
        class
    }

    /// The other cases are added first, so that a negated class has none of them.
    fn apply_case_and_negation(&mut self, class: ClassUnicode, is_negated: bool) -> ClassUnicode {
        let mut class = self.apply_case(class);
        if is_negated {
            class.negate();
        }
        class
    }

    fn write_operand(&mut self, text: &str) {
        self.output.push_str(text);
        self.has_operand = true;
    }

    fn write_literal(&mut self, code_point: u32) {
        let class = self.apply_case(class::of_range(code_point, code_point));
        self.write_class(&class);
    }

    fn write_class(&mut self, class: &ClassUnicode) {
        match class.ranges() {
            [] => self.write_operand(r"[^\x00-\x{10FFFF}]"),
            [only] if only.start() == only.end() => self.write_operand(&escape(only.start())),
            ranges => {
                let ranges = ranges.iter().map(|range| format!("{}-{}", escape(range.start()), escape(range.end())));
                self.write_operand(&format!("[{}]", String::from_iter(ranges)));
            }
        }
    }
}

/// Returns text that stands for this character, both inside and outside of brackets.
fn escape(literal: char) -> String {
    if literal.is_ascii_punctuation() { format!(r"\x{:02X}", u32::from(literal)) } else { literal.into() }
}

/// Parses a number that has no sign.
fn parse_digits(digits: &str, radix: u32) -> Option<u32> {
    if digits.starts_with('+') { None } else { u32::from_str_radix(digits, radix).ok() }
}

/// Parses a count of a repetition, which has no leading zeros. A count that overflows becomes the highest number.
fn parse_count(digits: &str) -> Option<u32> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let has_leading_zero = digits.len() > 1 && digits.starts_with('0');
    (is_number && !has_leading_zero).then(|| digits.parse().unwrap_or(u32::MAX))
}
