//! `run` in both forms, and `runs`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use nsbx_tests::{Run, World, processes};

#[test]
fn api_prints_the_reply_byte_for_byte_and_the_counts_beside_it() {
    let (world, live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let path = "/api/search?q=memory&limit=2";
    let mut raw = Vec::new();
    let mut socket = TcpStream::connect(("127.0.0.1", live.port())).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_end(&mut raw).unwrap();

    let reply = world.nsbx(&["run", "a", "api", path]).ok().stdout_bytes;
    assert!(str::from_utf8(&reply).is_err(), "the stand-in's top hit is not UTF-8");
    assert!(raw.ends_with(&[b"\r\n\r\n", &reply[..]].concat()));

    let wrote = world.nsbx(&["run", "a", "api", "/api/nodes", r#"{"content": "é"}"#]).ok();
    assert_eq!(wrote.json()["content"], "é");
    wrote.says("now 1800 edges, 601 nodes (+1)");
}

#[test]
fn an_error_reply_a_cut_reply_and_a_malformed_body_each_fail_clearly() {
    let (world, _live) = World::with_live();
    world.create_faulty("a", "cut-replies");
    let missing =
        world.nsbx(&["run", "a", "api", "/nothing"]).exits(1).says("answered with an error");
    assert!(missing.json()["error"].is_string());
    let record = world.nsbx(&["run", "a", "api", "/nothing", "--json"]).exits(1).json();
    assert!(record["failure"].is_string() && record.get("error").is_none(), "{record}");
    world.nsbx(&["run", "a", "api", "/api/nodes"]).exits(1).says("no complete reply");
    world.nsbx(&["run", "a", "api", "/api/nodes", "{content: 1}"]).exits(2).says("is not JSON");
    assert_eq!(world.nodes("a"), 600);
}

#[test]
fn a_command_gets_the_variables_and_passes_on_its_streams_and_status() {
    let (world, _live) = World::with_live();
    let status = world.json(&["up", "a"]);
    let script =
        r#"echo "$SBX_URL $SBX_PORT $SBX_DATA $SBX_BIN ${#SBX_KEY} $1"; echo aside >&2; exit 7"#;
    let dir = world.sandbox_dir("a");
    let expected = format!(
        "{} {} {dir}/data {dir}/bin/engram 32 --json\n",
        status["url"].as_str().unwrap(),
        status["port"]
    );
    for dashes in [&["--"][..], &[]] {
        let ran =
            world.nsbx(&[&["run", "a"], dashes, &["sh", "-c", script, "sh", "--json"]].concat());
        assert_eq!(ran.exits(7).says("aside\n").stdout, expected);
    }
    world.nsbx(&["run", "a", "sh", "-c", "kill -TERM $$"]).exits(143);
    world.nsbx(&["run", "a", "no-such-program"]).exits(1).says("cannot run no-such-program");
    world.nsbx(&["run", "a"]).exits(2);
    world.program("sh").args(["-c", "echo piped | nsbx run a cat"]).run().ok().says("piped");
}

#[test]
fn the_name_can_be_left_out_once_the_environment_is_pinned() {
    let (mut world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["run", "api", "/health"]).exits(2).says("no sandbox was named");
    world.set("NSBX_SANDBOX", "a");
    world.nsbx(&["run", "api", "/health"]).ok();
    assert_eq!(world.nsbx(&["run", "--", "echo", "--", "x"]).ok().stdout, "-- x\n");
    assert_eq!(world.nsbx(&["run", "a", "echo", "--", "x"]).ok().stdout, "-- x\n");
    world.nsbx(&["runs", "1"]).ok().says("api GET /health");
    world.nsbx(&["checkpoint", "saved"]).ok();
    world.nsbx(&["destroy"]).exits(2);
    world.nsbx(&["reset"]).exits(2);
}

#[test]
fn neither_a_process_left_in_the_background_nor_a_closed_pipe_holds_run_up() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let left: u32 = world
        .nsbx(&["run", "a", "sh", "-c", "sleep 600 & echo $!"])
        .ok()
        .stdout
        .trim()
        .parse()
        .unwrap();
    processes::kill(left);
    assert_eq!(
        world.program("sh").args(["-c", "nsbx run a yes | head -n 1"]).run().ok().stdout,
        "y\n"
    );
}

#[test]
fn sigterm_ends_a_run_whose_output_nobody_reads() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let (unread, pipe) = std::io::pipe().unwrap();
    let mut command = world.command(&["run", "a", "sh", "-c", "echo $$; exec yes"]);
    let mut nsbx = command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
    let mut lines = BufReader::new(unread).lines();
    let yes = lines.find_map(|line| line.unwrap().parse().ok()).unwrap();
    let record = world.sandbox_dir("a").join("logs/run-1.stdout");
    let mut last = 0;
    processes::wait_until("the output to stall", || {
        std::thread::sleep(Duration::from_millis(200));
        let length = record.metadata().unwrap().len();
        length > 1 << 14 && std::mem::replace(&mut last, length) == length
    });

    processes::signal(nsbx.id(), processes::Signal::TERM);
    processes::wait_until("nsbx to end", || nsbx.try_wait().unwrap().is_some());
    assert!(!nsbx.wait().unwrap().success() && !processes::is_alive(yes));
    world.nsbx(&["runs", "a"]).ok().says("exec yes");
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_an_error() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    for (id, words) in [(1, "echo lost"), (2, "yes"), (3, "api /health")] {
        let script = format!("nsbx run a {words} > /dev/full");
        world.program("sh").args(["-c", &script]).run().exits(1).says("No space left");
        assert!(world.json(&["runs", "a", &id.to_string()])["failure"].is_string());
    }
}

#[test]
fn a_record_that_cannot_be_written_costs_none_of_the_output() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    for words in ["head -c 1000000 /dev/zero", "api /api/nodes"] {
        let run = |first: &str| {
            world.program("sh").args(["-c", &format!("{first}; nsbx run a {words}")]).run()
        };
        let (whole, limited) = (run("true").ok(), run("trap '' XFSZ; ulimit -f 4"));
        assert_eq!(limited.stdout_bytes.len(), whole.stdout_bytes.len());
        limited.exits(1).says("ended with exit 0").says(".stdout: File too large");
    }
}

