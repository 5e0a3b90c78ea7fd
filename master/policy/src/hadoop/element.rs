//! Hadoop's XML: a tree whose elements know their lines, and the properties of a `<configuration>`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use xml::common::Position;
use xml::reader::{ErrorKind, ParserConfig, XmlEvent};

use crate::values::UpTo;

const DEEPEST: usize = 32;

/// An element of an XML file, or a property of a `<configuration>`.
#[derive(Clone, Default)]
pub(super) struct Element {
    pub(super) name: String,
    pub(super) line: u64,
    pub(super) attributes: Vec<(String, String)>,
    /// The element's own text, which is not trimmed.
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    pub(super) fn parse(xml: &[u8]) -> Result<Self> {
        let config = ParserConfig::new().whitespace_to_characters(true).cdata_to_characters(true);
        let mut reader = config
            .ignore_invalid_encoding_declarations(true)
            .allow_multiple_root_elements(false)
            .max_attributes(64usize)
            .create_reader(xml);
        let mut open = vec![Element::default()];
        loop {
            let event = reader.next().map_err(|error| {
                let why = match error.kind() {
                    ErrorKind::Syntax(why) => why.to_string(),
                    ErrorKind::Utf8(_) => return anyhow!("it is not UTF-8; save it as that"),
                    _ => error.to_string(),
                };
                anyhow!("line {}: the XML is not well formed: {why}", error.position().row + 1)
            })?;
            let line = reader.position().row + 1;
            match event {
                XmlEvent::StartElement { name, attributes, .. } => {
                    ensure!(
                        open.len() <= DEEPEST,
                        "line {line}: elements are nested more than {DEEPEST} deep"
                    );
                    let attributes =
                        attributes.into_iter().map(|pair| (pair.name.local_name, pair.value)).collect();
                    open.push(Element { name: name.local_name, line, attributes, ..Element::default() });
                }
                XmlEvent::EndElement { .. } => {
                    if let (Some(ended), Some(parent)) = (open.pop(), open.last_mut()) {
                        parent.children.push(ended);
                    }
                }
                XmlEvent::Characters(text) if let Some(element) = open.last_mut() => element.text += &text,
                // Its entities could make a small file huge.
                XmlEvent::Doctype { syntax } if syntax.contains("<!ENTITY") => {
                    bail!("line {line}: entities are not supported")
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
        anyhow!("line {}: {}: {why}", self.line, self.name)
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

    pub(super) fn float(&self) -> Result<f64> {
        self.value("a number")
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

/// A `<configuration>`, which is the form of the Capacity Scheduler's file and of site files. It holds the properties
/// that have not been taken yet, each as an element with its name and value.
#[derive(Default)]
pub(crate) struct Properties {
    by_name: BTreeMap<String, Element>,
    /// What is not a property, such as an include.
    others: Vec<Element>,
}

impl Properties {
    pub(crate) fn parse(xml: &[u8]) -> Result<Self> {
        let root = Element::parse(xml)?;
        ensure!(root.name == "configuration", "line {}: the root element is not <configuration>", root.line);
        Self::of(root)
    }

    pub(super) fn of(root: Element) -> Result<Self> {
        let (properties, others) =
            root.children.into_iter().partition::<Vec<_>, _>(|child| child.name == "property");
        let mut by_name = BTreeMap::new();
        for property in properties {
            let part = |name| {
                let element = property.children.iter().find(|child| child.name == name);
                element.map(|element| element.text.as_str()).or(property.attribute(name))
            };
            let name = part("name").ok_or_else(|| property.error("it has no <name>"))?.trim().to_owned();
            // To Hadoop, a property without a value is not set.
            if let Some(text) = part("value").filter(|value| !value.is_empty()) {
                let setting = Element { name, line: property.line, text: text.into(), ..Element::default() };
                by_name.insert(setting.name.clone(), setting);
            }
        }
        Ok(Properties { by_name, others })
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Element> {
        self.by_name.remove(name)
    }

    /// Takes a property that is `true` or `false`, if it is set.
    pub(super) fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name).map(|setting| setting.switch()).transpose()
    }

    /// Takes a duration in milliseconds. One that is not set, or is "never", gives `default_seconds`.
    pub(super) fn millis(&mut self, name: &str, default_seconds: u64) -> Result<Duration> {
        let duration = self.take(name).map(|setting| setting.duration(Duration::from_millis(1)));
        Ok(duration.transpose()?.flatten().unwrap_or(Duration::from_secs(default_seconds)))
    }

    /// What follows the prefix, in each name that has it.
    pub(super) fn names_after(&self, prefix: &str) -> Vec<String> {
        let names = self.by_name.range(prefix.to_owned()..).map_while(|(name, _)| name.strip_prefix(prefix));
        names.map(String::from).collect()
    }

    /// All that has not been taken.
    pub(super) fn rest(self) -> impl Iterator<Item = Element> {
        self.by_name.into_values().chain(self.others)
    }
}
