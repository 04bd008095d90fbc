//! `infer --split`: groups the files of one folder into feeds, by their names and their headers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::definition::{Definition, FilesSource};
use crate::error::{Error, Result, printable};
use crate::pipeline::{Context, Stream};
use crate::schema::{DistinctNames, loose_name};
use crate::source::{SampleSize, file_names, glob_matcher};

const HEADER_SAMPLE: SampleSize =
    SampleSize { files: 1, chunks_per_file: 1, inferred_chunks_per_file: 1, rows_kept: 0 };
/// Of the files that are named alike, this many are opened first. The rest are opened only if those differ.
const FILES_COMPARED: usize = 20;

/// These characters stand in a shape for the parts of a name that differ from one delivery to the next.
const NUMBER: char = '\u{1}';
const OTHER: char = '\u{2}';

/// Files that make one feed.
pub struct Family {
    pub name: String,
    /// The source, narrowed to these files.
    pub source: FilesSource,
    pub files: Vec<String>,
}

/// `definition_for` gives a definition that reads a source.
pub async fn families(
    whole: &FilesSource,
    definition_for: impl AsyncFn(FilesSource) -> Result<Definition>,
    context: &Context,
) -> Result<Vec<Family>> {
    let all = file_names(&definition_for(whole.clone()).await?, &context.storage).await?;
    let mut by_shape = BTreeMap::<String, Vec<String>>::new();
    for path in &all {
        by_shape.entry(shape_of(path)).or_default().push(path.clone());
    }
    let header = async |path: &String| {
        let source =
            FilesSource { glob: Some(globset::escape(path)), recursive: Some(path.contains('/')), ..whole.clone() };
        let run = Stream::open(&definition_for(source).await?, context).await?.dry_run(HEADER_SAMPLE).await?;
        let columns = run.plan.iter().filter(|_| run.stats.records > 0).flat_map(|plan| &plan.input.columns);
        Ok::<_, Error>(BTreeSet::from_iter(columns.map(|input| loose_name(&input.column.name))))
    };
    let mut names = DistinctNames::default();
    let mut families = Vec::new();
    for (shape, mut files) in by_shape {
        files.sort();
        let some = Vec::from_iter(files.iter().step_by(files.len().div_ceil(FILES_COMPARED)).cloned());
        let mut groups = by_header(&some, &header).await?;
        if groups.is_empty() {
            tracing::warn!("files named like {} have no records, and get no definition", printable(&files[0]));
        } else if groups.len() == 1 {
            groups = vec![files];
        } else if some.len() < files.len() {
            groups = by_header(&files, &header).await?;
        }
        let is_split = groups.len() > 1;
        for files in groups {
            let wanted = name_of(&shape);
            let name = if names.claim(&wanted) { wanted } else { names.claim_like(&wanted, 2) };
            if is_split {
                let first = printable(&files[0]);
                tracing::warn!("files named like {first} have other headers too, so `{name}` lists its files by name");
            }
            families.push(Family { source: narrowed(whole, &shape, &files, &all)?, name, files });
        }
    }
    Ok(families)
}

/// Puts files together if they share most of their columns, as they do when a feed gains or loses one. A file that shows
/// no records goes with the first group, and makes none of its own.
async fn by_header(
    files: &[String],
    header: &impl AsyncFn(&String) -> Result<BTreeSet<String>>,
) -> Result<Vec<Vec<String>>> {
    let mut groups = Vec::<(BTreeSet<String>, Vec<String>)>::new();
    for path in files {
        let columns = header(path).await?;
        let is_alike = |known: &BTreeSet<String>| {
            let fewest = known.len().min(columns.len());
            fewest == 0 || 2 * known.intersection(&columns).count() > fewest
        };
        match groups.iter_mut().find(|(known, _)| is_alike(known)) {
            Some((known, paths)) => {
                known.extend(columns);
                paths.push(path.clone());
            }
            None => groups.push((columns, vec![path.clone()])),
        }
    }
    Ok(groups.into_iter().filter(|(columns, _)| !columns.is_empty()).map(|(_, paths)| paths).collect())
}

