//! All ACLs at one moment, indexed so that a decision takes a few look-ups however many there are: one for each length
//! of prefix in use, and for each pattern that fits, two for each size of network in use.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use super::Subject;
use super::binding::{ALL_OPERATIONS, ALLOW, LITERAL, Network, WILDCARD};
use super::rights::{Operation, Resource, with_implied};
use crate::metadata::Acl;
use crate::protocol::Str;

/// Patterns and users go by numbers.
type Id = u32;

/// Of one type of resource.
#[derive(Default)]
struct Patterns {
    literal: HashMap<Str, Id>,
    prefixed: HashMap<Str, Id>,
    prefix_lengths: BTreeSet<usize>,
}

#[derive(Clone, Copy, Default)]
struct Grant {
    allowed: i32,
    denied: i32,
}

#[derive(Default)]
pub(super) struct Rules {
    pub acls: BTreeSet<Acl>,
    /// Rises with each change.
    pub version: u64,
    by_type: [Patterns; 8],
    users: HashMap<Str, Id>,
    /// By pattern, user and network; no network is any host.
    grants: HashMap<(Id, Id, Option<Network>), Grant>,
    network_sizes: BTreeSet<u8>,
}

impl Rules {
    pub fn new(acls: BTreeSet<Acl>, version: u64) -> Self {
        let mut rules = Self { version, ..Self::default() };
        acls.iter().zip(0..).for_each(|(acl, unused)| _ = rules.index(acl, unused));
        Self { acls, ..rules }
    }

    /// An ACL that can match no client still counts as one that its resources have.
    fn index(&mut self, acl: &Acl, unused: Id) -> Option<()> {
        let patterns = self.by_type.get_mut(acl.resource_type as usize)?;
        let names = if acl.pattern_type == LITERAL {
            &mut patterns.literal
        } else {
            patterns.prefix_lengths.insert(acl.name.len());
            &mut patterns.prefixed
        };
        let pattern = *names.entry(acl.name.clone()).or_insert(unused);
        let user = *self.users.entry(acl.principal.slice_ref(acl.principal.strip_prefix("User:")?)).or_insert(unused);
        let network = if acl.host == WILDCARD { None } else { Some(Network::parse(&acl.host)?) };
        self.network_sizes.extend(network.map(|network| network.bits));
        let operations = if acl.operation == ALL_OPERATIONS { !0 } else { 1_i32.checked_shl(acl.operation as u32)? };
        let grant = self.grants.entry((pattern, user, network)).or_default();
        match acl.permission {
            ALLOW => grant.allowed |= with_implied(operations),
            _ => grant.denied |= operations,
        }
        Some(())
    }

    /// The operations that are allowed and not denied. `None` if no ACL is about the resource, for anyone.
    pub fn allowed(&self, user: &str, host: IpAddr, resource: Resource<'_>) -> Option<i32> {
        let (resource_type, name) = resource.key();
        self.allowed_on(user, host, resource_type, name, true)
    }

    /// Unless it is `whole`, the name is only the start of one.
    fn allowed_on(&self, user: &str, host: IpAddr, resource_type: i8, name: &str, whole: bool) -> Option<i32> {
        let patterns = self.by_type.get(resource_type as usize)?;
        let literal = whole.then_some(name).into_iter().chain([WILDCARD]).filter_map(|it| patterns.literal.get(it));
        let lengths = patterns.prefix_lengths.range(..=name.len());
        let prefixed = lengths.filter_map(|length| patterns.prefixed.get(name.get(..*length)?));
        let (users, mut sum) = ([user, WILDCARD].map(|name| self.users.get(name)), None);
        for pattern in literal.chain(prefixed) {
            let sum = sum.get_or_insert(Grant::default());
            let networks = self.network_sizes.iter().filter_map(|bits| Network::around(host, *bits));
            for network in networks.map(Some).chain([None]) {
                for grant in users.iter().flatten().filter_map(|user| self.grants.get(&(*pattern, **user, network))) {
                    (sum.allowed, sum.denied) = (sum.allowed | grant.allowed, sum.denied | grant.denied);
                }
            }
        }
        sum.map(|sum| sum.allowed & !sum.denied)
    }

