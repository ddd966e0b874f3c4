//! How the broker reaches S3. The usual `AWS_*` variables fill in what the settings leave out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use hyper::Uri;

use super::URL;
use crate::settings::Secret;
use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::layers::Layers;

const ENDPOINT: &str = "remote.storage.s3.endpoint";
const REGION: &str = "remote.storage.s3.region";
const KEY_ID: &str = "remote.storage.s3.access.key.id";
const SECRET_KEY: &str = "remote.storage.s3.secret.access.key";
const CA_LOCATION: &str = "remote.storage.s3.ca.location";

const DEFAULT_REGION: &str = "us-east-1";

/// These variables give a pod or a container its role.
const CONTAINER_ROLE_VARIABLES: [&str; 3] =
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];

/// The `AWS_*` variables of the environment that are not empty.
#[derive(Clone, Debug, Default)]
pub struct AwsVariables(BTreeMap<String, Secret>);

impl AwsVariables {
    pub(in crate::settings) fn read(environment: &[(OsString, OsString)]) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in environment {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            if name.starts_with("AWS_") && !value.trim().is_empty() {
                variables.insert(name.into_owned(), Secret(value.trim().to_owned()));
            }
        }
        Self(variables)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.0.as_str())
    }
}

#[derive(Clone, Debug, Default)]
pub struct S3Settings {
    /// The URL of a store other than Amazon's, without a slash at its end.
    pub endpoint: Option<String>,
    pub region: String,
    /// Whether the bucket's name goes in the path of a request, rather than in its host name.
    pub uses_path_style: bool,
    /// `None` means that the broker asks for the credentials of its pod's, container's or instance's role.
    pub access_key: Option<AccessKey>,
    /// `None` means that the system's CAs are trusted.
    pub ca_file: Option<PathBuf>,
    /// These say where the credentials of a role come from.
    pub variables: AwsVariables,
}

#[derive(Clone, Debug)]
pub struct AccessKey {
    pub id: String,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

/// The value of a setting, or of the variable that stands in for it.
struct GivenValue {
    text: String,
    setting: &'static str,
    origin: SettingOrigin,
}

impl GivenValue {
    /// Returns the setting if it is set, and otherwise the first of the variables that is.
    fn find(layers: &Layers, setting: &'static str, variables: &[&str]) -> Option<Self> {
        if let Some(text) = layers.value(setting).non_empty_text() {
            return Some(Self { text, setting, origin: layers.origin(setting).clone() });
        }
        variables.iter().find_map(|&variable| {
            let text = layers.aws_variables.get(variable)?.to_owned();
            Some(Self { text, setting, origin: SettingOrigin::Variable(variable.into()) })
        })
    }

