//! Selects the cryptography provider for rustls.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "AWS-LC adds post-quantum key exchange, but takes minutes to build")]
pub(super) fn create_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
