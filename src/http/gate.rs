//! Who may ask, and under which name.

use std::net::IpAddr;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, header};

use super::Site;
use super::routes::Problem;
use crate::broker::ConnectionInfo;
use crate::security::Principal;

impl Site {
    /// A page of another site could otherwise read the console, by pointing its own name at this machine.
    pub(super) fn check_host(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = authority.map(|it| it.host().trim_matches(['[', ']', '.']).to_lowercase()).unwrap_or_default();
        let is_known = host.parse::<IpAddr>().is_ok()
            || self.settings.hosts.iter().any(|known| *known == host || known == "*")
            || rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(host.as_bytes());
        let unknown =
            || format!("This broker is not known as {host:?}. If it should be, add that to http.allowed.hosts.");
        if is_known { Ok(()) } else { Err(Problem(StatusCode::FORBIDDEN, unknown())) }
    }

    pub(super) async fn log_in(&self, headers: &HeaderMap, from: IpAddr) -> Result<Principal, Problem> {
        let Some(realm) = self.guard.realm.as_ref().map(|realm| realm.load_full()) else {
            return Ok(Principal::anonymous());
        };
        let refusal = || Problem(StatusCode::UNAUTHORIZED, "Log in as one of the broker's users.".into());
        let ((user, password), began) = (basic_login(headers).ok_or_else(refusal)?, Instant::now());
        if self.broker.pools.login.run(|| realm.admits(&self.broker.credentials, &user, &password)).await {
            return Ok(Principal::user(user.into()));
        }
        if self.connection_log.allows(began) {
            tracing::warn!(
                "the console refused {from}: a wrong password, or no such user as {:?}",
                ConnectionInfo::short(&user)
            );
        }
        tokio::time::sleep_until((began + self.broker.settings.security.failure_delay).into()).await;
        Err(refusal())
    }
}

fn basic_login(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text = String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.into(), password.into()))
}
