//! Replaces references such as `${env:PASSWORD}` with their values, as Kafka's configuration providers do.
//!
//! Kafka keeps the text of a reference that it cannot resolve, so that text can become a password or a directory. Here
//! such a reference is an error.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{self, Component, Path};

use regex_lite::Regex;

use super::error::{SettingOrigin, SettingsError};
use super::input::{self, RawSetting};
use super::value::{excerpt, split_items};

const CONFIG_PROVIDERS: &str = "config.providers";
const ALLOWED_VARIABLES: &str = "param.allowlist.pattern";
const ALLOWED_PATHS: &str = "param.allowed.paths";
const PACKAGE: &str = "org.apache.kafka.common.config.provider";

/// The providers that come with Kafka.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProviderClass {
    /// `${env:NAME}` is an environment variable.
    EnvVar,
    /// `${file:PATH:KEY}` is a value in a properties file.
    File,
    /// `${directory:PATH:NAME}` is the content of a file in a directory.
    Directory,
}

impl ProviderClass {
    const ALL: [Self; 3] = [Self::EnvVar, Self::File, Self::Directory];

    /// Returns the provider's name in Kafka's documentation. Under that name, the provider needs no `class` setting.
    fn usual_name(self) -> &'static str {
        match self {
            Self::EnvVar => "env",
            Self::File => "file",
            Self::Directory => "directory",
        }
    }

    fn java_name(self) -> String {
        match self {
            Self::EnvVar => format!("{PACKAGE}.EnvVarConfigProvider"),
            Self::File => format!("{PACKAGE}.FileConfigProvider"),
            Self::Directory => format!("{PACKAGE}.DirectoryConfigProvider"),
        }
    }

    /// Returns the provider's only parameter, which limits what the provider may read.
    fn parameter(self) -> &'static str {
        if self == Self::EnvVar { ALLOWED_VARIABLES } else { ALLOWED_PATHS }
    }
}

/// `${provider:key}` or `${provider:path:key}` within a value.
struct ProviderReference<'a> {
    /// The place of the whole reference in the value.
    range: Range<usize>,
    provider: &'a str,
    path: &'a str,
    key: &'a str,
}

/// Returns the place and the content of each `${…}` in the text.
fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = position + text[position..].find("${")?;
        let (content, _rest) = text[start + "${".len()..].split_once('}')?;
        position = start + "${".len() + content.len() + "}".len();
        Some((start..position, content))
    })
}

fn references(text: &str) -> impl Iterator<Item = ProviderReference<'_>> {
    placeholders(text).filter_map(|(range, content)| {
        let (provider, rest) = content.split_once(':')?;
        let (path, key) = rest.split_once(':').unwrap_or(("", rest));
        Some(ProviderReference { range, provider, path, key })
    })
}

/// Returns whether the text has a reference to any provider.
pub fn has_reference(text: &str) -> bool {
    references(text).next().is_some()
}

/// Returns whether the text has a `${NAME}`, which names no provider and so is not a reference.
pub fn has_bare_placeholder(text: &str) -> bool {
    placeholders(text).any(|(_range, content)| !content.contains(':'))
}

/// The providers that references may name.
pub struct ConfigProviders {
    /// `config.providers` and the settings below it, by name, each from the last source that sets it.
    settings: BTreeMap<String, RawSetting>,
}

