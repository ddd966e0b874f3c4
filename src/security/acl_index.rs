//! An immutable snapshot of all ACLs, indexed so that the cost of a decision does not depend on their number.
//!
//! A decision first finds the patterns that match the resource, with one lookup for each length of prefix in use. For
//! each such pattern it then makes two lookups, for the user and for `User:*`, for each size of subnet in use.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use super::binding::{ALL_OPERATIONS, ALLOW, LITERAL, Subnet, WILDCARD};
use super::operation::{ALL_OPERATION_BITS, Operation, OperationBits, Resource, TOPIC_TYPE, with_implied_operations};
use crate::metadata::Acl;
use crate::protocol::Str;

/// Kafka's resource type codes are all below this number.
const RESOURCE_TYPE_COUNT: usize = 8;

/// A number that stands for a resource pattern in an `AclKey`.
type PatternId = u32;
/// A number that stands for a user name in an `AclKey`.
type UserId = u32;

/// The resource patterns that the ACLs have for one type of resource.
#[derive(Default)]
struct ResourcePatterns {
    literal: HashMap<Str, PatternId>,
    prefixed: HashMap<Str, PatternId>,
    /// The lengths of the keys of `prefixed`.
    prefix_lengths: BTreeSet<usize>,
}

impl ResourcePatterns {
    /// Returns the id of the pattern of `acl`. A pattern that is new gets `unused_id`.
    fn intern(&mut self, acl: &Acl, unused_id: PatternId) -> PatternId {
        if acl.pattern_type == LITERAL {
            return *self.literal.entry(acl.name.clone()).or_insert(unused_id);
        }
        self.prefix_lengths.insert(acl.name.len());
        *self.prefixed.entry(acl.name.clone()).or_insert(unused_id)
    }

    /// Returns the patterns that match the resource with this `name`.
    fn matching(&self, name: &str) -> impl Iterator<Item = PatternId> {
        let exact = self.literal.get(name).copied();
        exact.into_iter().chain(self.covering_prefix(name))
    }

    /// Returns the patterns that match every resource whose name starts with `prefix`.
    fn covering_prefix(&self, prefix: &str) -> impl Iterator<Item = PatternId> {
        let wildcard = self.literal.get(WILDCARD);
        let lengths = self.prefix_lengths.range(..=prefix.len());
        let prefixed = lengths.filter_map(|&length| self.prefixed.get(prefix.get(..length)?));
        wildcard.into_iter().chain(prefixed).copied()
    }
}

/// Identifies the ACLs that differ only in their operation and permission type.
#[derive(PartialEq, Eq, Hash)]
struct AclKey {
    pattern: PatternId,
    user: UserId,
    /// This is `None` for the ACLs that apply to any host.
    subnet: Option<Subnet>,
}

/// The operations that some ACLs allow and deny.
#[derive(Clone, Copy, Default)]
struct Permissions {
    allowed: OperationBits,
    denied: OperationBits,
}

/// All ACLs at one moment.
#[derive(Default)]
pub(super) struct AclIndex {
    pub acls: BTreeSet<Acl>,
    /// This number rises with each change of the ACLs.
    pub version: u64,
    /// The index of this array is the resource type code.
    patterns_by_type: [ResourcePatterns; RESOURCE_TYPE_COUNT],
    user_ids: HashMap<Str, UserId>,
    permissions: HashMap<AclKey, Permissions>,
    /// The prefix lengths of the subnets in `permissions`.
    subnet_sizes: BTreeSet<u8>,
}

impl AclIndex {
    pub fn new(acls: BTreeSet<Acl>, version: u64) -> Self {
        let mut index = Self { version, ..Self::default() };
        // An ACL adds at most one pattern and one user, so its position serves as their id.
        for (position, acl) in (0..).zip(&acls) {
            index.insert(acl, position);
        }
        Self { acls, ..index }
    }

    /// Adds `acl` to the index. If its pattern or its user is new, that gets `unused_id`.
    fn insert(&mut self, acl: &Acl, unused_id: u32) {
        let Some(patterns) = self.patterns_by_type.get_mut(acl.resource_type as usize) else { return };
        // The pattern is added even if the ACL can match no client, because its resources still count as having an ACL.
        let pattern = patterns.intern(acl, unused_id);

        let Some(user_name) = user_name(acl) else { return };
        let user = *self.user_ids.entry(acl.principal.slice_ref(user_name)).or_insert(unused_id);

        let subnet = if acl.host == WILDCARD {
            None
        } else {
            let Some(subnet) = Subnet::parse(&acl.host) else { return };
            self.subnet_sizes.insert(subnet.prefix_bits);
            Some(subnet)
        };

        let Some(operations) = operation_bits(acl) else { return };
        let permissions = self.permissions.entry(AclKey { pattern, user, subnet }).or_default();
        if acl.permission == ALLOW {
            permissions.allowed |= with_implied_operations(operations);
        } else {
            permissions.denied |= operations;
        }
    }

    /// Returns the operations on `resource` that are allowed and not denied to `user` at `host`.
    ///
    /// Returns `None` if the resource has no ACL at all, for any user.
    pub fn allowed_operations(&self, user: &str, host: IpAddr, resource: Resource<'_>) -> Option<OperationBits> {
        let patterns = &self.patterns_by_type[resource.type_code() as usize];
        self.allowed_by_patterns(user, host, patterns.matching(resource.name()))
    }

