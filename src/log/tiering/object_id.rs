//! The names of objects in the object store, as the metadata log and the backup's manifests hold them.

use std::fmt;

use crate::protocol::schema::*;

messages! {
    /// One life of a leader. Each has its own prefix in the store, so no two write the same key.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub struct WriterId {
        /// This rises with each writer.
        number: u32 [0..];
        /// This is random, and tells two writers with the same number apart.
        id: u32 [0..];
    }
    /// Names a data object of the backup, or a remote segment.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub struct ObjectId {
        writer: WriterId [0..];
        /// The number of the restore point that was being made, or was the next to be made, when the upload began.
        sequence: u64 [0..];
        index: u32 [0..];
    }
}

impl WriterId {
    /// Returns the id that is displayed as exactly this text.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, id) = text.split_once('-')?;
        let writer = Self { number: number.parse().ok()?, id: u32::from_str_radix(id, 16).ok()? };
        (writer.to_string() == text).then_some(writer)
    }
}

/// The numbers are padded, so that keys sort as their writers do.
impl fmt::Display for WriterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010}-{:08x}", self.number, self.id)
    }
}

impl ObjectId {
    /// Returns the id that is displayed as exactly this text.
    pub fn parse(text: &str) -> Option<Self> {
        let (writer, rest) = text.split_once('/')?;
        let (sequence, index) = rest.split_once('-')?;
        let id =
            Self { writer: WriterId::parse(writer)?, sequence: sequence.parse().ok()?, index: index.parse().ok()? };
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:012}-{}", self.writer, self.sequence, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_parsed_only_from_the_text_that_it_is_displayed_as() {
        let id = ObjectId { writer: WriterId { number: 7, id: 0xbeef }, sequence: 42, index: 3 };
        assert_eq!(id.to_string(), "0000000007-0000beef/000000000042-3");
        assert_eq!(ObjectId::parse(&id.to_string()), Some(id));

        for text in ["", "7-beef/42-3", "0000000007-0000BEEF/000000000042-3", "0000000007-0000beef/000000000042-+3"] {
            assert_eq!(ObjectId::parse(text), None, "{text}");
        }
    }
}
