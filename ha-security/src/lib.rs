//! TLS and Kerberos for clients and servers, configured from Java's key stores, keytabs and JAAS
//! files.
//!
//! | Feature | Adds |
//! |---|---|
//! | `kerberos` | Kerberos logins, by linking MIT Kerberos |
//! | `legacy-ciphers` | 3DES and RC2, for JCEKS entries and for older PKCS12 stores and PEM keys |

pub mod jaas;
pub mod kerberos;
pub mod tls;
