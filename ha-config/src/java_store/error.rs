//! The error type for JKS and JCEKS stores.

/// The reason why a store or one of its entries cannot be read.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// The file has neither the JKS nor the JCEKS magic number, or is too short for a checksum.
    #[error("not a JCEKS store")]
    UnknownFormat,
    /// The store's checksum does not match.
    #[error("the store's password is wrong, or the file is corrupt")]
    WrongStorePassword,
    /// An entry cannot be decrypted with the given password.
    #[error("the entry is encrypted with a different password")]
    WrongEntryPassword,
    /// The store cannot be parsed.
    #[error("the store is corrupt, or contains an unsupported entry type")]
    Malformed,
    /// An entry's key derivation exceeds the iteration limit.
    #[error("the entry's key derivation exceeds the limit of {limit} iterations")]
    TooManyIterations {
        /// The maximum iteration count.
        limit: u64,
    },
    /// An entry needs 3DES, and the feature `legacy-ciphers` is disabled.
    #[error("the entry is encrypted with 3DES; build with the feature `legacy-ciphers`")]
    LegacyCiphersDisabled,
}

impl From<der::Error> for StoreError {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}
