//! What can be done to what, with Kafka's numbers. A set of operations has one bit for each.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

use Operation::*;

impl Operation {
    pub(super) const fn bit(self) -> i32 {
        1 << self as i32
    }
}

pub(super) const CLUSTER_NAME: &str = "kafka-cluster";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    /// Its type and its name, as an ACL has them.
    pub(super) const fn key(self) -> (i8, &'a str) {
        match self {
            Self::Topic(name) => (2, name),
            Self::Group(id) => (3, id),
            Self::Cluster => (4, CLUSTER_NAME),
            Self::TransactionalId(id) => (5, id),
        }
    }

    /// Those that a reply can report.
    pub(super) fn operations(self) -> i32 {
        let all: &[Operation] = match self {
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::TransactionalId(_) => &[Write, Describe],
        };
        all.iter().fold(0, |bits, operation| bits | operation.bit())
    }
}

/// Adds what allowing these operations allows too. Denying implies nothing.
pub(super) fn with_implied(allowed: i32) -> i32 {
    let implied = |by: i32, operation: Operation| if allowed & by == 0 { 0 } else { operation.bit() };
    allowed
        | implied(Read.bit() | Write.bit() | Delete.bit() | Alter.bit(), Describe)
        | implied(AlterConfigs.bit(), DescribeConfigs)
}
