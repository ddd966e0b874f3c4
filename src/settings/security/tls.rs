//! A listener's TLS settings. The files that they name are read by the server.

use std::path::PathBuf;

use regex_lite::Regex;

use super::{Secret, View};
use crate::settings::error::SettingsError;
use crate::settings::value::excerpt;

const CLIENT_AUTH: &str = "ssl.client.auth";
const PROTOCOLS: &str = "ssl.enabled.protocols";
const RULES: &str = "ssl.principal.mapping.rules";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// Keys or certificates, and the setting that has or names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Material {
    File {
        setting: &'static str,
        path: PathBuf,
    },
    /// PEM, or else the path of a file. Which of the two it was meant to be is not known, so it is never shown.
    Inline {
        setting: &'static str,
        text: Secret,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The pattern for the whole name, and as it was written. `None` for the rule that keeps the name.
    patterns: Option<[Regex; 2]>,
    replacement: String,
    case: Option<char>,
}

#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// The key and the chain, together or apart.
    pub identity: Vec<Material>,
    pub identity_passwords: Vec<Secret>,
    pub trusted: Vec<Material>,
    pub trusted_password: Option<Secret>,
    pub client_auth: ClientAuth,
    /// Whether TLS 1.2 and TLS 1.3 are allowed.
    pub versions: [bool; 2],
    /// Empty for all.
    pub cipher_suites: Vec<String>,
    pub(super) rules: Vec<Rule>,
}

impl TlsSettings {
    pub(super) fn read(view: &View<'_>, has_sasl: bool, notices: &mut Vec<String>) -> Result<Self, SettingsError> {
        let file = |setting| view.text(setting).map(|path| Material::File { setting, path: path.into() });
        let inline = |setting| view.text(setting).map(|text| Material::Inline { setting, text: Secret(text) });
        let identity =
            [inline("ssl.keystore.key"), inline("ssl.keystore.certificate.chain"), file("ssl.keystore.location")];
        let trusted = [inline("ssl.truststore.certificates"), file("ssl.truststore.location")];
        let [identity, trusted] = [&identity[..], &trusted].map(|all| Vec::from_iter(all.iter().flatten().cloned()));
        let mut client_auth = match view.value(CLIENT_AUTH).text() {
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        if has_sasl && client_auth != ClientAuth::None && view.own(CLIENT_AUTH).is_none() {
            let (name, own) = (view.listener, view.listener.to_lowercase());
            let remark =
                format!("does not bind the SASL listener {name}, as in Kafka; listener.name.{own}.{CLIENT_AUTH} does.");
            notices.push(view.layers.notice(CLIENT_AUTH, remark));
            client_auth = ClientAuth::None;
        }
        if identity.is_empty() {
            return Err(view.lacks("ssl.keystore.location: a PEM or PKCS#12 file with its key and certificate."));
        }
        if client_auth != ClientAuth::None && trusted.is_empty() {
            return Err(view.lacks("ssl.truststore.location: a file with the CAs that sign its clients' certificates."));
        }
        let protocols = view.value(PROTOCOLS);
        let versions =
            ["TLSv1.2", "TLSv1.3"].map(|name| protocols.items().is_empty() || protocols.items().contains(&name.into()));
        if versions == [false; 2] {
            return Err(view.error(PROTOCOLS, "has neither TLSv1.2 nor TLSv1.3, and kbroker has no other."));
        }
        if protocols.items().len() > versions.iter().filter(|allowed| **allowed).count() {
            notices.push(
                view.error(PROTOCOLS, "has versions other than TLSv1.2 and TLSv1.3, which are not served.").to_string(),
            );
        }
        let passwords = ["ssl.key.password", "ssl.keystore.password"];
        Ok(Self {
            identity,
            identity_passwords: passwords.into_iter().filter_map(|name| view.text(name).map(Secret)).collect(),
            trusted,
            trusted_password: view.text("ssl.truststore.password").map(Secret),
            client_auth,
            versions,
            cipher_suites: view.value("ssl.cipher.suites").items().to_vec(),
            rules: rules(view.value(RULES).text()).map_err(|problem| view.error(RULES, problem))?,
        })
    }

    /// The user that a certificate with this subject stands for, by the first rule that fits.
    pub fn user_of(&self, subject: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| rule.apply(subject))
    }
}

