//! Where the node serves, and who may use its console.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use catchment_config::{Diagnostic, read_text};
use catchment_console::Token;
use clap::Args;

const USUAL_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);

#[derive(Args)]
pub struct ServerOptions {
    /// Where to serve the console, /metrics, /healthz and /readyz; port 0 picks one [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR", env = "CATCHMENT_LISTEN")]
    listen: Option<String>,
    /// The console's password. Without one, the console is on only at a loopback address
    #[arg(long, env = "CATCHMENT_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// A file that holds the console's password, in place of --token
    #[arg(long, value_name = "FILE", env = "CATCHMENT_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

impl ServerOptions {
    pub fn token(&self) -> Result<Option<Token>, Diagnostic> {
        // A variable that is passed on but never set is empty.
        let given = self.token.clone().filter(|token| !token.is_empty());
        let text = self.token_file.as_deref().map(read_text).transpose()?.or(given);
        text.map(|text| Token::new(text.trim())).transpose()
    }

    pub fn bind(&self) -> anyhow::Result<TcpListener> {
        let listener = match &self.listen {
            Some(address) => TcpListener::bind(address).map_err(|error| match error.kind() {
                ErrorKind::InvalidInput => Diagnostic::new(format!("--listen {address:?} is no address"))
                    .help("write it as 127.0.0.1:9464")
                    .into(),
                _ => anyhow!("cannot listen on {address}: {error}; give --listen another address"),
            })?,
            // Nobody asked for this port, so a second node on the machine need not fail for want of it.
            None => TcpListener::bind([USUAL_ADDRESS, SocketAddr::new(USUAL_ADDRESS.ip(), 0)].as_slice())
                .context("cannot listen on 127.0.0.1; give --listen another address")?,
        };
        listener.set_nonblocking(true)?;
        Ok(listener)
    }
}
