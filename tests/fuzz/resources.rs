//! Any text, as two lists of resources. What parses must print and travel unchanged, and its arithmetic must add up.
#![no_main]

use tender_protocol::{Resources, codec};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (had, asked) = text.split_once('|').unwrap_or((text, text));
    let (Some(had), Some(asked)) = (parse(had), parse(asked)) else { return };
    let mut left = had.clone();
    if had.is_concrete()
        && let Some(taken) = left.take(&asked)
    {
        assert!(taken.is_concrete() && left.is_concrete() && taken.quantities() == asked.quantities());
        left += &taken;
    }
    assert_eq!(left, had);
});

fn parse(text: &str) -> Option<Resources> {
    let resources: Resources = text.parse().ok()?;
    assert_eq!(resources.to_string().parse(), Ok(resources.clone()));
    assert_eq!(
        codec::fixed::decode::<Resources>(&codec::fixed::encode(&resources)).expect("it was just encoded"),
        resources
    );
    Some(resources)
}
