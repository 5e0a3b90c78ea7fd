//! Keeping names as text in a spreadsheet, which takes a cell for a formula, a number or a date whenever it can.
//!
//! Quoting a cell in CSV does not prevent that, but an apostrophe in front of it does.

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The cell for a name: the name itself if that is safe, and otherwise with an apostrophe in front.
pub(super) fn as_text(name: &str) -> String {
    let guard = |part: &str| if stays_text(part) { part.into() } else { format!("'{part}") };
    // Where the decimal mark is a comma, a spreadsheet also begins a cell after each semicolon.
    Vec::from_iter(name.split(';').map(guard)).join(";")
}

/// Whether a cell is safe. Formulas and numbers begin with something other than a letter, whatever the locale.
fn stays_text(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    cell.chars().next().is_none_or(|first| first.is_alphabetic() || first == '_')
        && !matches!(cell.as_str(), "true" | "false")
        && !is_month_with_number(&cell)
}

/// Whether a cell is like `sept2`, `mar-27` or `may/1`, each of which becomes a date.
fn is_month_with_number(cell: &str) -> bool {
    let (word, rest) = cell.split_at(cell.find(|c: char| !c.is_alphabetic()).unwrap_or(cell.len()));
    word.len() >= 3
        && MONTHS.iter().any(|month| month.starts_with(word))
        && rest.contains(|c: char| c.is_ascii_digit())
        && !rest.contains(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_are_unchanged() {
        for name in
            ["ana", "ana.b@corp", "_apt", "prod/etl-2", "u1001", "may", "mark2", "jan-2b", "åsa", "a;b"]
        {
            assert_eq!(as_text(name), name);
        }
    }

    #[test]
    fn what_would_become_a_formula_a_number_or_a_date_gets_an_apostrophe() {
        let formulas = ["=cmd()", "+1", "-1", "@sum(a1)", "＝1", "\"=1\"", "'quoted"];
        let values = ["007", "1e5", "1-2", "1/2", ".5", "$5", "(1)", "#N/A", "TRUE", "SEPT2", "mar-27"];
        for name in formulas.into_iter().chain(values) {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        assert_eq!(as_text("a;=cmd()"), "a;'=cmd()");
    }
}
