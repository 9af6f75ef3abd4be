//! The first of the seeded rounds that `cutover-soak` plays.

use nsbx_tests::chaos::{self, Passed, Round};

fn assert_all_pass(results: Vec<Result<Passed, Round>>) {
    let failed: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(results.len() == 20 && failed.is_empty(), "{failed:#?}");
}

#[test]
#[ignore = "slow: it plays twenty cutovers"]
fn twenty_random_cutovers_lose_nothing() {
    assert_all_pass(chaos::play::<chaos::Standin>(0..20, 5));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, systemd and etcd"]
fn nor_do_twenty_of_etcd_under_systemd() {
    assert_all_pass(chaos::play::<chaos::Etcd>(0..20, 3));
}