impl Rule {
    fn apply(&self, subject: &str) -> Option<String> {
        let Some([whole, written]) = &self.patterns else { return Some(subject.into()) };
        let user = whole.is_match(subject).then(|| written.replacen(subject, 1, &self.replacement))?;
        Some(match self.case {
            Some('L') => user.to_lowercase(),
            Some(_) => user.to_uppercase(),
            None => user.into(),
        })
    }
}

/// `DEFAULT` and `RULE:pattern/replacement/` with an optional `L` or `U`, separated by commas.
fn rules(text: &str) -> Result<Vec<Rule>, String> {
    const PART: &str = r"((?:\\.|[^\\/])*)";
    let form =
        Regex::new(&format!(r"^\s*(?:DEFAULT|RULE:{PART}/{PART}/([LU])?)\s*(?:,|$)")).map_err(|it| it.to_string())?;
    let (mut rest, mut rules) = (if text.is_empty() { "DEFAULT" } else { text }, Vec::new());
    while !rest.trim().is_empty() {
        let found = form.captures(rest).ok_or_else(|| {
            format!(
                "has {:?}, which is neither DEFAULT nor RULE:pattern/replacement/ with L or U or nothing.",
                excerpt(rest)
            )
        })?;
        let mut rule = Rule { patterns: None, replacement: String::new(), case: None };
        if let Some(pattern) = found.get(1).map(|pattern| pattern.as_str()) {
            let invalid = |error| format!("has {:?}, which is no regular expression: {error}.", excerpt(pattern));
            let [whole, written] =
                [format!("^(?:{pattern})$"), pattern.into()].map(|it| Regex::new(&it).map_err(invalid));
            let whole = whole?;
            rule.replacement = replacement(&found[2], whole.captures_len() - 1);
            rule.case = found.get(3).and_then(|case| case.as_str().chars().next());
            rule.patterns = Some([whole, written?]);
        }
        rules.push(rule);
        rest = &rest[found[0].len()..];
    }
    Ok(rules)
}

/// From Java's spelling. A number that names no group stays text.
fn replacement(java: &str, groups: usize) -> String {
    let (mut rest, mut text) = (java.chars().peekable(), String::new());
    while let Some(next) = rest.next() {
        let digit = |c: &char| c.to_digit(10).map(|digit| digit as usize);
        match (next, rest.peek().and_then(digit).filter(|group| *group <= groups)) {
            ('$', Some(mut group)) => {
                rest.next();
                while let Some(longer) =
                    rest.peek().and_then(digit).map(|last| group * 10 + last).filter(|it| *it <= groups)
                {
                    (group, _) = (longer, rest.next());
                }
                text += &format!("${{{group}}}");
            }
            ('$', _) if rest.peek() == Some(&'{') => text.push('$'),
            _ => match if next == '\\' { rest.next().unwrap_or(next) } else { next } {
                '$' => text += "$$",
                other => text.push(other),
            },
        }
    }
    text
}

#[test]
fn the_first_rule_that_fits_names_the_user() {
    let text = r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(.*?),OU=(.*?)$/$1_$2\/$3/L ,RULE:O=(a|ab)/$1/U,DEFAULT";
    let user = |subject| rules(text).unwrap().iter().find_map(|rule| rule.apply(subject)).unwrap();
    let subjects = ["CN=App,OU=Services,O=x", "CN=Ann,OU=Dev", "O=a", "CN=other"];
    assert_eq!(subjects.map(user), ["App", "ann_dev/$3", "A", "CN=other"]);
    assert!(rules("RULE:x/y").is_err());
}
