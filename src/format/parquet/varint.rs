//! Variable-length integers (ULEB128), which both Parquet's run headers and Snappy's length prefix use.

#[inline]
pub fn push_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
