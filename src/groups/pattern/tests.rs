//! Tests of the syntax of patterns. The expected answers are those of RE2/J 1.8.

use super::*;

fn compile(pattern: &str) -> Result<Regex, PatternError> {
    compile_full_match(pattern, PatternLimits::LARGE)
}

#[test]
fn patterns_match_what_they_match_in_kafka() {
    for (pattern, matching, other) in [
        (r"[\w-.]+", "a-b.c_1", "a/b"),
        (r"\p{Lu}\pL+", "Éa", "éa"),
        (r"\p{Greek}\P{^Nd}\p{Zl}", "λ1\u{2028}", "l1\u{2028}"),
        (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
        (r"\Qa.b", "a.b", "axb"),
        (r"\\Qa", r"\Qa", "a"),
        (r"(?i)ké(?-i)a", "\u{212A}Éa", "kéA"),
        (r"(?i:[^a])b", "cb", "Ab"),
        (r"[[:alpha:]][[:^digit:]]", "a-", "é-"),
        (r"a{,2}{", "a{,2}{", "aa{"),
        (r"a{01}", "a{01}", "a"),
        (r"a{2,}?", "aaa", "a"),
        (r"a+(?i)?", "", "b"),
        (r"\w\d", "a1", "é1"),
        (r"\d", "1", "٣"),
        (r"\s", "\t", "\x0B"),
        (r"a\b.", "aé", "ab"),
        (r"[a&&b][]~~][[]", "&][", "c]["),
        (r"\<\141\x{e9}\x41\é", "<aéAé", "aéAé"),
        (r"a|\x{D800}|\p{Cs}", "a", ""),
        (r"(?P<x>a)(?<y>b)|c", "c", "abc"),
        (r"(?s:.).", "\na", "a\n"),
        (r"[\p{L}\d._-]{1,249}", "orders.v1", ""),
    ] {
        let regex = compile(pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
        assert!(regex.is_match(matching), "{pattern}");
        assert!(!regex.is_match(other), "{pattern}");
    }
}

#[test]
fn patterns_that_kafka_refuses_are_refused() {
    let patterns = r"a)(b (a a\ * a** a++ a{2}{3} a{1001} a{2,1} {2} {* [a [] [b-a] [a-\d] [[:foo:]] [\b] \p{greek}
        \p{Grek} \p{Letter} \p \1 \8 \C \E \Z \u0041 \x4 \x{110000} (?x)a (?u)a (?i-) (?=a) (?<!a)
        (?P<a.b>c) (?P<n>a)(?P<n>b)";
    for pattern in patterns.split_whitespace() {
        assert!(matches!(compile(pattern), Err(PatternError::Syntax(_))), "{pattern}");
    }
}

#[test]
fn patterns_beyond_the_limits_are_refused() {
    let deeply_nested = "(".repeat(10_000) + &")".repeat(10_000);
    let repeated_repetition = "a".to_owned() + &"*(?)".repeat(10_000);
    for pattern in ["(a{1000}){1000}", "(((){1000}){1000}){1000}", &deeply_nested, &repeated_repetition] {
        assert_eq!(compile(pattern).err(), Some(PatternError::TooLarge));
    }
    assert_eq!(compile(&"a".repeat(70_000)).err(), Some(PatternError::TooLarge));
}

#[test]
fn a_class_that_takes_many_steps_is_refused_although_its_translation_is_short() {
    let translate = |pattern: &str| syntax::translate(pattern, PatternLimits::SMALL.compiled_bytes).map(drop);
    assert_eq!(translate(r"(?i)[\pL\pN._-]+"), Ok(()));

    let many_ranges = format!("[{}]", r"\pL".repeat(100));
    let many_case_pairs = format!("(?i){}", r"[\x00-\x{10FFFF}]".repeat(100));
    // This class is refused before its end, where the `]` is missing.
    let unclosed = format!("(?i)[{}", r"\pL".repeat(20_000));
    for pattern in [many_ranges, many_case_pairs, unclosed] {
        assert_eq!(translate(&pattern), Err(PatternError::TooLarge));
    }
}

#[test]
fn posix_classes_that_never_end_are_literals_and_are_read_in_one_pass() {
    // With a search for the end at each `[:`, this would read 40 GB.
    let pattern = format!("[{}a]", "[:".repeat(200_000));
    assert_eq!(syntax::translate(&pattern, usize::MAX), syntax::translate(r"[:\[a]", usize::MAX));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_pattern_does_not_wait_for_the_pool_of_large_ones() {
    let pools = PatternPools { large: crate::blocking::BlockingPool::new(0), ..PatternPools::default() };
    let names = ["orders.v1".into(), "other".into()];
    assert_eq!(match_names(&pools, r"orders\..*", &names).await, Ok(vec![true, false]));
}
