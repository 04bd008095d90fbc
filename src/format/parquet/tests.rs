//! Checks the writer against the parquet crate. tests/service also checks it with two readers that share no code with
//! that crate.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray, MapArray,
    StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat_batches, max_string, min_string, take_record_batch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::reader::{FileReader, SerializedFileReader};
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
    let nested = nested(rng, &columns[0].1, &columns[3].1);
    let required = Arc::new(Int32Array::from_iter_values(0..count as i32));
    let optional = columns.into_iter().chain([("nested", nested)]).map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(optional.chain([("required", required as _, false)])).unwrap()
}

/// Makes a `struct<long, map<int, array<string>>>`, with nulls and empty values at every level.
fn nested(rng: &mut fastrand::Rng, texts: &ArrayRef, longs: &ArrayRef) -> ArrayRef {
    let count = texts.len();
    let field =
        |name: &str, array: &ArrayRef, is_nullable| Arc::new(Field::new(name, array.data_type().clone(), is_nullable));
    let mut shape = || {
        let mut offsets = Vec::from_iter((0..=count).map(|_| rng.i32(0..=count as i32)));
        offsets.sort_unstable();
        (OffsetBuffer::new(offsets.into()), rng.bool().then(|| (0..count).map(|_| rng.u8(..5) > 0).collect()))
    };
    let (offsets, nulls) = shape();
    let lists: ArrayRef = Arc::new(ListArray::new(field("element", texts, true), offsets, texts.clone(), nulls));
    let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..count as i32));
    let pairs = StructArray::from(vec![(field("key", &keys, false), keys), (field("value", &lists, true), lists)]);
    let entries = Arc::new(Field::new("key_value", pairs.data_type().clone(), false));
    let (offsets, nulls) = shape();
    let maps: ArrayRef = Arc::new(MapArray::new(entries, offsets, pairs, nulls, false));
    let fields = vec![field("number", longs, true), field("map", &maps, true)];
    Arc::new(StructArray::new(fields.into(), vec![longs.clone(), maps], shape().1))
}

/// Checks that each page can be read alone through the page index, and lies within the bounds that the index gives.
fn check_page_index(file: bytes::Bytes, written: &RecordBatch) {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let open = || ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options.clone()).unwrap();
    let footer = Arc::clone(open().metadata());
    let (bounds, offsets) = (footer.column_index().unwrap(), footer.offset_index().unwrap());
    let groups = Vec::from_iter(0..footer.num_row_groups());
    let schema = written.schema();
    for name in ["text", "int", "long"] {
        let index = StatisticsConverter::try_new(name, &schema, footer.file_metadata().schema_descr()).unwrap();
        let mins = index.data_page_mins(bounds, offsets, &groups).unwrap();
        let maxes = index.data_page_maxes(bounds, offsets, &groups).unwrap();
        let nulls = index.data_page_null_counts(bounds, offsets, &groups).unwrap();
        let counts = index.data_page_row_counts(offsets, footer.row_groups(), &groups).unwrap().unwrap();
        let mut start = 0;
        for (page, &count) in counts.values().iter().enumerate() {
            let rows = start..start + count as usize;
            let values = written[name].slice(start, rows.len());
            let bound = |bounds: &ArrayRef| arrow::array::Scalar::new(bounds.slice(page, 1));
            assert_eq!(nulls.value(page), values.null_count() as u64);
            let present = values.len() - values.null_count();
            assert_eq!(arrow::compute::kernels::cmp::gt_eq(&values, &bound(&mins)).unwrap().true_count(), present);
            assert_eq!(arrow::compute::kernels::cmp::lt_eq(&values, &bound(&maxes)).unwrap().true_count(), present);
            if name == "text" {
                let selection = RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), written.num_rows());
                let read = open().with_row_selection(selection).with_batch_size(rows.len()).build().unwrap().next();
                assert_eq!(read.unwrap().unwrap().columns(), written.slice(start, rows.len()).columns());
            }
            start = rows.end;
        }
        assert_eq!(start, written.num_rows());
    }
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
        let files = writers.map(|mut writer| {
            writer.finish().unwrap();
            bytes::Bytes::from(writer.take_output())
        });
        let written = concat_batches(&schema, &written).unwrap();
        check_page_index(files[0].clone(), &written);
        let [ours, theirs] = files.map(|file| ParquetRecordBatchReaderBuilder::try_new(file).unwrap());
        let mut start = 0;
        for (group, reference) in ours.metadata().row_groups().iter().zip(theirs.metadata().row_groups()) {
            let bounds = |group: &parquet::file::metadata::RowGroupMetaData, column: usize| {
                let statistics = group.column(column).statistics().unwrap();
                let [min, max] = [statistics.min_bytes_opt(), statistics.max_bytes_opt()].map(|bound| bound.map(<[u8]>::to_vec));
                (min, max, statistics.null_count_opt())
            };
            [1, 2, 3, 4, 5, 6, 7, 9].into_iter().try_for_each(|column| { prop_assert_eq!(bounds(group, column), bounds(reference, column)); Ok(()) })?;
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

#[test]
fn a_dictionary_is_abandoned_only_if_new_values_keep_coming() {
    let entries_for = |value: &mut dyn FnMut(i32) -> i32| {
        let column: ArrayRef = Arc::new(Int32Array::from_iter_values((0..1800).map(value)));
        let batch = RecordBatch::try_from_iter([("value", column)]).unwrap();
        let mut writer = ParquetWriter::new(batch.schema(), Codec::Zstd).unwrap();
        Vec::from_iter(0..1800).chunks(100).for_each(|rows| writer.write(&batch, rows).unwrap());
        writer.finish().unwrap();
        let file = SerializedFileReader::new(bytes::Bytes::from(writer.take_output())).unwrap();
        let dictionary = file.get_row_group(0).unwrap().get_column_page_reader(0).unwrap().next();
        dictionary.unwrap().unwrap().num_values()
    };
    // Neither column has enough distinct values to fill a dictionary.
    assert_eq!(entries_for(&mut |row| row / 2), 300);
    let (mut rng, mut distinct) = (fastrand::Rng::with_seed(1), std::collections::HashSet::new());
    let entries = entries_for(&mut |_| {
        let value = rng.i32(0..500);
        distinct.insert(value);
        value
    });
    assert_eq!(entries as usize, distinct.len());
}
