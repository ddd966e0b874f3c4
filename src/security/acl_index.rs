//! All ACLs, indexed so that neither the cost of a decision nor that of a change depends on their number.
//!
//! A decision first finds the patterns that match the resource, with one lookup for each length of prefix in use. For
//! each such pattern it then makes two lookups, for the user and for `User:*`, for each size of subnet in use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use super::binding::{ALL_OPERATIONS, ALLOW, LITERAL, Subnet, WILDCARD};
use super::operation::{ALL_OPERATION_BITS, Operation, OperationBits, Resource, TOPIC_TYPE, with_implied_operations};
use crate::metadata::Acl;
use crate::protocol::Str;

/// Kafka's resource type codes are all below this number.
const RESOURCE_TYPE_COUNT: usize = 8;

/// A number that stands for a resource pattern in an `AclKey`.
type PatternId = u64;
/// A number that stands for a user name in an `AclKey`.
type UserId = u64;

/// The id of a name, and the number of ACLs that have the name.
#[derive(Clone)]
struct InternedName {
    id: u64,
    acl_count: usize,
}

/// Gives each name an id for as long as an ACL has the name.
#[derive(Clone, Default)]
struct NameIds(HashMap<Str, InternedName>);

impl NameIds {
    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).map(|interned| interned.id)
    }

    /// Counts one more ACL with this name, and returns the name's id. A name that is new gets `unused_id`.
    fn add(&mut self, name: Str, unused_id: u64) -> u64 {
        let interned = self.0.entry(name).or_insert(InternedName { id: unused_id, acl_count: 0 });
        interned.acl_count += 1;
        interned.id
    }

    /// Counts one ACL fewer with this name, and returns the id that the name had.
    fn remove(&mut self, name: &str) -> Option<u64> {
        let interned = self.0.get_mut(name)?;
        let id = interned.id;
        interned.acl_count -= 1;
        if interned.acl_count == 0 {
            self.0.remove(name);
        }
        Some(id)
    }
}

/// The number of ACLs that have a prefix of each length. Lengths that no ACL has are left out.
#[derive(Clone, Default)]
struct PrefixLengths<T>(BTreeMap<T, usize>);

impl<T: Ord + Copy> PrefixLengths<T> {
    fn add(&mut self, length: T) {
        *self.0.entry(length).or_default() += 1;
    }

    fn remove(&mut self, length: T) {
        let Some(acl_count) = self.0.get_mut(&length) else { return };
        *acl_count -= 1;
        if *acl_count == 0 {
            self.0.remove(&length);
        }
    }

    /// Returns the lengths in use, from the shortest to the longest.
    fn iter(&self) -> impl Iterator<Item = T> {
        self.0.keys().copied()
    }
}

/// The resource patterns that the ACLs have for one type of resource.
#[derive(Clone, Default)]
struct ResourcePatterns {
    literal: NameIds,
    prefixed: NameIds,
    /// The lengths of the names in `prefixed`.
    prefix_lengths: PrefixLengths<usize>,
}

impl ResourcePatterns {
    /// Adds the pattern of `acl`, and returns its id. A pattern that is new gets `unused_id`.
    fn add(&mut self, acl: &Acl, unused_id: PatternId) -> PatternId {
        if acl.pattern_type == LITERAL {
            return self.literal.add(acl.name.clone(), unused_id);
        }
        self.prefix_lengths.add(acl.name.len());
        self.prefixed.add(acl.name.clone(), unused_id)
    }

    /// Undoes `add`, and returns the id that the pattern had.
    fn remove(&mut self, acl: &Acl) -> Option<PatternId> {
        if acl.pattern_type == LITERAL {
            return self.literal.remove(&acl.name);
        }
        self.prefix_lengths.remove(acl.name.len());
        self.prefixed.remove(&acl.name)
    }

    /// Returns the patterns that match the resource with this `name`.
    fn matching(&self, name: &str) -> impl Iterator<Item = PatternId> {
        let exact = self.literal.get(name);
        exact.into_iter().chain(self.covering_prefix(name))
    }

