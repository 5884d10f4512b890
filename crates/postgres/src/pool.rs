//! The connections of one step. Only the I/O thread uses them.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Hook, HookError, Manager, Object, PoolError};
use tokio::sync::OnceCell;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::dsn::Dsn;
use crate::error::Error;
use crate::io_thread::AbortOnDrop;

const EVICTION_INTERVAL: Duration = Duration::from_secs(5);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANNOT_CONNECT: &str = "cannot connect to PostgreSQL";

#[derive(Clone)]
pub struct PoolSettings {
    pub max_open: usize,
    /// Further connections are closed once they have been idle for five seconds.
    pub max_idle: usize,
    pub max_idle_time: Duration,
    pub max_lifetime: Duration,
    /// Scripts that run once, on the first connection.
    pub init_scripts: Arc<[String]>,
}

pub(crate) struct Pool {
    connections: deadpool_postgres::Pool,
    tls: MakeRustlsConnect,
    settings: PoolSettings,
    initialization: OnceCell<()>,
    eviction_task: OnceLock<AbortOnDrop>,
}

impl Pool {
    /// Opens no connection.
    pub fn new(Dsn { config, tls }: Dsn, settings: PoolSettings) -> Self {
        let max_lifetime = settings.max_lifetime;
        let check_age = Hook::sync_fn(move |_, metrics| match metrics.age() < max_lifetime {
            true => Ok(()),
            false => Err(HookError::message("the connection has expired")),
        });
        let builder = deadpool_postgres::Pool::builder(Manager::new(config, tls.clone()));
        let connections = builder.max_size(settings.max_open).pre_recycle(check_age).build();
        let connections = connections.expect("a pool without timeouts needs no runtime");
        Self { connections, tls, settings, initialization: OnceCell::new(), eviction_task: OnceLock::new() }
    }

    pub async fn acquire(&self, timeout: Duration) -> Result<Connection, Error> {
        self.eviction_task.get_or_init(|| {
            let eviction = evict_idle_connections(self.connections.clone(), self.settings.clone());
            AbortOnDrop(tokio::spawn(eviction).abort_handle())
        });
        let object = match tokio::time::timeout(timeout, self.connections.get()).await {
            Ok(Ok(object)) => object,
            Ok(Err(PoolError::Backend(error))) => return Err(Error::from_setup(CANNOT_CONNECT, &error)),
            Ok(Err(error)) => return Err(Error::unavailable(format!("{CANNOT_CONNECT}: {error}"))),
            Err(_) => return Err(Error::unavailable(format!("{CANNOT_CONNECT}: timed out after {timeout:?}"))),
        };
        let connection = Connection { object: Some(object), tls: self.tls.clone() };
        let initialization = self.initialization.get_or_try_init(|| self.run_init_scripts(&connection));
        let describe_timeout = |_| Error::unavailable(format!("the init scripts timed out after {timeout:?}"));
        tokio::time::timeout(timeout, initialization).await.map_err(describe_timeout)??;
        Ok(connection)
    }

    /// A script that the server rejects is only logged, since the nodes of a cluster race to create the same table.
    async fn run_init_scripts(&self, connection: &Connection) -> Result<(), Error> {
        for script in self.settings.init_scripts.iter() {
            if let Err(error) = connection.batch_execute(script).await {
                let error = Error::from_setup("an init script failed", &error);
                // This ends a transaction that the script has begun, and fails if the connection is lost.
                connection.batch_execute("ROLLBACK").await.map_err(|_| error.clone())?;
                tracing::warn!("{}", error.summary);
            }
        }
        Ok(())
    }
}

async fn evict_idle_connections(connections: deadpool_postgres::Pool, settings: PoolSettings) {
    loop {
        tokio::time::sleep(EVICTION_INTERVAL).await;
        let mut idle_count = 0;
        let _ = connections.retain(|_, metrics| {
            let is_surplus = idle_count >= settings.max_idle && metrics.last_used() >= EVICTION_INTERVAL;
            let is_expired = metrics.last_used() >= settings.max_idle_time || metrics.age() >= settings.max_lifetime;
            idle_count += usize::from(!is_surplus && !is_expired);
            !is_surplus && !is_expired
        });
    }
}

/// Dropping it without [`Self::release`] cancels its statement and closes it, which rolls its transaction back.
pub(crate) struct Connection {
    object: Option<Object>,
    tls: MakeRustlsConnect,
}

impl Connection {
    /// Returns it to the pool. It must have no request in flight and no open transaction.
    pub fn release(mut self) {
        self.object = None;
    }
}

impl Deref for Connection {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        self.object.as_ref().expect("only `release` and `drop` take the object")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A backend that waits for a lock does not notice that its socket has closed.
        if let Some(client) = self.object.take().map(Object::take).filter(|client| !client.is_closed()) {
            let (token, tls) = (client.cancel_token(), self.tls.clone());
            tokio::spawn(async move { _ = tokio::time::timeout(CANCEL_TIMEOUT, token.cancel_query(tls)).await });
        }
    }
}
