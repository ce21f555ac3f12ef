//! From a file's bytes to numbered rows of cells under a header.

use std::borrow::Cow;
use std::io::Read;
use std::str::FromStr;

use csv::StringRecord;
use shared_events::Currency;

use super::cell;
use super::columns::{Column, Header};
use super::report::Fault;

pub const LARGEST_FILE: usize = 200_000_000;
pub const MOST_ROWS: usize = 2_000_000;
/// As many as a spreadsheet has.
const MOST_COLUMNS: usize = 16_384;
/// How many rows that are not empty may stand above the header. A `sep=` line is one of them.
const MOST_TITLE_ROWS: usize = 50;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// A last row that no text has. The parser never reports a quote that is left open, but it swallows this.
const END: &str = "\n\0";

/// How a file without a byte-order mark is decoded.
#[derive(Clone, Copy, Debug)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(label: &str) -> Result<Self, Self::Err> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self).ok_or("not an encoding's name, such as utf-8, windows-1252 or utf-16le")
    }
}

pub fn decode(bytes: &[u8], encoding: Encoding) -> Result<Cow<'_, str>, Fault> {
    if bytes.len() > LARGEST_FILE {
        return Err(Fault::in_file(format!("the file is over {} MB; split it by hub", LARGEST_FILE / 1_000_000)));
    }
    let (text, used, is_malformed) = encoding.0.decode(bytes);
    let Some(place) = text.find(if is_malformed { '\u{fffd}' } else { '\0' }) else { return Ok(text) };
    Err(Fault::in_file(format!(
        "line {} is not {} text; save the sheet as \"CSV UTF-8\" (an .xlsx workbook cannot be read), or name its \
         encoding, as in --encoding windows-1252 for Excel's plain \"CSV\"",
        1 + line_breaks(&text.as_bytes()[..place]),
        used.name()
    )))
}

pub struct Table<'a> {
    text: &'a str,
    separator: u8,
    header_row: u32,
    pub header: Header,
}

/// A row with something in it.
pub struct Row<'a> {
    pub number: u32,
    /// Where it starts in the text.
    pub offset: usize,
    cells: &'a StringRecord,
    header: &'a Header,
}

impl<'a> Table<'a> {
    /// The separator is whichever one makes a header of the earliest row.
    pub fn find(text: &'a str, currency: Currency) -> Result<Self, Fault> {
        let with = |separator| {
            let mut records = Records::new(text, separator);
            for _ in 0..=MOST_TITLE_ROWS {
                records.advance().ok().filter(|found| *found)?;
                let cells: Vec<_> = records.cells.iter().take(MOST_COLUMNS).map(cell::unguard).collect();
                let headings: Vec<&str> = cells.iter().map(|cell| &**cell).collect();
                if let Some(header) = Header::recognise(records.row, &headings, currency) {
                    return Some((records.row, separator, header));
                }
            }
            None
        };
        let earliest = SEPARATORS.into_iter().filter_map(with).min_by_key(|(row, ..)| *row);
        let (header_row, separator, header) = earliest.ok_or_else(|| {
            let others: Vec<_> = Column::ALL[1..].iter().map(|column| column.name()).collect();
            let others = others.join(", ");
            Fault::in_file(format!("found no header: a row near the top must name product_id and any of {others}"))
        })?;
        Ok(Self { text, separator, header_row, header: header? })
    }

    /// Visits each row below the header, and returns how many there are.
    pub fn each_row(&self, mut visit: impl FnMut(Row)) -> Result<usize, Fault> {
        let (mut records, mut count) = (Records::new(self.text, self.separator), 0);
        while records.advance()? {
            if records.row <= self.header_row {
                continue;
            }
            count += 1;
            if count > MOST_ROWS {
                return Err(Fault::in_file(format!("the file has over {MOST_ROWS} rows; split it by hub")));
            }
            visit(Row { number: records.row, offset: records.offset, cells: &records.cells, header: &self.header });
        }
        Ok(count)
    }
}

impl<'a> Row<'a> {
    /// The cell as it is in the file. None if the file has no such column.
    pub fn raw(&self, column: Column) -> Option<&'a str> {
        self.header.place(column).map(|place| self.cells.get(place).unwrap_or_default())
    }

    pub fn text(&self, column: Column) -> Option<Cow<'a, str>> {
        self.raw(column).map(cell::unguard)
    }

    /// Refuses a row whose cells may not be under their headings. Even an empty extra cell may have been pushed there
    /// by an unquoted `18,500`.
    pub fn check_width(&self) -> Result<(), Fault> {
        let (cells, headings) = (self.cells.len(), self.header.named_cells);
        let fix = if cells < self.header.fewest_cells {
            "give every column a cell, even an empty one"
        } else if cells > self.header.most_cells || !self.cells.iter().skip(headings).all(is_blank) {
            "put double quotes around a value that has the separator in it, or remove the extra cells"
        } else {
            return Ok(());
        };
        Err(Fault::in_row(self.number, format!("the header has {headings} cells, and this row {cells}; {fix}")))
    }
}

/// The records that are not blank, numbered as a spreadsheet would: a line break inside a cell starts no row.
struct Records<'a> {
    text: &'a [u8],
    reader: csv::Reader<std::io::Chain<&'a [u8], &'static [u8]>>,
    cells: StringRecord,
    row: u32,
    offset: usize,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, separator: u8) -> Self {
        let source = text.as_bytes().chain(END.as_bytes());
        let reader =
            csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source);
        Self { text: text.as_bytes(), reader, cells: StringRecord::new(), row: 1, offset: 0 }
    }

    fn advance(&mut self) -> Result<bool, Fault> {
        loop {
            // The parser skips empty lines without counting them, and may stop between a CR and its LF.
            let (before, after) = self.text.split_at(self.text.len().min(self.reader.position().byte() as usize));
            let is_break = |byte: &&u8| matches!(byte, b'\r' | b'\n');
            let gap_start = before.len() - before.iter().rev().take_while(is_break).count();
            self.offset = before.len() + after.iter().take_while(is_break).count();
            self.row += line_breaks(&self.text[gap_start..self.offset]);
            if self.offset == self.text.len() {
                return Ok(false);
            }
            let read = self.reader.read_record(&mut self.cells);
            read.map_err(|error| Fault::in_row(self.row, error.to_string()))?;
            if self.cells.as_slice().ends_with(END) {
                return Err(Fault::in_row(self.row, "a double quote opens a cell here, and none closes it"));
            }
            if !self.cells.iter().all(is_blank) {
                return Ok(true);
            }
        }
    }
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn line_breaks(text: &[u8]) -> u32 {
    let ends_line =
        |place: &usize| text[*place] == b'\n' || (text[*place] == b'\r' && text.get(place + 1) != Some(&b'\n'));
    (0..text.len()).filter(ends_line).count() as u32
}