    /// Returns the patterns that match every resource whose name starts with `prefix`.
    fn covering_prefix(&self, prefix: &str) -> impl Iterator<Item = PatternId> {
        let wildcard = self.literal.get(WILDCARD);
        let lengths = self.prefix_lengths.iter().take_while(|&length| length <= prefix.len());
        let prefixed = lengths.filter_map(|length| self.prefixed.get(prefix.get(..length)?));
        wildcard.into_iter().chain(prefixed)
    }
}

/// Identifies the ACLs that differ only in their operation and permission type.
#[derive(Clone, PartialEq, Eq, Hash)]
struct AclKey {
    pattern: PatternId,
    user: UserId,
    /// This is `None` for the ACLs that apply to any host.
    subnet: Option<Subnet>,
}

/// The operations that some ACLs allow and deny.
#[derive(Clone, Copy, Default, PartialEq)]
struct Permissions {
    allowed: OperationBits,
    denied: OperationBits,
}

impl Permissions {
    fn add(&mut self, other: Self) {
        self.allowed |= other.allowed;
        self.denied |= other.denied;
    }
}

/// The permissions of the ACLs that have one `AclKey`.
#[derive(Clone, Default)]
struct CombinedPermissions {
    total: Permissions,
    /// ACLs can overlap, so the total is computed anew from these when one is deleted.
    of_each_acl: Vec<Permissions>,
}

impl CombinedPermissions {
    fn add(&mut self, permissions: Permissions) {
        self.of_each_acl.push(permissions);
        self.total.add(permissions);
    }

    fn remove(&mut self, permissions: Permissions) {
        if let Some(position) = self.of_each_acl.iter().position(|existing| *existing == permissions) {
            self.of_each_acl.swap_remove(position);
        }
        self.total = Permissions::default();
        for remaining in &self.of_each_acl {
            self.total.add(*remaining);
        }
    }
}

/// What an ACL says about the clients that it matches.
struct AclRule<'a> {
    user_name: &'a str,
    /// This is `None` if the ACL applies to any host.
    subnet: Option<Subnet>,
    permissions: Permissions,
}

impl<'a> AclRule<'a> {
    /// Returns `None` if the ACL can match no client and no operation.
    fn of(acl: &'a Acl) -> Option<Self> {
        let subnet = if acl.host == WILDCARD { None } else { Some(Subnet::parse(&acl.host)?) };
        let operations = operation_bits(acl)?;
        let permissions = if acl.permission == ALLOW {
            Permissions { allowed: with_implied_operations(operations), ..Permissions::default() }
        } else {
            Permissions { denied: operations, ..Permissions::default() }
        };
        Some(Self { user_name: user_name(acl)?, subnet, permissions })
    }
}

/// All ACLs at one moment.
#[derive(Clone, Default)]
pub(super) struct AclIndex {
    pub acls: BTreeSet<Acl>,
    /// This number rises with each ACL that is inserted or removed.
    pub version: u64,
    /// The index of this array is the resource type code.
    patterns_by_type: [ResourcePatterns; RESOURCE_TYPE_COUNT],
    user_ids: NameIds,
    permissions: HashMap<AclKey, CombinedPermissions>,
    /// The prefix lengths of the subnets in `permissions`.
    subnet_sizes: PrefixLengths<u8>,
}

impl AclIndex {
    pub fn new(acls: impl IntoIterator<Item = Acl>) -> Self {
        let mut index = Self::default();
        for acl in acls {
            index.insert(&acl);
        }
        index
    }

