//! The `<allocations>` files of MapReduce v1, YARN and Spark.

use tender_allocator::policy::Rules;

use super::*;

const MR1: &str = r#"<?xml version="1.0"?>
<allocations>
  <pool name="ads">
    <minMaps>10</minMaps> <minReduces>5</minReduces> <maxMaps>20</maxMaps> <maxReduces>10</maxReduces>
    <weight>2.0</weight> <schedulingMode>fifo</schedulingMode>
    <minSharePreemptionTimeout>300</minSharePreemptionTimeout>
    <colour>red</colour>
  </pool>
  <user name="ana"><maxRunningJobs>6</maxRunningJobs></user>
  <userMaxJobsDefault>3</userMaxJobsDefault>
  <poolMaxJobsDefault>4</poolMaxJobsDefault>
  <fairSharePreemptionTimeout>600</fairSharePreemptionTimeout>
</allocations>"#;

fn allocations(inside: &str) -> String {
    format!("<allocations>\n{inside}</allocations>")
}

fn queue(inside: &str) -> String {
    allocations(&format!("<queue name='q'>{inside}</queue>"))
}

#[test]
fn mr1s_pools_are_in_slots_and_what_is_ignored_is_named() {
    let read = read(MR1);
    assert_eq!(read.facts("ads"), "order fifo, weight 2, min cpus:15, max cpus:30, max_running 4");
    assert_eq!(["ana", "bo"].map(|user| read.policy.max_running(&user.parse().unwrap())), [Some(6), Some(3)]);
    assert_eq!(
        read.document.notes,
        [
            "preemption is off, as in Hadoop, unless --hadoop-site names a file that sets mapred.fairscheduler.preemption",
            "line 6: minSharePreemptionTimeout is ignored while preemption is off",
            "line 7: colour of ads is ignored",
            "line 12: fairSharePreemptionTimeout is ignored while preemption is off",
        ]
    );
    let larger = try_read(MR1.as_bytes(), None, Some("cpus:2;mem:100")).unwrap();
    assert!(larger.facts("ads").contains("min cpus:30;mem:1500"));
}

#[test]
fn the_site_file_gives_preemption_the_pool_property_and_size_based_weights() {
    let read = read_with_site(
        MR1,
        &[
            ("mapred.fairscheduler.preemption", "true"),
            ("mapred.fairscheduler.sizebasedweight", " True "),
            ("mapred.fairscheduler.poolnameproperty", "pool.name"),
            ("pool.name", "${user.name}"),
            ("mapred.fairscheduler.assignmultiple", "true"),
        ],
    );
    assert!(read.facts("ads").contains("preempt_after 5m, fair_preempt_after 10m"));
    assert!(read.facts("/").contains("size_based true"));
    assert_eq!(["", "pool.name:ads"].map(|labels| read.place("ana", None, labels)), ["ana", "ads"]);
    assert!(
        read.notes().ends_with("line 6 of the site file: mapred.fairscheduler.assignmultiple is ignored")
    );

    let by_group = read_with_site(MR1, &[("mapred.fairscheduler.poolnameproperty", "group.name")]);
    assert_eq!(by_group.place("ana data", None, ""), "data");
}

#[test]
fn xml_as_people_save_it_means_the_same() {
    let typed = MR1.replace(">fifo<", ">\n FIFO <").replace(">10<", "> 10 <!-- maps --><");
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 =
        [b"<?xml version='1.0' encoding='ISO-8859-1'?><!-- \xe9 -->", &MR1.as_bytes()[21..]].concat();
    let windows = MR1.replace("?>", " encoding='windows-1252'?>").replace(">fifo<", ">org.FifoPolicy<");
    for bytes in [saved.as_bytes(), &utf16, &latin1, windows.as_bytes()] {
        assert_eq!(try_read(bytes, None, None).unwrap().policy.to_string(), read(MR1).policy.to_string());
    }
}

#[test]
fn sparks_pools_default_to_fifo_and_its_bad_values_only_warn() {
    let read = read(&allocations(
        "<pool name='a'><minShare>2</minShare><weight>heavy</weight></pool>
        <pool name='b'><schedulingMode>FAIR</schedulingMode><weight>2</weight></pool>",
    ));
    assert_eq!(
        [read.facts("a"), read.facts("b")],
        ["order fifo, weight 1, min cpus:2", "order fair, weight 2"]
    );
    assert_eq!(read.notes(), "line 2: weight is ignored, as in Spark, since \"heavy\" is not valid");
    assert_eq!(read.place("ana", None, ""), "default");
}

