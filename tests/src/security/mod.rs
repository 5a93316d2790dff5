//! Infrastructure for secured servers: a certificate authority, a Kerberos KDC, and TLS and SPNEGO
//! proxies.

mod auth_proxy;
mod authority;
mod kdc;

pub use self::auth_proxy::AuthProxy;
pub use self::authority::{CertificateAuthority, IssuedCertificate};
pub use self::kdc::Kdc;
