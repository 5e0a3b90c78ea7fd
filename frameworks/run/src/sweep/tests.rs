use super::*;

fn words(command: &[&str]) -> Vec<String> {
    command.iter().map(|&word| word.into()).collect()
}

/// Each task's words, with `|` between them.
fn tasks(sweep: Result<Sweep>) -> Result<Vec<String>, String> {
    let sweep = sweep.map_err(|error| error.to_string())?;
    Ok((0..sweep.count()).map(|index| sweep.words(index).join("|")).collect())
}

fn rows(file: impl AsRef<[u8]>, command: &[&str]) -> Result<Vec<String>, String> {
    tasks(decode(file.as_ref()).and_then(|text| Ok(Sweep::of_rows(&text, &words(command))?.0)))
}

fn with_item(command: &[&str]) -> Result<String, String> {
    tasks(Sweep::of_lines("X", &words(command))).map(|tasks| tasks.concat())
}

const SAVED: [&str; 12] = [
    "lr,name\n0.1,a b\n007,c\n",
    "\u{feff}lr,name\r\n0.1,a b\r\n\r\n,\r\n007,c",
    "lr;name\r0.1;a b\r007;c\r",
    "lr\tname\t\n0.1\ta b\t\n007\tc\t\n",
    "sep=;\nlr;name\n0.1;a b\n007;c\n",
    "\"lr\",\"name\"\n\"0.1\",\"a b\"\n\"007\",\"c\"\n",
    "lr, name\n0.1, a b\n007, c\n",
    "The grid\n\nlr,name\n0.1,a b\n007,c\n",
    "The grid;\n;\nlr;name\n0.1;a b\n007;c\n",
    "The grid, of May\nlr;name\n0.1;a b\n007;c\n",
    ",lr,name\n0,0.1,a b\n1,007,c\n",
    "lr|name\n0.1|a b\n007|c\n",
];