    /// Adds an ACL, unless the index has it.
    pub fn insert(&mut self, acl: &Acl) {
        if !self.acls.insert(acl.clone()) {
            return;
        }
        // An ACL adds at most one pattern and one user, so the version serves as their id.
        self.version += 1;

        let Some(patterns) = self.patterns_by_type.get_mut(acl.resource_type as usize) else { return };
        // The pattern is added even if the ACL can match no client, because its resources still count as having an ACL.
        let pattern = patterns.add(acl, self.version);

        let Some(AclRule { user_name, subnet, permissions }) = AclRule::of(acl) else { return };
        let user = self.user_ids.add(acl.principal.slice_ref(user_name), self.version);
        if let Some(subnet) = subnet {
            self.subnet_sizes.add(subnet.prefix_bits);
        }
        self.permissions.entry(AclKey { pattern, user, subnet }).or_default().add(permissions);
    }

    /// Removes an ACL, if the index has it.
    pub fn remove(&mut self, acl: &Acl) {
        if !self.acls.remove(acl) {
            return;
        }
        self.version += 1;

        let Some(patterns) = self.patterns_by_type.get_mut(acl.resource_type as usize) else { return };
        let Some(pattern) = patterns.remove(acl) else { return };

        let Some(AclRule { user_name, subnet, permissions }) = AclRule::of(acl) else { return };
        let Some(user) = self.user_ids.remove(user_name) else { return };
        if let Some(subnet) = subnet {
            self.subnet_sizes.remove(subnet.prefix_bits);
        }

        let key = AclKey { pattern, user, subnet };
        let Some(combined) = self.permissions.get_mut(&key) else { return };
        combined.remove(permissions);
        if combined.of_each_acl.is_empty() {
            self.permissions.remove(&key);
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
                for user in user_ids.into_iter().flatten() {
                    if let Some(permissions) = self.permissions.get(&AclKey { pattern, user, subnet }) {
                        total.add(permissions.total);
                    }
                }
            }
        }
        has_pattern.then_some(total.allowed & !total.denied)
    }

    /// Returns every value of `AclKey::subnet` that can match `host`: one subnet of each size in use, and "any host".
    fn subnets_of(&self, host: IpAddr) -> impl Iterator<Item = Option<Subnet>> {
        let subnets = self.subnet_sizes.iter().filter_map(move |prefix_bits| Subnet::containing(host, prefix_bits));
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

    fn allowed_to_ann(index: &AclIndex, host: &str, topic: &str) -> Option<OperationBits> {
        index.allowed_operations("ann", host.parse().unwrap(), Resource::Topic(topic))
    }

    #[test]
    fn every_matching_pattern_counts_and_a_denial_wins() {
        let index = AclIndex::new([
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
    fn after_removals_the_index_decides_as_a_new_one_does() {
        let mut all = Vec::new();
        for user in ["ann", "*"] {
            for host in ["*", "::1", "0::1", "::/8", "localhost"] {
                for pattern in ["t", "t…", "tu…", "*"] {
                    all.extend([allow(user, host, pattern, Read), allow(user, host, pattern, Write)]);
                    all.push(deny(user, host, pattern, Read));
                }
            }
        }

        let mut random = fastrand::Rng::with_seed(0);
        let mut index = AclIndex::default();
        for _ in 0..2000 {
            index.insert(random.choice(&all).unwrap());
            while index.acls.len() > random.usize(..12) {
                index.remove(&random.choice(&index.acls).unwrap().clone());
            }

            let rebuilt = AclIndex::new(index.acls.clone());
            for topic in ["t", "tu", "x"] {
                assert_eq!(allowed_to_ann(&index, "::1", topic), allowed_to_ann(&rebuilt, "::1", topic));
            }
            assert_eq!(index.permissions.len(), rebuilt.permissions.len());
            assert_eq!(index.user_ids.0.len(), rebuilt.user_ids.0.len());
            assert_eq!(index.subnet_sizes.0, rebuilt.subnet_sizes.0);
        }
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
            let index = AclIndex::new([allow("ann", host, "*", Create), allow("ann", "localhost", "*", Create)]);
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
            let index = AclIndex::new([allow("ann", "*", allowed, Write), deny("*", "*", denied, Write)]);
            assert_eq!(index.allows_on_some_topic("ann", host, Write), expected, "{allowed} without {denied}");
        }
    }
}
