//! The keys that all SQL processors have.

use std::num::NonZeroUsize;
use std::time::Duration;

use catchment_config::{Diagnostic, Spanned, Text};
use catchment_postgres::{Dsn, PoolSettings};

use crate::Builder;

pub(super) const DEFAULT_MAX_OPEN: usize = 8;
pub(super) const DEFAULT_MAX_RESULT_BYTES: usize = 8 << 20;

/// Defines a config with the connection's keys around its own. `serde(flatten)` would lose spans and accept any key.
macro_rules! define_sql_config {
    ($(#[$attribute:meta])* struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            /// `postgres`. `pgx` means the same.
            driver: Text,
            /// A [connection string](postgresql.md#connections), such as `postgres://USER:PASSWORD@HOST/DATABASE`.
            dsn: Text,
            $($fields)*
            /// The longest that connecting may take, and then one call.
            #[schemars(extend("default" = "10s"))]
            timeout: Option<Spanned<catchment_config::Duration>>,
            /// Files of SQL that each node runs on the step's first connection. A failure is logged.
            #[serde(default)]
            init_files: Vec<Text>,
            /// SQL that runs after those files, in the same way.
            init_statement: Option<Text>,
            /// The most connections that this step has on one node. `0` selects the default.
            #[schemars(extend("default" = super::connection::DEFAULT_MAX_OPEN))]
            conn_max_open: Option<u16>,
            /// Further connections are closed after 5 to 10 s without use.
            #[schemars(extend("default" = 2))]
            conn_max_idle: Option<u16>,
            /// A connection is closed after this long without use. `0s` is no limit.
            #[schemars(extend("default" = "0s"))]
            conn_max_idle_time: Option<catchment_config::Duration>,
            /// A connection is replaced at this age. `0s` is no limit.
            #[schemars(extend("default" = "30m"))]
            conn_max_life_time: Option<catchment_config::Duration>,
        }

        impl $name {
            fn get_connection_keys(&self) -> super::connection::ConnectionKeys<'_> {
                super::connection::ConnectionKeys {
                    driver: &self.driver,
                    dsn: &self.dsn,
                    timeout: self.timeout.as_ref(),
                    init_files: &self.init_files,
                    init_statement: self.init_statement.as_ref(),
                    max_open: self.conn_max_open,
                    max_idle: self.conn_max_idle,
                    max_idle_time: self.conn_max_idle_time,
                    max_lifetime: self.conn_max_life_time,
                    max_result_bytes: None,
                }
            }
        }
    };
}

pub(super) struct ConnectionKeys<'k> {
    pub driver: &'k Text,
    pub dsn: &'k Text,
    pub timeout: Option<&'k Spanned<catchment_config::Duration>>,
    pub init_files: &'k [Text],
    pub init_statement: Option<&'k Text>,
    pub max_open: Option<u16>,
    pub max_idle: Option<u16>,
    pub max_idle_time: Option<catchment_config::Duration>,
    pub max_lifetime: Option<catchment_config::Duration>,
    pub max_result_bytes: Option<NonZeroUsize>,
}

impl ConnectionKeys<'_> {
    pub fn parse_dsn(&self, builder: &Builder<'_>) -> Result<Dsn, Diagnostic> {
        if !matches!(self.driver.as_str(), "postgres" | "pgx") {
            let message = format!("the driver {} is not supported", self.driver);
            return Err(self.driver.error(message).help("the only driver is `postgres`"));
        }
        let dsn = Dsn::parse(self.dsn.as_str(), builder.setting().directory);
        dsn.map_err(|error| self.dsn.error(error.message).help(error.help))
    }

    pub fn parse_timeout(&self) -> Result<Duration, Diagnostic> {
        match self.timeout {
            Some(timeout) if timeout.value.0.is_zero() => {
                Err(Diagnostic::at(&timeout.span, "`timeout` must be positive").help("give a long limit, such as 1h"))
            }
            timeout => Ok(timeout.map_or(Duration::from_secs(10), |timeout| timeout.value.0)),
        }
    }

    pub fn parse_pool_settings(&self, builder: &mut Builder<'_>) -> Result<PoolSettings, Diagnostic> {
        let mut init_scripts = Vec::new();
        for file in self.init_files {
            let path = builder.setting().directory.join(file.as_str());
            let script = catchment_text::read_file(&path, catchment_config::MAX_FILE_BYTES).map_err(|error| {
                file.error(format!("cannot read {file}: {error}")).help("list each file by its path, with no wildcard")
            })?;
            builder.depends_on(&script);
            init_scripts.push(script);
        }
        init_scripts.extend(self.init_statement.map(|statement| statement.as_str().to_owned()));
        let replace_zero = |limit: Duration| if limit.is_zero() { Duration::MAX } else { limit };
        Ok(PoolSettings {
            max_open: self.max_open.filter(|count| *count > 0).map_or(DEFAULT_MAX_OPEN, usize::from),
            max_idle: self.max_idle.map_or(2, usize::from),
            max_idle_time: replace_zero(self.max_idle_time.unwrap_or_default().0),
            max_lifetime: replace_zero(self.max_lifetime.map_or(Duration::from_mins(30), |limit| limit.0)),
            init_scripts: init_scripts.into(),
        })
    }
}
