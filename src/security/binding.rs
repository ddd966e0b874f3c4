//! ACL bindings as clients write them: which bindings are valid, and which bindings a filter matches.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use super::operation::{CLUSTER_NAME, Resource};
use super::{MAX_NAME_BYTES, SecurityError};
use crate::metadata::Acl;
use crate::protocol::Str;

/// As a literal resource name, a user name or a host, this matches everything.
pub(super) const WILDCARD: &str = "*";
/// In any numeric field of a filter, this code matches every value.
const ANY: i8 = 1;

/// With this pattern type, a filter finds every ACL that applies to its resource name.
const MATCH: i8 = 2;
/// The pattern type of an ACL that applies to one name, or to all names if its name is `WILDCARD`.
pub(super) const LITERAL: i8 = 3;
/// The pattern type of an ACL that applies to all names that start with its name.
pub(super) const PREFIXED: i8 = 4;

/// The permission type of an ACL that denies its operation.
pub(super) const DENY: i8 = 2;
/// The permission type of an ACL that allows its operation.
pub(super) const ALLOW: i8 = 3;

/// The operation code that stands for every operation.
pub(super) const ALL_OPERATIONS: i8 = 2;
/// Kafka's operation codes. Those for delegation tokens and two-phase commit are stored, but never checked.
const OPERATIONS: RangeInclusive<i8> = ALL_OPERATIONS..=15;
/// Kafka's resource type codes. Those for delegation tokens are stored, but never checked.
const RESOURCE_TYPES: RangeInclusive<i8> = 2..=7;

/// A range of IP addresses that share a prefix. A single address is a range whose prefix is the whole address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Subnet {
    /// The bits after the prefix are zero.
    address: IpAddr,
    pub prefix_bits: u8,
}

impl Subnet {
    /// Returns the subnet of `prefix_bits` that contains `address`, or `None` if the address has fewer bits than that.
    pub fn containing(address: IpAddr, prefix_bits: u8) -> Option<Self> {
        let address = match address {
            IpAddr::V4(address) => {
                let host_bits = Ipv4Addr::BITS.checked_sub(prefix_bits.into())?;
                let mask = u32::MAX.checked_shl(host_bits).unwrap_or(0);
                IpAddr::V4(Ipv4Addr::from_bits(address.to_bits() & mask))
            }
            IpAddr::V6(address) => {
                let host_bits = Ipv6Addr::BITS.checked_sub(prefix_bits.into())?;
                let mask = u128::MAX.checked_shl(host_bits).unwrap_or(0);
                IpAddr::V6(Ipv6Addr::from_bits(address.to_bits() & mask))
            }
        };
        Some(Self { address, prefix_bits })
    }

    /// Parses the host of an ACL, which is an address or a range in CIDR notation.
    pub fn parse(host: &str) -> Option<Self> {
        match host.split_once('/') {
            Some((address, prefix_bits)) => Self::parse_range(address, prefix_bits),
            None => Self::parse_address(host),
        }
    }

    fn parse_range(address: &str, prefix_bits: &str) -> Option<Self> {
        let address: IpAddr = address.parse().ok()?;
        // Clients' addresses are compared in canonical form, so a range of IPv4-mapped addresses would match nobody.
        if address != address.to_canonical() {
            return None;
        }
        Self::containing(address, prefix_bits.parse().ok()?)
    }

    fn parse_address(host: &str) -> Option<Self> {
        // Java appends the interface to a link-local address, as in `fe80::1%2`.
        let without_interface = host.split('%').next()?;
        let address = without_interface.parse::<IpAddr>().ok()?.to_canonical();
        let address_bits = if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        Self::containing(address, address_bits as u8)
    }
}

