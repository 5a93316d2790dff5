//! Parses the container format of JKS and JCEKS: a header, a list of entries and a SHA-1 checksum.

use secrecy::SecretString;
use sha1::Digest;

use super::StoreError;
use super::byte_reader::ByteReader;
use super::java_object::JavaObject;
use super::protection::{SHA1_BYTES, SealedSecret, create_password_hasher};

const JKS_MAGIC: &[u8] = &[0xFE, 0xED, 0xFE, 0xED];
const JCEKS_MAGIC: &[u8] = &[0xCE; 4];
/// The JDK hashes this constant between the password and the store's content.
const CHECKSUM_SALT: &str = "Mighty Aphrodite";

const PRIVATE_KEY_TAG: u32 = 1;
const CERTIFICATE_TAG: u32 = 2;
const SECRET_TAG: u32 = 3;

/// An entry of a store. Certificates are DER-encoded.
pub enum Entry<'a> {
    /// A private key with its certificates.
    PrivateKey {
        /// The input for [`decrypt_private_key`](super::decrypt_private_key).
        encrypted_key: &'a [u8],
        /// The certificate chain, leaf first.
        chain: Vec<&'a [u8]>,
    },
    /// A trusted certificate.
    Certificate(&'a [u8]),
    /// A secret key or a password.
    Secret(SealedSecret<'a>),
}

/// Whether `bytes` start with the magic number of JKS or JCEKS.
pub fn is_java_store(bytes: &[u8]) -> bool {
    bytes.starts_with(JKS_MAGIC) || bytes.starts_with(JCEKS_MAGIC)
}

/// Decrypts the secret that `store_bytes` contains under `alias`, which is case-insensitive.
pub fn read_secret(
    store_bytes: &[u8],
    password: &str,
    alias: &str,
) -> Result<Option<SecretString>, StoreError> {
    let alias = alias.to_lowercase();
    for (entry_alias, entry) in read_entries(store_bytes, Some(password))? {
        if let Entry::Secret(sealed_secret) = entry
            && entry_alias == alias.as_bytes()
        {
            return sealed_secret.decrypt_secret(password).map(Some);
        }
    }
    Ok(None)
}

/// Returns each alias in `store_bytes` with its entry. As in Java, the checksum is verified only if
/// `password` is given.
pub fn read_entries<'a>(
    store_bytes: &'a [u8],
    password: Option<&str>,
) -> Result<Vec<(&'a [u8], Entry<'a>)>, StoreError> {
    let (content, checksum) = store_bytes
        .split_last_chunk::<SHA1_BYTES>()
        .filter(|(content, _)| is_java_store(content))
        .ok_or(StoreError::UnknownFormat)?;
    if let Some(password) = password {
        let hasher = create_password_hasher(password).chain_update(CHECKSUM_SALT);
        if hasher.chain_update(content).finalize().as_slice() != checksum {
            return Err(StoreError::WrongStorePassword);
        }
    }
    let mut reader = ByteReader::new(&content[JKS_MAGIC.len()..]);
    let version = reader.read_u32()?;
    let entry_count = reader.read_u32()?;
    (0..entry_count).map(|_| read_entry(&mut reader, version)).collect()
}

fn read_entry<'a>(
    reader: &mut ByteReader<'a>,
    version: u32,
) -> Result<(&'a [u8], Entry<'a>), StoreError> {
    let entry_tag = reader.read_u32()?;
    let alias = reader.read_string()?;
    let _creation_time = reader.read_bytes(8)?;
    let entry = match entry_tag {
        PRIVATE_KEY_TAG => {
            let encrypted_key = reader.read_byte_array()?;
            let chain_length = reader.read_u32()?;
            let chain = (0..chain_length).map(|_| read_certificate(reader, version));
            Entry::PrivateKey { encrypted_key, chain: chain.collect::<Result<_, _>>()? }
        }
        CERTIFICATE_TAG => Entry::Certificate(read_certificate(reader, version)?),
        SECRET_TAG => Entry::Secret(SealedSecret(JavaObject::from_stream(reader)?)),
        _ => return Err(StoreError::Malformed),
    };
    Ok((alias, entry))
}

fn read_certificate<'a>(reader: &mut ByteReader<'a>, version: u32) -> Result<&'a [u8], StoreError> {
    if version > 1 {
        let _certificate_type = reader.read_string()?;
    }
    reader.read_byte_array()
}
