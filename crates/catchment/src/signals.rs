//! SIGTERM and Ctrl-C. The first asks the command to finish, and the second ends the process at once.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Listens on a thread of its own, so that a command which blocks is heard too.
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut terminate, mut interrupt) = {
            let _inside = runtime.enter();
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
        };
        let (sender, receiver) = watch::channel(false);
        std::thread::spawn(move || {
            loop {
                runtime.block_on(async {
                    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                });
                if sender.send_replace(true) || sender.is_closed() {
                    std::process::exit(1);
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn comes(&mut self) {
        _ = self.0.wait_for(|has_come| *has_come).await;
    }
}