    /// Whether an ACL allows the operation on some topic, which need not exist.
    pub fn allows_on_some_topic(&self, Subject { principal, host }: &Subject, operation: Operation) -> bool {
        let ((topic, _), user) = (Resource::Topic("").key(), &**principal.name());
        let is_for_user =
            |acl: &Acl| acl.principal.strip_prefix("User:").is_some_and(|it| it == user || it == WILDCARD);
        self.acls.iter().filter(|acl| acl.resource_type == topic && acl.permission == ALLOW && is_for_user(acl)).any(
            |acl| {
                let allowed = self.allowed_on(user, *host, topic, &acl.name, acl.pattern_type == LITERAL);
                allowed.is_some_and(|allowed| allowed & operation.bit() != 0)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::Principal;
    use crate::security::binding::{DENY, PREFIXED};
    use Operation::*;

    /// Each is on a topic: `+` or `-` before the user, the host, and the name, which is a prefix if it ends in `…`.
    fn rules(acls: &[(&str, &str, &str, Operation)]) -> Rules {
        let acl = |(user, host, name, operation): &(&str, &str, &str, Operation)| Acl {
            resource_type: 2,
            name: name.trim_end_matches('…').to_owned().into(),
            pattern_type: if name.ends_with('…') { PREFIXED } else { LITERAL },
            principal: format!("User:{}", &user[1..]).into(),
            host: host.to_string().into(),
            operation: *operation as i8,
            permission: if user.starts_with('+') { ALLOW } else { DENY },
        };
        Rules::new(acls.iter().map(acl).collect(), 0)
    }

    fn allowed(rules: &Rules, host: &str, topic: &str) -> Option<i32> {
        rules.allowed("ann", host.parse().unwrap(), Resource::Topic(topic))
    }

    #[test]
    fn every_pattern_that_fits_counts_and_a_denial_wins() {
        let rules = rules(&[
            ("+*", "*", "lo…", Read),
            ("+ann", "*", "logs…", AlterConfigs),
            ("-ann", "*", "logs-é", Read),
            ("+bob", "*", "other", Read),
        ]);
        let (reading, configuring) = (Read.bit() | Describe.bit(), AlterConfigs.bit() | DescribeConfigs.bit());
        let found = ["l", "lo", "logé", "logs", "logs-é", "other", "others"].map(|it| allowed(&rules, "::1", it));
        let some = [reading, reading, reading | configuring, Describe.bit() | configuring, 0].map(Some);
        assert_eq!(found[..], [&[None][..], &some, &[None]].concat());
        assert_eq!(rules.allowed("ann", [127, 0, 0, 1].into(), Resource::Group("logs")), None);
    }

    #[test]
    fn hosts_are_addresses_or_ranges() {
        for (host, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.2"),
            ("0:0:0:0:0:0:0:1", "::1", "127.0.0.1"),
            ("fe80:0:0:0:0:0:0:1%2", "fe80::1", "fe80::2"),
            ("10.1.2.3/15", "10.0.255.255", "10.2.0.0"),
            ("0.0.0.0/0", "1.2.3.4", "::1"),
            ("2001:db8::/32", "2001:db8:1::1", "2001:db9::1"),
            ("::/0", "::1", "1.2.3.4"),
        ] {
            let rules = rules(&[("+ann", host, "*", Create), ("+ann", "localhost", "*", Create)]);
            assert_eq!([inside, outside].map(|it| allowed(&rules, it, "t")), [Some(Create.bit()), Some(0)], "{host}");
        }
    }

    #[test]
    fn some_topic_is_writable_unless_a_denial_covers_all_that_is_allowed() {
        let ann = Subject { principal: Principal::user("ann".into()), host: [10, 0, 0, 1].into() };
        for (allowed, denied, expected) in [
            ("ab", "ab", false),
            ("ab", "a…", false),
            ("ab…", "a…", false),
            ("ab…", "*", false),
            ("ab…", "ab", true),
            ("a…", "ab…", true),
            ("*", "a…", true),
        ] {
            let rules = rules(&[("+ann", "*", allowed, Write), ("-*", "*", denied, Write)]);
            assert_eq!(rules.allows_on_some_topic(&ann, Write), expected, "{allowed} without {denied}");
        }
    }
}