#[test]
fn past_runs_can_be_listed_and_read_again() {
    let (world, _live) = World::with_live();
    let binary = world.json(&["up", "a"])["binary_sha256"].clone();
    let direct =
        world.nsbx(&["run", "a", "api", "/api/nodes", r#"{"content": "x"}"#, "--json"]).ok().json();
    world.nsbx(&["run", "a", "sh", "-c", "echo out; echo err >&2; exit 3"]).exits(3);

    let runs = world.json(&["runs", "a"]);
    assert_eq!(
        runs[0]["command"],
        serde_json::json!(["api", "POST", "/api/nodes", r#"{"content": "x"}"#])
    );
    assert_eq!(
        (runs[0]["before"]["nodes"].as_u64(), runs[0]["after"]["nodes"].as_u64()),
        (Some(600), Some(601))
    );
    assert_eq!(runs[1]["binary_sha256"], binary);
    assert_eq!(world.json(&["runs", "a", "1"]), direct);
    assert_eq!(world.nsbx(&["runs", "a", "2"]).ok().says("err\n").says("exit 3").stdout, "out\n");
    world.nsbx(&["runs", "a", "9"]).exits(1).says("has no run 9");
}

#[test]
fn a_reply_and_its_summary_that_go_to_one_pipe_have_a_line_each() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let both = world.program("sh").args(["-c", "nsbx run a api /api/stats 2>&1"]).run().ok();
    both.says("}\nrun 1: exit 0");
}