#[test]
fn yarns_queues_nest_and_do_not_hand_their_order_down() {
    let queues = "<queue name='a'><schedulingPolicy>drf</schedulingPolicy><queue name='b_dot_c'/></queue>";
    for text in [queues.into(), format!("<queue name='root'>{queues}</queue>")] {
        let read = read(&allocations(&text));
        assert_eq!([read.facts("a"), read.facts("a/b.c")], ["order drf, weight 1", "order fair, weight 1"]);
        assert!(read.facts("/").starts_with("order fair, fair_by mem"));
    }
}

#[test]
fn yarns_resources_are_read_in_every_spelling() {
    for (written, meant) in [
        ("10000 mb,2vcores", "cpus:2;mem:10000"),
        (" 2 VCORES  10000.9MB ", "cpus:2;mem:10000"),
        ("vcores=2, memory-mb=4096, yarn.io/gpu=1", "cpus:2;mem:4096;gpus:1"),
        ("memory-mb=4096", "mem:4096"),
        ("4096 mb, 0 vcores", "mem:4096"),
        ("50%", "50% of cluster"),
        ("50% cpu, 25% memory", "cpus:50%;mem:25% of cluster"),
        ("vcores=50%, memory-mb=25%", "cpus:50%;mem:25% of cluster"),
    ] {
        let facts = read(&queue(&format!("<maxResources>{written}</maxResources>"))).facts("q");
        assert_eq!(facts, format!("order fair, weight 1, max {meant}"));
    }
}

#[test]
fn yarns_placement_rules_are_tried_in_order() {
    let read = read(&allocations(
        "<queue name='prod'/><queue name='analysts'/><queue name='default'/>
        <queuePlacementPolicy><rule name='specified' create='false'/><rule name='primaryGroup' create='false'/>
        <rule name='default'/></queuePlacementPolicy>",
    ));
    let asks = [("ana staff", Some("prod")), ("ana analysts", Some("nosuch")), ("ana staff", None)];
    assert_eq!(asks.map(|(who, pool)| read.place(who, pool, "")), ["prod", "analysts", "default"]);
}

#[test]
fn a_nested_user_queue_is_made_only_under_a_parent_that_exists() {
    let read = read(&allocations(
        "<queue name='web' type='parent'/><queuePlacementPolicy>
        <rule name='nestedUserQueue'><rule name='secondaryGroupExistingQueue'/></rule>
        <rule name='reject'/></queuePlacementPolicy>",
    ));
    assert_eq!(read.place("ana staff ops web", None, ""), "web/ana");
    assert!(read.place("ana web", None, "").contains("no pool for ana"));
}

#[test]
fn access_lists_add_up_from_the_root_and_keep_their_spaces() {
    let queues = "<queue name='a'><aclSubmitApps>ana,bo web</aclSubmitApps>
        <queue name='b'><aclAdministerApps> ops</aclAdministerApps></queue></queue>";
    let closed =
        read(&allocations(&format!("<queue name='root'><aclSubmitApps> </aclSubmitApps>{queues}</queue>")));
    let admitted = |pool| ["bo", "cy web", "cy ops", "ops"].map(|who| closed.admits(who, pool));
    assert_eq!(
        ["a/new", "a/b", "c"].map(admitted),
        [[true, true, false, false], [true, true, true, false], [false; 4]]
    );

    let open = read(&allocations(queues));
    assert!(open.admits("cy", "a/b") && open.notes().contains("line 2: aclSubmitApps has no effect"));
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    for (inside, cause) in [
        ("<pool name='a'><minMaps>ten</minMaps></pool>", "minMaps: \"ten\" is not a whole number"),
        ("<queue name='root'><maxRunningApps>9</maxRunningApps></queue>", "the root cannot be limited"),
        ("<queue name='a'><schedulingMode>lifo</schedulingMode></queue>", "not fair, fifo or drf"),
        ("<queue name='a'><weight>-1</weight></queue>", "from 0 to"),
        ("<pool/>", "it has no name"),
        ("<pool name='a'>", "not well formed"),
        ("<queue name='a.b'/>", "has a dot"),
        ("<queue name='root'/><queue name='b'/>", "beside the root queue"),
        (
            "<queue name='a'><schedulingPolicy>fifo</schedulingPolicy><queue name='b'/></queue>",
            "cannot be fifo",
        ),
        ("<queue name='a'><minResources>lots</minResources></queue>", "write it as in"),
        ("<queuePlacementPolicy><rule name='specified'/></queuePlacementPolicy>", "its last rule"),
        (&"<queue name='a'>".repeat(100_000), "nested more than 32 deep"),
    ] {
        assert_refused(&allocations(inside), &["line 2", cause]);
    }
    assert!(
        try_read(b"<allocations>\xe9 </allocations>", None, None)
            .err()
            .unwrap()
            .ends_with("not UTF-8; save it in that encoding")
    );
    assert_refused("<pools/>", &["the root element is <pools>"]);
    assert_refused("<!DOCTYPE a [<!ENTITY x 'y'>]><allocations/>", &["entities are not supported"]);
}

