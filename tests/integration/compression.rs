//! Compressed files and archives.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::json;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

const EXTENSIONS: [&str; 7] = ["bz2", "deflate", "gz", "lz4", "snappy", "zip", "zst"];

fn pack(extension: &str, text: &str) -> Vec<u8> {
    fn fed<W: Write>(mut encoder: W, text: &str) -> W {
        encoder.write_all(text.as_bytes()).unwrap();
        encoder
    }
    match extension {
        "bz2" => fed(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()), text).finish().unwrap(),
        "deflate" => fed(ZlibEncoder::new(Vec::new(), Compression::fast()), text).finish().unwrap(),
        "gz" => fed(GzEncoder::new(Vec::new(), Compression::fast()), text).finish().unwrap(),
        "lz4" => fed(lz4_flex::frame::FrameEncoder::new(Vec::new()), text).finish().unwrap(),
        "snappy" => fed(snap::write::FrameEncoder::new(Vec::new()), text).into_inner().unwrap(),
        "zip" => zip(&[("a.csv", text)]),
        "zst" => zstd::encode_all(text.as_bytes(), 1).unwrap(),
        _ => unreachable!("{extension}"),
    }
}

fn zip(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in members {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_file_cut_short_gives_no_rows_and_loads_once_when_it_is_whole() {
    let whole = EXTENSIONS.map(|extension| {
        let rows: String = (0..1000).map(|id| format!("{id},{extension}\n")).collect();
        (format!("a.csv.{extension}"), pack(extension, &format!("id,codec\n{rows}")))
    });
    let stream = Sandbox::new();
    for (name, bytes) in &whole {
        stream.deliver(name, &bytes[..bytes.len() * 3 / 4]);
    }
    let run = stream.deliver("b.csv", "id,codec\n0,none\n").run_exiting(3).counts("read=1 written=1");
    assert_eq!(run.totals()["files_failed"], 7);

    for (name, bytes) in &whole {
        stream.deliver(name, bytes);
    }
    stream.run().counts("read=7000 written=7000");
    stream.run().read_nothing();
    let complete = stream.column("select codec from output group by codec having sum(id) = 499500 order by codec");
    assert_eq!(complete, json!(EXTENSIONS));
}

#[test]
fn every_part_of_a_concatenated_file_is_read() {
    let stream = Sandbox::new();
    for extension in ["bz2", "gz", "lz4", "snappy", "zst"] {
        stream.deliver(&format!("a.csv.{extension}"), [pack(extension, "id\n1\n"), pack(extension, "2\n")].concat());
    }
    stream.run().counts("read=10 written=10");
}

#[test]
fn the_compression_option_serves_a_file_with_no_extension() {
    let stream = Sandbox::new();
    stream.deliver("export", pack("gz", "id\n1\n")).run_exiting(3).says(&["`compression`"]);
    stream.csv("compression: gzip").run();
    assert_eq!(stream.ids(), json!([1]));
}

#[test]
fn each_csv_in_a_zip_is_read_under_its_own_header() {
    let members = [
        ("jan.csv", "id,name\n1,Ann\n"),
        ("__MACOSX/._jan.csv", "\0\u{5}\u{16}\u{7}"),
        ("README.txt", "Figures for January and February\n"),
        ("_2024/feb.csv", "name;id\nBob;2\n"),
    ];
    let stream = Sandbox::new();
    stream.deliver("months.zip", zip(&members)).run().counts("read=2 written=2").says(&["README.txt"]);
    assert_eq!(stream.output(), json!([[1, "Ann"], [2, "Bob"]]));
}

#[test]
fn one_unreadable_member_fails_the_whole_zip() {
    let stream = Sandbox::new();
    stream.deliver("a.zip", zip(&[("good.csv", "id\n1\n"), ("bad.csv", "\0\0\0")])).run_exiting(3).read_nothing();
    stream.assert_failed("a.zip", &["bad.csv", "binary"]);
}

fn tar(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn a_tar_loads_as_a_zip_does_and_one_that_lacks_its_end_gives_no_rows() {
    let plain = tar(&[("./a.csv", "id\n1\n"), ("._a.csv", "x"), ("README", "Hello"), ("sub/b.csv", "id\n2\n")]);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&plain).unwrap();
    let packed = packed.finish().unwrap();
    let stream = Sandbox::new();
    stream.deliver("a.tar", &plain).deliver("b.tar.gz", &packed).deliver("c.TGZ", &packed);
    stream.run().counts("read=6 written=6").says(&["README"]);
    stream.deliver("d.tar", &plain[..1024]).run_exiting(3).read_nothing();
    stream.assert_failed("d.tar", &["cut short"]);
}

#[test]
fn a_packed_file_without_its_extension_fails_with_the_option_that_reads_it() {
    let stream = Sandbox::new();
    stream
        .set("format", "{json: {}}")
        .deliver("a", pack("gz", "{\"id\":1}"))
        .deliver("b", zip(&[("x", "")]))
        .run_exiting(3);
    let causes = stream.column("select error from files order by path");
    assert_mentions(causes[0].as_str().unwrap(), &["`compression` to `gzip`"]);
    assert_mentions(causes[1].as_str().unwrap(), &["`excel`"]);
}
