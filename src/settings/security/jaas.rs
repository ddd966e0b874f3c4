//! The value of `sasl.jaas.config`: `module required name="value" ... ;`.

use std::iter::Peekable;
use std::str::Chars;

pub(super) struct Login {
    pub module: String,
    pub options: Vec<(String, String)>,
}

struct Words<'a>(Peekable<Chars<'a>>);

impl Words<'_> {
    fn next_is(&mut self, wanted: char) -> bool {
        while self.0.next_if(|c| c.is_whitespace()).is_some() {}
        self.0.next_if_eq(&wanted).is_some()
    }

    /// Bare, or between either kind of quotes with Java's escapes.
    fn word(&mut self) -> Option<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|quote| self.next_is(*quote)) else {
            let bare = std::iter::from_fn(|| self.0.next_if(|c| !c.is_whitespace() && !"=;\"'".contains(*c)));
            return Some(bare.collect::<String>()).filter(|word| !word.is_empty());
        };
        let mut word = String::new();
        loop {
            word.push(match self.0.next()? {
                end if end == quote => return Some(word),
                '\\' => match self.0.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                },
                other => other,
            });
        }
    }
}

pub(super) fn parse(text: &str) -> Option<Login> {
    let mut words = Words(text.chars().peekable());
    let (module, flag, mut options) = (words.word()?, words.word()?.to_lowercase(), Vec::new());
    while !words.next_is(';') {
        let name = words.word()?;
        options.push((name, words.next_is('=').then(|| words.word())??));
    }
    let is_flag = ["required", "requisite", "sufficient", "optional"].contains(&&*flag);
    (is_flag && words.0.all(char::is_whitespace)).then_some(Login { module, options })
}

#[test]
fn values_are_bare_or_quoted() {
    let login = parse("a.B required\n  user_a=\"x \\\"y;\" user_b = 'z' c=d ;\n").unwrap();
    let options = [("user_a", "x \"y;"), ("user_b", "z"), ("c", "d")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!((&*login.module, login.options), ("a.B", options.into()));
    for text in ["a.B required", "a.B x=y;", "a.B required x;", "a.B required x=\"y;", "a.B required; c.D required;"] {
        assert!(parse(text).is_none(), "{text}");
    }
}
