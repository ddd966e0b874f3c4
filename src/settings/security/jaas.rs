//! Parses the value of `sasl.jaas.config`, which has the form `module required name="value" ... ;`, and a JAAS file,
//! which has such modules in sections of the form `Name { ... };`.

use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::input::RawSetting;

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

/// The content of a JAAS file.
pub(super) struct JaasFile {
    sections: Vec<JaasSection>,
}

/// The login modules that a JAAS file has under one name.
pub(super) struct JaasSection {
    name: String,
    pub origin: SettingOrigin,
    pub modules: Vec<JaasConfig>,
}

impl JaasFile {
    pub fn parse(file_name: &str, text: &str) -> Result<Self, SettingsError> {
        let mut tokenizer = JaasTokenizer { rest: text };
        let place = |tokenizer: &JaasTokenizer<'_>| {
            SettingOrigin::at_position(file_name, text, text.len() - tokenizer.rest.len())
        };

        let mut file = Self { sections: Vec::new() };
        while !tokenizer.is_at_end() {
            let origin = place(&tokenizer);
            let Some(section) = tokenizer.read_section(origin) else {
                let form = "KafkaServer { module required user_alice=\"password\" ... ; };";
                return Err(place(&tokenizer).error(format!("a JAAS file has the form: {form}")));
            };
            if file.section(&section.name).is_some() {
                return Err(section.origin.error("an earlier section has the same name; keep one of the two."));
            }
            file.sections.push(section);
        }
        Ok(file)
    }

    pub fn section(&self, name: &str) -> Option<&JaasSection> {
        self.sections.iter().find(|section| section.name == name)
    }
}

/// Writes a `PlainLoginModule` with these options, as [`JaasConfig::parse`] reads it.
pub(super) fn format_plain_login_module(options: &[RawSetting]) -> String {
    let quote = |word: &str| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""));
    let options: Vec<_> =
        options.iter().map(|option| format!("{}={}", quote(&option.name), quote(&option.text))).collect();
    format!("PlainLoginModule required {};", options.join(" "))
}

impl JaasConfig {
    /// Returns `None` unless the text is exactly one well-formed login module.
    pub fn parse(text: &str) -> Option<Self> {
        let mut tokenizer = JaasTokenizer { rest: text };
        let config = tokenizer.read_module()?;
        if tokenizer.is_at_end() { Some(config) } else { None }
    }

    pub fn class_without_package(&self) -> &str {
        self.login_module.rsplit('.').next().unwrap_or_default()
    }

    /// Returns the value of the first option with this name.
    pub fn option(&self, name: &str) -> Option<&str> {
        let option = self.options.iter().find(|option| option.name == name)?;
        Some(&option.value)
    }
}

struct JaasTokenizer<'a> {
    /// The text that has not been read yet.
    rest: &'a str,
}

impl JaasTokenizer<'_> {
    fn read_section(&mut self, origin: SettingOrigin) -> Option<JaasSection> {
        let name = self.read_word_until(&['{'])?;
        self.require('{')?;
        let mut modules = Vec::new();
        while !self.consume('}') {
            modules.push(self.read_module()?);
        }
        self.require(';')?;
        Some(JaasSection { name, origin, modules })
    }

    fn read_module(&mut self) -> Option<JaasConfig> {
        let login_module = self.read_word()?;
        let control_flag = self.read_word()?.to_lowercase();
        if !CONTROL_FLAGS.contains(&control_flag.as_str()) {
            return None;
        }

        let mut options = Vec::new();
        while !self.consume(';') {
            let name = self.read_word()?;
            self.require('=')?;
            let value = self.read_word()?;
            options.push(JaasOption { name, value });
        }
        Some(JaasConfig { login_module, options })
    }

    fn skip_whitespace_and_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_start();
            if let Some(comment) = self.rest.strip_prefix("//") {
                self.rest = comment.trim_start_matches(|c| !matches!(c, '\r' | '\n'));
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                self.rest = comment.split_once("*/").map_or("", |(_, after_comment)| after_comment);
            } else {
                return;
            }
        }
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_whitespace_and_comments();
        self.rest.is_empty()
    }

    /// Skips whitespace and then `wanted`. Returns `None` if something else comes next.
    fn require(&mut self, wanted: char) -> Option<()> {
        self.skip_whitespace_and_comments();
        self.rest = self.rest.strip_prefix(wanted)?;
        Some(())
    }

    /// Skips whitespace and then `wanted`, if `wanted` comes next. Returns whether it did.
    fn consume(&mut self, wanted: char) -> bool {
        self.require(wanted).is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next()?;
        self.rest = chars.as_str();
        Some(c)
    }

    /// Reads a word that is bare or stands between either kind of quotes.
    fn read_word(&mut self) -> Option<String> {
        self.read_word_until(&['=', ';', '"', '\''])
    }

    /// Like `read_word`, for a word that ends at whitespace or at one of `delimiters` if it is bare.
    fn read_word_until(&mut self, delimiters: &[char]) -> Option<String> {
        for quote in ['"', '\''] {
            if self.consume(quote) {
                return self.read_until_quote(quote);
            }
        }
        let length = self.rest.find(|c: char| c.is_whitespace() || delimiters.contains(&c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        if word.is_empty() { None } else { Some(word.to_owned()) }
    }

    /// Reads the rest of a quoted word, and replaces Java's escapes. Returns `None` if the closing quote is missing.
    fn read_until_quote(&mut self, quote: char) -> Option<String> {
        let mut word = String::new();
        loop {
            let c = self.next_char()?;
            if c == quote {
                return Some(word);
            }
            if c != '\\' {
                word.push(c);
                continue;
            }
            word.push(match self.next_char()? {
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
    fn a_file_has_sections_and_comments() {
        let text = "/* a\n b */ A{ b.C required // d=e\r\n f=\"//\"; g.H optional; };\nx.B { };";
        let file = JaasFile::parse("f", text).unwrap();
        let section = file.section("A").unwrap();
        assert_eq!(section.origin.to_string(), "f:2");
        assert_eq!(section.modules.len(), 2);
        assert_eq!((section.modules[0].option("d"), section.modules[0].option("f")), (None, Some("//")));
        assert!(file.section("x.B").unwrap().modules.is_empty());
    }

    #[test]
    fn a_mistake_in_a_file_is_named_with_its_line() {
        for text in ["A {\nb.C required d=\"hunter2\" };", "A { };\nA { };", "A {\n}"] {
            let error = JaasFile::parse("f", text).err().unwrap().to_string();
            assert!(error.starts_with("f:2: ") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn any_password_survives_being_written_and_read() {
        let password = "a\\n\"b;\n'";
        let text = format_plain_login_module(&[RawSetting::new("user_a", password, SettingOrigin::Default)]);
        assert_eq!(JaasConfig::parse(&text).unwrap().option("user_a"), Some(password));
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
