//! Parquet's hybrid of run-length encoding and bit packing, in which levels and dictionary indices are stored.

use crate::cpu::tuned;
use crate::varint;

pub fn bit_width(greatest: u32) -> u32 {
    u32::BITS - greatest.leading_zeros()
}

pub fn push_run(count: usize, value: u32, width: u32, out: &mut Vec<u8>) {
    varint::push((count << 1) as u64, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

pub fn push_hybrid(numbers: &[u32], width: u32, out: &mut Vec<u8>) {
    tuned(
        #[inline(always)]
        || push_runs_and_groups(numbers, width, out),
    );
}

/// Runs are looked for at every eighth number.
#[inline(always)]
fn push_runs_and_groups(numbers: &[u32], width: u32, out: &mut Vec<u8>) {
    /// Some readers unpack a whole run into a buffer of this many groups.
    const GROUPS_PER_RUN: usize = 63;
    out.reserve(numbers.len() * width as usize / 8 + 1024);
    let mut rest = numbers;
    let is_run = |start: &[u32]| start.len() >= 16 && start[..16] == [start[0]; 16];
    while let Some(&first) = rest.first() {
        let count = if is_run(rest) {
            let count = rest.iter().take_while(|number| **number == first).count();
            push_run(count, first, width, out);
            count
        } else {
            let most = rest.len().div_ceil(8).min(GROUPS_PER_RUN);
            let groups = (1..most).find(|group| is_run(&rest[8 * group..])).unwrap_or(most);
            let count = rest.len().min(8 * groups);
            let end = out.len() + 1 + groups * width as usize;
            varint::push((groups << 1 | 1) as u64, out);
            let mut bits = 0_u64;
            let mut filled = 0;
            for &number in &rest[..count] {
                bits |= u64::from(number) << filled;
                filled += width;
                if filled >= 32 {
                    out.extend_from_slice(&(bits as u32).to_le_bytes());
                    (bits, filled) = (bits >> 32, filled - 32);
                }
            }
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            out.resize(end, 0);
            count
        };
        rest = &rest[count..];
    }
}
