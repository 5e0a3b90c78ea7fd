//! `flint logistic`.

use itertools::Itertools;

use super::jobs::numbers;
use crate::harness::Scratch;

/// Points whose odds are 1 to 3 where the feature is `low`, and 3 to 1 where it is `high`.
fn odds(low: f64, high: f64) -> String {
    format!("1 {low:?}\n0 {low:?}\n0 {low:?}\n-1 {low:?}\n")
        + &format!("+1,{high:?}\n").repeat(3)
        + &format!("0,{high:?}\n")
}

#[test]
fn the_odds_are_found_in_any_units_and_at_any_rate() {
    let scratch = Scratch::new();
    let cases = [
        (0.0, 1.0, 5.0),
        (35.0, 95.0, 1e300),
        (1.7e9, 1.7e9 + 3600.0, 1.0),
        (-1e200, 3e200, 1.0),
        (0.0, 1e-9, 1e-9),
    ];
    for (low, high, rate) in cases {
        scratch.write("points.txt", odds(low, high));
        let table =
            scratch.ok(&format!("flint --local 2 --partitions 2 logistic points.txt --rate {rate:?}"));
        let [("intercept", intercept), ("w1", weight), ("accuracy", 0.75)] = numbers(&table)[..] else {
            panic!("{table}")
        };
        let misses = [intercept + weight * low + 3f64.ln(), intercept + weight * high - 3f64.ln()];
        assert!(misses.iter().all(|miss| miss.abs() < 1e-4), "{table}");
    }
}

#[test]
fn the_fit_is_the_best_one_though_features_are_correlated_or_constant() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(1);
    let point = |_| {
        let common = random.f64();
        let mut features =
            (0..12).map(|power| (common + random.f64() / 4.0) * 3f64.powi(power)).collect_vec();
        features.push(7.0);
        (f64::from(random.f64() < common), features)
    };
    let points = (0..300).map(point).collect_vec();
    let mut lines = points.iter().map(|(label, features)| format!("{label},{}", features.iter().join(",")));
    scratch.write("points.csv", lines.join("\n"));
    let table = scratch.ok("flint --local 1 --partitions 2 logistic points.csv");
    let fit = numbers(&table).iter().map(|(_, value)| *value).collect_vec();
    assert_eq!(fit[13], 0.0, "{table}");

    // At the best fit, the errors are uncorrelated with every feature.
    let error = |(label, features): &(f64, Vec<f64>)| {
        let score =
            fit[0] + features.iter().zip(&fit[1..]).map(|(value, weight)| value * weight).sum::<f64>();
        1.0 / (1.0 + (-score).exp()) - label
    };
    for power in 0..12 {
        let slope: f64 = points.iter().map(|point| error(point) * point.1[power as usize]).sum();
        assert!((slope / 300.0 / 3f64.powi(power)).abs() < 1e-5, "{table}");
    }
}

#[test]
fn a_fit_says_if_it_is_not_the_one_best() {
    let scratch = Scratch::new();
    scratch.write("marks.csv", (35..100).step_by(5).map(|mark| format!("{},{mark}", mark > 60)).join("\n"));
    let job = scratch.start("flint --local 1 logistic marks.csv");
    job.await_log("separate the labels entirely");
    let table = job.succeeds();
    let [(_, intercept), (_, weight), ("accuracy", 1.0)] = numbers(&table)[..] else { panic!("{table}") };
    assert!((60.0..65.0).contains(&(-intercept / weight)) && (0.1..10.0).contains(&weight), "{table}");

    scratch.write("points.txt", odds(0.0, 1.0));
    scratch.start("flint --local 1 logistic points.txt --iterations 1").await_log("have not converged");
}

#[test]
fn libsvm_and_csv_give_the_same_fit() {
    let scratch = Scratch::new();
    let fit = |text: &str, flags: &str| {
        scratch.write("points", text);
        scratch.ok(&format!("flint --local 1 logistic points {flags}"))
    };
    let dense = fit("0 0 0 0\n1 2 0 0\n0 2 0 5\n1 0 0 5\n0 1 0 0\n1 0 0 0\n", "");
    let sparse = "-1\n+1 1:2 \n-1 3:5 1:2 # odd, this\n+1 qid:4 3:5 #x\n-1 1:1 2:0\n+1\n";
    assert_eq!(fit(sparse, ""), dense);
    let spreadsheet = "\u{feff}y;a;b;c\r\nFALSE;0;0;0\r\nTRUE;2;0;0\r\n;;;\r\n0;\"2\";0;5\r\n1;0;0;5e0\r\n0;1;0;0\r\n1.0;0;0;0;";
    assert_eq!(fit(spreadsheet, "--header"), dense);
    let label_last = "a,b,c,Label\n0,0,0,0\n2,0,0,1\n2,0,5,0\n0,0,5,1\n1,0,0,0\n0,0,0,1\n";
    assert_eq!(fit(label_last, "--header"), dense);
    let from_zero = fit("0\n1 0:2\n0 0:2 2:5\n1 2:5\n0 0:1\n1\n", "");
    assert_eq!(from_zero, dense.replace("w1", "w0").replace("w2", "w1").replace("w3", "w2"));
}

#[test]
fn bad_points_are_named_with_their_cause() {
    let scratch = Scratch::new();
    for (text, naming) in [
        (
            "y,x\n1,2\n",
            "line 1: \"y\", \"x\" looks like a header or a title; skip each file's first line with --header",
        ),
        ("y,2019,2020\n1,2,3\n", "--header"),
        ("0,1,2,3\n1,.5,.5,.5\n", "--header"),
        ("1,2,3\n0,NaN,1\n", "line 2: column 2 is \"NaN\", which is not a finite number"),
        ("1,2,3\n0,1,n/a\n", "line 2: column 3 is \"n/a\", which is not a number"),
        ("1,2,3\n0,,1\n", "line 2: column 2 is empty"),
        ("1,2\n0,1,1\n1,2,2\n", "line 1: its number of features is 1, and other points have 2"),
        ("1;2,5\n0;1\n", "line 1: column 2 is \"2,5\"; write decimals with a point"),
        ("cat,1\ndog,2\n", "line 1: the label is \"cat\""),
        ("1 1:2\n0 1:1 1:3\n", "line 2: it has the index 1 twice"),
        ("1 1:2\n0 1:1 3\n", "line 2: expected index:value, and found \"3\""),
        ("1 1:2\n0 4000000000:1\n", "line 2: the index 4000000000 is over the limit"),
        ("0 1\n-1 2\n", "0 of the 2 have 1"),
        ("1 1e-320\n0 2e-320\n0 1e-320\n1 1e-320\n", "the fit has overflowed"),
    ] {
        scratch.write("points", text);
        scratch.fails("flint --local 1 logistic points", naming);
    }
    scratch.write("points", ",label,age\n0,1,30\n1,0,40\n");
    scratch.fails("flint --local 1 logistic --header points", "may only number the rows");
}
