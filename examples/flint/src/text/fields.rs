//! Cutting the lines of a table into fields.
//!
//! A row never spans lines, since a task that starts in the middle of a file could not tell that it is within quotes.

use std::cmp::Reverse;
use std::io::{Cursor, SeekFrom};

use csv::{Position, ReaderBuilder, StringRecord};
use smallvec::SmallVec;

/// The separators that are tried, where `None` is white space or commas. Of two that fit alike, the later wins.
const SEPARATORS: [Option<char>; 4] = [None, Some(','), Some(';'), Some('\t')];
/// The most fields of a row. A field takes many times the one byte that it may have in the file.
const MAX_FIELDS: usize = 1 << 21;

const HASH_IN_FIELD: &str =
    "it has a # after a space; give a comment a line of its own, or put the field in quotes";

pub(super) type Fields<'a> = SmallVec<[&'a str; 4]>;

/// Cuts the lines of one file.
pub(super) struct Splitter {
    separator: Option<char>,
    /// Whether white space will do in a line without the separator, as no field has been seen to hold any.
    is_lenient: bool,
    /// The parser for lines with quotes, which is too costly to make for each.
    csv: Option<csv::Reader<Cursor<Vec<u8>>>>,
    record: StringRecord,
}

/// Whether a line has data, unlike a comment, a blank line or a spreadsheet's empty row.
#[inline]
pub(super) fn is_row(line: &str) -> bool {
    match line.trim_ascii_start().as_bytes() {
        [b'#', ..] | [b'%', b' ', ..] => false,
        bytes => !bytes.iter().all(|byte| matches!(byte, b',' | b';' | b'"' | b' ' | b'\t')),
    }
}

/// Whether a line that is no row may still be one whose first field is a name such as `#rust`.
pub(super) fn begins_with_hashtag(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

impl Splitter {
    fn new(separator: Option<char>) -> Self {
        Splitter { separator, is_lenient: false, csv: None, record: StringRecord::new() }
    }

    /// The splitter under which most of a file's first rows fit.
    pub(super) fn for_rows<'a>(
        rows: impl Iterator<Item = &'a str> + Clone,
        fits: &dyn Fn(&[&str]) -> bool,
    ) -> Self {
        // If no row fits, the last two counts still choose the splitter whose fields make sense in a message.
        let score = |separator| {
            let mut splitter = Splitter::new(separator);
            let (mut fitting, mut divided, mut stray_quotes) = (0, 0, 0);
            for row in rows.clone() {
                let Ok(fields) = splitter.split(row) else { continue };
                fitting += usize::from(fits(&fields));
                divided += usize::from(fields.len() > 1);
                stray_quotes += fields.iter().flat_map(|field| field.matches('"')).count();
            }
            // Semicolons are used because there are commas in the fields, which may make `a;b;0,5` fit by chance.
            let is_certain = separator == Some(';')
                && (divided, stray_quotes) == (rows.clone().count(), 0)
                && rows.clone().all(|row| !row.contains('\t'));
            (is_certain, fitting, divided, Reverse(stray_quotes))
        };
        let scores = SEPARATORS.map(|separator| (separator, score(separator)));
        let (separator, best) =
            scores.into_iter().max_by_key(|&(_, score)| score).expect("there are separators");
        let [(_, of_white_space), ..] = scores;
        Splitter { is_lenient: of_white_space == best, ..Splitter::new(separator) }
    }

    /// Whether a tab, a comma or a semicolon separates fields, and not any white space.
    pub(super) fn is_delimited(&self) -> bool {
        self.separator.is_some()
    }

    /// A row's fields, without white space or quotes around them, and without the empty ones at its end.
    #[inline]
    pub(super) fn split<'a>(&'a mut self, line: &'a str) -> Result<Fields<'a>, &'static str> {
        match split_plain(line, self.separator.unwrap_or(' ') as u8) {
            Some(fields) => Ok(fields),
            None => self.split_any(line),
        }
    }

    fn split_any<'a>(&'a mut self, line: &'a str) -> Result<Fields<'a>, &'static str> {
        let mut fields = Fields::new();
        if has_quotes(line) {
            self.parse_quoted(line)?;
            add(&mut fields, self.record.iter().map(str::trim_ascii));
        } else if let Some(separator) = self.separator
            && (!self.is_lenient || line.contains(separator))
        {
            if before_comment(line).len() < line.len() {
                return Err(HASH_IN_FIELD);
            }
            add(&mut fields, line.split(separator).map(str::trim_ascii));
        } else {
            let row = before_comment(line);
            if row.len() < line.len() && may_have_hash_in_field(line, row.trim_ascii_end()) {
                return Err(HASH_IN_FIELD);
            }
            add_words(&mut fields, row)?;
        }
        if fields.len() > MAX_FIELDS {
            return Err("it has over two million fields");
        } else if fields.iter().any(|field| field.contains('\t')) {
            return Err("a field holds a tab, which separates fields in other rows or in the result");
        }
        while fields.last().is_some_and(|field| field.is_empty()) {
            fields.pop();
        }
        Ok(fields)
    }

    /// Parses a line with quotes into `record`.
    fn parse_quoted(&mut self, line: &str) -> Result<(), &'static str> {
        if line.matches('"').count() % 2 == 1 {
            return Err("a quotation mark is not closed on this line; a field cannot hold a line break");
        }
        let delimiter = self.separator.unwrap_or(',') as u8;
        let csv = self.csv.get_or_insert_with(|| {
            ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .delimiter(delimiter)
                .from_reader(Cursor::default())
        });
        // CSV takes a quotation mark after a space for text, and knows nothing of runs of white space.
        let has_commas = line.split('"').step_by(2).any(|unquoted| unquoted.contains(','));
        let is_space_delimiter = self.separator.is_none() && !has_commas;
        let tidy = csv.get_mut().get_mut();
        tidy.clear();
        let mut is_quoted = false;
        for byte in line.bytes() {
            is_quoted ^= byte == b'"';
            if is_quoted || byte == delimiter || !byte.is_ascii_whitespace() {
                tidy.push(byte);
            } else if tidy.last().is_some_and(|&last| last != delimiter) {
                tidy.push(if is_space_delimiter { delimiter } else { byte });
            }
        }
        let read = csv
            .seek_raw(SeekFrom::Start(0), Position::new())
            .and_then(|()| csv.read_record(&mut self.record));
        read.map(drop).map_err(|_| "it is not a row of CSV")
    }
}

