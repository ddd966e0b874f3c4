//! Takes entries off the end of an index, and reads no more of its file than those entries.

use std::io;
use std::path::Path;

use super::crc_of_prefix;
use super::index::SparseIndex;
use crate::disk::{Disk, if_found};

/// One read fetches this many entries from the file.
const ENTRIES_PER_READ: usize = 256;
/// The polynomial of CRC-32C, with its bits in reverse order.
const CRC32C_POLYNOMIAL: u32 = 0x82F6_3B78;

impl SparseIndex {
    /// Returns an index with the same entries, which can be shortened while this one is in use.
    pub fn detached_copy(&self) -> Self {
        Self { summary: self.summary.clone(), recent: self.recent.clone(), map: Default::default(), ..*self }
    }

    /// Returns the last entry. Fails with `InvalidData` if the file at `path` is needed, and is missing or damaged.
    pub fn last<const N: usize>(&mut self, disk: &Disk, path: &Path) -> io::Result<Option<[u8; N]>> {
        if self.recent.is_empty() && self.summary.bytes > 0 {
            self.read_last_bytes(disk, path, (ENTRIES_PER_READ * N) as u32)?;
        }
        Ok(self.recent.last_chunk().copied())
    }

    /// Removes the entry that `last` has returned. The file keeps the entry until the next flush.
    pub fn remove_last<const N: usize>(&mut self, entry: &[u8; N]) {
        debug_assert!(self.recent.ends_with(entry), "the entry is not the last one");
        self.recent.truncate(self.recent.len() - N);
        self.summary.bytes -= N as u32;
        self.summary.crc = crc_without_suffix(self.summary.crc, entry);
        self.written_bytes = self.written_bytes.min(self.summary.bytes);
        self.inherited_bytes = self.inherited_bytes.min(self.summary.bytes);
    }

    /// Removes the last entries for which `is_removed` holds, and returns the last entry that stays.
    pub fn remove_last_while<const N: usize>(
        &mut self,
        disk: &Disk,
        path: &Path,
        is_removed: impl Fn(&[u8; N]) -> bool,
    ) -> io::Result<Option<[u8; N]>> {
        loop {
            match self.last(disk, path)? {
                Some(entry) if is_removed(&entry) => self.remove_last(&entry),
                last => return Ok(last),
            }
        }
    }

    /// Reads the last entries into `recent`, which is empty.
    fn read_last_bytes(&mut self, disk: &Disk, path: &Path, max_bytes: u32) -> io::Result<()> {
        let end = self.summary.bytes;
        let file = if_found(disk.open(path))?.ok_or(io::ErrorKind::InvalidData)?;
        if file.size()? < end.into() {
            return Err(io::ErrorKind::InvalidData.into());
        }

        // Index files are never synced, so only the checksum can vouch for what an earlier process wrote.
        if end <= self.inherited_bytes {
            if crc_of_prefix(&file, end.into()) != Some(self.summary.crc) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.inherited_bytes = 0;
        }

        let start = end.saturating_sub(max_bytes).max(self.inherited_bytes);
        let mut entries = vec![0; (end - start) as usize];
        file.read_at(&mut entries, start.into())?;
        self.recent = entries;
        Ok(())
    }
}

/// Undoes `crc32c_append`, by running the CRC's shift register backwards.
fn crc_without_suffix(crc: u32, suffix: &[u8]) -> u32 {
    let mut register = !crc;
    for &byte in suffix.iter().rev() {
        for _ in 0..u8::BITS {
            // A shift clears the top bit, so only the polynomial can have set it.
            let has_added_polynomial = register >> 31 == 1;
            register = if has_added_polynomial { ((register ^ CRC32C_POLYNOMIAL) << 1) | 1 } else { register << 1 };
        }
        register ^= u32::from(byte);
    }
    !register
}

#[cfg(test)]
mod tests {
    use super::crc_without_suffix;

    #[test]
    fn the_checksum_of_a_prefix_follows_from_that_of_the_whole() {
        let bytes = Vec::from_iter((0..=u8::MAX).rev());
        for length in 0..=bytes.len() {
            let (prefix, suffix) = bytes.split_at(length);
            assert_eq!(crc_without_suffix(crc32c::crc32c(&bytes), suffix), crc32c::crc32c(prefix));
        }
    }
}