/// Checks an ACL that a client wants to create. The error is the message for the client.
pub(super) fn validate(acl: &Acl) -> Result<(), String> {
    let Acl { name, principal, host, .. } = acl;
    if [name, principal, host].iter().any(|text| text.len() > MAX_NAME_BYTES) {
        return Err(format!("An ACL's resource name, principal and host have at most {MAX_NAME_BYTES} bytes each."));
    }

    if acl.resource_type == Resource::Cluster.type_code() && *name != CLUSTER_NAME {
        return Err(format!("The cluster's name in an ACL is {CLUSTER_NAME}."));
    }
    if name.is_empty() {
        return Err("An ACL needs a resource name.".into());
    }
    if !RESOURCE_TYPES.contains(&acl.resource_type) {
        return Err(format!("{} is no resource type.", acl.resource_type));
    }
    if !matches!(acl.pattern_type, LITERAL | PREFIXED) {
        return Err("An ACL's pattern is literal or prefixed.".into());
    }

    if !OPERATIONS.contains(&acl.operation) {
        return Err(format!("{} is no operation.", acl.operation));
    }
    if !matches!(acl.permission, DENY | ALLOW) {
        return Err("An ACL either allows or denies.".into());
    }
    if !principal.contains(':') {
        return Err(format!("The principal {principal} lacks its type, as in User:{principal}."));
    }
    let is_invalid_range = host.contains('/') && Subnet::parse(host).is_none();
    if host.is_empty() || is_invalid_range {
        return Err(format!("The host \"{host}\" is neither *, an address nor a range such as 10.0.0.0/8."));
    }
    Ok(())
}

/// Selects the ACLs to describe or to delete. A string that is `None` and a code that is `ANY` match every ACL.
pub struct AclFilter {
    pub resource_type: i8,
    pub name: Option<Str>,
    pub pattern_type: i8,
    pub principal: Option<Str>,
    pub host: Option<Str>,
    pub operation: i8,
    pub permission: i8,
}

impl AclFilter {
    /// Fails if the filter has a code that Kafka does not define.
    pub(super) fn validate(&self) -> Result<(), SecurityError> {
        let has_known_codes = (self.resource_type == ANY || RESOURCE_TYPES.contains(&self.resource_type))
            && (self.operation == ANY || OPERATIONS.contains(&self.operation))
            && matches!(self.pattern_type, ANY | MATCH | LITERAL | PREFIXED)
            && matches!(self.permission, ANY | DENY | ALLOW);
        if !has_known_codes {
            return Err(SecurityError::InvalidAcl("The filter has an unknown type or operation.".into()));
        }
        Ok(())
    }

    /// Returns, in order, those of `acls` that the filter may match. The ACLs of one resource name are adjacent for
    /// each type of resource, so a filter that asks for exactly one name needs no others.
    pub(super) fn candidates<'a>(&self, acls: &'a BTreeSet<Acl>) -> Vec<&'a Acl> {
        let Some(name) = self.name.as_ref().filter(|_| self.pattern_type != MATCH) else {
            return acls.iter().collect();
        };

        let mut candidates = Vec::new();
        for resource_type in RESOURCE_TYPES.filter(|code| code_matches(self.resource_type, *code)) {
            let first = Acl { resource_type, name: name.clone(), ..Acl::default() };
            let has_resource = |acl: &&Acl| acl.resource_type == resource_type && acl.name == *name;
            candidates.extend(acls.range(first..).take_while(has_resource));
        }
        candidates
    }

    pub(super) fn matches(&self, acl: &Acl) -> bool {
        code_matches(self.resource_type, acl.resource_type)
            && code_matches(self.operation, acl.operation)
            && code_matches(self.permission, acl.permission)
            && text_matches(self.principal.as_deref(), &acl.principal)
            && text_matches(self.host.as_deref(), &acl.host)
            && self.matches_pattern(acl)
    }

    /// Returns whether the resource name and the pattern type of `acl` match.
    fn matches_pattern(&self, acl: &Acl) -> bool {
        let name = self.name.as_deref();
        if self.pattern_type == MATCH {
            return name.is_none_or(|name| applies_to_name(acl, name));
        }
        code_matches(self.pattern_type, acl.pattern_type) && text_matches(name, &acl.name)
    }
}

fn code_matches(wanted: i8, actual: i8) -> bool {
    wanted == ANY || wanted == actual
}

fn text_matches(wanted: Option<&str>, actual: &str) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

/// Returns whether the pattern of `acl` covers the resource with this `name`.
fn applies_to_name(acl: &Acl, name: &str) -> bool {
    match acl.pattern_type {
        PREFIXED => name.starts_with(&*acl.name),
        _ => acl.name == name || acl.name == WILDCARD,
    }
}