/// Cuts in one pass a row that is only words with single separators between them, as most are.
#[inline]
fn split_plain(line: &str, separator: u8) -> Option<Fields<'_>> {
    let (mut fields, mut start) = (Fields::new(), 0);
    for (at, byte) in line.bytes().enumerate() {
        // White space, quotation marks, `#` and the comma all come first in ASCII.
        if byte > b',' && byte != b';' {
            continue;
        } else if byte != separator || at == start || fields.len() + 1 == MAX_FIELDS {
            return None;
        }
        fields.push(&line[start..at]);
        start = at + 1;
    }
    fields.push(Some(&line[start..]).filter(|last| !last.is_empty())?);
    Some(fields)
}

/// Whether a field may begin with a quotation mark. One within a word, as in `5"`, is text.
fn has_quotes(line: &str) -> bool {
    line.match_indices('"').any(|(at, _)| at == 0 || line[..at].ends_with([',', ';', ' ', '\t']))
}

/// The line up to a `#` that has white space on both sides.
fn before_comment(line: &str) -> &str {
    let is_comment =
        |&at: &usize| line[..at].ends_with([' ', '\t']) && line[at + 1..].starts_with([' ', '\t']);
    line.match_indices('#').map(|(at, _)| at).find(is_comment).map_or(line, |at| &line[..at])
}

/// Whether what looks like a comment after `row` may be the end of a field in a table, as in `Ana,Apt # 4`.
fn may_have_hash_in_field(line: &str, row: &str) -> bool {
    let last = row.rsplit([' ', '\t', ',']).next().unwrap_or(row);
    let is_table = if last == row { line } else { row }.contains([',', '\t']);
    is_table && !last.ends_with(|c: char| c.is_ascii_digit())
}

/// Adds the fields between white space or commas. Two commas in a row leave an empty one.
fn add_words<'a>(fields: &mut Fields<'a>, line: &'a str) -> Result<(), &'static str> {
    for (index, between_commas) in line.split(',').take(MAX_FIELDS + 1).enumerate() {
        let mut words = between_commas.split_ascii_whitespace();
        fields.push(words.next().unwrap_or_default());
        add(fields, words);
        if index == 0 && fields.len() > 1 && between_commas.len() < line.len() {
            return Err(
                "it has both commas and white space between fields; write decimals with a point, and put a \
                        field in quotes if it holds a comma or a space",
            );
        }
    }
    Ok(())
}

