//! What a replay costs, and the memory that a large store or recording takes.

use std::fs;

use camino::Utf8PathBuf;
use nsbx_core::{Client, Request};
use nsbx_standin::Scale;
use nsbx_tests::{Shelf, World, traffic};
use serde_json::{Value, json};

use crate::Bench;
use crate::measure::{Target, print_row, row, sample, time_settled};
use crate::memory::peak_mb;

const LIMIT_MB: f64 = 100.0;

/// How often the long recording repeats its requests.
const ROUNDS: usize = 1000;

fn send(client: &Client, method: &str, path: &str, body: Option<&Value>) -> Vec<u8> {
    let request = Request::new(path).with_method(method).unwrap();
    let request =
        body.into_iter().fold(request, |it, body| it.with_body(body.to_string()).unwrap());
    client.send(&request).unwrap().body
}

fn parse(body: &[u8]) -> Value {
    serde_json::from_str(&String::from_utf8_lossy(body)).unwrap()
}

fn fresh_client(world: &World, name: &str) -> Client {
    world.nsbx(&["up", name]).ok();
    world.nsbx(&["reset", name]).ok();
    world.library().open(name).unwrap().client().unwrap()
}

pub(crate) fn record(world: &World, name: &str, rounds: usize) -> (Utf8PathBuf, usize) {
    let (client, mut lines) = (fresh_client(world, "a"), Vec::new());
    for _ in 0..rounds {
        traffic::play(|method, path, body| {
            let reply = parse(&send(&client, method, path, body.as_ref()));
            let line = json!({"method": method, "path": path, "body": body, "reply": reply});
            lines.push(line.to_string());
            reply
        });
    }
    (world.write(name, lines.join("\n")), lines.len())
}

pub(crate) fn replay(bench: &Bench) {
    let world = bench.world();
    let _live = world.live().scale(Scale::REAL).lay_out();
    let (few, _) = record(&world, "few.jsonl", 1);
    let (many, requests) = record(&world, "many.jsonl", ROUNDS);
    let replay = |file: &Utf8PathBuf| {
        let args = ["validate", "a", "--only", "replay-parity", "--replay", file.as_str()];
        time_settled(|| world.nsbx(&args).ok()).0
    };
    let [whole, added, plain] = sample(bench.samples, || {
        let clients = ["a", "b", "c"].map(|name| fresh_client(&world, name));
        let play = |client| {
            traffic::play(|method, path, body| {
                let reply = send(client, method, path, body.as_ref());
                if path == "/api/nodes" { parse(&reply) } else { Value::Null }
            })
        };
        let plain = time_settled(|| (0..ROUNDS).for_each(|_| clients.iter().for_each(play)));
        let whole = replay(&many);
        [whole, whole - replay(&few), plain.0]
    });
    let (work, baseline) =
        (format!("replay of {requests} requests, demo store"), "sent to three running daemons");
    row(&work, &whole, (baseline, &plain), Target::at_most(1.5, 0.0));
    row("the same, less a replay of 13", &added, (baseline, &plain), Target::at_most(1.5, 0.0));
}

pub(crate) fn memory(bench: &Bench) {
    let of_items = |items| {
        let mut world = bench.world();
        let shelf = Shelf::of_sqlite(&mut world, items);
        shelf.extend_profile(&mut world, "api.fetch.path = ''\nchecks.keystones = []");
        world.nsbx(&["create", "a"]).ok();
        let validate = peak_mb(&world, &["validate", "a", "--only", "content-parity"]);
        validate.max(peak_mb(&world, &["diff", "a", "--items"]))
    };
    let of_requests = |requests| {
        let world = bench.world();
        let _live = world.live().lay_out();
        world.nsbx(&["create", "a"]).ok();
        let line =
            |number| format!("{}\n", json!({"method": "GET", "path": format!("/health?{number}")}));
        let file = world.dir().join("calls.jsonl");
        fs::write(&file, (0..requests).map(line).collect::<String>()).unwrap();
        peak_mb(&world, &["validate", "a", "--only", "replay-parity", "--replay", file.as_str()])
    };
    let measures: [(&str, &dyn Fn(usize) -> f64); 2] =
        [("items", &of_items), ("replayed requests", &of_requests)];
    for (what, measure) in measures {
        let [few, many] = [100_000, 1_000_000].map(measure);
        let (work, ours) = (format!("peak memory, a million {what}"), format!("{many:.1} MB"));
        let cells =
            [&*work, &ours, &format!("100,000: {few:.1} MB"), &format!("{:.2}", many / few)];
        print_row(cells, Some((format!("< {LIMIT_MB} MB"), many < LIMIT_MB)));
    }
}
