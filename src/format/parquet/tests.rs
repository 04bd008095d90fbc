//! Checks the writer against the parquet crate. tests/service also checks it with two readers that share no code with
//! that crate.

use arrow::array::{Array, AsArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, StringArray};
use arrow::compute::{concat_batches, max_string, min_string, take_record_batch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use proptest::prelude::*;

use super::*;

fn batch(rng: &mut fastrand::Rng, count: usize, distinct: u64) -> RecordBatch {
    let nulls = rng.choice([0, 0, 1, 50, 100]).unwrap();
    let run = rng.choice([1, 1, 20]).unwrap();
    let mut picks = Vec::new();
    while picks.len() < count {
        picks.extend(vec![(rng.u8(..100) >= nulls).then(|| rng.u64(..distinct)); rng.usize(1..=run)]);
    }
    let text = |pick: u64| {
        let mut rng = fastrand::Rng::with_seed(pick);
        let start = "same start".repeat(rng.usize(..8));
        let end = rng.usize(..6);
        start + &String::from_iter((0..end).map(|_| rng.choice(['\0', 'a', 'b', 'é', '\u{d7ff}', char::MAX]).unwrap()))
    };
    let float =
        |pick: u64| [0.0, -0.0, f64::NAN, f64::INFINITY].get(pick as usize % 16).copied().unwrap_or(9.5 - pick as f64);
    let all = || picks[..count].iter().copied();
    let columns: [(&str, ArrayRef); 6] = [
        ("text", Arc::new(all().map(|pick| pick.map(text)).collect::<StringArray>())),
        ("flag", Arc::new(all().map(|pick| pick.map(|pick| pick % 2 == 0)).collect::<BooleanArray>())),
        ("int", Arc::new(all().map(|pick| pick.map(|pick| pick as i32)).collect::<Int32Array>())),
        ("long", Arc::new(all().map(|pick| pick.map(|pick| pick as i64)).collect::<Int64Array>())),
        ("float", Arc::new(all().map(|pick| pick.map(|pick| float(pick) as f32)).collect::<Float32Array>())),
        ("double", Arc::new(all().map(|pick| pick.map(float)).collect::<Float64Array>())),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn chosen_rows_read_back_with_the_statistics_that_the_library_gives(
        seed: u64,
        sizes in prop::collection::vec(2..600_usize, 1..8),
        distinct in prop::sample::select(vec![1, 2, 3, 17, 300, 5000, u64::MAX]),
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let schema = batch(&mut rng, 1, 1).schema();
        let codec = rng.choice([Codec::Snappy, Codec::Snappy, Codec::Zstd]).unwrap();
        let mut writers = [codec, Codec::None].map(|codec| ParquetWriter::new(schema.clone(), codec).unwrap());
        let mut written = Vec::new();
        for size in sizes {
            let rows = batch(&mut rng, size + 1, distinct).slice(1, size);
            let chosen: Vec<u32> = (0..size as u32).filter(|&row| row == 0 || rng.u8(..4) > 0).collect();
            let ends_group = rng.u8(..4) == 0;
            for writer in &mut writers {
                writer.write(&rows, &chosen).unwrap();
                if ends_group {
                    writer.end_row_group().unwrap();
                }
            }
            written.push(take_record_batch(&rows, &UInt32Array::from(chosen)).unwrap());
        }
        let [ours, theirs] = writers.map(|mut writer| {
            writer.finish().unwrap();
            ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(writer.take_output())).unwrap()
        });
        let written = concat_batches(&schema, &written).unwrap();
        let mut start = 0;
        for (group, reference) in ours.metadata().row_groups().iter().zip(theirs.metadata().row_groups()) {
            let bounds = |group: &parquet::file::metadata::RowGroupMetaData, column: usize| {
                let statistics = group.column(column).statistics().unwrap();
                let [min, max] = [statistics.min_bytes_opt(), statistics.max_bytes_opt()].map(|bound| bound.map(<[u8]>::to_vec));
                (min, max, statistics.null_count_opt())
            };
            (1..6).try_for_each(|column| { prop_assert_eq!(bounds(group, column), bounds(reference, column)); Ok(()) })?;
            let texts = written["text"].slice(start, group.num_rows() as usize);
            let (min, max, nulls) = bounds(group, 0);
            let [min, max] = [min, max].map(|bound| bound.map(|bytes| String::from_utf8(bytes).unwrap()));
            prop_assert!(min.as_deref() <= min_string(texts.as_string::<i32>()) && max.as_deref() >= max_string(texts.as_string::<i32>()));
            prop_assert_eq!((min.is_some(), nulls), (texts.null_count() < texts.len(), Some(texts.null_count() as u64)));
            start += texts.len();
        }
        let read: Vec<RecordBatch> = ours.build().unwrap().map(Result::unwrap).collect();
        prop_assert_eq!(concat_batches(&schema, &read).unwrap(), written);
    }
}
