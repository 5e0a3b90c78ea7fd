//! Hadoop's XML: a tree whose elements know their lines.

use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use xml::common::Position;
use xml::reader::{ErrorKind, ParserConfig, XmlEvent};

use crate::values::UpTo;

const DEEPEST: usize = 32;

/// The file that an element is in.
#[derive(Default)]
pub(super) struct Origin {
    pub(super) path: PathBuf,
    /// What messages call the file. It is empty for the policy's own.
    pub(super) label: String,
    /// Whether it is the site file, or is included by that.
    pub(super) is_site: bool,
}

impl Origin {
    /// Names a line of the file.
    pub(super) fn at(&self, line: u64) -> String {
        if self.label.is_empty() { format!("line {line}") } else { format!("line {line} of {}", self.label) }
    }
}

/// An element of an XML file, or a property of a `<configuration>`.
#[derive(Clone, Default)]
pub(super) struct Element {
    pub(super) name: String,
    pub(super) origin: Rc<Origin>,
    pub(super) line: u64,
    pub(super) attributes: Vec<(String, String)>,
    /// The element's own text, which is not trimmed.
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    pub(super) fn parse(xml: &[u8], origin: Origin) -> Result<Self> {
        let origin = Rc::new(origin);
        let config = ParserConfig::new().whitespace_to_characters(true).cdata_to_characters(true);
        let mut reader = config
            .ignore_invalid_encoding_declarations(true)
            .allow_multiple_root_elements(false)
            .max_attributes(64usize)
            .create_reader(xml);
        let mut open = vec![Element::default()];
        loop {
            let event = reader.next().map_err(|error| {
                let at = origin.at(error.position().row + 1);
                let why = match error.kind() {
                    ErrorKind::Syntax(why) => why.to_string(),
                    ErrorKind::Utf8(_) => return anyhow!("{at}: it is not UTF-8; save it in that encoding"),
                    _ => error.to_string(),
                };
                anyhow!("{at}: the XML is not well formed: {why}")
            })?;
            let line = reader.position().row + 1;
            match event {
                XmlEvent::StartElement { name, attributes, .. } => {
                    ensure!(
                        open.len() <= DEEPEST,
                        "{}: elements are nested more than {DEEPEST} deep",
                        origin.at(line)
                    );
                    let attributes =
                        attributes.into_iter().map(|pair| (pair.name.local_name, pair.value)).collect();
                    let origin = origin.clone();
                    open.push(Element {
                        name: name.local_name,
                        origin,
                        line,
                        attributes,
                        ..Element::default()
                    });
                }
                XmlEvent::EndElement { .. } => {
                    if let (Some(ended), Some(parent)) = (open.pop(), open.last_mut()) {
                        parent.children.push(ended);
                    }
                }
                XmlEvent::Characters(text) if let Some(element) = open.last_mut() => element.text += &text,
                // Its entities could make a small file huge.
                XmlEvent::Doctype { syntax } if syntax.contains("<!ENTITY") => {
                    bail!("{}: entities are not supported", origin.at(line))
                }
                XmlEvent::EndDocument => break,
                _ => {}
            }
        }
        open.pop().and_then(|mut document| document.children.pop()).context("it has no element")
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.trim())
    }

    /// Whether an element at any depth below this one has one of these names.
    pub(super) fn holds(&self, names: &[&str]) -> bool {
        self.children.iter().any(|child| names.contains(&child.name.as_str()) || child.holds(names))
    }

    pub(super) fn error(&self, why: impl Display) -> Error {
        anyhow!("{}: {}: {why}", self.origin.at(self.line), self.name)
    }

    pub(super) fn lowercase(&self) -> String {
        self.text.trim().to_lowercase()
    }

    fn value<T: FromStr>(&self, kind: &str) -> Result<T> {
        self.lowercase().parse().map_err(|_| self.error(format!("{:?} is not {kind}", self.text.trim())))
    }

    pub(super) fn count(&self) -> Result<u32> {
        self.value("a whole number from 0")
    }

    pub(super) fn integer(&self) -> Result<i32> {
        self.value("a whole number")
    }

    /// The text as a limit on a count, or nothing for "none", which Hadoop writes as Java's largest integer.
    pub(super) fn limit(&self) -> Result<Option<u64>> {
        Ok(Some(self.count()?.into()).filter(|&count| count < i32::MAX as u64))
    }

    /// The text as a number, which Java lets end in `f` or `d`.
    pub(super) fn float(&self) -> Result<f64> {
        let text = self.lowercase();
        text.strip_suffix(['f', 'd'])
            .and_then(|number| number.parse().ok())
            .map_or_else(|| self.value("a number"), Ok)
    }

    /// The text as a number up to `MAX`. One that is too small to be represented counts as the least that is.
    pub(super) fn number<const MAX: u64>(&self) -> Result<UpTo<MAX>> {
        let number = self.float()?;
        UpTo::try_from(if number > 0.0 { number.max(0.001) } else { number }).map_err(|why| self.error(why))
    }

    /// The text as `true` or `false`.
    pub(super) fn switch(&self) -> Result<bool> {
        self.value("true or false")
    }

    /// The text as a count of `unit`, or nothing for "never", which Hadoop writes as a negative number or a huge
    /// one.
    pub(super) fn duration(&self, unit: Duration) -> Result<Option<Duration>> {
        Ok(u32::try_from(self.value::<i64>("a whole number")?).ok().map(|count| unit * count))
    }
}
