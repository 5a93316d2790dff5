//! An OpenLDAP server.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use tempfile::TempDir;

use super::{
    BASE_LDIF, add_usersync_prefix, build_group_ldif, build_person_ldif, find_server_executable,
    run_ldapmodify,
};
use crate::cleanup::create_temp_dir;
use crate::ports::allocate_port;
use crate::process::{Process, run_setup_command};
use crate::security::{CertificateAuthority, IssuedCertificate, Kdc};

const SUFFIX: &str = "dc=example,dc=com";
const ROOT_CREDENTIALS: (&str, &str) = ("cn=root,dc=example,dc=com", "root-secret");

/// Configures a [`Slapd`]. By default, a search returns at most 500 entries unless it is paged.
#[derive(Default)]
pub struct SlapdBuilder {
    global_config: String,
    database_config: String,
    environment: Vec<(&'static str, PathBuf)>,
    /// The server's private key and certificate in PEM format.
    identity_pem: Option<Vec<u8>>,
}

impl SlapdBuilder {
    /// Adds `line` to the database section of `slapd.conf`.
    pub fn with_config_line(mut self, line: &str) -> Self {
        self.database_config += &format!("{line}\n");
        self
    }

    /// Loads the overlay `name`, such as `syncprov` or `memberof`.
    pub fn with_overlay(mut self, name: &str) -> Self {
        self.global_config += &format!("moduleload {name}\n");
        self.with_config_line(&format!("overlay {name}"))
    }

    /// Enables LDAPS and StartTLS with `certificate`. If `client_ca` is set, TLS clients must
    /// present a certificate that it issued.
    pub fn with_tls(
        mut self,
        certificate: &IssuedCertificate,
        client_ca: Option<&CertificateAuthority>,
    ) -> Self {
        self.identity_pem = Some(fs::read(certificate.pem_path()).expect("read a certificate"));
        self.global_config += "TLSCertificateFile server.pem\nTLSCertificateKeyFile server.pem\n";
        if let Some(client_ca) = client_ca {
            self.global_config += &format!(
                "TLSCACertificateFile {:?}\nTLSVerifyClient demand\n",
                client_ca.pem_path()
            );
        }
        self
    }

    /// Enables GSSAPI binds, with the principal `ldap/localhost`.
    pub fn with_kerberos(mut self, kdc: &Kdc) -> Self {
        self.global_config += "sasl-host localhost\n";
        self.environment.push(("KRB5_CONFIG", kdc.config_path()));
        self.environment.push(("KRB5_KTNAME", kdc.ensure_keytab("ldap/localhost")));
        self
    }

    /// Starts the server with the entries in `ldif`. The first entry must be the suffix.
    #[track_caller]
    pub fn start_server(self, ldif: &str) -> Slapd {
        let dir = create_temp_dir();
        let schema_dir = env::var("SLAPD_SCHEMAS").unwrap_or("/etc/ldap/schema".into());
        let include_lines = ["core", "cosine", "inetorgperson", "nis"]
            .map(|schema_name| format!("include {schema_dir}/{schema_name}.schema\n"))
            .concat();
        let Self { global_config, database_config, .. } = &self;
        let (root_dn, root_password) = ROOT_CREDENTIALS;
        let config = format!(
            "{include_lines}moduleload back_mdb\n{global_config}\
             sizelimit size.soft=500 size.hard=500 size.prtotal=unlimited\n\
             database mdb\nsuffix {SUFFIX}\nrootdn {root_dn}\nrootpw {root_password}\ndirectory {:?}\n\
             maxsize 8000000000\ndbnosync\nindex objectClass eq\n{database_config}\
             access to * by users read by anonymous auth\n",
            dir.path()
        );
        let bind_entry = format!(
            "dn: {}\nobjectClass: organizationalRole\nobjectClass: simpleSecurityObject\n\
             cn: sync\nuserPassword: {}\n",
            Slapd::BIND_DN,
            Slapd::PASSWORD
        );
        fs::write(dir.path().join("slapd.conf"), config).expect("write slapd.conf");
        fs::write(dir.path().join("ldif"), format!("{}\n\n{bind_entry}", ldif.trim_end()))
            .expect("write the LDIF");
        fs::write(dir.path().join("server.pem"), self.identity_pem.as_deref().unwrap_or_default())
            .expect("write a certificate");
        let mut slapadd = Command::new(find_server_executable("slapadd"));
        run_setup_command(
            slapadd.args(["-q", "-w", "-f", "slapd.conf", "-l", "ldif"]).current_dir(dir.path()),
        );

        let port = allocate_port();
        let tls_port = self.identity_pem.is_some().then(allocate_port);
        let environment = self.environment;
        let slapd = Slapd {
            process: Mutex::default(),
            port,
            tls_port,
            environment,
            security_settings: vec![],
            dir,
        };
        slapd.restart_server();
        slapd
    }
}

/// An OpenLDAP server on loopback, which only authenticated clients may read.
pub struct Slapd {
    process: Mutex<Option<Process>>,
    port: u16,
    tls_port: Option<u16>,
    environment: Vec<(&'static str, PathBuf)>,
    /// The UserSync settings that override those of the simple bind.
    security_settings: Vec<(String, String)>,
    dir: TempDir,
}

impl Slapd {
    /// The DN that UserSync binds as.
    pub const BIND_DN: &str = "cn=sync,dc=example,dc=com";
    /// The password of [`BIND_DN`](Self::BIND_DN).
    pub const PASSWORD: &str = "planted-bind-secret";

