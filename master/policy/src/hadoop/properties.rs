//! A `<configuration>`: the form of the Capacity Scheduler's file and of site files.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::element::Element;

/// The properties that have not been taken yet, each as an element with its name and value.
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
