//! A real MIT Kerberos KDC on loopback, with its own configuration and database.

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::cleanup::create_temp_dir;
use crate::ports::allocate_port;
use crate::process::{Process, run_setup_command};

/// A KDC for [`Kdc::REALM`]. Service principals use the host name `localhost`.
///
/// The workspace's programs find it through [`settings`](Self::settings), C programs through
/// `KRB5_CONFIG`, and JVMs through `-Djava.security.krb5.conf`.
pub struct Kdc {
    process: Mutex<Option<Process>>,
    /// Serializes `kadmin.local` calls, which fail if another process has locked the database.
    database_lock: Mutex<()>,
    port: u16,
    dir: TempDir,
}

impl Kdc {
    /// The realm name.
    pub const REALM: &str = "EXAMPLE.COM";

    /// Returns the KDC that all tests in this executable share. Tests must not stop it.
    pub fn get_shared() -> &'static Self {
        static SHARED: LazyLock<Kdc> = LazyLock::new(Kdc::start_server);
        &SHARED
    }

    /// Starts a KDC with a new database.
    pub fn start_server() -> Self {
        let dir = create_temp_dir();
        let port = allocate_port();
        let realm = Self::REALM;
        let directory_path = dir.path().display();
        let client_config = format!(
            "[libdefaults]\ndefault_realm = {realm}\ndns_lookup_kdc = false\nrdns = false\n\
             dns_canonicalize_hostname = false\nqualify_shortname = \"\"\nudp_preference_limit = 1\n\
             [realms]\n{realm} = {{\nkdc = 127.0.0.1:{port}\n}}\n"
        );
        let kdc_config = format!(
            "[kdcdefaults]\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [realms]\n{realm} = {{\ndatabase_name = {directory_path}/principals\nkey_stash_file = {directory_path}/stash\n\
             default_principal_flags = +preauth\nsupported_enctypes = aes256-cts:normal\n}}\n\
             [logging]\ndefault = FILE:{directory_path}/log\n"
        );
        fs::write(dir.path().join("krb5.conf"), client_config).expect("write krb5.conf");
        fs::write(dir.path().join("kdc.conf"), kdc_config).expect("write kdc.conf");
        let kdc = Self { process: Mutex::default(), database_lock: Mutex::default(), port, dir };
        run_setup_command(
            kdc.build_command("kdb5_util").args(["create", "-s", "-W", "-P", "master"]),
        );
        kdc.restart_server();
        kdc
    }

    /// The path of the realm's `krb5.conf`.
    pub fn config_path(&self) -> PathBuf {
        self.dir.path().join("krb5.conf")
    }

    /// The settings that enable Kerberos with this KDC in the workspace's programs.
    pub fn settings(&self) -> [(String, String); 2] {
        [
            ("java.security.krb5.conf".into(), self.config_path().display().to_string()),
            ("hadoop.security.authentication".into(), "kerberos".into()),
        ]
    }

    /// Returns [`settings`](Self::settings) plus the settings that make `program` (`usersync` or
    /// `tagsync`) log in as `principal`.
    pub fn build_daemon_settings(&self, program: &str, principal: &str) -> Vec<(String, String)> {
        let build_key = |name| format!("ranger.{program}.kerberos.{name}");
        let keytab_path = self.ensure_keytab(principal).display().to_string();
        let login_settings = [
            (build_key("principal"), format!("{principal}@{}", Self::REALM)),
            (build_key("keytab"), keytab_path),
        ];
        [self.settings(), login_settings].concat()
    }

    /// Returns the keytab path of `principal`, such as `ldap/localhost`. The first call creates the
    /// principal and the keytab.
    pub fn ensure_keytab(&self, principal: &str) -> PathBuf {
        let keytab_path = self.dir.path().join(format!("{}.keytab", principal.replace('/', "_")));
        let _lock = self.database_lock.lock().unwrap();
        if !keytab_path.exists() {
            run_setup_command(
                self.build_command("kadmin.local").args(["addprinc", "-randkey", principal]),
            );
            self.export_keytab(principal, &keytab_path);
        }
        keytab_path
    }

    /// Returns a JAAS `Krb5LoginModule` entry that logs in as `principal`, from the class name to
    /// the closing `;`.
    pub fn build_jaas_module(&self, principal: &str) -> String {
        format!(
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
             keyTab=\"{}\" principal=\"{principal}@{}\";",
            self.ensure_keytab(principal).display(),
            Self::REALM
        )
    }

    /// Generates a new key for `principal`, and atomically replaces its keytab.
    pub fn rotate_key(&self, principal: &str) {
        let keytab_path = self.ensure_keytab(principal);
        let new_keytab_path = self.dir.path().join("new.keytab");
        let _lock = self.database_lock.lock().unwrap();
        self.export_keytab(principal, &new_keytab_path);
        fs::rename(new_keytab_path, keytab_path).expect("replace a keytab");
    }

    /// Sets the maximum ticket lifetime of `principal`.
    pub fn limit_ticket_lifetime(&self, principal: &str, lifetime: Duration) {
        self.ensure_keytab(principal);
        let _lock = self.database_lock.lock().unwrap();
        let lifetime = format!("{}s", lifetime.as_secs());
        run_setup_command(
            self.build_command("kadmin.local").args(["modprinc", "-maxlife", &lifetime, principal]),
        );
    }

    /// Counts the ticket-granting tickets issued to `principal`.
    pub fn count_logins(&self, principal: &str) -> usize {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
        let pattern = format!(" {principal}@{} for krbtgt/", Self::REALM);
        log.lines().filter(|line| line.contains("ISSUE") && line.contains(&pattern)).count()
    }

    /// Kills the KDC, so that connections are refused.
    pub fn stop_server(&self) {
        self.process.lock().unwrap().take();
    }

    /// Sends SIGSTOP, so that the KDC accepts connections but does not respond until it is
    /// restarted.
    pub fn freeze_server(&self) {
        self.process
            .lock()
            .unwrap()
            .as_ref()
            .expect("the KDC is running")
            .send_signal(Signal::SIGSTOP);
    }

    /// Restarts the KDC with the same database and port.
    pub fn restart_server(&self) {
        self.stop_server();
        let process = Process::spawn_command(self.build_command("krb5kdc").arg("-n"));
        process.wait_for_value("listens", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok()
        });
        *self.process.lock().unwrap() = Some(process);
    }

    /// Builds a command for a Kerberos tool such as `kinit`, configured for this realm.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
        command.env("KRB5_CONFIG", self.config_path());
        command.env("KRB5_KDC_PROFILE", self.dir.path().join("kdc.conf"));
        command
    }

    fn export_keytab(&self, principal: &str, keytab_path: &Path) {
        run_setup_command(
            self.build_command("kadmin.local")
                .args(["ktadd", "-k"])
                .arg(keytab_path)
                .arg(principal),
        );
    }
}
