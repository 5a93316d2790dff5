//! An Active Directory server, provided by Samba's domain controller.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::{add_usersync_prefix, find_server_executable, run_ldapmodify};
use crate::cleanup::create_temp_dir;
use crate::ports::allocate_port;
use crate::process::{Process, run_setup_command};

/// A domain controller for `example.com` that serves only LDAP.
pub struct Samba {
    _process: Process,
    ip: Ipv4Addr,
    _dir: TempDir,
}

impl Samba {
    /// The administrator's name and password.
    pub const ADMINISTRATOR: (&str, &str) = ("Administrator@example.com", "Planted-root-1");
    /// The name and password of an unprivileged account, which cannot read deleted entries.
    pub const READER: (&str, &str) = ("reader@example.com", "Planted-bind-2");

    /// Provisions a new domain, which takes several seconds, and starts its server. Reports a
    /// skipped test and returns `None` unless this process runs as root, because Samba binds fixed
    /// privileged ports.
    #[track_caller]
    pub fn start_server() -> Option<Self> {
        if !nix::unistd::geteuid().is_root() {
            crate::report_skip("Samba's domain controller needs root to bind its fixed ports");
            return None;
        }
        // All of 127.0.0.0/8 is loopback. An address derived from an allocated port is as unique as
        // that port.
        let [high_byte, low_byte] = allocate_port().to_be_bytes();
        let ip = Ipv4Addr::new(127, 1, high_byte, low_byte);
        let dir = create_temp_dir();
        provision_domain(dir.path(), ip);
        let mut samba_command = Command::new(find_server_executable("samba"));
        samba_command.args(["--interactive", "--model=single", "--configfile=etc/smb.conf"]);
        let process = Process::spawn_command(
            samba_command.args(build_options(dir.path(), ip)).current_dir(dir.path()),
        );
        process.wait_for_value("listens", || TcpStream::connect((ip, 389)).ok());

        let samba = Self { _process: process, ip, _dir: dir };
        let encoded_password: Vec<_> =
            format!("{:?}", Self::READER.1).encode_utf16().flat_map(u16::to_le_bytes).collect();
        samba.apply_ldif(&format!(
            "dn: CN=reader,CN=Users,DC=example,DC=com\nobjectClass: user\nsAMAccountName: reader\n\
             userAccountControl: 512\nunicodePwd:: {}\n",
            BASE64_STANDARD.encode(encoded_password)
        ));
        Some(samba)
    }

    /// The server's `ldap://` URL.
    pub fn url(&self) -> String {
        format!("ldap://{}", self.ip)
    }

    /// Returns typical UserSync settings for Active Directory, with the given bind credentials and
    /// `search_base`.
    pub fn build_settings(
        &self,
        (bind_name, password): (&str, &str),
        search_base: &str,
    ) -> Vec<(String, String)> {
        add_usersync_prefix([
            ("sync.source", "ldap".into()),
            ("ldap.url", self.url()),
            ("ldap.binddn", bind_name.into()),
            ("ldap.ldapbindpassword", password.into()),
            ("ldap.searchBase", search_base.into()),
            ("ldap.referral", "follow".into()),
            ("ldap.user.nameattribute", "sAMAccountName".into()),
            ("group.objectclass", "group".into()),
        ])
    }

    /// Applies `ldif` as the administrator. An entry without a `changetype` is added.
    #[track_caller]
    pub fn apply_ldif(&self, ldif: &str) {
        run_ldapmodify(&self.url(), Self::ADMINISTRATOR, ldif).expect_exit_code(0);
    }
}

/// Builds the options that restrict the server to LDAP, to the address `ip`, and to files in `dir`.
fn build_options(dir: &Path, ip: Ipv4Addr) -> [String; 8] {
    let directory_path = dir.display();
    let options = [
        format!("interfaces={ip}/8"),
        format!("pid directory={directory_path}"),
        format!("ncalrpc dir={directory_path}/rpc"),
        format!("log file={directory_path}/log"),
        "bind interfaces only=yes".into(),
        "server services=ldap".into(),
        "tls enabled=no".into(),
        "ldap server require strong auth=no".into(),
    ];
    options.map(|option| format!("--option={option}"))
}

#[track_caller]
fn provision_domain(dir: &Path, ip: Ipv4Addr) {
    fs::write(dir.join("empty.conf"), "").expect("write empty.conf");
    let directory_path = dir.display();
    let mut command = Command::new("samba-tool");
    command
        .args(["domain", "provision", "--realm=EXAMPLE.COM", "--domain=EXAMPLE", "--host-name=dc"])
        .args(["--server-role=dc", "--configfile=empty.conf"])
        .args([format!("--targetdir={directory_path}"), format!("--host-ip={ip}")])
        .arg(format!("--adminpass={}", Samba::ADMINISTRATOR.1))
        // Stores NT ACLs in a TDB file, for file systems without extended attributes.
        .arg("--option=vfs objects=dfs_samba4 acl_xattr xattr_tdb")
        .args(build_options(dir, ip));
    run_setup_command(command.current_dir(dir));
}