    /// `problem` is worded to follow the setting's name.
    fn error(&self, problem: &str) -> SettingsError {
        self.origin.error(format!("{} {problem}", self.setting))
    }
}

impl S3Settings {
    pub(super) fn read(layers: &Layers, bucket: &str, notices: &mut Vec<String>) -> Result<Self, SettingsError> {
        let endpoint = read_endpoint(layers)?;
        let uses_path_style = match layers.value("remote.storage.s3.addressing.style").text() {
            "path" => true,
            "virtual" => false,
            // Amazon's certificates do not match a host name with further dots.
            _ => endpoint.is_some() || bucket.contains(['.', '_']) || bucket.contains(char::is_uppercase),
        };

        // A CA that no connection uses would leave the store less safe than it looks.
        let is_plain_http = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
        if is_plain_http && !layers.value(CA_LOCATION).is_empty() {
            let problem = format!("is not used by an http:// endpoint; write https:// in {ENDPOINT}.");
            return Err(layers.error(CA_LOCATION, problem));
        }

        let access_key = read_access_key(layers)?;
        if access_key.is_none() {
            check_role(layers, notices)?;
        }
        Ok(Self {
            endpoint,
            region: read_region(layers)?,
            uses_path_style,
            access_key,
            ca_file: GivenValue::find(layers, CA_LOCATION, &["AWS_CA_BUNDLE"]).map(|file| file.text.into()),
            variables: layers.aws_variables.clone(),
        })
    }
}

/// Returns a notice for each setting of S3 that is set although the store is a directory.
pub(super) fn notices_for_directory(layers: &Layers) -> impl Iterator<Item = String> {
    layers
        .static_settings()
        .filter(|setting| setting.name.starts_with("remote.storage.s3.") && setting.is_turned_on())
        .map(|setting| setting.notice(format!("has no effect, because {URL} names a directory.")))
}

fn read_endpoint(layers: &Layers) -> Result<Option<String>, SettingsError> {
    let Some(endpoint) =
        GivenValue::find(layers, ENDPOINT, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
    else {
        return Ok(None);
    };
    if endpoint.text.contains('@') {
        return Err(endpoint.error(&format!("must not contain keys; set {KEY_ID} and {SECRET_KEY}.")));
    }
    match normalize_endpoint(&endpoint.text) {
        Some(url) => Ok(Some(url)),
        None => Err(endpoint.error("must be a URL such as https://minio:9000 or http://127.0.0.1:9000.")),
    }
}

/// Returns `None` unless the text is an HTTP or HTTPS URL with nothing after its path.
fn normalize_endpoint(text: &str) -> Option<String> {
    let uri: Uri = text.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
    let authority = uri.authority()?;
    let has_bad_port = authority.as_str() != authority.host() && authority.port_u16().is_none();
    if authority.host().is_empty() || has_bad_port || text.contains(['?', '#']) {
        return None;
    }
    Some(format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/')))
}

fn read_region(layers: &Layers) -> Result<String, SettingsError> {
    let Some(region) = GivenValue::find(layers, REGION, &["AWS_REGION", "AWS_DEFAULT_REGION"]) else {
        return Ok(DEFAULT_REGION.into());
    };
    if !region.text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')) {
        return Err(region.error("must be the name of a region, such as eu-west-1."));
    }
    Ok(region.text)
}

fn read_access_key(layers: &Layers) -> Result<Option<AccessKey>, SettingsError> {
    let id = GivenValue::find(layers, KEY_ID, &["AWS_ACCESS_KEY_ID"]);
    let secret = GivenValue::find(layers, SECRET_KEY, &["AWS_SECRET_ACCESS_KEY"]);
    let (id, secret) = match (id, secret) {
        (Some(id), Some(secret)) => (id, secret),
        (Some(id), None) => return Err(id.error(&format!("needs {SECRET_KEY} or AWS_SECRET_ACCESS_KEY too."))),
        (None, Some(secret)) => return Err(secret.error(&format!("needs {KEY_ID} or AWS_ACCESS_KEY_ID too."))),
        (None, None) => return Ok(None),
    };

    // The id and the token are sent in headers.
    let fits_header = |text: &str| text.chars().all(|c| c.is_ascii_graphic());
    if !fits_header(&id.text) {
        return Err(id.error("must be ASCII text without blanks."));
    }
    // The environment's token belongs to the environment's key.
    let is_from_environment = layers.value(KEY_ID).is_empty();
    let session_token = layers.aws_variables.get("AWS_SESSION_TOKEN").filter(|_| is_from_environment);
    if session_token.is_some_and(|token| !fits_header(token)) {
        let origin = SettingOrigin::Variable("AWS_SESSION_TOKEN".into());
        return Err(origin.error("the token must be ASCII text without blanks."));
    }

    let session_token = session_token.map(|token| Secret(token.into()));
    Ok(Some(AccessKey { id: id.text, secret: Secret(secret.text), session_token }))
}

/// Checks that a broker without an access key has a role to ask for.
fn check_role(layers: &Layers, notices: &mut Vec<String>) -> Result<(), SettingsError> {
    let variables = &layers.aws_variables;
    if variables.get("AWS_PROFILE").is_some() {
        notices.push(format!("$AWS_PROFILE has no effect, because profiles are not read; set {KEY_ID}."));
    }

    let has_container_role = CONTAINER_ROLE_VARIABLES.iter().any(|name| variables.get(name).is_some());
    let forbids_instance_role =
        variables.get("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if forbids_instance_role && !has_container_role {
        let problem = format!("needs {KEY_ID} and {SECRET_KEY}, since AWS_EC2_METADATA_DISABLED rules out a role.");
        return Err(layers.error(URL, problem));
    }
    Ok(())
}
