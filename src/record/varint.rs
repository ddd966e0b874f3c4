//! The variable-length integers inside records.
//!
//! Each byte holds seven bits of the number, lowest first, and has its top bit set if another byte follows. Signed
//! numbers are zigzag-encoded (0, -1, 1, -2, … become 0, 1, 2, 3, …), so that small negative ones stay short.
//!
//! A reader advances `rest` past the number. It returns `None` if the number is incomplete or too long.

pub(super) const MAX_VARINT_BYTES: usize = 5;
pub(super) const MAX_VARLONG_BYTES: usize = 10;

const CONTINUATION_BIT: u8 = 0x80;
const VALUE_MASK: u8 = 0x7f;
const BITS_PER_BYTE: usize = 7;

#[inline(always)]
pub(super) fn read_varint(rest: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(read_unsigned::<MAX_VARINT_BYTES>(rest)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub(super) fn read_varlong(rest: &mut &[u8]) -> Option<i64> {
    let zigzag = read_unsigned::<MAX_VARLONG_BYTES>(rest)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn read_unsigned<const MAX_BYTES: usize>(rest: &mut &[u8]) -> Option<u64> {
    // Most numbers in a record take one byte or two, so those cases avoid the loop.
    match **rest {
        [low @ 0..CONTINUATION_BIT, ref after @ ..] => {
            *rest = after;
            Some(low.into())
        }
        [low, high @ 0..CONTINUATION_BIT, ref after @ ..] => {
            *rest = after;
            Some(u64::from(low & VALUE_MASK) | u64::from(high) << BITS_PER_BYTE)
        }
        _ => {
            let last_index = rest.iter().take(MAX_BYTES).position(|byte| *byte < CONTINUATION_BIT)?;
            let bytes = rest.split_off(..last_index + 1)?;
            Some(bytes.iter().rev().fold(0, |value, byte| value << BITS_PER_BYTE | u64::from(byte & VALUE_MASK)))
        }
    }
}

/// Appends a number. One that fits an `i32` has the same bytes as a varint.
pub(super) fn write_varlong(out: &mut Vec<u8>, value: i64) {
    let mut rest = to_zigzag(value);
    while rest >= u64::from(CONTINUATION_BIT) {
        out.push(rest as u8 | CONTINUATION_BIT);
        rest >>= BITS_PER_BYTE;
    }
    out.push(rest as u8);
}

/// Returns the number of bytes that `write_varlong` appends.
pub(super) fn varlong_size(value: i64) -> usize {
    // Zero has no highest bit, and takes one byte as 1 does.
    let highest_bit = (to_zigzag(value) | 1).ilog2() as usize;
    highest_bit / BITS_PER_BYTE + 1
}

fn to_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