    /// Returns the operations that the ACLs of `patterns` allow and do not deny, or `None` if there is no pattern.
    fn allowed_by_patterns(
        &self,
        user: &str,
        host: IpAddr,
        patterns: impl Iterator<Item = PatternId>,
    ) -> Option<OperationBits> {
        let user_ids = [self.user_ids.get(user), self.user_ids.get(WILDCARD)];
        let mut has_pattern = false;
        let mut total = Permissions::default();
        for pattern in patterns {
            has_pattern = true;
            for subnet in self.subnets_of(host) {
                for &user in user_ids.into_iter().flatten() {
                    if let Some(permissions) = self.permissions.get(&AclKey { pattern, user, subnet }) {
                        total.allowed |= permissions.allowed;
                        total.denied |= permissions.denied;
                    }
                }
            }
        }
        has_pattern.then_some(total.allowed & !total.denied)
    }

    /// Returns every value of `AclKey::subnet` that can match `host`: one subnet of each size in use, and "any host".
    fn subnets_of(&self, host: IpAddr) -> impl Iterator<Item = Option<Subnet>> {
        let subnets = self.subnet_sizes.iter().filter_map(move |&prefix_bits| Subnet::containing(host, prefix_bits));
        subnets.map(Some).chain([None])
    }

    /// Returns whether an ACL allows the operation on some topic, which need not exist.
    ///
    /// Each pattern that an ACL allows to the user is a candidate, unless a denial covers all of that pattern.
    pub fn allows_on_some_topic(&self, user: &str, host: IpAddr, operation: Operation) -> bool {
        let patterns = &self.patterns_by_type[TOPIC_TYPE as usize];
        for acl in &self.acls {
            let is_candidate = acl.resource_type == TOPIC_TYPE
                && acl.permission == ALLOW
                && user_name(acl).is_some_and(|name| name == user || name == WILDCARD);
            if !is_candidate {
                continue;
            }

            let allowed = if acl.pattern_type == LITERAL {
                self.allowed_by_patterns(user, host, patterns.matching(&acl.name))
            } else {
                self.allowed_by_patterns(user, host, patterns.covering_prefix(&acl.name))
            };
            if allowed.is_some_and(|allowed| operation.is_in(allowed)) {
                return true;
            }
        }
        false
    }
}

/// Returns the name in the principal of `acl`, or `None` if the principal's type is not `User`.
fn user_name(acl: &Acl) -> Option<&str> {
    acl.principal.strip_prefix("User:")
}

/// Returns the operations that `acl` is about, or `None` if its operation code has no bit.
fn operation_bits(acl: &Acl) -> Option<OperationBits> {
    if acl.operation == ALL_OPERATIONS {
        return Some(ALL_OPERATION_BITS);
    }
    1_i32.checked_shl(acl.operation as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::binding::{DENY, PREFIXED};
    use crate::security::operation::NO_OPERATION_BITS;
    use Operation::*;

    /// Returns an ACL that allows an operation on topics. A `pattern` that ends in `…` is a prefix.
    fn allow(user: &str, host: &str, pattern: &str, operation: Operation) -> Acl {
        Acl {
            resource_type: 2,
            name: pattern.trim_end_matches('…').to_owned().into(),
            pattern_type: if pattern.ends_with('…') { PREFIXED } else { LITERAL },
            principal: format!("User:{user}").into(),
            host: host.to_owned().into(),
            operation: operation as i8,
            permission: ALLOW,
        }
    }

    fn deny(user: &str, host: &str, pattern: &str, operation: Operation) -> Acl {
        Acl { permission: DENY, ..allow(user, host, pattern, operation) }
    }

    fn index_of(acls: impl IntoIterator<Item = Acl>) -> AclIndex {
        AclIndex::new(acls.into_iter().collect(), 0)
    }

    fn allowed_to_ann(index: &AclIndex, host: &str, topic: &str) -> Option<OperationBits> {
        index.allowed_operations("ann", host.parse().unwrap(), Resource::Topic(topic))
    }

    #[test]
    fn every_matching_pattern_counts_and_a_denial_wins() {
        let index = index_of([
            allow("*", "*", "lo…", Read),
            allow("ann", "*", "logs…", AlterConfigs),
            deny("ann", "*", "logs-é", Read),
            allow("bob", "*", "other", Read),
        ]);
        let reading = Read.bit() | Describe.bit();
        let configuring = AlterConfigs.bit() | DescribeConfigs.bit();

        for (topic, expected) in [
            ("l", None),
            ("lo", Some(reading)),
            ("logé", Some(reading)),
            ("logs", Some(reading | configuring)),
            ("logs-é", Some(Describe.bit() | configuring)),
            ("other", Some(NO_OPERATION_BITS)),
            ("others", None),
        ] {
            assert_eq!(allowed_to_ann(&index, "::1", topic), expected, "{topic}");
        }
        assert_eq!(index.allowed_operations("ann", [127, 0, 0, 1].into(), Resource::Group("logs")), None);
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
            let index = index_of([allow("ann", host, "*", Create), allow("ann", "localhost", "*", Create)]);
            assert_eq!(allowed_to_ann(&index, inside, "t"), Some(Create.bit()), "{host}");
            assert_eq!(allowed_to_ann(&index, outside, "t"), Some(NO_OPERATION_BITS), "{host}");
        }
    }

    #[test]
    fn some_topic_is_writable_unless_a_denial_covers_all_that_is_allowed() {
        let host = IpAddr::from([10, 0, 0, 1]);
        for (allowed, denied, expected) in [
            ("ab", "ab", false),
            ("ab", "a…", false),
            ("ab…", "a…", false),
            ("ab…", "*", false),
            ("ab…", "ab", true),
            ("a…", "ab…", true),
            ("*", "a…", true),
        ] {
            let index = index_of([allow("ann", "*", allowed, Write), deny("*", "*", denied, Write)]);
            assert_eq!(index.allows_on_some_topic("ann", host, Write), expected, "{allowed} without {denied}");
        }
    }
}
