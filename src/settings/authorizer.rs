//! The authorizer's settings: whether ACLs are enforced, and who is exempt from them.

use std::collections::BTreeSet;

use super::error::SettingsError;
use super::layers::Layers;
use super::value::split_items;

const CLASS_NAME: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
const ALLOW_EVERYONE: &str = "allow.everyone.if.no.acl.found";

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// Clusters with ZooKeeper use this class. It makes the same decisions as the standard authorizer.
const ZOOKEEPER_AUTHORIZER: &str = "kafka.security.authorizer.AclAuthorizer";

/// The settings of a broker that enforces ACLs.
#[derive(Clone, Debug)]
pub struct AuthorizerSettings {
    /// The names of the users who may do everything, without the prefix `User:`.
    pub super_users: BTreeSet<String>,
    /// Whether everyone may use a resource that no ACL matches.
    pub allow_everyone_if_no_acl_found: bool,
}

impl AuthorizerSettings {
    /// Returns `None` if no authorizer is configured.
    pub(super) fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Option<Self>, SettingsError> {
        let open_without_acls = layers.value(ALLOW_EVERYONE).is_true();

        let Some(class_name) = layers.value(CLASS_NAME).non_empty_text() else {
            let problem = format!("has no effect without {CLASS_NAME}.");
            if !layers.value(SUPER_USERS).is_empty() {
                notices.push(layers.notice(SUPER_USERS, &problem));
            }
            if open_without_acls {
                notices.push(layers.notice(ALLOW_EVERYONE, &problem));
            }
            return Ok(None);
        };
        if class_name != STANDARD_AUTHORIZER && class_name != ZOOKEEPER_AUTHORIZER {
            let problem = format!("must be {STANDARD_AUTHORIZER}, since kbroker runs no Java classes.");
            return Err(layers.error(CLASS_NAME, problem));
        }

        let super_users = read_super_users(layers, notices)?;
        Ok(Some(Self { super_users, allow_everyone_if_no_acl_found: open_without_acls }))
    }
}

fn read_super_users(layers: &Layers, notices: &mut Vec<String>) -> Result<BTreeSet<String>, SettingsError> {
    let mut super_users = BTreeSet::new();
    // The separator is a semicolon, because the subject of a certificate contains commas.
    for principal in split_items(layers.value(SUPER_USERS).text(), ';') {
        let Some((principal_type, name)) = principal.split_once(':') else {
            return Err(layers.error(SUPER_USERS, format!("has {principal:?}, which is not User:name.")));
        };
        if name.replace(' ', "").contains(",User:") {
            let problem = format!("has {principal:?}, which is one user; separate users with semicolons.");
            notices.push(layers.notice(SUPER_USERS, problem));
        }
        if principal_type == "User" {
            super_users.insert(name.to_owned());
        } else {
            notices.push(layers.notice(SUPER_USERS, format!("has {principal:?}, which no client can be.")));
        }
    }
    Ok(super_users)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, load_error};

    #[test]
    fn either_of_kafkas_classes_turns_the_authorizer_on() {
        for class in [STANDARD_AUTHORIZER, ZOOKEEPER_AUTHORIZER] {
            let settings = load(&format!("{CLASS_NAME} = '{class}'"), &["super.users=User:a; User:CN=b,O=c:d;"]);
            assert!(settings.notices().is_empty());
            assert_eq!(Vec::from_iter(settings.authorizer.unwrap().super_users), ["CN=b,O=c:d", "a"]);
        }
    }

    #[test]
    fn mistakes_are_reported() {
        assert!(load_error(&format!("{CLASS_NAME} = 'com.example.Ranger'")).contains(STANDARD_AUTHORIZER));
        assert!(
            load_error(&format!("{CLASS_NAME} = '{STANDARD_AUTHORIZER}'\nsuper.users = 'ann'"))
                .contains("not User:name")
        );
        let without = load("super.users = 'User:ann'", &[]);
        assert_eq!(without.notices(), ["f:1: super.users has no effect without authorizer.class.name."]);
        assert!(without.authorizer.is_none());
    }
}
