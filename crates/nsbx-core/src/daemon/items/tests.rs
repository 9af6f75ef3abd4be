use camino::Utf8Path;
use serde_json::{Value, json};

use super::spool::Entry;
use super::*;
use crate::daemon::fields::Fields;

/// Items 0 to 99 as `edit` leaves them. It drops an item by making it null.
fn store(mut edit: impl FnMut(u64, &mut Value)) -> Items {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = Spool::new(Utf8Path::from_path(dir.path()).unwrap()).unwrap();
    for number in 0..100 {
        let mut item = json!({"id": number, "text": format!("item {number}"), "score": 1});
        edit(number, &mut item);
        if !item.is_null() {
            let fields = Fields::of("", &item, &|_| None);
            spool.push(&Entry { collection: 0, id: item["id"].to_string(), fields }).unwrap();
        }
    }
    Items {
        spool: spool.finish().unwrap(),
        collections: vec![Collection { name: None, is_per_item: false, entries: 100, gap: None }],
        stable_fields: vec!["text".into()],
        field_names: BTreeSet::new(),
        counts: Counts::default(),
        gaps: Vec::new(),
        unread_counts: Vec::new(),
        ids_digest: 0,
        stable_digest: None,
        steps: 0,
    }
}

fn with(field: &str, value: Value, numbers: std::ops::Range<u64>) -> Items {
    store(|number, item| match field {
        _ if !numbers.contains(&number) => {}
        "" => *item = value.clone(),
        _ => item[field] = value.clone(),
    })
}

/// How many items differ in `found`, given that the stock binary made `usual`.
fn differing(found: &Items, usual: &Items) -> u64 {
    let before = store(|_, _| {});
    let report = Comparison::new(&before, found).with_control(&before, usual).report().unwrap();
    report.differences.iter().map(|it| it.count).sum()
}

#[test]
fn a_field_that_changes_in_all_of_a_small_store_may_change_in_an_item_that_the_control_lacks() {
    let small = |length: u64, moved: u64| {
        let mut items = store(|number, item| match number {
            _ if number >= length => *item = Value::Null,
            _ if number < moved => item["score"] = json!(2),
            _ => {}
        });
        items.collections[0].entries = length;
        items
    };
    let (before, after, snapshot) = (small(9, 0), small(9, 9), small(8, 0));
    for (moved, differing) in [(8, 0), (7, 2)] {
        let usual = small(8, moved);
        let report = Comparison::new(&before, &after).with_control(&snapshot, &usual).report();
        assert_eq!(report.unwrap().differing, differing);
    }
}

#[test]
fn exactly_the_items_that_were_touched_are_reported() {
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..10 {
        let mut expected = BTreeSet::new();
        let after = store(|number, item| {
            let (kind, edit) = match random.u8(..40) {
                0 => (ChangeKind::Removed, Value::Null),
                1 => (ChangeKind::Changed, json!({"id": number, "text": "other", "score": 1})),
                2 => (ChangeKind::Changed, json!({"id": number, "text": item["text"]})),
                _ => return,
            };
            expected.insert((number.to_string(), kind));
            *item = edit;
        });
        let mut found = BTreeSet::new();
        let before = store(|_, _| {});
        Comparison::new(&before, &after).each(|it| _ = found.insert((it.id, it.kind))).unwrap();
        assert_eq!(found, expected);
    }
}

#[test]
fn a_field_that_drifts_may_take_other_values_but_not_another_shape() {
    let usual = with("score", json!(2), 0..20);
    assert_eq!(differing(&with("score", json!(3), 0..100), &usual), 0);
    assert_eq!(differing(&with("score", Value::Null, 0..100), &usual), 100);
    assert_eq!(differing(&with("score", json!("2"), 5..6), &usual), 1);
}

#[test]
fn a_stable_field_may_change_only_in_the_items_that_the_control_changes() {
    let usual = with("text", json!("a"), 0..20);
    assert_eq!(differing(&with("text", json!("b"), 0..21), &usual), 1);
    assert_eq!(differing(&with("text", json!(""), 0..1), &usual), 1);
}

#[test]
fn an_item_that_cannot_be_fetched_any_more_is_never_accepted() {
    let (whole, refused) = (store(|_, _| {}), with(UNFETCHABLE, json!("refused"), 0..1));
    let is_accepted = |before, after| {
        Comparison::new(before, after).report().unwrap().differences[0].is_accepted(true, |_| true)
    };
    assert!(!is_accepted(&whole, &refused) && is_accepted(&refused, &whole));
}

#[test]
fn items_may_expire_as_in_the_control_but_not_beyond_that() {
    let usual = with("", Value::Null, 0..2);
    assert_eq!(differing(&with("", Value::Null, 50..53), &usual), 0);
    assert_eq!(differing(&with("", Value::Null, 0..3), &usual), 1);
    assert_eq!(differing(&with("", Value::Null, 50..60), &usual), 10);
}
