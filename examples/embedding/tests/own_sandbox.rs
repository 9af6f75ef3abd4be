//! A test with a private copy of live, which goes when the test ends. It needs only `nsbx-core`.

mod home;

use nsbx_core::{CreateOptions, Result};

use crate::home::Home;

#[test]
fn a_write_reaches_the_copy_and_never_live() -> Result<()> {
    let home = Home::new();
    let live_before = home.live.fingerprint();

    let sandbox = home.nsbx().temporary(&CreateOptions::default())?;
    let client = sandbox.client()?;
    let id = client.write("only in this test")?;
    assert_eq!(client.get(&format!("/api/nodes/{id}"))?["content"], "only in this test");
    assert_eq!(client.counts()?.get("nodes"), Some(home.live.counts().nodes + 1));

    let data = sandbox.data_dir();
    drop(sandbox);
    assert!(!data.exists());
    assert_eq!(home.live.fingerprint(), live_before);
    Ok(())
}
