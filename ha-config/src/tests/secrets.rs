//! Tests of secrets in values and in JCEKS credential stores.

use proptest::prelude::*;
use secrecy::ExposeSecret;
use sha1::{Digest, Sha1};

use super::{ConfDirectory, SECRET, assert_rejected};
use crate::{Settings, SettingsError};

/// A JCEKS store that Ranger's credential builder created, with the default password.
const RANGER_STORE: &[u8] = include_bytes!("credentials.jceks");
/// A JCEKS store that `keytool` created with the password `test-only`. It contains a key pair, a
/// certificate and two secrets.
const KEYTOOL_STORE: &[u8] = include_bytes!("keytool.jceks");
const PASSWORD_FILE_KEY: &str = "hadoop.security.credstore.java-keystore-provider.password-file";

fn read_stored_secret(
    store_bytes: &[u8],
    password: Option<&str>,
    alias: &str,
) -> Result<Option<String>, SettingsError> {
    let directory = ConfDirectory::new();
    let store_uri =
        format!("jceks://file{}", directory.write_file("s.jceks", store_bytes).display());
    let password_path =
        password.map(|password| directory.write_file("password", password).display().to_string());
    let pairs = [("a.store", store_uri), (PASSWORD_FILE_KEY, password_path.unwrap_or_default())];
    let secret = Settings::from_pairs(pairs).stored_secret("a.store", alias)?;
    Ok(secret.map(|secret| secret.expose_secret().to_owned()))
}

/// Returns [`RANGER_STORE`] modified by `modify_bytes`, with a recomputed checksum.
fn build_modified_store(modify_bytes: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut store_bytes = RANGER_STORE[..RANGER_STORE.len() - 20].to_vec();
    modify_bytes(&mut store_bytes);
    let hasher =
        Sha1::new().chain_update("\0n\0o\0n\0eMighty Aphrodite").chain_update(&store_bytes);
    store_bytes.extend(hasher.finalize());
    store_bytes
}

#[test]
fn secrets_are_read_from_ranger_store() {
    let read_alias = |alias| read_stored_secret(RANGER_STORE, None, alias).unwrap();
    assert_eq!(read_alias("ranger.usersync.policymgr.password").unwrap(), "test-only-Admin1");
    assert_eq!(read_alias("ranger.usersync.ldap.BindAlias").unwrap(), "test-only-bïnd pass");
    assert_eq!(read_alias("absent"), None);
}

#[test]
fn secrets_are_read_from_keytool_store_with_mixed_entries() {
    let read_alias = |alias| read_stored_secret(KEYTOOL_STORE, Some("test-only\n"), alias).unwrap();
    assert_eq!(read_alias("tagadmin.user.password").unwrap(), "test-only-tags");
    assert_eq!(
        [read_alias("unused"), read_alias("server"), read_alias("absent")],
        [None, None, None]
    );
}

#[test]
fn unreadable_store_is_an_error_and_missing_store_is_unset() {
    assert_rejected(
        read_stored_secret(RANGER_STORE, Some(SECRET), "a"),
        &["s.jceks", "HADOOP_CREDSTORE_PASSWORD"],
    );
    assert_rejected(read_stored_secret(&[0; 64], None, "a"), &["a.store", "not a JCEKS store"]);
    let settings = Settings::from_pairs([("a", "/absent.jceks"), ("b", "bcfks://file/s")]);
    assert!(settings.stored_secret("a", "alias").unwrap().is_none());
    assert_rejected(settings.stored_secret("b", "alias"), &["only local JCEKS"]);
}

#[test]
fn entry_exceeding_iteration_limit_is_rejected() {
    // The DER encoding of the iteration count, 200,000.
    let count_offset =
        RANGER_STORE.windows(5).position(|der| der == [2, 3, 0x03, 0x0D, 0x40]).unwrap() + 2;
    let store_bytes = build_modified_store(|store_bytes| store_bytes[count_offset] = 0x7F);
    assert_rejected(
        read_stored_secret(&store_bytes, None, "ranger.usersync.policymgr.password"),
        &["5000000 iterations"],
    );
}

#[test]
fn installer_placeholders_count_as_unset() {
    let settings = Settings::from_pairs([("a", "_"), ("b", "crypted"), ("c", "${x}")]);
    assert!(settings.secret("a").unwrap().or(settings.secret("b").unwrap()).is_none());
    assert_eq!(settings.secret("c").unwrap().unwrap().expose_secret(), "${x}");
}

proptest! {
    #![proptest_config(ha_fuzz::build_seeded_config(256))]

    #[test]
    fn corrupt_store_never_returns_secret_for_absent_alias(
        edits in prop::collection::vec((4..RANGER_STORE.len() - 20, any::<u8>()), 1..4),
    ) {
        let store_bytes = build_modified_store(|store_bytes| {
            for (offset, byte) in edits {
                store_bytes[offset] = byte;
            }
        });
        prop_assert!(!matches!(read_stored_secret(&store_bytes, None, "absent"), Ok(Some(_))));
    }
}