#[test]
fn text_from_the_file_cannot_add_settings_to_the_converted_one() {
    let read = read(&allocations("<pool name='a'><minShare>1&#10;[pools.b]</minShare></pool>"));
    assert_eq!(read.policy.declared().len(), 1);
}

#[test]
fn a_file_with_no_sign_of_hadoop_is_sparks() {
    let pool = "<pool name='a'><weight>2</weight></pool>";
    let spark = read(&allocations(pool));
    assert_eq!([spark.facts("a"), spark.place("ana", None, "")], ["order fifo, weight 2", "default"]);
    let mr1 =
        read(&allocations(&format!("{pool}<defaultPoolSchedulingMode>fair</defaultPoolSchedulingMode>")));
    assert_eq!([mr1.facts("a"), mr1.place("ana", None, "")], ["order fair, weight 2", "ana"]);
}

#[test]
fn asking_yarn_for_default_is_asking_for_nothing() {
    let read = read(&queue(""));
    let placed = ["default", "root.default", "root.new"].map(|pool| read.place("ana", Some(pool), ""));
    assert_eq!(placed, ["ana", "default", "new"]);
}

#[test]
fn a_policy_that_the_first_release_converted_keeps_its_meaning() {
    let stored = "# Converted from YARN's fair scheduler file.\n[pools.default]\n[pools.'a/b']";
    let read = read(stored);
    assert!(read.admits("ana", "default") && read.admits("ana", "a"));
    assert_eq!(read.policy.version(), tender_protocol::Version::FIRST);
}

#[test]
fn yarns_queues_lose_nothing_by_being_declared_twice() {
    assert_refused(&allocations("<queue name='root'/><queue name='root'/>"), &["a second root queue"]);
    let first = "<queue name='a'><schedulingPolicy>fifo</schedulingPolicy></queue>";
    let twice = read(&allocations(&format!("{first}<queue name='a'><weight>2.5f</weight></queue>")));
    assert_eq!(twice.facts("a"), "order fifo, weight 2.5");
    assert_eq!(["x.y", "root.x.y"].map(|pool| twice.place("ana", Some(pool), "")), ["x/y", "x/y"]);
}

#[test]
fn a_site_file_can_close_undeclared_pools_and_open_the_access_lists() {
    let closed = read_with_site(MR1, &[("mapred.fairscheduler.allow.undeclared.pools", "false")]);
    assert_eq!(["ads", "default", "new"].map(|pool| closed.admits("ana", pool)), [true, true, false]);
    let site = configuration("", &[("mapred.fairscheduler.weightadjuster", "org.example.Booster")]);
    assert!(try_read(MR1.as_bytes(), Some(&site), None).err().unwrap().contains("Java class"));

    let listed = allocations("<queue name='root'><aclSubmitApps>bo</aclSubmitApps><queue name='a'/></queue>");
    let admits = |enabled| read_with_site(&listed, &[("yarn.acl.enable", enabled)]).admits("ana", "a");
    assert_eq!(["true", "false"].map(admits), [false, true]);
}
