use super::*;
use crate::{Version, codec};

fn of(text: &str) -> Resources {
    text.parse().unwrap()
}

fn part(amount: &str, user: &str) -> Resources {
    of(&format!("gpus:{amount}")).for_tenant(&Tenant::Only(user.parse().unwrap()))
}

fn devices(resources: &Resources) -> String {
    Vec::from_iter(resources.gpus().map(|(number, amount)| format!("{number}:{amount}"))).join(" ")
}

#[test]
fn a_part_goes_on_the_fullest_device_that_holds_it_and_never_on_two() {
    let mut free = of("gpus:3").with_numbered_gpus();
    let taken = ["0.6", "0.7", "0.3", "1"].map(|amount| free.take(&of(&format!("gpus:{amount}"))).unwrap());
    assert_eq!(taken.each_ref().map(devices), ["0:0.6", "1:0.7", "1:0.3", "2:1"]);
    free += &taken[2];
    assert_eq!((free.to_string(), free.contains(&of("gpus:0.5"))), ("gpus:0.7".into(), false));
    assert_eq!(free.largest_request().to_string(), "gpus:0.4");
    assert_eq!(free.gpus_suffice_for(&of("gpus:0.2")), 3);
    for index in [0, 1, 3] {
        free += &taken[index];
    }
    assert_eq!(free, of("gpus:3").with_numbered_gpus());
}

#[test]
fn a_device_is_one_tenants_until_it_is_whole_again() {
    let mut free = of("gpus:1").with_numbered_gpus();
    let taken = free.take(&part("0.25", "ana")).unwrap();
    let fits =
        [part("0.25", "ana"), part("0.25", "bo"), of("gpus:0.25")].map(|request| free.contains(&request));
    assert_eq!(fits, [true, false, true]);
    free += &taken;
    assert!(free.contains(&part("0.25", "bo")));
}

#[test]
fn parts_stay_apart_in_a_sum() {
    let sum = |amounts: &str| {
        let mut all = Resources::default();
        for amount in amounts.split(' ') {
            all += &part(amount, "ana");
        }
        all
    };
    let two = of("gpus:2").with_numbered_gpus();
    // Best fit alone would put the two largest together.
    assert!(two.contains(&sum("0.4 0.4 0.3 0.3 0.3 0.3")));
    assert!(!two.contains(&sum("0.6 0.6 0.6")) && !two.contains(&sum("0.7 0.7 0.4")));
    let mut halves = two.clone();
    for _ in 0..2 {
        halves.take(&part("0.6", "ana"));
    }
    assert!(halves.contains(&sum("0.4 0.4")) && !halves.contains(&of("gpus:0.8")));
}

#[test]
fn requests_that_fit_only_together_are_located_together() {
    let mut free = of("gpus:3").with_numbered_gpus();
    let mut requests = ["0.4", "0.5", "1", "0.5", "0.6"].map(|amount| of(&format!("cpus:0;gpus:{amount}")));
    free.locate_gpus(&mut requests);
    assert_eq!(
        requests.map(|request| devices(&free.take(&request).unwrap())),
        ["1:0.4", "2:0.5", "0:1", "2:0.5", "1:0.6"]
    );
}

#[test]
fn what_is_withheld_or_gathered_is_on_as_few_devices_as_it_can_be() {
    let mut free = of("gpus:3").with_numbered_gpus();
    for request in ["gpus:0.5", "gpus:0.8"] {
        free.take(&of(request));
    }
    assert_eq!(devices(&free.clone().without(&of("gpus:1"))), "0:0.5 1:0.2");
    assert_eq!(devices(&free.clone().without(&of("gpus:0.4"))), "0:0.1 1:0.2 2:1");
    assert_eq!(devices(&free.gpus_toward(&of("gpus:2"))), "0:0.5 2:1");
    assert_eq!(devices(&free.with_whole_gpus()), "2:1");
}

#[test]
fn only_amounts_are_encoded_and_a_part_is_too_new_for_version_1() {
    let located = of("gpus:2").on_gpus(&[3, 5]);
    assert_eq!(devices(&located), "3:1 5:1");
    assert_eq!(codec::encode(Version::FIRST, &located), codec::encode(Version::FIRST, &of("gpus:2")));
    assert_eq!(codec::version_needed(&of("gpus:0.5")), Version(2));
    assert_eq!([&[3][..], &[3, 3]].map(|numbers| devices(&of("gpus:2").on_gpus(numbers))), ["", ""]);
}
