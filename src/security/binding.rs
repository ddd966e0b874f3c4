//! One ACL as clients write it: which ones are accepted, and which ones a filter finds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use super::rights::{CLUSTER_NAME, Resource};
use super::{MAX_NAME_BYTES, SecurityError};
use crate::metadata::Acl;
use crate::protocol::Str;

/// As a literal resource name, a user's name or a host.
pub(super) const WILDCARD: &str = "*";
/// In any numeric field of a filter.
const ANY: i8 = 1;
/// The pattern type by which a filter finds all that bears on a name.
const MATCH: i8 = 2;
pub(super) const LITERAL: i8 = 3;
pub(super) const PREFIXED: i8 = 4;
pub(super) const ALL_OPERATIONS: i8 = 2;
pub(super) const DENY: i8 = 2;
pub(super) const ALLOW: i8 = 3;
/// These two include the ones about delegation tokens and two-phase commit, which are kept and never asked for.
const RESOURCE_TYPES: RangeInclusive<i8> = 2..=7;
const OPERATIONS: RangeInclusive<i8> = ALL_OPERATIONS..=15;

/// An address of which only so many leading bits count. The others are zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Network {
    address: IpAddr,
    pub bits: u8,
}

impl Network {
    pub fn around(address: IpAddr, bits: u8) -> Option<Self> {
        let address = match address {
            IpAddr::V4(it) => {
                let mask = u32::MAX.checked_shl(32_u32.checked_sub(bits.into())?).unwrap_or(0);
                Ipv4Addr::from_bits(it.to_bits() & mask).into()
            }
            IpAddr::V6(it) => {
                let mask = u128::MAX.checked_shl(128_u32.checked_sub(bits.into())?).unwrap_or(0);
                Ipv6Addr::from_bits(it.to_bits() & mask).into()
            }
        };
        Some(Self { address, bits })
    }

    /// An address, or a range in CIDR notation.
    pub fn parse(host: &str) -> Option<Self> {
        let Some((address, bits)) = host.split_once('/') else {
            // Java puts the interface behind a link-local address.
            let address = host.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical();
            return Self::around(address, if address.is_ipv4() { 32 } else { 128 });
        };
        Self::around(address.parse().ok().filter(|it: &IpAddr| *it == it.to_canonical())?, bits.parse().ok()?)
    }
}

pub(super) fn check(acl: &Acl) -> Result<(), SecurityError> {
    let (cluster, _) = Resource::Cluster.key();
    let fault = match acl {
        _ if [&acl.name, &acl.principal, &acl.host].iter().any(|text| text.len() > MAX_NAME_BYTES) => {
            format!("An ACL's resource name, principal and host have at most {MAX_NAME_BYTES} bytes each.")
        }
        _ if acl.resource_type == cluster && acl.name != CLUSTER_NAME => {
            format!("The cluster's name in an ACL is {CLUSTER_NAME}.")
        }
        _ if acl.name.is_empty() => "An ACL needs a resource name.".into(),
        _ if !RESOURCE_TYPES.contains(&acl.resource_type) => format!("{} is no resource type.", acl.resource_type),
        _ if !(LITERAL..=PREFIXED).contains(&acl.pattern_type) => "An ACL's pattern is literal or prefixed.".into(),
        _ if !OPERATIONS.contains(&acl.operation) => format!("{} is no operation.", acl.operation),
        _ if !(DENY..=ALLOW).contains(&acl.permission) => "An ACL either allows or denies.".into(),
        Acl { principal, .. } if !principal.contains(':') => {
            format!("The principal {principal} lacks its type, as in User:{principal}.")
        }
        Acl { host, .. } if host.is_empty() || (host.contains('/') && Network::parse(host).is_none()) => {
            format!("The host \"{host}\" is neither *, an address nor a range such as 10.0.0.0/8.")
        }
        _ => return Ok(()),
    };
    Err(SecurityError::InvalidAcl(fault))
}

/// A text that is `None` matches all.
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
    pub(super) fn check(&self) -> Result<(), SecurityError> {
        let fields = [
            (self.resource_type, *RESOURCE_TYPES.end()),
            (self.pattern_type, PREFIXED),
            (self.operation, *OPERATIONS.end()),
            (self.permission, ALLOW),
        ];
        match fields.iter().all(|(code, last)| (ANY..=*last).contains(code)) {
            true => Ok(()),
            false => Err(SecurityError::InvalidAcl("The filter has an unknown type or operation.".into())),
        }
    }

    pub(super) fn matches(&self, acl: &Acl) -> bool {
        let code = |wanted, given| wanted == ANY || wanted == given;
        let text = |wanted: &Option<Str>, given: &Str| wanted.as_ref().is_none_or(|wanted| wanted == given);
        let bears_on = |name: &Str| match acl.pattern_type {
            PREFIXED => name.starts_with(&*acl.name),
            _ => acl.name == *name || acl.name == WILDCARD,
        };
        code(self.resource_type, acl.resource_type)
            && code(self.operation, acl.operation)
            && code(self.permission, acl.permission)
            && text(&self.principal, &acl.principal)
            && text(&self.host, &acl.host)
            && match self.pattern_type {
                MATCH => self.name.as_ref().is_none_or(bears_on),
                wanted => code(wanted, acl.pattern_type) && text(&self.name, &acl.name),
            }
    }
}