impl ConfigProviders {
    /// Finds the providers among the settings of all sources. A later setting wins over an earlier one.
    pub fn new<'a>(all_settings: impl Iterator<Item = &'a RawSetting>, notices: &mut Vec<String>) -> Self {
        let own_settings = all_settings.filter(|setting| setting.name.starts_with(CONFIG_PROVIDERS));
        let providers =
            Self { settings: own_settings.map(|setting| (setting.name.clone(), setting.clone())).collect() };

        for RawSetting { name, origin, .. } in providers.settings.values() {
            if let Some(reason) = providers.why_ignored(name) {
                notices.push(format!("{origin}: {} has no effect, because {reason}.", name.escape_debug()));
            }
        }
        providers
    }

    /// Returns why `config.providers.<provider>.<option>` changes nothing, or `None` if it is honoured.
    fn why_ignored(&self, name: &str) -> Option<String> {
        let (provider, option) = name.strip_prefix("config.providers.")?.split_once('.')?;
        match self.class_of(provider) {
            Ok(class) if option == "class" || option == class.parameter() => None,
            Ok(class) => Some(format!("the provider has only {}", class.parameter())),
            Err(reason) => Some(reason),
        }
    }

    fn option(&self, provider: &str, option: &str) -> Option<&RawSetting> {
        self.settings.get(&format!("{CONFIG_PROVIDERS}.{provider}.{option}"))
    }

    /// Returns the class of the provider with this name, or why there is no such provider.
    fn class_of(&self, provider: &str) -> Result<ProviderClass, String> {
        let listed = self.settings.get(CONFIG_PROVIDERS).map_or("", |setting| setting.text.trim());
        if !listed.is_empty() && !split_items(listed, ',').any(|name| name == provider) {
            return Err(format!("{CONFIG_PROVIDERS} does not list that provider"));
        }

        let is_meant = |class: &ProviderClass| match self.option(provider, "class") {
            Some(setting) => setting.text.trim() == class.java_name(),
            None => provider == class.usual_name(),
        };
        let class = ProviderClass::ALL.into_iter().find(is_meant);
        class.ok_or_else(|| "kbroker has only Kafka's env, file and directory providers".into())
    }

    /// Replaces each reference in the setting's text. As in Kafka, a provider's value is not searched for references.
    pub fn resolve(&self, setting: &mut RawSetting, notices: &mut Vec<String>) -> Result<(), SettingsError> {
        // In a mapping rule, `${name}` is a group of the rule's pattern.
        if has_bare_placeholder(&setting.text) && !setting.name.ends_with("ssl.principal.mapping.rules") {
            let advice = "stays as it is, as in Kafka; ${env:NAME} gives the value of a variable.";
            notices.push(format!("{}: the ${{…}} in {} {advice}", setting.origin, setting.name.escape_debug()));
        }
        if !has_reference(&setting.text) {
            return Ok(());
        }

        let mut resolved = String::new();
        let mut position = 0;
        for reference in references(&setting.text) {
            resolved += &setting.text[position..reference.range.start];
            resolved += &self.value_of(&reference, setting)?;
            position = reference.range.end;
        }
        resolved += &setting.text[position..];

        setting.text = resolved;
        setting.is_from_provider = true;
        Ok(())
    }

    fn value_of(&self, reference: &ProviderReference<'_>, setting: &RawSetting) -> Result<String, SettingsError> {
        let origin = &setting.origin;
        let unresolved = |shown: &str, reason: &str| {
            let name = setting.name.escape_debug();
            origin.error(format!("{name} has the reference {}, but {reason}", excerpt(shown).escape_debug()))
        };

        // Text that only looks like a reference may be a part of a password, so the message shows just its start.
        let class = self
            .class_of(reference.provider)
            .map_err(|reason| unresolved(&format!("${{{}:…}}", reference.provider), &format!("{reason}.")))?;

        let limit = self.option(reference.provider, class.parameter());
        let value = match class {
            ProviderClass::EnvVar => read_variable(reference, limit, origin),
            ProviderClass::File => read_property(reference, limit, origin),
            ProviderClass::Directory => read_file_in_directory(reference, limit, origin),
        };
        value.map_err(|error| {
            let reason = if error.origin == *origin { error.problem } else { error.to_string() };
            // What follows a variable's name is meant as a default, which may be a password.
            if matches!(class, ProviderClass::EnvVar) && !reference.path.is_empty() {
                return unresolved(&format!("${{{}:{}:…}}", reference.provider, reference.path), &reason);
            }
            unresolved(&setting.text[reference.range.clone()], &reason)
        })
    }
}

fn read_variable(
    reference: &ProviderReference<'_>,
    allowlist: Option<&RawSetting>,
    origin: &SettingOrigin,
) -> Result<String, SettingsError> {
    if !reference.path.is_empty() {
        return Err(origin.error("this provider takes only the name of a variable, with no path or default."));
    }
    if let Some(allowlist) = allowlist {
        let pattern = Regex::new(&format!("^(?:{})$", allowlist.text.trim()))
            .map_err(|error| origin.error(format!("{} is no regular expression: {error}.", allowlist.name)))?;
        if !pattern.is_match(reference.key) {
            return Err(origin.error(format!("{} does not allow that variable.", allowlist.name)));
        }
    }

    let value = std::env::var_os(reference.key).ok_or_else(|| origin.error("that variable is not set."))?;
    value.into_string().map_err(|_| origin.error("that variable is not UTF-8 text."))
}

fn read_property(
    reference: &ProviderReference<'_>,
    allowed_paths: Option<&RawSetting>,
    origin: &SettingOrigin,
) -> Result<String, SettingsError> {
    if reference.path.is_empty() {
        return Err(origin.error("this provider needs a file and a key, as in ${file:/etc/secrets.properties:key}."));
    }
    let path = Path::new(reference.path);
    check_allowed(path, allowed_paths, origin)?;

    let properties = input::read_all_properties(reference.path, &input::read_text(path, origin)?)?;
    let property = properties.into_iter().rfind(|property| property.name == reference.key);
    property.map(|property| property.text).ok_or_else(|| origin.error("the file does not have that key."))
}

