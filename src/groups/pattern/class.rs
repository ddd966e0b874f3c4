//! The sets of characters that RE2/J has names for, and what they become when case is ignored.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// The Unicode categories and scripts that RE2/J knows. It takes no other spelling, unlike `regex_syntax`.
const UNICODE_CLASSES: &str = "Any C Cc Cf Co L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm \
    So Z Zl Zp Zs Arabic Armenian Avestan Balinese Bamum Batak Bengali Bopomofo Brahmi Braille Buginese Buhid \
    Canadian_Aboriginal Carian Cham Cherokee Common Coptic Cuneiform Cypriot Cyrillic Deseret Devanagari \
    Egyptian_Hieroglyphs Ethiopic Georgian Glagolitic Gothic Greek Gujarati Gurmukhi Han Hangul Hanunoo Hebrew \
    Hiragana Imperial_Aramaic Inherited Inscriptional_Pahlavi Inscriptional_Parthian Javanese Kaithi Kannada Katakana \
    Kayah_Li Kharoshthi Khmer Lao Latin Lepcha Limbu Linear_B Lisu Lycian Lydian Malayalam Mandaic Meetei_Mayek \
    Mongolian Myanmar New_Tai_Lue Nko Ogham Ol_Chiki Old_Italic Old_Persian Old_South_Arabian Old_Turkic Oriya Osmanya \
    Phags_Pa Phoenician Rejang Runic Samaritan Saurashtra Shavian Sinhala Sundanese Syloti_Nagri Syriac Tagalog \
    Tagbanwa Tai_Le Tai_Tham Tai_Viet Tamil Telugu Thaana Thai Tibetan Tifinagh Ugaritic Vai Yi";
const POSIX_CLASSES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

const BEFORE_SURROGATES: char = '\u{D7FF}';
const AFTER_SURROGATES: char = '\u{E000}';
/// Unicode's later planes have no letters with case.
const LAST_CASED: char = '\u{1FFFF}';
/// The upper case of this Turkish letter is `I`, but case folding keeps it apart from `i`.
const DOTLESS_I: char = 'ı';

/// Pairs each letter with its folded form, in both orders. The table of `regex_syntax` would take memory in every
/// broker, and this one takes none until a pattern ignores case.
static CASE_PAIRS: LazyLock<BTreeSet<(char, char)>> = LazyLock::new(|| {
    let mut pairs = BTreeSet::new();
    for letter in 'A'..=LAST_CASED {
        let upper = only_char(letter.to_uppercase()).unwrap_or(letter);
        let folded = only_char(upper.to_lowercase()).unwrap_or(letter);
        if folded != letter && letter != DOTLESS_I {
            pairs.extend([(letter, folded), (folded, letter)]);
        }
    }
    pairs
});

fn only_char(mut chars: impl ExactSizeIterator<Item = char>) -> Option<char> {
    if chars.len() == 1 { chars.next() } else { None }
}

/// Adds the other cases of each letter in the class. Returns how many pairs of letters that visited.
pub(super) fn add_other_cases(class: &mut ClassUnicode) -> usize {
    let mut visited_pairs = 0;
    // The first round reaches each folded form, and the second all letters that have that form.
    for _ in 0..2 {
        let pairs = class.iter().flat_map(|range| CASE_PAIRS.range((range.start(), '\0')..=(range.end(), char::MAX)));
        let others = Vec::from_iter(pairs.map(|&(_, other)| ClassUnicodeRange::new(other, other)));
        visited_pairs += others.len();
        class.union(&ClassUnicode::new(others));
    }
    visited_pairs
}

/// Returns the characters from one code point to another. A pattern can name surrogates, which no name contains.
pub(super) fn of_range(first: u32, last: u32) -> ClassUnicode {
    let first = char::from_u32(first).unwrap_or(AFTER_SURROGATES);
    let last = char::from_u32(last).unwrap_or(BEFORE_SURROGATES);
    ClassUnicode::new((first <= last).then(|| ClassUnicodeRange::new(first, last)))
}

/// Returns the class of `\d`, `\s` or `\w` for its letter. These classes have only ASCII characters.
pub(super) fn perl(letter: char) -> Option<ClassUnicode> {
    match letter {
        'd' => posix("digit"),
        's' => parse(r"[\t\n\f\r ]"),
        'w' => posix("word"),
        _ => None,
    }
}

/// Returns the class of `[:name:]`.
pub(super) fn posix(name: &str) -> Option<ClassUnicode> {
    if is_listed(name, POSIX_CLASSES) { parse(&format!("[[:{name}:]]")) } else { None }
}

/// Returns the class of `\p{name}`.
pub(super) fn unicode(name: &str) -> Option<ClassUnicode> {
    match name {
        // These are the surrogates.
        "Cs" => Some(ClassUnicode::empty()),
        "Unknown" => parse(r"[\p{Cn}\p{Co}]"),
        _ if is_listed(name, UNICODE_CLASSES) => parse(&format!(r"\p{{{name}}}")),
        _ => None,
    }
}

fn is_listed(name: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// Returns the characters of a class in the syntax of `regex_syntax`.
fn parse(class: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        // A class of one character is parsed as that character.
        HirKind::Literal(literal) => {
            let chars = str::from_utf8(&literal.0).ok()?.chars();
            Some(ClassUnicode::new(chars.map(|only| ClassUnicodeRange::new(only, only))))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_class_has_characters() {
        for name in UNICODE_CLASSES.split(' ') {
            assert!(unicode(name).is_some_and(|class| !class.ranges().is_empty()), "{name}");
        }
        for name in POSIX_CLASSES.split(' ') {
            assert!(posix(name).is_some_and(|class| !class.ranges().is_empty()), "{name}");
        }
    }
}
