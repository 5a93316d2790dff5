//! A ZooKeeper server that supports TLS and Kerberos.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Deref;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::server::{Durability, ServerAddress, ZooKeeperServer};
use super::{TICK, ZooKeeper};
use crate::cleanup::create_temp_dir;
use crate::host::Host;
use crate::ports::allocate_port;
use crate::security::{CertificateAuthority, IssuedCertificate, Kdc};
use crate::wait::wait_until;

/// A standalone server with the principal `zookeeper/localhost`, which maps each client principal
/// to its first component. Its TLS port requires a client certificate from the shared CA. It
/// dereferences to a [`ZooKeeper`] for the plaintext port, where authentication is optional.
pub struct SecuredZooKeeper {
    plaintext: ZooKeeper,
    tls_port: u16,
    client_certificate: IssuedCertificate,
    _server_certificate: IssuedCertificate,
    dir: TempDir,
}

impl SecuredZooKeeper {
    /// Returns the server that all tests in this executable share. It uses the shared KDC.
    pub fn get_shared() -> &'static Self {
        static SHARED: LazyLock<SecuredZooKeeper> =
            LazyLock::new(|| SecuredZooKeeper::start_in_realm(Kdc::get_shared()));
        &SHARED
    }

    /// Starts a server in the realm of `kdc`. As in ZooKeeper's documentation, its certificate has
    /// the host name only as the common name, with no subject alternative names.
    pub fn start_in_realm(kdc: &Kdc) -> Self {
        let dir = create_temp_dir();
        let tls_port = allocate_port();
        let authority = CertificateAuthority::get_shared();
        let server_certificate = authority.issue_certificate_for("localhost", "");
        let jaas_path = dir.path().join("server.jaas");
        let jaas_module = kdc.build_jaas_module("zookeeper/localhost");
        fs::write(&jaas_path, format!("Server {{ {jaas_module} }};")).expect("write a JAAS file");
        let config_lines = format!(
            "secureClientPort={tls_port}\nsecureClientPortAddress=127.0.0.1\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\nssl.hostnameVerification=false\n\
             authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
             kerberos.removeHostFromPrincipal=true\nkerberos.removeRealmFromPrincipal=true\n",
            server_certificate.pem_path().display(),
            authority.pem_path().display(),
        );
        let jvm_flags = [
            format!("-Djava.security.auth.login.config={}", jaas_path.display()),
            format!("-Djava.security.krb5.conf={}", kdc.config_path().display()),
        ];
        let plaintext = ZooKeeper::start_with_config(&config_lines, &jvm_flags);
        // ZooKeeper binds the TLS port only after it has started to serve the plaintext port.
        wait_until("ZooKeeper listens on its TLS port", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, tls_port)).is_ok()
        });
        Self {
            plaintext,
            tls_port,
            client_certificate: authority.issue_certificate("client"),
            _server_certificate: server_certificate,
            dir,
        }
    }

    /// Returns the settings that make the service `service_name` use TLS and log in as `principal`.
    /// The settings include no ACL.
    pub fn build_settings(
        &self,
        service_name: &str,
        kdc: &Kdc,
        principal: &str,
    ) -> Vec<(String, String)> {
        let jaas_path = self.dir.path().join(format!("client-{}.jaas", fastrand::u32(..)));
        let jaas_section = format!("Client {{ {} }};", kdc.build_jaas_module(principal));
        fs::write(&jaas_path, jaas_section).expect("write a JAAS file");
        let login_settings = [
            ("java.security.auth.login.config".into(), jaas_path.display().to_string()),
            ("java.security.krb5.conf".into(), kdc.config_path().display().to_string()),
        ];
        [self.build_tls_settings(service_name), login_settings.into()].concat()
    }

    /// Returns the settings that make the service `service_name` use TLS without Kerberos, with the
    /// client certificate `CN=client`.
    pub fn build_tls_settings(&self, service_name: &str) -> Vec<(String, String)> {
        let settings = [
            (
                &*format!("{service_name}.server.ha.zookeeper.connect"),
                format!("localhost:{}", self.tls_port),
            ),
            ("zookeeper.client.secure", "true".into()),
            (
                "zookeeper.ssl.trustStore.location",
                CertificateAuthority::get_shared().pem_path().display().to_string(),
            ),
            (
                "zookeeper.ssl.keyStore.location",
                self.client_certificate.pem_path().display().to_string(),
            ),
        ];
        settings.map(|(key, value)| (key.to_owned(), value)).into()
    }

    /// The server's `secureClientPort`.
    pub fn tls_port(&self) -> u16 {
        self.tls_port
    }
}

impl Deref for SecuredZooKeeper {
    type Target = ZooKeeper;

    fn deref(&self) -> &ZooKeeper {
        &self.plaintext
    }
}

impl ZooKeeper {
    /// Starts a standalone server, with `config_lines` appended to its `zoo.cfg` and `jvm_flags`
    /// added to its command line.
    pub fn start_with_config(config_lines: &str, jvm_flags: &[String]) -> Self {
        let mut server = ZooKeeperServer::new(
            0,
            &[ServerAddress::allocate_on_host(Host::LOCAL)],
            TICK,
            Durability::PageCache,
        );
        server.extend_config(config_lines, jvm_flags);
        server.start_process();
        server.wait_until_serving();
        Self { servers: vec![server] }
    }
}