    /// Returns a builder with the default configuration.
    pub fn builder() -> SlapdBuilder {
        SlapdBuilder::default()
    }

    /// Starts a server with the `syncprov` overlay and the user `ann` in the group `ops`. Its
    /// [`settings`](Self::settings) use LDAPS, a client certificate and GSSAPI; the caller adds
    /// [`Kdc::build_daemon_settings`].
    #[track_caller]
    pub fn start_secured(kdc: &Kdc, authority: &CertificateAuthority) -> Self {
        let server_certificate = authority.issue_certificate("slapd");
        let client_certificate = authority.issue_certificate("usersync");
        let builder = Self::builder()
            .with_overlay("syncprov")
            .with_tls(&server_certificate, Some(authority))
            .with_kerberos(kdc);
        let mut slapd = builder.start_server(
            &[BASE_LDIF, &build_person_ldif("ann"), &build_group_ldif("ops", ["ann"])].concat(),
        );
        let key_store_path = slapd.dir.path().join("client.p12");
        fs::copy(client_certificate.ensure_pkcs12_store(), &key_store_path)
            .expect("copy a key store");
        slapd.security_settings = add_usersync_prefix([
            ("ldap.url", slapd.tls_url()),
            ("ldap.authentication.mechanism", "GSSAPI".into()),
            ("truststore.file", authority.pem_path().display().to_string()),
            ("keystore.file", key_store_path.display().to_string()),
            ("keystore.password", CertificateAuthority::PASSWORD.into()),
        ]);
        slapd
    }

    /// The address of the plaintext listener.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// The `ldap://` URL, with the host name that is in the server's certificate and principal.
    pub fn url(&self) -> String {
        format!("ldap://localhost:{}", self.port)
    }

    /// The `ldaps://` URL. Panics if TLS is not enabled.
    pub fn tls_url(&self) -> String {
        format!("ldaps://localhost:{}", self.tls_port.expect("TLS is enabled"))
    }

    /// The settings that make UserSync connect and bind to this server.
    pub fn login_settings(&self) -> Vec<(String, String)> {
        let simple_bind_settings = add_usersync_prefix([
            ("ldap.url", self.url()),
            ("ldap.binddn", Self::BIND_DN.into()),
            ("ldap.ldapbindpassword", Self::PASSWORD.into()),
        ]);
        [simple_bind_settings, self.security_settings.clone()].concat()
    }

    /// The settings that make UserSync sync all users and groups from this server, with `uid` as
    /// the user name.
    pub fn settings(&self) -> Vec<(String, String)> {
        let search_settings = add_usersync_prefix([
            ("sync.source", "ldap".into()),
            ("ldap.user.searchbase", format!("ou=people,{SUFFIX}")),
            ("group.searchbase", format!("ou=groups,{SUFFIX}")),
            ("ldap.user.nameattribute", "uid".into()),
        ]);
        [search_settings, self.login_settings()].concat()
    }

    /// Applies `ldif` as the root DN. An entry without a `changetype` is added.
    #[track_caller]
    pub fn apply_ldif(&self, ldif: &str) {
        run_ldapmodify(&self.url(), ROOT_CREDENTIALS, ldif).expect_exit_code(0);
    }

    /// Like [`apply_ldif`](Self::apply_ldif), but returns false if the server rejects the change.
    pub fn try_apply_ldif(&self, ldif: &str) -> bool {
        run_ldapmodify(&self.url(), ROOT_CREDENTIALS, ldif).exit_code == Some(0)
    }

    /// Returns the server's log since its last start, with one line per request and result.
    pub fn read_log(&self) -> String {
        self.process.lock().unwrap().as_ref().map(Process::read_log).unwrap_or_default()
    }

    /// Stops the server with SIGTERM.
    pub fn stop_server(&self) {
        if let Some(process) = self.process.lock().unwrap().take() {
            process.terminate_and_wait();
        }
    }

    /// Restarts the server with the same entries and ports.
    #[track_caller]
    pub fn restart_server(&self) {
        self.stop_server();
        let tls_url = self.tls_port.map(|port| format!("ldaps://127.0.0.1:{port} "));
        // slapd opens its listeners in this order, so the plaintext port is the last to be ready.
        let listen_urls = format!("{}ldap://{}", tls_url.unwrap_or_default(), self.address());
        let mut command = Command::new(find_server_executable("slapd"));
        command
            .args(["-d", "stats", "-f", "slapd.conf", "-h", &listen_urls])
            .current_dir(self.dir.path());
        let process = Process::spawn_command(command.envs(self.environment.clone()));
        process.wait_for_log("slapd starting");
        process.wait_for_value("listens", || TcpStream::connect(self.address()).ok());
        *self.process.lock().unwrap() = Some(process);
    }
}
