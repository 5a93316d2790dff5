//! Decrypts private keys and secrets that use the JDK's proprietary password-based encryption.

use der::asn1::{AnyRef, ObjectIdentifier, OctetStringRef};
use der::{Decode, Sequence};
use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;
use sha1::{Digest, Sha1};
use spki::AlgorithmIdentifierRef;

use super::StoreError;
use super::byte_reader::ByteReader;
use super::java_object::JavaObject;
#[cfg(feature = "legacy-ciphers")]
use super::triple_des::decrypt_triple_des;

pub(super) const SHA1_BYTES: usize = 20;

const JKS_KEY_PROTECTOR_OID: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.17.1.1");
const PBE_WITH_MD5_AND_TRIPLE_DES_OID: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.19.1");

/// The PKCS#8 structure. The `pkcs8` crate's type for it rejects the JDK's algorithm OIDs.
#[derive(Sequence)]
struct EncryptedPrivateKeyInfo<'a> {
    algorithm: AlgorithmIdentifierRef<'a>,
    encrypted_data: &'a OctetStringRef,
}

/// An encrypted secret in a JCEKS store: a serialized `javax.crypto.SealedObject`.
pub struct SealedSecret<'a>(pub(super) JavaObject<'a>);

impl SealedSecret<'_> {
    /// Decrypts the secret with `password`. The plaintext must be UTF-8.
    pub fn decrypt_secret(&self, password: &str) -> Result<SecretString, StoreError> {
        let Self(sealed_object) = self;
        if sealed_object.get_field("sealAlg")? != b"PBEWithMD5AndTripleDES" {
            return Err(StoreError::Malformed);
        }
        let parameters = AnyRef::from_der(sealed_object.get_field("encodedParams")?)?;
        let ciphertext = sealed_object.get_field("encryptedContent")?;
        let plaintext = decrypt_triple_des(parameters, ciphertext, password)?;
        let key_object = JavaObject::from_stream(&mut ByteReader::new(&plaintext))
            .map_err(|_| StoreError::WrongEntryPassword)?;
        // Hadoop stores a `SecretKeySpec` (field `key`), and `keytool -importpass` a `KeyRep`
        // (field `encoded`).
        let secret = key_object.get_field("key").or_else(|_| key_object.get_field("encoded"))?;
        str::from_utf8(secret).map(SecretString::from).map_err(|_| StoreError::Malformed)
    }
}

/// Decrypts the `encrypted_key` of a private key entry, and returns the key as PKCS#8 DER.
pub fn decrypt_private_key(
    encrypted_key: &[u8],
    password: &str,
) -> Result<Zeroizing<Vec<u8>>, StoreError> {
    let key_info = EncryptedPrivateKeyInfo::from_der(encrypted_key)?;
    let encrypted_data = key_info.encrypted_data.as_bytes();
    match key_info.algorithm.oid {
        JKS_KEY_PROTECTOR_OID => decrypt_jks_key(encrypted_data, password),
        PBE_WITH_MD5_AND_TRIPLE_DES_OID => {
            let parameters = key_info.algorithm.parameters.ok_or(StoreError::Malformed)?;
            decrypt_triple_des(parameters, encrypted_data, password)
        }
        _ => Err(StoreError::Malformed),
    }
}

/// Returns a SHA-1 hasher that has consumed `password` as UTF-16BE.
pub(super) fn create_password_hasher(password: &str) -> Sha1 {
    let mut hasher = Sha1::new();
    for code_unit in password.encode_utf16() {
        hasher.update(code_unit.to_be_bytes());
    }
    hasher
}

/// Decrypts `encrypted_data`, which consists of a salt, the key XORed with a keystream of chained
/// SHA-1 hashes, and a checksum of the key.
fn decrypt_jks_key(
    encrypted_data: &[u8],
    password: &str,
) -> Result<Zeroizing<Vec<u8>>, StoreError> {
    let (salt, ciphertext_and_checksum) =
        encrypted_data.split_first_chunk::<SHA1_BYTES>().ok_or(StoreError::Malformed)?;
    let (ciphertext, checksum) =
        ciphertext_and_checksum.split_last_chunk::<SHA1_BYTES>().ok_or(StoreError::Malformed)?;
    let compute_hash = |input: &[u8]| -> [u8; SHA1_BYTES] {
        create_password_hasher(password).chain_update(input).finalize().into()
    };
    let keystream =
        std::iter::successors(Some(compute_hash(salt)), |block| Some(compute_hash(block)))
            .flatten();
    let private_key: Zeroizing<Vec<u8>> =
        Zeroizing::new(ciphertext.iter().zip(keystream).map(|(byte, mask)| byte ^ mask).collect());
    if compute_hash(&private_key) != *checksum {
        return Err(StoreError::WrongEntryPassword);
    }
    Ok(private_key)
}

#[cfg(not(feature = "legacy-ciphers"))]
fn decrypt_triple_des(
    _parameters: AnyRef,
    _ciphertext: &[u8],
    _password: &str,
) -> Result<Zeroizing<Vec<u8>>, StoreError> {
    Err(StoreError::LegacyCiphersDisabled)
}
