//! Starting many commands in one fence, which would be slow to set up for each of them.

use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};

use super::Fence;
use crate::base::Result;

type Order = (Command, Sender<Result<Child>>);

/// Its thread starts with the first command, and ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Spawner {
    pub(crate) fence: Arc<Fence>,
    orders: Arc<OnceLock<Sender<Order>>>,
}

impl Spawner {
    pub(crate) fn new(fence: Fence) -> Self {
        Self { fence: Arc::new(fence), orders: Arc::default() }
    }

    /// Starts a command from [`Fence::bare_command`].
    pub(crate) fn spawn(&self, command: Command) -> Result<Child> {
        let orders = self.orders.get_or_init(|| {
            let (fence, (sender, orders)) = (self.fence.clone(), mpsc::channel::<Order>());
            std::thread::spawn(move || {
                let serve = |(mut command, reply): Order| {
                    drop(reply.send(fence.start_entered(&mut command, Command::spawn)))
                };
                fence.enter(move || orders.into_iter().for_each(serve))
            });
            sender
        });
        let (reply, child) = mpsc::channel();
        match orders.send((command, reply)) {
            Ok(()) => child.recv().unwrap_or_else(|_| Err(super::not_set_up())),
            Err(_) => Err(super::not_set_up()),
        }
    }
}
