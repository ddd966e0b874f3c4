//! What a mirror follows, and how it gets in there: a client's settings, each after `mirror.`.

use std::time::Duration;

use regex_lite::Regex;

use super::{Material, Mechanism, Secret, jaas};
use crate::settings::broker::number;
use crate::settings::error::SettingsError;
use crate::settings::layers::Layers;
use crate::settings::listeners::unbracketed;
use crate::settings::value::excerpt;

const SERVERS: &str = "mirror.bootstrap.servers";
const TOPICS: &str = "mirror.topics";
const PROTOCOL: &str = "mirror.security.protocol";
const JAAS: &str = "mirror.sasl.jaas.config";

#[derive(Clone, Debug)]
pub struct ClientTls {
    /// Empty for the system's.
    pub trusted: Vec<Material>,
    pub trusted_passwords: Vec<Secret>,
    /// Empty for none.
    pub identity: Vec<Material>,
    pub identity_passwords: Vec<Secret>,
    pub checks_name: bool,
}

#[derive(Clone, Debug)]
pub struct ClientLogin {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug)]
pub struct MirrorSettings {
    pub servers: Vec<(String, u16)>,
    /// Matches whole names.
    pub topics: Regex,
    pub refresh: Duration,
    pub tls: Option<ClientTls>,
    pub login: Option<ClientLogin>,
}

impl MirrorSettings {
    pub(in crate::settings) fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Option<Self>, SettingsError> {
        let given =
            |prefix| layers.all_given().find(|(name, it)| name.starts_with(prefix) && !it.value.to_string().is_empty());
        let servers = layers.value(SERVERS);
        if servers.items().is_empty() {
            notices.extend(
                given("mirror.").map(|(name, it)| format!("{}: {name} has no effect without {SERVERS}.", it.origin)),
            );
            return Ok(None);
        }
        let server = |entry: &String| {
            let (host, port) =
                entry.rsplit("://").next().and_then(|address| address.rsplit_once(':')).unwrap_or_default();
            let found = port.parse().ok().filter(|_| !host.is_empty()).map(|port| (unbracketed(host).to_owned(), port));
            found.ok_or_else(|| layers.error(SERVERS, format!("has {:?}, which is not host:port.", excerpt(entry))))
        };
        let protocol = layers.value(PROTOCOL).text().to_uppercase();
        let (has_tls, has_login) = (protocol.ends_with("SSL"), protocol.starts_with("SASL"));
        let unused = given("mirror.ssl.").filter(|_| !has_tls).or(given("mirror.sasl.").filter(|_| !has_login));
        if let Some((name, it)) = unused {
            return Err(it.origin.error(format!("{name} is not used by {protocol}; set {PROTOCOL} too.")));
        }
        Ok(Some(Self {
            servers: servers.items().iter().map(server).collect::<Result<_, _>>()?,
            topics: pattern(layers)?,
            refresh: Duration::from_millis(number(layers, "mirror.refresh.interval.ms")),
            tls: has_tls.then(|| tls(layers)),
            login: has_login.then(|| login(layers)).transpose()?,
        }))
    }
}

/// No topic has a comma or a blank in its name, so those separate alternatives, as in MirrorMaker.
fn pattern(layers: &Layers) -> Result<Regex, SettingsError> {
    let mut in_braces = false;
    let separate = |letter| {
        in_braces = letter == '{' || (in_braces && letter != '}');
        if letter == ',' && !in_braces { '|' } else { letter }
    };
    let text: String = layers.value(TOPICS).text().chars().filter(|letter| *letter != ' ').map(separate).collect();
    let whole =
        Regex::new(&text).and_then(|_| Regex::new(&format!("^(?:{})$", if text.is_empty() { ".*" } else { &text })));
    whole.map_err(|error| layers.error(TOPICS, format!("is no regular expression: {error}.")))
}

fn tls(layers: &Layers) -> ClientTls {
    let text = |name| Some(layers.value(name).text().to_owned()).filter(|text| !text.is_empty());
    let file = |setting| text(setting).map(|path| Material::File { setting, path: path.into() });
    let inline = |setting| text(setting).map(|text| Material::Inline { setting, text: Secret(text) });
    let identity = [
        inline("mirror.ssl.keystore.key"),
        inline("mirror.ssl.keystore.certificate.chain"),
        file("mirror.ssl.keystore.location"),
    ];
    let trusted = [inline("mirror.ssl.truststore.certificates"), file("mirror.ssl.truststore.location")];
    let secrets = |names: &[&'static str]| names.iter().filter_map(|name| text(name).map(Secret)).collect();
    ClientTls {
        trusted: trusted.into_iter().flatten().collect(),
        trusted_passwords: secrets(&["mirror.ssl.truststore.password"]),
        identity: identity.into_iter().flatten().collect(),
        identity_passwords: secrets(&["mirror.ssl.key.password", "mirror.ssl.keystore.password"]),
        checks_name: text("mirror.ssl.endpoint.identification.algorithm")
            .is_some_and(|it| !it.eq_ignore_ascii_case("none")),
    }
}

fn login(layers: &Layers) -> Result<ClientLogin, SettingsError> {
    let options = jaas::parse(layers.value(JAAS).text()).map(|login| login.options).unwrap_or_default();
    let option = |wanted| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
    let malformed = || layers.error(JAAS, "must be as in: ScramLoginModule required username=\"…\" password=\"…\";");
    let (user, password) = option("username").zip(option("password")).ok_or_else(malformed)?;
    let name = layers.value("mirror.sasl.mechanism");
    let mechanism = Mechanism::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name.text()));
    Ok(ClientLogin { mechanism: mechanism.unwrap_or(Mechanism::Plain), user, password: Secret(password) })
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{error, load};

    const SOURCE: &str = "mirror.bootstrap.servers = 'a:1, PLAINTEXT://[::1]:2'\n";

    #[test]
    fn servers_and_topics_are_read_as_people_write_them() {
        let mirror = load(SOURCE, &["mirror.topics=orders, log-[0-9]{1,2}"]).mirror.unwrap();
        assert_eq!(mirror.servers, [("a".into(), 1), ("::1".into(), 2)]);
        assert_eq!(["orders", "log-12", "orders2"].map(|name| mirror.topics.is_match(name)), [true, true, false]);
    }

    #[test]
    fn a_takeover_needs_only_the_servers_gone() {
        let settings = load(SOURCE, &["mirror.bootstrap.servers=", "mirror.security.protocol=SASL_SSL"]);
        assert!(settings.mirror.is_none() && settings.notices()[0].contains("has no effect without"));
    }

    #[test]
    fn mistakes_stop_the_start_and_show_no_secret() {
        for (rest, expected) in [
            ("mirror.topics = '*'", "no regular expression"),
            ("mirror.ssl.key.password = 'hunter2'", "is not used by PLAINTEXT"),
            ("mirror.security.protocol = 'SASL_SSL'\nmirror.sasl.jaas.config = 'hunter2'", "must be as in"),
            ("mirror.sasl.mechanism = 'GSSAPI'", "must be one of"),
        ] {
            let error = error(&format!("{SOURCE}{rest}"));
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