/// Adds fields, but no more than show that there are too many.
fn add<'a>(fields: &mut Fields<'a>, more: impl Iterator<Item = &'a str>) {
    for field in more {
        if fields.len() > MAX_FIELDS {
            break;
        }
        fields.push(field);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    /// Each row's fields between bars, or its error, for a job that wants two fields. The first two rows are the sample.
    fn pairs(text: &str) -> Vec<String> {
        let rows = text.lines().filter(|line| is_row(line));
        let mut splitter = Splitter::for_rows(rows.clone().take(2), &|fields| fields.len() == 2);
        rows.map(|row| splitter.split(row).map_or_else(String::from, |fields| fields.join("|"))).collect()
    }

    #[test]
    fn a_table_is_the_same_however_it_is_separated() {
        for text in [
            "New York,Boston\nBoston,Rome",
            "New York;Boston;\n;;\nBoston;Rome;",
            "# cities\nNew York\tBoston\n\t\n% roads\nBoston\tRome",
            " New York , Boston \n\"\",\"\"\nBoston, \"Rome\" ",
            "\"New York\"  \"Boston\"\nBoston Rome # a road",
            "\"New York\";\"Boston\"\n\"Boston\";\"Rome\"",
        ] {
            assert_eq!(pairs(text), ["New York|Boston", "Boston|Rome"], "{text}");
        }
    }

    #[test]
    fn separators_may_be_mixed_unless_fields_hold_spaces() {
        assert_eq!(pairs("1 2\n2,3\n3\t4 # so, so\n4 , 5"), ["1|2", "2|3", "3|4", "4|5"]);
        assert_eq!(pairs("1\t2\n2\t3\n3 4\n4,5"), ["1|2", "2|3", "3|4", "4|5"]);
        assert_eq!(pairs("a,b\nb,c\nNew York,a"), ["a|b", "b|c", "New York|a"]);
        assert_eq!(pairs("New York,a\nb,c\nNew York"), ["New York|a", "b|c", "New York"]);
        assert_eq!(pairs("x;1 y\nz 5\"\na#b #c"), ["x;1|y", "z|5\"", "a#b|#c"]);
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        assert_eq!(pairs("a;b;0,5\nb;c;1,5"), ["a|b|0,5", "b|c|1,5"]);
        assert!(pairs("a,b\nc,\"d\ne\"")[1].contains("line break"));
        assert!(pairs("a b,c\nd,e\nf,g # h")[2].contains("comment"));
        for text in ["a,Apt # 4\nb,Apt # 5\nc,a", "a\tApt # 4\nb\tApt # 5", "Apt # 4,Boston"] {
            assert!(pairs(text)[0].contains("comment"), "{text}");
        }
        assert!(pairs("1 2\n3 4\n1 0,5")[2].contains("decimals"));
        assert!(pairs(&"a ".repeat(MAX_FIELDS + 1))[0].contains("two million"));
    }

    proptest! {
        #[test]
        fn the_quick_way_agrees_with_the_general_one(
            line in "([1aé:.-]{0,3}[ ,;\t#\"]){0,2}[1a]{0,2}",
            separator in prop::sample::select(SEPARATORS.to_vec()),
            is_lenient: bool,
        ) {
            let splitter = || Splitter { is_lenient, ..Splitter::new(separator) };
            let (mut quick, mut general) = (splitter(), splitter());
            assert_eq!(quick.split(&line), general.split_any(&line));
        }

        #[test]
        fn what_a_csv_writer_quotes_is_read_back(
            rows in prop::collection::vec(["[aé][a ,;#\"]{0,4}b", "[aé][a ,;#\"]{0,4}b"], 1..5),
            delimiter in prop::sample::select(&b",;\t "[..]),
        ) {
            let mut builder = csv::WriterBuilder::new();
            let mut writer = builder.delimiter(delimiter).quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
            for row in &rows {
                writer.write_record(row).unwrap();
            }
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            assert_eq!(pairs(&text), rows.iter().map(|row| row.join("|")).collect_vec(), "{text}");
        }
    }
}
