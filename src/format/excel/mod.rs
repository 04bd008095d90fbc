//! Reads one sheet of a workbook as CSV text, so that the CSV reader finds its titles, header, totals and types. A line
//! is a row of the sheet, and only the cells that hold text are quoted.

mod cell;
mod grid;

use std::io::{self, BufReader, Read, Seek};

use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsx};
use tempfile::SpooledTempFile;

use self::grid::Grid;
use super::archive::set_aside;
use super::{ReadError, catching_panics};
use crate::definition::{CsvOptions, ExcelOptions, List};
use crate::error::{excerpt, suggest};
use crate::schema::same_name;

/// The limit on a workbook's unpacked size, and on that of its sheet as text.
const MAX_BYTES: u64 = 1 << 30;
/// Rows end in the ASCII record separator, so that a line break within a cell does not count as a line.
const ROW_END: &str = "\x1e";
const FORMAT: &str = "a workbook";

type Workbook = Sheets<BufReader<SpooledTempFile>>;

/// Which sheet of each workbook is read.
#[derive(Clone)]
pub struct Sheet(pub Option<String>);

/// The options under which the CSV reader takes the text of a sheet.
pub fn csv_options(given: &ExcelOptions) -> CsvOptions {
    let ExcelOptions {
        sheet: _,
        header,
        skip_rows,
        skip_footer,
        null_values,
        date_format,
        timestamp_format,
        time_zone,
        enforce_schema,
        aliases,
        infer_schema,
        mode,
    } = given.clone();
    let null_values = null_values.map(|List(values)| List([values, vec![cell::NULL.to_owned()]].concat()));
    CsvOptions {
        sep: Some(",".to_owned()),
        quote: Some("\"".to_owned()),
        escape: Some("\"".to_owned()),
        line_sep: Some(ROW_END.to_owned()),
        multi_line: Some(true),
        decimal_separator: Some(".".to_owned()),
        header,
        skip_rows,
        skip_footer,
        null_values,
        date_format,
        timestamp_format,
        time_zone,
        enforce_schema,
        aliases,
        infer_schema,
        mode,
        ..CsvOptions::default()
    }
}

impl Sheet {
    pub fn text(&self, bytes: &mut dyn Read) -> Result<impl Read + use<>, ReadError> {
        let mut workbook = open(set_aside(&mut bytes.take(MAX_BYTES + 1))?)?;
        let mut grid = Grid::new();
        if let Some(name) = self.name_in(&mut workbook)? {
            visit_cells(&mut workbook, &name, &mut |position, value| grid.add(position, value).map(|()| true))?;
        }
        grid.into_text()
    }

    /// Returns `None` if no sheet is named and none has data.
    fn name_in(&self, workbook: &mut Workbook) -> Result<Option<String>, ReadError> {
        let listed = |names: &[String]| {
            Vec::from_iter(names.iter().take(20).map(|name| format!("`{}`", excerpt(name)))).join(", ")
        };
        let sheets = Vec::from_iter(
            workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned(),
        );
        if let Some(wanted) = &self.0 {
            let names = Vec::from_iter(sheets.into_iter().map(|sheet| sheet.name));
            let exact = names.iter().find(|name| *name == wanted);
            let found = exact.or_else(|| names.iter().find(|name| same_name(name.trim(), wanted.trim())));
            return found.cloned().map(Some).ok_or_else(|| {
                ReadError::Unreadable(format!(
                    "has {}, and no `sheet` named `{}`{}",
                    listed(&names),
                    excerpt(wanted),
                    suggest(wanted, &names)
                ))
            });
        }
        let (mut visible, mut hidden) = (Vec::new(), Vec::new());
        for sheet in sheets {
            if !visit_cells(workbook, &sheet.name, &mut |_, _| Ok(false))? {
                if sheet.visible == SheetVisible::Visible { &mut visible } else { &mut hidden }.push(sheet.name);
            }
        }
        match (&visible[..], &hidden[..]) {
            ([], []) | ([_], _) => Ok(visible.pop()),
            ([], _) => Err(ReadError::Unreadable(format!(
                "has data only in hidden sheets, {}; name one in `sheet`",
                listed(&hidden)
            ))),
            _ => {
                Err(ReadError::Unreadable(format!("has data in the sheets {}; name one in `sheet`", listed(&visible))))
            }
        }
    }
}

/// Opens a workbook by its content, since exports often have the extension of another kind.
fn open(mut file: SpooledTempFile) -> Result<Workbook, ReadError> {
    if file.seek(io::SeekFrom::End(0))? > MAX_BYTES {
        return Err(too_large());
    }
    let mut start = Vec::new();
    file.rewind().and_then(|()| file.by_ref().take(4).read_to_end(&mut start))?;
    let is_open_document = match start[..] {
        [b'P', b'K', ..] => Some(inspect_zip(&mut file)?),
        [0xd0, 0xcf, 0x11, 0xe0] => None,
        _ => {
            return Err(ReadError::Unreadable(
                "is not a workbook; if it is text, set `format`, or `glob` to pass over it".to_owned(),
            ));
        }
    };
    file.rewind()?;
    let file = BufReader::new(file);
    catching_panics(FORMAT, || {
        Ok(match is_open_document {
            Some(true) => Sheets::Ods(Ods::new(file)?),
            Some(false) => Sheets::Xlsx(Xlsx::new(file)?),
            None => Sheets::Xls(Xls::new(file).map_err(|error| format!("{error}; it may have a password"))?),
        })
    })
}

/// Holds a zipped workbook to the limit, and returns whether it is an OpenDocument file.
fn inspect_zip(file: &mut SpooledTempFile) -> Result<bool, ReadError> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(io::Error::other)?;
    if archive.decompressed_size().is_some_and(|size| size > MAX_BYTES.into()) {
        return Err(too_large());
    }
    // The sizes that a zip states may be false. Unpacking it also checks that it is whole.
    let mut room = MAX_BYTES;
    for position in 0..archive.len() {
        let member = archive.by_index(position).map_err(io::Error::other)?;
        room = room.checked_sub(io::copy(&mut member.take(room + 1), &mut io::sink())?).ok_or_else(too_large)?;
    }
    Ok(archive.index_for_name("content.xml").is_some())
}

type Visit<'a> = dyn FnMut((u32, u32), &Data) -> Result<bool, ReadError> + 'a;

/// Calls `visit` with each cell that is not empty, row by row, until it returns false. Returns whether it never did.
fn visit_cells(workbook: &mut Workbook, sheet: &str, visit: &mut Visit) -> Result<bool, ReadError> {
    let mut visit_filled =
        |position, value: &Data| Ok::<_, ReadError>(cell::is_empty(value) || visit(position, value)?);
    // A range holds every cell between its corners, so the one kind that can be read as a stream is read so.
    if let Sheets::Xlsx(workbook) = workbook {
        let mut cells = catching_panics(FORMAT, || Ok(workbook.worksheet_cells_reader(sheet)?))?;
        while let Some(cell) = catching_panics(FORMAT, || Ok(cells.next_cell()?))? {
            if !visit_filled(cell.get_position(), &cell.get_value().clone().into())? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    let range = catching_panics(FORMAT, || Ok(workbook.worksheet_range(sheet)?))?;
    let (top, left) = range.start().unwrap_or_default();
    for (row, column, value) in range.used_cells() {
        if !visit_filled((top + row as u32, left + column as u32), value)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn too_large() -> ReadError {
    ReadError::Unreadable(format!(
        "unpacks to over {} GiB, the limit for a workbook; save the sheet as CSV",
        MAX_BYTES >> 30
    ))
}
