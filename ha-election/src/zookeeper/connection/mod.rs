//! Connects a ZooKeeper client, in plaintext or with TLS and SASL.

mod handshake;
mod loopback_proxy;

use std::time::Duration;

use ha_security::jaas::{self, Credentials};
use secrecy::ExposeSecret;
use zookeeper_client as zk;

use self::loopback_proxy::LoopbackProxy;
use super::error::RequestError;
use crate::settings::ZooKeeperSettings;

/// Opens a session, with one connection attempt for each server in the comma-separated
/// `server_list`.
pub(super) async fn connect_client(
    settings: &ZooKeeperSettings,
    server_list: &str,
    session_timeout: Duration,
) -> Result<zk::Client, RequestError> {
    let mut connector = zk::Client::connector()
        .with_session_timeout(session_timeout)
        // The default of 2/5 of the session timeout lets one unresponsive server consume nearly
        // all of a lease.
        .with_connection_timeout(session_timeout / 8)
        .with_fail_eagerly();
    if let Some((scheme, secret)) = &settings.auth {
        connector = connector.with_auth(scheme, secret.expose_secret().as_bytes());
    }
    let security = &settings.security;
    if let Some(Credentials::Password { user, password }) = &security.sasl {
        let password = password.expose_secret().to_owned();
        connector = connector.with_sasl(zk::SaslOptions::digest_md5(user.clone(), password));
    }
    let to_error = |cause| {
        RequestError::Rejected(format!(
            "cannot connect to ZooKeeper at {server_list}{security}: {cause}"
        ))
    };
    let proxy = LoopbackProxy::start_if_needed(server_list, security).await.map_err(to_error)?;
    match connector.connect(proxy.as_ref().map_or(server_list, LoopbackProxy::addresses)).await {
        Ok(client) => {
            if let Some(proxy) = proxy {
                proxy.serve_until_terminated(client.state_watcher());
            }
            Ok(client)
        }
        Err(error) => Err(match (error, proxy.and_then(|proxy| proxy.describe_errors())) {
            (zk::Error::AuthFailed, _) => to_error(format!(
                "the server rejects the login, or requires one; check {} and zookeeper.auth",
                jaas::FILE_KEY
            )),
            (_, Some(proxy_errors)) => to_error(proxy_errors),
            (zk::Error::NoHosts | zk::Error::Timeout, _) => {
                RequestError::Rejected(format!("no ZooKeeper server responds at {server_list}"))
            }
            (error, _) => to_error(error.to_string()),
        }),
    }
}