/// A path in lower case, with a mark for each date, number and id in it.
fn shape_of(path: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[a-z0-9]+").unwrap());
    static MONTH: LazyLock<Regex> = LazyLock::new(|| {
        let months = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?";
        Regex::new(&format!(r"^\d*({months})\d*$")).unwrap()
    });
    static DIGITS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d+(t\d+)?z?$|\d+(t\d+)?").unwrap());
    static RUN: LazyLock<Regex> = LazyLock::new(|| Regex::new("[\u{1}\u{2}]([-_.: ]*[\u{1}\u{2}])*").unwrap());
    let path = path.to_lowercase();
    let name = path.rfind('/').map_or(0, |slash| slash + 1);
    // An extension such as `.bz2` has digits too.
    let (stem, extension) = path.split_at(path[name..].rfind('.').map_or(path.len(), |dot| name + dot));
    let marked = WORD.replace_all(stem, |found: &Captures| {
        let word = &found[0];
        let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
        let is_id = word.len() >= 4
            && has(u8::is_ascii_digit)
            && has(u8::is_ascii_alphabetic)
            && !has(|byte| !byte.is_ascii_hexdigit());
        if is_id || MONTH.is_match(word) {
            OTHER.to_string()
        } else {
            DIGITS.replace_all(word, NUMBER.to_string()).into_owned()
        }
    });
    let joined =
        RUN.replace_all(&marked, |run: &Captures| if run[0].contains(OTHER) { OTHER } else { NUMBER }.to_string());
    format!("{joined}{extension}")
}

fn name_of(shape: &str) -> String {
    let (folders, name) = shape.rsplit_once('/').unwrap_or(("", shape));
    let parts = folders.split('/').filter(|folder| !folder.contains('=')).chain(name.split('.').next());
    let mut words = Vec::from_iter(
        parts.flat_map(|part| part.split(|c: char| !c.is_alphanumeric())).filter(|word| !word.is_empty()),
    );
    words.dedup();
    if words.is_empty() { "files".to_owned() } else { words.join("_") }
}

/// Gives the source the simplest glob that matches `files` and no other of `all`.
fn narrowed(whole: &FilesSource, shape: &str, files: &[String], all: &[String]) -> Result<FilesSource> {
    let with_numbers_as = |number: &str| globset::escape(shape).replace(NUMBER, number).replace(OTHER, "*");
    let by_name =
        format!("{{{}}}", Vec::from_iter(files.iter().map(|path| globset::escape(path).replace(',', "[,]"))).join(","));
    let is_at_top = !shape.contains('/');
    let has_subfolders = all.iter().any(|path| path.contains('/'));
    let mut glob = by_name;
    for candidate in [with_numbers_as("[0-9]*"), with_numbers_as("[0-9]*[0-9]")] {
        let matcher = glob_matcher(&candidate)?;
        if all.iter().all(|path| matcher.is_match(path) == files.binary_search(path).is_ok()) {
            glob = candidate;
            break;
        }
    }
    // A glob without a slash matches names in subfolders too.
    Ok(FilesSource { glob: Some(glob), recursive: (is_at_top && has_subfolders).then_some(false), ..whole.clone() })
}

#[test]
fn deliveries_of_one_feed_have_one_shape_and_give_it_their_name() {
    for (paths, name) in [
        (["orders_20240501.csv", "Orders_2024-05-02T10.30.CSV"], "orders"),
        (["stock levels 01-May-2024.csv.bz2", "stock levels 2-jun-2024.csv.bz2"], "stock_levels"),
        (["eu/2024-05-01.csv", "eu/7.csv"], "eu"),
        (["part-0-ab12cd.csv", "part-1-9f9f00.csv"], "part"),
    ] {
        assert_eq!(shape_of(paths[0]), shape_of(paths[1]));
        assert_eq!(name_of(&shape_of(paths[0])), name);
    }
    assert_ne!(shape_of("orders_1.csv"), shape_of("orders_items_1.csv"));
}
