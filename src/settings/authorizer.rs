//! Whether ACLs are in force, and for whom.

use std::collections::BTreeSet;

use super::error::SettingsError;
use super::layers::Layers;

const CLASS: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
const OPEN: &str = "allow.everyone.if.no.acl.found";
const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// Of clusters with ZooKeeper. It decides in the same way.
const OLD: &str = "kafka.security.authorizer.AclAuthorizer";

#[derive(Clone, Debug)]
pub struct AuthorizerSettings {
    /// Their names, without `User:`.
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL is about is open to all.
    pub open_without_acls: bool,
}

impl AuthorizerSettings {
    pub(super) fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Option<Self>, SettingsError> {
        let (listed, open_without_acls) = (layers.value(SUPER_USERS), layers.value(OPEN).is_true());
        match layers.value(CLASS).text() {
            STANDARD | OLD => {}
            "" => {
                let idle = [(SUPER_USERS, !listed.text().is_empty()), (OPEN, open_without_acls)];
                let idle = idle.into_iter().filter_map(|(name, is_set)| is_set.then_some(name));
                notices.extend(idle.map(|name| layers.notice(name, format!("has no effect without {CLASS}."))));
                return Ok(None);
            }
            _ => return Err(layers.error(CLASS, format!("must be {STANDARD}, since kbroker runs no Java classes."))),
        }
        let mut super_users = BTreeSet::new();
        for principal in listed.text().split(';').map(str::trim).filter(|it| !it.is_empty()) {
            match principal.split_once(':') {
                Some(("User", name)) => _ = super_users.insert(name.to_owned()),
                Some(_) => {
                    notices.push(layers.notice(SUPER_USERS, format!("has {principal:?}, which no client can be.")))
                }
                None => return Err(layers.error(SUPER_USERS, format!("has {principal:?}, which is not User:name."))),
            }
        }
        Ok(Some(Self { super_users, open_without_acls }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{error, load};

    #[test]
    fn either_of_kafkas_classes_turns_it_on() {
        for class in [STANDARD, OLD] {
            let settings = load(&format!("{CLASS} = '{class}'"), &["super.users=User:a; User:CN=b,O=c:d;"]);
            assert!(settings.notices().is_empty());
            assert_eq!(Vec::from_iter(settings.authorizer.unwrap().super_users), ["CN=b,O=c:d", "a"]);
        }
    }

    #[test]
    fn mistakes_are_told() {
        assert!(error(&format!("{CLASS} = 'com.example.Ranger'")).contains(STANDARD));
        assert!(error(&format!("{CLASS} = '{STANDARD}'\nsuper.users = 'ann'")).contains("not User:name"));
        let without = load("super.users = 'User:ann'", &[]);
        assert_eq!(without.notices(), ["f:1: super.users has no effect without authorizer.class.name."]);
        assert!(without.authorizer.is_none());
    }
}
