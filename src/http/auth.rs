//! Checks the `Host` header of a request, and authenticates its user with HTTP Basic authentication.

use std::net::IpAddr;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, header};

use super::HttpServer;
use super::request::HttpError;
use crate::broker::ConnectionInfo;
use crate::security::Principal;

struct BasicCredentials {
    user: String,
    password: String,
}

impl HttpServer {
    /// Refuses a request for a host name that is not this broker's. A page of another site could otherwise read the
    /// console by pointing its own name at this machine, which is known as DNS rebinding.
    pub(super) fn check_host(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let host = requested_host(headers).unwrap_or_default();
        let is_allowed = host.parse::<IpAddr>().is_ok()
            || self.settings.allowed_hosts.iter().any(|allowed| *allowed == host || allowed == "*")
            || is_machine_name(&host);
        if !is_allowed {
            let message =
                format!("This broker is not known as {host:?}. If it should be, add that to http.allowed.hosts.");
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        Ok(())
    }

    /// Returns the request's user, who is anonymous if the listener asks for no login.
    pub(super) async fn authenticate(&self, headers: &HeaderMap, peer: IpAddr) -> Result<Principal, HttpError> {
        let Some(realm) = self.security.realm.as_ref().map(|realm| realm.load_full()) else {
            return Ok(Principal::anonymous());
        };
        let BasicCredentials { user, password } = basic_credentials(headers).ok_or_else(unauthorized)?;

        let started = Instant::now();
        let is_valid =
            self.broker.pools.login.run(|| realm.verify_password(&self.broker.credentials, &user, &password)).await;
        if is_valid {
            return Ok(Principal::user(user.into()));
        }

        if self.connection_log.allows(started) {
            let user = ConnectionInfo::truncate_name(&user);
            tracing::warn!("the console refused {peer}: a wrong password, or no such user as {user:?}");
        }
        // The delay counts from before the check, so that the time of the response does not show how long that took.
        let respond_at = started + self.broker.settings.security.failed_authentication_delay;
        tokio::time::sleep_until(respond_at.into()).await;
        Err(unauthorized())
    }
}

fn unauthorized() -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, "Log in as one of the broker's users.")
}

/// Returns the host in the `Host` header in lower case, without the port, IPv6 brackets or a trailing dot.
fn requested_host(headers: &HeaderMap) -> Option<String> {
    let authority = Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok()?;
    Some(authority.host().trim_matches(['[', ']', '.']).to_lowercase())
}

fn is_machine_name(host: &str) -> bool {
    rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(host.as_bytes())
}

/// Parses the `Authorization` header. Returns `None` if it is missing, malformed or of another scheme.
fn basic_credentials(headers: &HeaderMap) -> Option<BasicCredentials> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    Some(BasicCredentials { user: user.into(), password: password.into() })
}
