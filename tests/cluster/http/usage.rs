//! Usage, through the API and the command line alike.

use serde_json::Value;

use super::Http;
use crate::harness::{Scratch, until};

#[test]
fn both_give_the_same_json_and_the_same_csv_with_names_as_text() {
    let (scratch, _daemons) = Scratch::with_cluster();
    for pool in ["007", "=1+1", "prod/etl"] {
        scratch.ok(&format!("tender run --quiet --count 2 --cpus 0.5 --mem 64 --pool {pool} -- sleep 0.1"));
    }
    let (viewer, _) = Http::new(&scratch).become_holder_of(r#"{"kind": "viewer"}"#);
    until(|| scratch.column("usage", "tasks"), ["6"]);

    let report = viewer.get("usage?by=pool");
    assert_eq!(report["rows"], Value::from(scratch.listing("usage --by pool")));
    assert_eq!(scratch.column("usage --by pool", "pool"), ["007", "=1+1", "prod/etl"]);
    assert_eq!((report["worker_hours"].as_f64(), report["warnings"].is_array()), (Some(0.0), true));
    let [cpus, mem, gpus] =
        ["cpus", "mem", "gpus"].map(|kind| report["rows"][0]["held"][kind].as_f64().unwrap());
    assert!(cpus * 3600.0 >= 0.09 && (mem / cpus - 128.0).abs() < 1e-6 && gpus == 0.0, "{report}");

    let csv = viewer.send("GET usage?by=pool&format=csv", "");
    assert_eq!(csv.body, scratch.ok("tender usage --by pool --csv"));
    assert_eq!(csv.header("content-type"), Some("text/csv; charset=utf-8"));
    let names = Vec::from_iter(csv.body.lines().map(|line| line.split(',').next().unwrap()));
    assert_eq!(names, ["pool", "'007", "'=1+1", "prod/etl"]);
    let table = scratch.ok("tender usage --by pool");
    assert!(table.starts_with("POOL ") && table.contains("\n=1+1 "), "{table}");
    scratch.fails("tender usage --json --csv", "cannot be used with");
}

#[test]
fn a_period_has_running_tasks_includes_its_last_day_and_can_be_split() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let _job = scratch.sleepers("job", "");
    until(|| scratch.column("usage", "tasks"), ["1"]);
    let launched = &scratch.column("tasks", "launched")[0];
    let day = &launched[.."2027-01-05".len()];

    let rows = |query: &str| http.get(&format!("usage?{query}"))["rows"].as_array().unwrap().clone();
    let whole_day = rows(&format!("since={day}&until={day}"));
    assert_eq!((whole_day.len(), whole_day[0].get("since")), (1, None));
    assert_eq!(rows("until=1h").len(), 0);
    assert_eq!(rows(&format!("since={day}&step=1d"))[0]["since"], format!("{day}T00:00:00.000Z"));

    // Without its offset, the time of the launch is five hours earlier in the first zone, and later in the second.
    let rows_in = |zone| {
        let mut command =
            scratch.command(&format!("tender usage --until {}", launched.trim_end_matches('Z')));
        command.env("TZ", zone);
        scratch.spawn(command).succeeds().lines().skip(1).count()
    };
    assert_eq!(["EAST-5", "WEST5"].map(rows_in), [0, 1]);
}
