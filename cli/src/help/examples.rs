//! The examples with which each `--help` ends.

use tender_sys::program::help::Example;

/// The examples of `tender` itself.
pub(super) const FIRST_STEPS: &[Example] = &[
    (
        "Run four tasks on this machine, without setting up a cluster",
        "tender run --local --count 4 -- hostname",
    ),
    ("List the agents of a cluster", "tender --access access.toml agents"),
];

/// Each command's examples.
pub(super) const EXAMPLES: &[(&str, &[Example])] = &[
    (
        "run",
        &[
            (
                "Run a script four times, each with 2 CPUs and 4 GiB",
                "tender run --count 4 --cpus 2 --mem 4GiB --file train.py -- python3 train.py",
            ),
            (
                "Run a task for each line of inputs.txt, and return without waiting",
                "tender run --detach --here --each inputs.txt -- gzip {}",
            ),
        ],
    ),
    (
        "service",
        &[(
            "Start or update a service, and wait until its replicas are healthy",
            "tender service web.toml --detach --wait",
        )],
    ),
    (
        "spark",
        &[
            (
                "Run an application in the pool etl",
                "tender spark submit --executor-memory 4g --queue etl app.py",
            ),
            ("Open the Python shell", "tender spark pyspark"),
        ],
    ),
    (
        "workers",
        &[("Take requests from a named pipe that your engine writes to", "tender workers < requests")],
    ),
    ("wait", &[("Wait for the detached job named train", "tender wait train")]),
    (
        "kill",
        &[
            ("End the job named train, with all its tasks", "tender kill train"),
            ("Kill one task", "tender kill fw-7.1.0"),
        ],
    ),
    (
        "secret",
        &[(
            "Store a key, which `tender run --secret API_KEY` then gives to tasks",
            "tender secret set API_KEY < key.txt",
        )],
    ),
    (
        "frameworks",
        &[(
            "List ana's frameworks of the last week, including those that have ended",
            "tender frameworks --user ana --since 7d",
        )],
    ),
    (
        "tasks",
        &[("List the failed tasks of the job named train", "tender tasks --framework train --state failed")],
    ),
    ("services", &[("List the services for a script", "tender services --json")]),
    (
        "addresses",
        &[("List the replicas of the service web for a load balancer", "tender addresses web --json")],
    ),
    ("schedules", &[("List the schedules for a script", "tender schedules --json")]),
    (
        "usage",
        &[(
            "Report on each pool for January 2027, for a spreadsheet",
            "tender usage --by pool --since 2027-01 --until 2027-01 --csv",
        )],
    ),
    ("why", &[("Find out why the tasks of the job named train have not started", "tender why train")]),
    (
        "logs",
        &[
            ("Follow the output of the detached job named train", "tender logs --follow train"),
            ("Print the output of one task", "tender logs fw-7.1.0"),
        ],
    ),
    ("inspect", &[("Show how one task ended, and how much memory it used", "tender inspect fw-7.1.0")]),
    ("ls", &[("List the directory out in a task's sandbox", "tender ls fw-7.1.0 out")]),
    (
        "get",
        &[
            ("Print a file from one task", "tender get fw-7.1.0 out/score.txt"),
            (
                "Copy out from each task of the job named train, to results/INDEX/out",
                "tender get train out --into results",
            ),
        ],
    ),
    ("exec", &[("Open a shell in a running task", "tender exec --tty fw-7.1.0 -- bash")]),
    (
        "dev",
        &[
            ("Start a cluster that other `tender` commands find by themselves", "tender dev"),
            ("Start one with three small agents", "tender dev --agents 3 --resources 'cpus:2;mem:2GiB'"),
        ],
    ),
    ("agents", &[("List the agents with their attributes and GPUs, for a script", "tender agents --json")]),
    (
        "drain",
        &[
            (
                "Give the tasks on node-7 half an hour to end, and wait for them",
                "tender drain node-7 --deadline 30m --wait",
            ),
            ("Put the agent back in service", "tender drain node-7 --undo"),
        ],
    ),
    ("gone", &[("Remove an agent whose machine will not come back", "tender gone node-7")]),
    (
        "masters",
        &[
            ("List the masters, and see which one is the leader", "tender masters"),
            ("Remove a master whose machine will not come back", "tender masters remove m3.example:5050"),
        ],
    ),
    (
        "backup",
        &[(
            "Save a backup, which contains the cluster's key and must be kept secret",
            "tender backup cluster.backup",
        )],
    ),
    (
        "autoscale",
        &[
            ("Apply an autoscaling policy", "tender autoscale apply autoscale.yaml"),
            ("See how many worker machines there are, and why", "tender autoscale"),
        ],
    ),
    ("pools", &[("List the pools for a script", "tender pools --json")]),
    (
        "policy",
        &[
            ("Check a policy file, without a cluster", "tender policy check pools.toml"),
            ("Apply it to the cluster", "tender policy apply pools.toml"),
        ],
    ),
    (
        "simulate",
        &[
            ("Simulate a made-up workload, without a cluster", "tender simulate scenario.toml"),
            (
                "See how the last week would have gone under another policy",
                "tender simulate --history 7d --policy pools.toml",
            ),
        ],
    ),
    ("move", &[("Move the job named train to the pool prod", "tender move train prod")]),
    ("priority", &[("Raise the priority of the job named train", "tender priority train high")]),
    (
        "order",
        &[(
            "Serve the frameworks of the pool batch in the order of their submission",
            "tender order batch fifo",
        )],
    ),
    (
        "reserve",
        &[(
            "Reserve 4 CPUs and 8 GiB on node-7 for the pool prod",
            "tender reserve node-7 'cpus:4;mem:8GiB' --pool prod",
        )],
    ),
    (
        "unreserve",
        &[("Release what is reserved on node-7 for the pool prod", "tender unreserve node-7 --pool prod")],
    ),
    ("reservations", &[("List the reservations for a script", "tender reservations --json")]),
    (
        "volume",
        &[(
            "Create a volume, which `tender run --volume data` then gives to a task",
            "tender volume create data --agent node-7 --size 10GiB",
        )],
    ),
    ("dashboard", &[("Print a link to open in a browser", "tender dashboard")]),
    (
        "token",
        &[
            ("Make an access file for the user ana", "tender token create --user ana > ana.toml"),
            ("Revoke a token", "tender token revoke tk-4"),
        ],
    ),
    (
        "completions",
        &[(
            "Install the completions for bash",
            "tender completions bash > ~/.local/share/bash-completion/completions/tender",
        )],
    ),
];
