//! Parses the value of `sasl.jaas.config`, which has the form `module required name="value" ... ;`.

use std::iter::Peekable;
use std::str::Chars;

/// JAAS requires one of these flags after the module. With a single module, they all mean the same.
const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// One login module with its options.
pub(super) struct JaasConfig {
    /// The name of the module's Java class.
    pub login_module: String,
    pub options: Vec<JaasOption>,
}

/// One `name=value` pair of a login module. The value may be a password.
pub(super) struct JaasOption {
    pub name: String,
    pub value: String,
}

impl JaasConfig {
    /// Returns `None` unless the text is exactly one well-formed login module.
    pub fn parse(text: &str) -> Option<Self> {
        let mut tokenizer = JaasTokenizer { chars: text.chars().peekable() };
        let login_module = tokenizer.read_word()?;
        let control_flag = tokenizer.read_word()?.to_lowercase();
        if !CONTROL_FLAGS.contains(&control_flag.as_str()) {
            return None;
        }

        let mut options = Vec::new();
        while !tokenizer.consume(';') {
            let name = tokenizer.read_word()?;
            if !tokenizer.consume('=') {
                return None;
            }
            let value = tokenizer.read_word()?;
            options.push(JaasOption { name, value });
        }

        if !tokenizer.is_at_end() {
            return None;
        }
        Some(Self { login_module, options })
    }

    /// Returns the value of the first option with this name.
    pub fn option(&self, name: &str) -> Option<&str> {
        let option = self.options.iter().find(|option| option.name == name)?;
        Some(&option.value)
    }
}

struct JaasTokenizer<'a> {
    chars: Peekable<Chars<'a>>,
}

impl JaasTokenizer<'_> {
    fn skip_whitespace(&mut self) {
        while self.chars.next_if(|c| c.is_whitespace()).is_some() {}
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_whitespace();
        self.chars.peek().is_none()
    }

    /// Skips whitespace and then `wanted`, if `wanted` comes next. Returns whether it did.
    fn consume(&mut self, wanted: char) -> bool {
        self.skip_whitespace();
        self.chars.next_if_eq(&wanted).is_some()
    }

    /// Reads a word that is bare or stands between either kind of quotes.
    fn read_word(&mut self) -> Option<String> {
        self.skip_whitespace();
        match self.chars.next_if(|c| matches!(c, '"' | '\'')) {
            Some(quote) => self.read_until_quote(quote),
            None => self.read_bare_word(),
        }
    }

    fn read_bare_word(&mut self) -> Option<String> {
        let mut word = String::new();
        while let Some(c) = self.chars.next_if(|c| !c.is_whitespace() && !matches!(c, '=' | ';' | '"' | '\'')) {
            word.push(c);
        }
        if word.is_empty() { None } else { Some(word) }
    }

    /// Reads the rest of a quoted word, and replaces Java's escapes. Returns `None` if the closing quote is missing.
    fn read_until_quote(&mut self, quote: char) -> Option<String> {
        let mut word = String::new();
        loop {
            let c = self.chars.next()?;
            if c == quote {
                return Some(word);
            }
            if c != '\\' {
                word.push(c);
                continue;
            }
            word.push(match self.chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_bare_or_quoted() {
        let config = JaasConfig::parse("a.B required\n  user_a=\"x \\\"y;\" user_b = 'z' c=d ;\n").unwrap();
        assert_eq!(config.login_module, "a.B");
        let options: Vec<_> = config.options.iter().map(|option| (&*option.name, &*option.value)).collect();
        assert_eq!(options, [("user_a", "x \"y;"), ("user_b", "z"), ("c", "d")]);
    }

    #[test]
    fn anything_but_one_whole_module_is_refused() {
        for text in
            ["a.B required", "a.B x=y;", "a.B required x;", "a.B required x=\"y;", "a.B required; c.D required;"]
        {
            assert!(JaasConfig::parse(text).is_none(), "{text}");
        }
    }
}
