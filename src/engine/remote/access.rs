//! How to reach the Temporal server: its address, and the rest from Temporal's usual file and variables.

use anyhow::{Result, anyhow, ensure};
use temporalio_client::ConnectionOptions;
use temporalio_common::envconfig::{ClientConfigTLS, load_client_config_profile};
use url::Host;

/// Whoever has these variables can run commands on the workers, so no agent or check is given them.
const CREDENTIALS: [&str; 2] = ["TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"];

pub struct ServerAccess {
    pub address: String,
    pub connection: ConnectionOptions,
    pub namespace: String,
}

impl ServerAccess {
    pub fn to(address: &str) -> Result<Self> {
        let unusable = |why| {
            anyhow!(
                "Temporal's settings can't be used ({why}); check temporal.toml and the TEMPORAL_ variables"
            )
        };
        let mut profile = load_client_config_profile(Default::default(), None).map_err(unusable)?;
        let place = address.trim_start_matches("http://").trim_start_matches("https://");
        if address.starts_with("https://") {
            profile.tls.get_or_insert_with(ClientConfigTLS::default).disabled = Some(false);
        }
        let is_turned_off = profile.tls.as_ref().is_some_and(|tls| tls.disabled == Some(true));
        let namespace = profile.namespace.clone().unwrap_or_else(|| "default".to_owned());
        profile.address = Some(place.to_owned());
        let connection = ConnectionOptions::try_from(profile).map_err(unusable)?;
        let is_loopback = connection.target.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(ip) => ip.is_loopback(),
            Host::Ipv6(ip) => ip.is_loopback(),
        });
        ensure!(
            connection.tls_options.is_some() || is_loopback || is_turned_off,
            "Temporal at {address} would be reached in plain text, and whoever can reach it can run commands on the workers; \
             set TEMPORAL_TLS=true, or TEMPORAL_TLS=false on a network that you trust"
        );
        Ok(Self { address: address.to_owned(), connection, namespace })
    }
}

/// Environment variables that blank out each credential that is set.
pub fn without_credentials() -> impl Iterator<Item = (&'static str, String)> {
    CREDENTIALS.into_iter().filter(|name| std::env::var_os(name).is_some()).map(|name| (name, String::new()))
}
