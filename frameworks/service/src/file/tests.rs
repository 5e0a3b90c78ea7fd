use super::*;

const WEB: &str = r#"name = "web"
command = ["serve", "--port", 80]
count = 8
resources = "cpus:0.5;mem:128"
ports = 1
health = { http = "/", interval = "1s" }
"#;

fn service(text: &str) -> Result<ServiceSpec> {
    parse(text, Path::new("/")).map(|(service, _)| service)
}

#[test]
fn what_is_left_out_has_a_default() {
    let ServiceSpec { rollout, spread, template, .. } = service(WEB).unwrap();
    assert_eq!((rollout.min_healthy, rollout.parallel, spread.unwrap().as_str()), (6, 2, "name"));
    assert_eq!(template.command, ["serve", "--port", "80"]);
    assert_eq!(
        (template.resources.to_string().as_str(), template.stop_delay),
        ("cpus:0.5;mem:128;ports:1", STOP_DELAY)
    );
    assert_eq!(template.health, Some(HealthCheck::http(Port::Own(0), "/").interval(Duration::from_secs(1))));

    let ServiceSpec { rollout, template, .. } = service("name = 'a'\nimage = 'nginx'").unwrap();
    assert_eq!((rollout.count, rollout.min_healthy, template.stop_delay), (1, 0, Duration::ZERO));
}

#[test]
fn a_file_from_another_editor_is_the_same_service() {
    let loose = WEB.replace("cpus:0.5;", " CPUS: 0.50 ; ").replace("\"web\"", "' web '") + "spread = 'Host'";
    for text in [format!("\u{feff}{}", WEB.replace('\n', "\r\n")), loose] {
        assert_eq!(service(&text).unwrap(), service(WEB).unwrap());
    }
}

#[test]
fn a_flaw_is_named_by_its_key_and_line() {
    for (from, to, expected) in [
        ("count = 8", "cuont = 8", "line 3, `cuont`: unknown field"),
        ("count = 8", "count = -1", "line 3, `count`: "),
        ("count = 8", "count = 10001", "line 3, `count`: it can be at most"),
        ("count = 8", "count = eight", "line 3, `count`: "),
        ("count = 8", "count = 8\ncount = 9", "line 4"),
        ("name = \"web\"", "", "missing field `name`"),
        ("\"web\"", "\"fw-1\"", "line 1, `name`: it looks like an id"),
        ("[\"serve\", \"--port\", 80]", "\"serve\"", "line 2, `command`: write it as a list"),
        ("[\"serve\", \"--port\", 80]", "[]", "line 2, `command`: a service needs"),
        ("[\"serve\", \"--port\", 80]", "[\"\"]", "line 2, `command`: the program's name is empty"),
        ("cpus:0.5", "cpus:many", "line 4, `resources`: "),
        ("mem:128", "ports:2", "line 5, `ports`: `resources` has ports too"),
        ("ports = 1", "", "line 6, `health`: the health check is on PORT0"),
        ("\"1s\"", "\"1\"", "line 6, `health.interval`: "),
        ("\"1s\"", "\"1ms\"", "line 6, `health.interval`: a health check's interval"),
        ("interval = \"1s\"", "tcp = true", "line 6, `health`: give exactly one"),
        ("interval = \"1s\"", "port = 0", "line 6, `health.port`: name one"),
    ] {
        let message = service(&WEB.replace(from, to)).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{to}: {message}");
    }
    for (more, expected) in [
        ("files = [\n'/dev',\n'/no/such',\n]", "line 9, `files`: cannot read /no/such"),
        ("constraints = [\n'rack:r1']", "line 7, `constraints`: "),
        ("[env]\nA = 1\n'B=' = 's3cret'", "line 9, `env.B=`: "),
        ("[env]\nA = 's3cret", "line 8"),
        ("[update]\nmin_healthy = 9", "line 8, `update.min_healthy`: it is above"),
        ("[update]\ntimeout = '1s'", "line 8, `update.timeout`: "),
        ("[[volumes]]\nname = 'v'", "line 8, `volumes.name`: replicas cannot share"),
        (
            "[[volumes]]\nname = 'v'\nsize = 1\n[[volumes]]\nname = 'w'\nsize = 'big'",
            "line 12, `volumes.size`: ",
        ),
        ("[[volumes]]\nname = 'v'\nsize = 1\npath = '/v'", "line 7, `volumes`: only a task with an image"),
        ("grace = '2h'", "line 7, `grace`: "),
    ] {
        let message = service(&format!("{WEB}{more}")).unwrap_err().to_string();
        assert!(message.starts_with(expected) && !message.contains("s3cret"), "{more}: {message}");
    }
}
