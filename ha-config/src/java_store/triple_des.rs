//! The JDK's `PBEWithMD5AndTripleDES` cipher, which encrypts the keys and secrets in JCEKS stores.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use der::Sequence;
use der::asn1::{AnyRef, OctetStringRef};
use md5::{Digest, Md5};
use secrecy::zeroize::Zeroizing;

use super::StoreError;

/// The maximum iteration count, equal to the JDK's limit. The JDK writes stores with 200,000
/// iterations.
const MAX_ITERATIONS: u64 = 5_000_000;
const KEY_BYTES: usize = 24;

/// PKCS#5's `PBEParameter`. The `pkcs5` crate's type for it limits the count to 65,535.
#[derive(Sequence)]
struct PbeParameters<'a> {
    salt: &'a OctetStringRef,
    iteration_count: u64,
}

/// Decrypts `ciphertext`. `parameters` is a DER-encoded [`PbeParameters`].
pub(super) fn decrypt_triple_des(
    parameters: AnyRef,
    ciphertext: &[u8],
    password: &str,
) -> Result<Zeroizing<Vec<u8>>, StoreError> {
    let PbeParameters { salt, iteration_count } = parameters.decode_as()?;
    let salt = salt.as_bytes().try_into().map_err(|_| StoreError::Malformed)?;
    if iteration_count > MAX_ITERATIONS {
        return Err(StoreError::TooManyIterations { limit: MAX_ITERATIONS });
    }
    let key_and_iv = derive_key_and_iv(salt, iteration_count, password);
    let (key, iv) = key_and_iv.split_at(KEY_BYTES);
    let mut buffer = Zeroizing::new(ciphertext.to_vec());
    let plaintext_length = cbc::Decryptor::<des::TdesEde3>::new_from_slices(key, iv)
        .map_err(|_| StoreError::Malformed)?
        .decrypt_padded::<Pkcs7>(&mut buffer)
        .map_err(|_| StoreError::WrongEntryPassword)?
        .len();
    buffer.truncate(plaintext_length);
    Ok(buffer)
}

/// Derives the 24-byte key followed by the 8-byte IV. Each half of `salt` yields 16 bytes, by
/// iterated MD5 with `password`.
fn derive_key_and_iv(
    mut salt: [u8; 8],
    iteration_count: u64,
    password: &str,
) -> Zeroizing<Vec<u8>> {
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let compute_hash =
        |input: &[u8]| Md5::new().chain_update(input).chain_update(password).finalize();
    let derive_half = |salt_half| {
        (1..iteration_count).fold(compute_hash(salt_half), |hash, _| compute_hash(&hash))
    };
    Zeroizing::new(salt.chunks(4).flat_map(derive_half).collect())
}
