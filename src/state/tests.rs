//! Compares the state with a plain map, over batches that are committed, discarded and followed by restarts.

use std::collections::BTreeMap;

use object_store::memory::InMemory;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::record::StateManifest;
use crate::storage::{Folder, Location, Storage};

type Model = BTreeMap<Key, (i64, Vec<u8>)>;

fn selected(state: &mut State, selection: Selection) -> BTreeMap<Key, Vec<u8>> {
    let mut entries = state.select(selection).unwrap();
    let chunks = std::iter::repeat_with(|| entries.next(state, 7).unwrap()).take_while(|chunk| !chunk.is_empty());
    let all = Vec::from_iter(chunks.flatten());
    let distinct = BTreeMap::from_iter(all.clone());
    assert_eq!(distinct.len(), all.len());
    distinct
}

fn payloads(model: &Model, is_wanted: impl Fn(i64) -> bool) -> BTreeMap<Key, Vec<u8>> {
    model
        .iter()
        .filter(|(_, (expires, _))| is_wanted(*expires))
        .map(|(key, (_, payload))| (*key, payload.clone()))
        .collect()
}

fn change(state: &mut State, model: &mut Model, time: Option<i64>, dice: &mut fastrand::Rng) {
    let keys = Vec::from_iter((0..dice.u8(..12)).map(|_| Key::LEAST.in_window(dice.i64(0..150))));
    state.fetch(&keys).unwrap();
    for key in keys {
        assert_eq!(state.get(key), model.get(&key).map(|(expires, payload)| Entry { expires: *expires, payload }));
        let new_expiry = time.map_or(NEVER, |time| time + dice.i64(-2..9));
        let (expires, payload) = model.entry(key).or_insert((new_expiry, Vec::new()));
        *payload = vec![dice.u8(..); dice.usize(..3)];
        state.put(key, Entry { expires: *expires, payload });
    }
    state.keep_within_budget().unwrap();
}

fn run_batches(folder: &Folder, seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let resources = Resources::new(3, dice.choice([1000, 100_000, 100 << 20]).unwrap());
    let (mut state, mut committed, mut manifest) = (State::new(&resources), Model::new(), StateManifest::default());
    let (mut watermark, has_watermark) = (None, dice.bool());
    for batch in 0..40 {
        if dice.u8(..5) == 0 {
            state = State::open(folder, &manifest, watermark, &resources).unwrap();
        }
        let mut model = committed.clone();
        let time = has_watermark.then_some(batch as i64 - 20);
        (0..dice.u8(..5)).for_each(|_| change(&mut state, &mut model, time, &mut dice));
        if dice.u8(..6) == 0 {
            state.discard_changes();
            continue;
        }
        watermark = time;
        if dice.bool() {
            assert_eq!(selected(&mut state, Selection::All), payloads(&model, |_| true));
            assert_eq!(
                selected(&mut state, Selection::ClosedBy(watermark)),
                payloads(&model, |expires| Some(expires) <= watermark)
            );
        }
        let staging = Staging { folder, batch, watermark, is_last: dice.bool(), abandon: &CancellationToken::new() };
        manifest = state.stage(staging).unwrap();
        model.retain(|_, (expires, _)| Some(*expires) > watermark);
        assert_eq!(manifest.keys, model.len() as u64);
        assert!(manifest.runs.len() < 30, "runs pile up");
        committed = model;
    }
}

#[test]
fn it_holds_what_a_plain_map_does_in_a_bucket_and_on_a_disk() {
    let runtime = crate::resources::runtime().unwrap();
    let _entered = runtime.enter();
    let storage = Storage::with_bucket("state", Arc::new(InMemory::new()));
    let disk = tempfile::tempdir().unwrap();
    for seed in 0..40 {
        let location =
            if seed < 3 { Location::Local(disk.path().into()) } else { Location::parse("s3://state/a").unwrap() };
        run_batches(&storage.folder(location, None).unwrap(), seed);
    }
}

#[test]
fn no_changed_byte_of_a_file_is_read_as_state() {
    let runtime = crate::resources::runtime().unwrap();
    let _entered = runtime.enter();
    let storage = Storage::with_bucket("state", Arc::new(InMemory::new()));
    let folder = storage.folder(Location::parse("s3://state/a").unwrap(), None).unwrap();
    let (resources, key) = (Resources::new(1, 100 << 20), Key::LEAST.in_window(1));
    let mut state = State::new(&resources);
    state.put(key, Entry { expires: 5, payload: b"value" });
    let staging =
        Staging { folder: &folder, batch: 0, watermark: None, is_last: true, abandon: &CancellationToken::new() };
    let manifest = state.stage(staging).unwrap();
    let path = &manifest.runs[0][0].path;
    let whole = runtime.block_on(folder.read(path)).unwrap().unwrap();
    let read = |bytes: Vec<u8>| {
        runtime.block_on(folder.write(path, bytes.into()))?;
        let mut state = State::open(&folder, &manifest, None, &resources)?;
        state.select(Selection::ClosedBy(Some(5)))?.next(&mut state, 1)
    };
    assert_eq!(read(whole.to_vec()).unwrap(), [(key, b"value".to_vec())]);
    for at in 0..whole.len() {
        let mut changed = whole.to_vec();
        changed[at] ^= 1;
        assert!(read(changed).unwrap_err().message.contains("missing or damaged"), "byte {at}");
    }
}
