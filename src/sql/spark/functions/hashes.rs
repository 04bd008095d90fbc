//! Digests of bytes, and Spark's own hashes of typed values.

use arrow::datatypes::DataType;
use sha2::Digest;

use super::{Call, Function, MANY, Node, Value, fixed, planned};
use crate::error::Result;
use crate::schema::storable;
use crate::sql::spark::types::Type::{Binary, Int, Long, Text};
use crate::sql::spark::types::is_ordered;

const SEED: u64 = 42;

pub const FUNCTIONS: &[Function] = &[
    fixed("md5", &[Binary], Text, |a| Ok(digest::<md5::Md5>(&a[0]))),
    fixed("sha sha1", &[Binary], Text, |a| Ok(digest::<sha1::Sha1>(&a[0]))),
    fixed("sha2", &[Binary, Int], Text, |a| {
        Ok(match a[1].int() {
            224 => digest::<sha2::Sha224>(&a[0]),
            0 | 256 => digest::<sha2::Sha256>(&a[0]),
            384 => digest::<sha2::Sha384>(&a[0]),
            512 => digest::<sha2::Sha512>(&a[0]),
            _ => Value::Null,
        })
    }),
    fixed("crc32", &[Binary], Long, |a| Ok(crc32fast::hash(a[0].bytes()).into())),
    planned("hash", 1..=MANY, |call| hash(call, DataType::Int32, murmur3)),
    planned("xxhash64", 1..=MANY, |call| hash(call, DataType::Int64, twox_hash::XxHash64::oneshot)),
];

fn digest<D: Digest>(value: &Value) -> Value<'static> {
    hex::encode(D::digest(value.bytes())).into()
}

/// Takes a seed and bytes.
type Hasher = fn(u64, &[u8]) -> u64;

/// Each value's hash is the seed for the next.
fn hash(call: Call, result: DataType, hasher: Hasher) -> Result<Node> {
    let types: Vec<DataType> = call.arguments.iter().map(|argument| argument.data_type.clone()).collect();
    call.require(types.iter().all(|of| is_ordered(of) && storable(of).is_some()))?;
    Ok(Node::per_row_with_nulls(call.arguments, result, move |values| {
        Ok(Value::Int(values.iter().zip(&types).fold(SEED, |seed, (value, of)| add(seed, value, of, hasher)) as i64))
    }))
}

fn add(seed: u64, value: &Value, of: &DataType, hasher: Hasher) -> u64 {
    let items = value.items().iter();
    // Both zeros hash alike, and so do all NaNs.
    let float = if value.float().is_nan() { f64::NAN } else { value.float() + 0.0 };
    match of {
        _ if value.is_null() => seed,
        DataType::List(item) => items.fold(seed, |seed, value| add(seed, value, item.data_type(), hasher)),
        DataType::Struct(fields) => {
            items.zip(fields).fold(seed, |seed, (value, of)| add(seed, value, of.data_type(), hasher))
        }
        DataType::Utf8 | DataType::Binary => hasher(seed, value.bytes()),
        DataType::Boolean => hasher(seed, &i32::from(value.is_true()).to_le_bytes()),
        DataType::Float32 => hasher(seed, &(float as f32).to_le_bytes()),
        DataType::Float64 => hasher(seed, &float.to_le_bytes()),
        // A wide decimal is hashed as Java's `BigInteger` holds it, in as few bytes as keep its sign.
        DataType::Decimal128(19.., _) => {
            let sign_bits = value.digits().leading_zeros().max(value.digits().leading_ones()) as usize;
            hasher(seed, &value.digits().to_be_bytes()[(sign_bits - 1) / 8..])
        }
        DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(..) => {
            hasher(seed, &(value.digits() as i64).to_le_bytes())
        }
        _ => hasher(seed, &(value.int() as i32).to_le_bytes()),
    }
}

/// Spark's Murmur3 differs from the usual one: it mixes each of the last bytes in as a word of its own, with its sign.
fn murmur3(seed: u64, bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|&byte| byte as i8 as u32));
    let mut hash = words.fold(seed as u32, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    (hash ^ (hash >> 16)) as i32 as u64
}
