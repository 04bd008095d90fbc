//! Variable-length integers (ULEB128), as Parquet, Snappy and the files of a checkpoint store them.

#[inline]
pub fn push(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn take(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().position(|byte| *byte < 0x80)? + 1;
    Some(input.split_off(..length)?.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Appends the bytes after their length.
#[inline]
pub fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    push(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take(input)? as usize;
    input.split_off(..length)
}