fn read_file_in_directory(
    reference: &ProviderReference<'_>,
    allowed_paths: Option<&RawSetting>,
    origin: &SettingOrigin,
) -> Result<String, SettingsError> {
    if reference.path.is_empty() || reference.key.contains('/') {
        return Err(
            origin.error("this provider needs a directory and a file's name, as in ${directory:/secrets:name}.")
        );
    }
    let directory = Path::new(reference.path);
    check_allowed(directory, allowed_paths, origin)?;
    input::read_single_value(&directory.join(reference.key), origin)
}

/// Fails if `allowed.paths` lists paths, and `path` is below none of them.
fn check_allowed(path: &Path, allowed_paths: Option<&RawSetting>, origin: &SettingOrigin) -> Result<(), SettingsError> {
    let Some(allowed_paths) = allowed_paths.filter(|setting| !setting.text.trim().is_empty()) else {
        return Ok(());
    };
    let goes_up = path.components().any(|component| component == Component::ParentDir);
    let is_below_allowed_path = path::absolute(path)
        .is_ok_and(|path| split_items(&allowed_paths.text, ',').any(|allowed| path.starts_with(allowed)));
    if goes_up || !is_below_allowed_path {
        return Err(origin.error(format!("{} does not allow that path.", allowed_paths.name)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, load_error};

    #[test]
    fn references_are_split_as_kafka_splits_them() {
        let found: Vec<_> = references("é${a:b}${c}$${d:/e:f:g}${h:i")
            .map(|reference| (reference.provider, reference.path, reference.key))
            .collect();
        assert_eq!(found, [("a", "", "b"), ("d", "/e", "f:g")]);
    }

    #[test]
    fn a_reference_that_cannot_be_resolved_stops_the_start() {
        let reference = |text| format!("ssl.key.password=${{{text}}}\n");
        for (text, expected) in [
            (reference("vault:hunter2"), "${vault:…}, but kbroker has only Kafka's env, file and directory providers."),
            (reference("env:KBROKER_UNSET"), "${env:KBROKER_UNSET}, but that variable is not set."),
            (reference("env:"), "that variable is not set."),
            (reference("env:PATH:default"), "no path or default"),
            (reference("env:PATH:-hunter2"), "the reference ${env:PATH:…}, but"),
            (reference("env:PATH") + "config.providers=file", "config.providers does not list that provider"),
            (reference("env:PATH") + "config.providers.env.class=a.Vault", "has only Kafka's"),
            (
                reference("env:PATH") + "config.providers.env.param.allowlist.pattern=PAT",
                "does not allow that variable",
            ),
            (reference("file:key"), "needs a file and a key"),
            (reference("file:Cargo.toml:absent"), "the file does not have that key"),
            (
                reference("file:/a/../b:key") + "config.providers.file.param.allowed.paths=/a",
                "does not allow that path",
            ),
            (reference("file:/ab:key") + "config.providers.file.param.allowed.paths=/a", "does not allow that path"),
            (reference("directory:src:../Cargo.toml"), "needs a directory and a file's name"),
            (reference("directory:src:absent"), "src/absent"),
        ] {
            let error = load_error(&text);
            assert!(
                error.starts_with("f:1: ssl.key.password has the reference ") && error.contains(expected),
                "{error}"
            );
        }
    }

    #[test]
    fn an_error_does_not_quote_a_value_from_a_provider() {
        for text in [
            "num.partitions=${env:PATH}",
            "listeners=${env:PATH}",
            "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=${env:PATH}",
            "[[topics]]\npartitions = '${env:PATH}'",
            "[[topics]]\nconfig.retention.ms = '${env:PATH}'",
        ] {
            let error = load_error(text);
            assert!(error.contains("provider") && !error.contains("/bin"), "{error}");
        }
    }

    #[test]
    fn a_reference_that_another_source_replaces_is_not_resolved() {
        assert_eq!(load("broker.rack=${vault:a}", &["broker.rack=b"]).rack.as_deref(), Some("b"));
    }

    #[test]
    fn a_placeholder_without_a_provider_stays_and_is_pointed_out() {
        let settings = load("broker.rack=${RACK}", &[]);
        assert_eq!(settings.rack.as_deref(), Some("${RACK}"));
        assert!(settings.notices()[0].starts_with("f:1: the ${…} in broker.rack stays as it is"));
    }

    #[test]
    fn a_setting_of_a_provider_that_changes_nothing_is_pointed_out() {
        let settings = load("config.providers.file.param.allowed.path=/a", &[]);
        assert!(settings.notices()[0].ends_with("has no effect, because the provider has only param.allowed.paths."));
    }
}
