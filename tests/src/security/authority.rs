//! A certificate authority that runs `openssl` and `keytool`, so that its files have the formats
//! used in production.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::cleanup::create_temp_dir;
use crate::process::run_setup_command;

const NEW_CERTIFICATE_ARGUMENTS: &str =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

/// A self-signed CA.
pub struct CertificateAuthority {
    dir: TempDir,
}

/// A private key and its certificate, valid for both server and client authentication.
pub struct IssuedCertificate {
    dir: TempDir,
    issuer_path: PathBuf,
}

impl CertificateAuthority {
    /// The password of every key store and trust store that the rig creates.
    pub const PASSWORD: &str = "planted-store-secret";

    /// Returns the CA that all tests in this executable share.
    pub fn get_shared() -> &'static Self {
        static SHARED: LazyLock<CertificateAuthority> =
            LazyLock::new(|| CertificateAuthority::new("Test CA"));
        &SHARED
    }

    /// Creates a CA with the subject `CN=<common_name>`.
    pub fn new(common_name: &str) -> Self {
        let dir = create_temp_dir();
        let mut openssl = build_tool_command("openssl", dir.path(), NEW_CERTIFICATE_ARGUMENTS);
        openssl.args(["-keyout", "ca.key", "-out", "ca.pem"]);
        run_setup_command(openssl.args(["-subj", &format!("/CN={common_name}")]));
        Self { dir }
    }

    /// The path of the CA certificate, which is also a PEM trust store.
    pub fn pem_path(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// Creates a trust store with `keytool`. `store_type` is `JKS`, `JCEKS` or `PKCS12`.
    pub fn create_trust_store(&self, store_type: &str) -> PathBuf {
        let path = self.dir.path().join(format!(
            "trust-{}.{}",
            fastrand::u32(..),
            store_type.to_lowercase()
        ));
        let arguments = "-importcert -noprompt -alias ca -file ca.pem";
        let mut keytool = build_keytool_command(self.dir.path(), arguments);
        keytool.args(["-storetype", store_type, "-storepass", Self::PASSWORD]);
        run_setup_command(keytool.arg("-keystore").arg(&path));
        path
    }

    /// Issues a certificate with the subject `CN=<common_name>`, valid for `localhost` and
    /// `127.0.0.1`.
    pub fn issue_certificate(&self, common_name: &str) -> IssuedCertificate {
        self.issue_certificate_for(common_name, "DNS:localhost,IP:127.0.0.1")
    }

    /// Like [`issue_certificate`](Self::issue_certificate), but with `alternative_names` as the
    /// `subjectAltName` extension. An empty string omits the extension.
    pub fn issue_certificate_for(
        &self,
        common_name: &str,
        alternative_names: &str,
    ) -> IssuedCertificate {
        let dir = create_temp_dir();
        let mut openssl = build_tool_command("openssl", dir.path(), NEW_CERTIFICATE_ARGUMENTS);
        openssl.args(["-keyout", "key.pem", "-out", "certificate.pem"]);
        openssl.args(["-subj", &format!("/CN={common_name}")]);
        openssl.arg("-CA").arg(self.pem_path()).arg("-CAkey").arg(self.dir.path().join("ca.key"));
        openssl.args(["-addext", "basicConstraints=CA:false"]);
        if !alternative_names.is_empty() {
            openssl.args(["-addext", &format!("subjectAltName={alternative_names}")]);
        }
        run_setup_command(&mut openssl);
        let certificate = IssuedCertificate { dir, issuer_path: self.pem_path() };
        let pem_blocks = [certificate.key_path(), certificate.certificate_path()]
            .map(|path| fs::read(path).expect("read a PEM file"));
        fs::write(certificate.pem_path(), pem_blocks.concat()).expect("write a PEM file");
        certificate
    }
}

impl IssuedCertificate {
    /// The path of a PEM file with only the certificate.
    pub fn certificate_path(&self) -> PathBuf {
        self.dir.path().join("certificate.pem")
    }

    /// The path of a PEM file with only the unencrypted private key.
    pub fn key_path(&self) -> PathBuf {
        self.dir.path().join("key.pem")
    }

    /// The path of a PEM file with the private key and the certificate.
    pub fn pem_path(&self) -> PathBuf {
        self.dir.path().join("both.pem")
    }

    /// Returns the path of a PKCS12 key store with [`CertificateAuthority::PASSWORD`]. `openssl`
    /// creates it on the first call.
    pub fn ensure_pkcs12_store(&self) -> PathBuf {
        self.ensure_file("key.p12", || {
            let mut openssl = build_tool_command(
                "openssl",
                self.dir.path(),
                "pkcs12 -export -in both.pem -out key.p12",
            );
            openssl.args(["-passout", &format!("pass:{}", CertificateAuthority::PASSWORD)]);
            run_setup_command(openssl.arg("-certfile").arg(&self.issuer_path));
        })
    }

    /// Returns the path of a JKS key store with [`CertificateAuthority::PASSWORD`]. `keytool`
    /// creates it on the first call.
    pub fn ensure_jks_store(&self) -> PathBuf {
        self.ensure_file("key.jks", || {
            let arguments = "-importkeystore -destkeystore key.jks -deststoretype JKS";
            let mut keytool = build_keytool_command(self.dir.path(), arguments);
            keytool.args(["-srcstorepass", CertificateAuthority::PASSWORD]);
            keytool.args(["-deststorepass", CertificateAuthority::PASSWORD]);
            run_setup_command(keytool.arg("-srckeystore").arg(self.ensure_pkcs12_store()));
        })
    }

    fn ensure_file(&self, file_name: &str, create_file: impl FnOnce()) -> PathBuf {
        let path = self.dir.path().join(file_name);
        if !path.exists() {
            create_file();
        }
        path
    }
}

fn build_keytool_command(dir: &Path, arguments: &str) -> Command {
    build_tool_command(
        "keytool",
        dir,
        &format!("-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC {arguments}"),
    )
}

fn build_tool_command(program: &str, dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).args(arguments.split(' '));
    command
}
