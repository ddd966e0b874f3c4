//! What the handlers of several requests share.

pub(super) mod group_member;
pub(super) mod login;
pub(super) mod produce_transaction;
pub(super) mod quota;
pub(super) mod readable;
pub(super) mod refusal;
pub(super) mod share_session;
pub(super) mod transactional;
pub(super) mod turn;
pub(super) mod visit;
