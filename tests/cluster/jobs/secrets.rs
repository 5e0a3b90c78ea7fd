use crate::harness::{Scratch, until};
use crate::http::Http;

#[test]
fn a_secret_reaches_its_owners_task_and_no_disk_or_listing() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.feed(scratch.command("tender secret set KEY"), "hunter2\n").succeeds();
    let _job = scratch.sleepers("holder", "--secret KEY");
    let task = scratch.running_task();
    assert_eq!(scratch.ok(&format!("tender exec {task} -- printenv KEY")), "hunter2\n");
    let http = Http::new(&scratch);
    assert_eq!(http.get("secrets")[0]["name"], "KEY");
    assert_eq!(http.get(&format!("tasks/{task}/files")), serde_json::json!([]));
    let shown =
        scratch.ok("tender secret list --json") + &scratch.ok(&format!("tender inspect {task} --json"));
    assert_eq!((scratch.files_with("master a1", "hunter2").as_str(), shown.contains("hunter2")), ("", false));

    scratch.write("bo.toml", scratch.ok("tender token create --user bo"));
    scratch.fails("tender --access bo.toml run --secret KEY -- true", "you have no secret KEY");
    scratch.fails("tender secret set EMPTY", "empty");
    http.send("DELETE secrets/KEY", "").expect(204);
    scratch.fails("tender run --detach --secret KEY -- true", "you have no secret KEY");
    assert_eq!(scratch.listing("frameworks --all").len(), 1);
}

#[test]
fn a_changed_secret_is_rolled_out_and_a_bad_one_rolled_back() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let set = |value| {
        Http::new(&scratch).send("PUT secrets/KEY", &format!(r#"{{"value": "{value}"}}"#)).expect(204)
    };
    let script =
        format!("echo $KEY >> {}; test $KEY != bad && exec sleep 600", scratch.path("seen").display());
    let file = format!(
        "name = 'web'\nsecrets = ['KEY']\ncommand = ['sh', '-c', '{script}']\n[update]\nsettle = '1s'"
    );
    scratch.write("web.toml", file);
    scratch.fails("tender service web.toml --detach", "you have no secret KEY");
    set("one");
    let _service = scratch.start("tender service web.toml");
    let state = || {
        scratch
            .columns("services", &["state", "version", "healthy"])
            .iter()
            .map(ToString::to_string)
            .collect::<String>()
    };
    until(state, r#"["running",1,1]"#);
    set("two");
    until(state, r#"["running",2,1]"#);
    set("bad");
    until(state, r#"["rolled-back",2,1]"#);
    scratch.crash(&scratch.running_task());
    let seen = || Vec::from_iter(itertools::Itertools::dedup(scratch.read("seen").lines()).map(String::from));
    until(seen, ["one", "two", "bad", "two"]);
}
