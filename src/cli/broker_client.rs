//! Connects to the running broker that the settings describe, with a login that those settings have.

use std::time::Duration;

use tokio::time::timeout;

use super::CliResult;
use super::cluster::SetClient;
use crate::client::{ClientConnection, ClientError, ConnectOptions, own_listener_tls_config, unverified_tls_config};
use crate::replication::{Address, Connection};
use crate::security::read_password;
use crate::settings::{ClientAuth, ClientLogin, ListenerSettings, Mechanism, SaslSettings, Secret, Settings, User};

const SOFTWARE_NAME: &str = "kbroker-command";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const UNKNOWN_PORT: &str = "the listeners have port 0, so the settings do not tell where the broker is";

/// Which node of a replica set a command is for. A single node is both.
#[derive(Clone, Copy)]
pub(super) enum WantedNode {
    OwnNode,
    Leader,
}

/// What a listener demands of a client that connects, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TlsRequirement {
    Plaintext,
    Tls,
    ClientCertificate,
}

impl TlsRequirement {
    pub fn of(settings: &Settings, listener: &ListenerSettings) -> Self {
        match &settings.security.listeners[&listener.name].tls {
            None => Self::Plaintext,
            Some(tls) if tls.client_auth == ClientAuth::Required => Self::ClientCertificate,
            Some(_) => Self::Tls,
        }
    }
}

/// Connects and logs in. A node of a replica set is reached as the other nodes reach it. On a single node, `user_name`
/// chooses among the users of the settings.
pub(super) async fn connect(
    settings: &Settings,
    wanted: WantedNode,
    user_name: Option<&str>,
    request_timeout: Duration,
) -> CliResult<Box<dyn Connection>> {
    let (address, options) = match &settings.replication {
        Some(_) if user_name.is_some() => {
            return Err("in a replica set the command logs in as the nodes do, so --user cannot be given".into());
        }
        Some(replication) => {
            let client = SetClient::new(settings, replication)?;
            let address = match wanted {
                WantedNode::OwnNode => client.own_address().ok_or(UNKNOWN_PORT)?.clone(),
                WantedNode::Leader => client.survey().await?.require_leader()?.0.clone(),
            };
            (address, ConnectOptions::for_node(&replication.inter_broker, SOFTWARE_NAME, request_timeout)?)
        }
        None => single_node_options(settings, user_name, request_timeout)?,
    };

    let opened = timeout(CONNECT_TIMEOUT, ClientConnection::open(&address.host, address.port, &options)).await;
    match opened.unwrap_or(Err(ClientError::TimedOut(CONNECT_TIMEOUT))) {
        Ok(connection) => Ok(Box::new(connection)),
        Err(error) => Err(format!("cannot connect to the broker at {address}: {error}").into()),
    }
}

/// Chooses a listener of a single node, and returns its address and how to connect to it.
fn single_node_options(
    settings: &Settings,
    user_name: Option<&str>,
    request_timeout: Duration,
) -> CliResult<(Address, ConnectOptions)> {
    // Without ACLs anybody may ask, so the listener that demands the least is the best. With ACLs the command needs a name.
    let wants_name = user_name.is_some() || settings.authorizer.is_some();
    let preference = |listener: &&ListenerSettings| {
        let sasl = settings.security.listeners[&listener.name].sasl.as_ref();
        let lacks_login = sasl.is_some_and(|sasl| choose_user(settings, sasl, user_name).is_none());
        let tls = TlsRequirement::of(settings, listener);
        let gives_name = sasl.is_some() || (tls == TlsRequirement::ClientCertificate && user_name.is_none());
        (lacks_login, gives_name != wants_name, sasl.is_some() != wants_name, tls)
    };
    let with_fixed_port = settings.listeners.iter().filter(|listener| listener.port != 0);
    let listener = with_fixed_port.min_by_key(preference).ok_or(UNKNOWN_PORT)?;
    let security = &settings.security.listeners[&listener.name];

    let login = match (&security.sasl, user_name) {
        (Some(sasl), _) => Some(choose_login(settings, sasl, user_name)?),
        (None, Some(name)) => return Err(format!("no listener with SASL has the user {name:?} in its settings").into()),
        (None, None) => None,
    };
    let tls = match &security.tls {
        Some(tls) if login.is_some() => Some(own_listener_tls_config(tls)?),
        Some(tls) => Some(unverified_tls_config(tls)?),
        None => None,
    };
    let address = Address { host: listener.named_host().unwrap_or("localhost").to_owned(), port: listener.port };
    Ok((address, ConnectOptions { software_name: SOFTWARE_NAME, tls, login, request_timeout }))
}

/// Returns the user with this name. Without a name, returns the first super user, or else the first user.
fn choose_user<'a>(settings: &'a Settings, sasl: &'a SaslSettings, user_name: Option<&str>) -> Option<&'a User> {
    let mut users = settings.security.users.iter().chain(&sasl.plain_users);
    if let Some(name) = user_name {
        return users.find(|user| user.name == name);
    }
    let is_super_user = |user: &&User| {
        settings.authorizer.as_ref().is_some_and(|authorizer| authorizer.super_users.contains(&user.name))
    };
    users.clone().find(is_super_user).or(users.next())
}

fn choose_login(settings: &Settings, sasl: &SaslSettings, user_name: Option<&str>) -> CliResult<ClientLogin> {
    let Some(user) = choose_user(settings, sasl, user_name) else {
        let whom = user_name.map_or("a user".to_owned(), |name| format!("{name:?}"));
        return Err(format!("the broker asks for a login; add {whom} to the [[users]] of the settings").into());
    };

    // A user of `sasl.jaas.config` can log in only with PLAIN. For the others SCRAM is better, since it sends no password.
    let may_use_scram = settings.security.users.iter().any(|listed| listed.name == user.name);
    let mut mechanisms = sasl.mechanisms.iter().map(|(mechanism, _)| *mechanism);
    let scram = mechanisms.find(|mechanism| may_use_scram && *mechanism != Mechanism::Plain);
    Ok(ClientLogin {
        mechanism: scram.unwrap_or(Mechanism::Plain),
        user: user.name.clone(),
        password: Secret(read_password(user)?),
    })
}