#[test]
fn a_table_gives_the_same_however_it_was_saved() {
    for file in SAVED {
        assert_eq!(
            rows(file, &["{lr}", "--name={NAME}"]).unwrap(),
            ["0.1|--name=a b", "007|--name=c"],
            "{file:?}"
        );
    }
    let utf16 = Vec::from_iter(format!("\u{feff}{}", SAVED[3]).encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(rows(utf16, &["{name}"]).unwrap(), ["a b", "c"]);
}

#[test]
fn a_variable_finds_the_header_too_and_a_doubt_is_told() {
    for file in SAVED {
        let command = words(&["sh", "-c", "echo ${TENDER_ITEM_lr} ${TENDER_ITEM_absent:-0}"]);
        let (sweep, note) = Sweep::of_rows(&decode(file.as_bytes()).unwrap(), &command).unwrap();
        let variables = Vec::from_iter(sweep.variables(1));
        assert_eq!(variables, [("TENDER_ITEM_lr", "007"), ("TENDER_ITEM_name", "c")], "{file:?}");
        assert_eq!((sweep.count(), note.is_some()), (2, file.starts_with("The grid,")), "{file:?}");
    }
    for file in &SAVED[7..9] {
        assert_eq!(rows(file, &["p"]).unwrap(), ["p", "p"]);
    }
}

#[test]
fn values_stay_as_they_are_written() {
    let file = "a;b\n1,50;\" x;\"\"y\"\"\n{a}\"\n2,0;\n";
    assert_eq!(rows(file, &["{a}", "{b}"]).unwrap(), ["1,50| x;\"y\"\n{a}", "2,0|"]);
    assert_eq!(rows("lr\n0,1\n0,2\n", &["{lr}"]).unwrap(), ["0,1", "0,2"]);
    assert_eq!(rows("size (MB),n\n1,2\n", &["{size (MB)}"]).unwrap(), ["1"]);
    assert_eq!(Sweep::of_rows("lr\n0,1\n0,2\n0,3\n", &[]).unwrap().0.count(), 3);
}

#[test]
fn a_table_that_is_wrong_is_refused_with_its_line() {
    for (file, command, naming) in [
        ("a,b\r\n1,2\r\n\r\n3\r\n", "{a}", "line 4 has too few cells"),
        ("a,b\n3\n", "", "line 2 has too few cells"),
        ("a,b,c\nx,y\nz,w\nu,v\n", "", "line 2 has too few cells"),
        ("a,b\n1,2,3\n", "{a}", "line 2 has too many cells"),
        ("a,b\n1,\"2\n3,4\n", "{a}", "line 2 is never closed"),
        ("a,b\n1,2\n", "{c}", "no column for {c}, but only {a}, {b}"),
        ("a,b\n1,2\n", "{}", "no column for {}"),
        ("a,b\n1,2\n", "$TENDER_ITEM_B", "no column for $TENDER_ITEM_B"),
        ("a (s),b\n1,2\n", "{a (ms)}", "no column for {a (ms)}"),
        ("a,b\n1,x,u\n2,y,v\n3,z,w\n", "$TENDER_ITEM_a", "line 2 has too many cells"),
        ("a,b\n1,x,u\n2,y,v\n3,z,w\n", "", "or line 2 below a title"),
        ("name\nRoe, Ann\nDoe, Bo\nPoe, Cy\n", "", "or line 2 below a title"),
        ("a,a\n1,2\n", "{a}", "two of its columns"),
        ("a,b\n", "{a}", "no rows"),
        ("\n\n", "{a}", "empty"),
        ("PK\0\0", "{a}", "not text"),
    ] {
        let error = rows(file, &[command]).unwrap_err();
        assert!(error.contains(naming), "{file:?}: {error}");
    }
    assert!(rows(b"a\ncaf\xe9\n", &[]).unwrap_err().contains("UTF-8"));
}

#[test]
fn each_line_that_is_not_blank_is_an_item() {
    let sweep = Sweep::of_lines("a b\r\n\r\n  \n $(x) {}\nlast", &words(&["<{}>"]));
    assert_eq!(tasks(sweep).unwrap(), ["<a b>", "< $(x) {}>", "<last>"]);
}

#[test]
fn only_placeholders_and_doubled_braces_change() {
    for (word, expected) in [
        ("{}.{}", "X.X"),
        ("{{}} {{{}}}", "{} {X}"),
        ("${} ${a:-${b}} ${", "${} ${a:-${b}} ${"),
        ("{print $1} é{", "{print $1} é{"),
        (r#"{"a": {"b": "{}"}}"#, r#"{"a": {"b": "X"}}"#),
    ] {
        assert_eq!(with_item(&[word]).unwrap(), expected);
    }
    assert_eq!(rows("a\n1\n", &[r#"{"a": {a}}"#, "{{a}}", "${a}"]).unwrap(), [r#"{"a": 1}|{a}|${a}"#]);
}

#[test]
fn a_placeholder_in_a_shells_script_is_refused_with_what_to_write() {
    for command in [
        &["sh", "-c", "echo {}"][..],
        &["/bin/bash", "-euo", "pipefail", "-lc", "{}"],
        &["flock", "file", "-c", "a {}"],
        &["timeout", "5", "bash", "--norc", "-c", "--", "a {}"],
    ] {
        assert!(with_item(command).unwrap_err().contains("\"$TENDER_ITEM\""), "{command:?}");
    }
    assert_eq!(with_item(&["sh", "-c", "echo \"$1\"", "sh", "{}"]).unwrap(), "sh|-c|echo \"$1\"|sh|X");
    assert_eq!(with_item(&["sh", "-e", "fit.sh", "-c", "{}"]).unwrap(), "sh|-e|fit.sh|-c|X");
    let advice = |script| rows("lr,a b\n1,2\n", &["sh", "-c", script]).unwrap_err();
    assert!(advice("{lr}").contains("\"$TENDER_ITEM_lr\"") && advice("{a b}").contains("\"$1\""));
}
