//! The source of a login's tickets: a keytab or an existing credential cache.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone)]
pub(super) enum TicketSource {
    Keytab {
        principal: String,
        keytab: PathBuf,
    },
    /// The name of a cache that `kinit` populates, or `None` for the default cache.
    Cache(Option<String>),
}

impl fmt::Display for TicketSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keytab { principal, keytab } => write!(f, "{principal} ({})", keytab.display()),
            Self::Cache(Some(cache_name)) => {
                write!(f, "the principal of the ticket cache {cache_name}")
            }
            Self::Cache(None) => f.write_str("the principal of the default ticket cache"),
        }
    }
}
