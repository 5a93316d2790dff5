//! Parsing and comparison of distinguished names (RFC 4514).

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// A parsed distinguished name, with the leftmost RDN first.
#[derive(Clone, Debug, PartialEq)]
pub struct Dn(Vec<Rdn>);

/// The sorted pairs of a lower-case attribute type and an unescaped value. Most RDNs have one pair.
type Rdn = Vec<(String, String)>;

/// A 128-bit hash that identifies an entry, in less memory than its DN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey([u64; 2]);

impl EntryKey {
    /// Computes the key of the DN `text`. Equivalent DNs have equal keys. If `text` is not a DN, it
    /// is hashed without normalization.
    pub fn from_dn(text: &str) -> Self {
        match Dn::from_text(text) {
            Some(dn) => Self::from_exact_value(&normalize_rdns(&dn.0)),
            None => Self::from_exact_value(text),
        }
    }

    /// Hashes `value` without normalization.
    pub fn from_exact_value(value: &(impl Hash + ?Sized)) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self([0, 1].map(|salt: u8| HASHER.hash_one((salt, value))))
    }
}

impl Dn {
    /// Parses `text`, or returns `None` if it is not a DN. Blank text is the root DN.
    pub fn from_text(text: &str) -> Option<Self> {
        let mut rdns = Vec::new();
        let mut rdn = Rdn::new();
        let mut remaining_text = Some(text).filter(|text| !text.trim().is_empty());
        while let Some(text) = remaining_text {
            let (attribute_type, text) = text.split_once('=')?;
            let attribute_type = attribute_type.trim().to_ascii_lowercase();
            let is_type_character = |c: char| c.is_alphanumeric() || "-.".contains(c);
            if attribute_type.is_empty() || !attribute_type.chars().all(is_type_character) {
                return None;
            }
            let (value, after_value) = parse_value(text.trim_start())?;
            rdn.push((attribute_type, value));
            if !after_value.starts_with('+') {
                rdn.sort();
                rdns.push(std::mem::take(&mut rdn));
            }
            remaining_text = after_value.get(1..);
        }
        Some(Self(rdns))
    }

    /// The number of levels below `base`: 0 for `base` itself, and `None` outside its subtree.
    pub fn get_depth_below(&self, base: &Self) -> Option<usize> {
        let depth = self.0.len().checked_sub(base.0.len())?;
        (normalize_rdns(&self.0[depth..]) == normalize_rdns(&base.0)).then_some(depth)
    }

    /// The leftmost non-empty value whose type is one of the lower-case `attribute_types`.
    pub fn find_first_value(&self, attribute_types: &[&str]) -> Option<&str> {
        let pairs = self.0.iter().flat_map(|rdn| {
            let find_pair =
                |expected_type| rdn.iter().find(|(actual_type, _)| actual_type == expected_type);
            attribute_types.iter().filter_map(find_pair)
        });
        pairs.map(|(_, value)| value.as_str()).find(|value| !value.is_empty())
    }
}

/// The name of the user or group that a `member` or `memberOf` value refers to: the leftmost `uid`
/// or `cn` if `reference` is a DN, and otherwise `reference` itself.
pub fn extract_short_name(reference: &str) -> String {
    match Dn::from_text(reference) {
        Some(dn) => dn.find_first_value(&["uid", "cn"]).unwrap_or_default().to_owned(),
        None => reference.to_owned(),
    }
}

/// Parses and unescapes the attribute value at the start of `text`. Returns the value and the rest
/// of `text`, which is empty or starts with a separator.
fn parse_value(text: &str) -> Option<(String, &str)> {
    let bytes = text.as_bytes();
    let mut value = Vec::new();
    let mut offset = 0;
    let mut is_in_quotes = false;
    // The length of `value` without trailing spaces that are neither escaped nor quoted.
    let mut trimmed_length = 0;
    while let Some(&byte) = bytes.get(offset) {
        match byte {
            b',' | b';' | b'+' if !is_in_quotes => break,
            b'"' if is_in_quotes || offset == 0 => is_in_quotes = !is_in_quotes,
            b'\\' => {
                let get_hex_digit = |index: usize| char::from(*bytes.get(index)?).to_digit(16);
                let (unescaped_byte, escape_length) =
                    match (get_hex_digit(offset + 1), get_hex_digit(offset + 2)) {
                        (Some(high_digit), Some(low_digit)) => {
                            ((high_digit * 16 + low_digit) as u8, 2)
                        }
                        _ => (*bytes.get(offset + 1)?, 1),
                    };
                value.push(unescaped_byte);
                offset += escape_length;
            }
            _ => value.push(byte),
        }
        if byte != b' ' {
            trimmed_length = value.len();
        }
        offset += 1;
    }
    if is_in_quotes {
        return None;
    }
    value.truncate(trimmed_length);
    Some((String::from_utf8(value).ok()?, text.get(offset..)?))
}

/// The canonical text of `rdns`: lower case, with each run of whitespace collapsed to one space.
fn normalize_rdns(rdns: &[Rdn]) -> String {
    let mut normalized_text = String::with_capacity(128);
    for rdn in rdns {
        for (attribute_type, value) in rdn {
            normalized_text.extend([attribute_type, "\t"]);
            for token in value.split_whitespace() {
                normalized_text.extend([token, " "]);
            }
            normalized_text.push('\t');
        }
        normalized_text.push('\n');
    }
    normalized_text.to_lowercase()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn equivalent_dns_have_equal_keys() {
        let expected_key = EntryKey::from_dn(r"cn=Holt\2C Zoë+uid=z,ou=People,dc=example");
        for equivalent_dn in [
            r"UID=Z + CN = holt\,  zo\C3\8B , ou=people;DC=Example",
            r#"cn="Holt, Zoë"+uid=z,ou=People,dc=example"#,
        ] {
            assert_eq!(EntryKey::from_dn(equivalent_dn), expected_key, "{equivalent_dn}");
        }
        assert_ne!(EntryKey::from_dn(r"cn=a\,ou=b,dc=c"), EntryKey::from_dn("cn=a,ou=b,dc=c"));
        assert_ne!(EntryKey::from_dn("cn=a+ou=b"), EntryKey::from_dn("cn=a,ou=b"));
        assert_ne!(EntryKey::from_dn("Mira"), EntryKey::from_dn("mira"));
    }

    #[test]
    fn the_short_name_is_the_leftmost_uid_or_cn() {
        assert_eq!(extract_short_name(r"CN=Test\, User ,dc=x"), "Test, User");
        assert_eq!(extract_short_name("employeeNumber=7,cn=b+uid=a,cn=c"), "a");
        assert_eq!(extract_short_name("ou=people,dc=x"), "");
        for invalid_dn in ["mira", "a b=c", "cn=a,", r"cn=a\", "cn=\"a"] {
            assert_eq!(extract_short_name(invalid_dn), invalid_dn);
        }
    }

    #[test]
    fn depth_is_computed_from_complete_rdns() {
        let get_depth =
            |dn, base| Dn::from_text(dn).unwrap().get_depth_below(&Dn::from_text(base).unwrap());
        assert_eq!(get_depth("cn=a,OU=B,dc=c", "ou=b, dc=c"), Some(1));
        assert_eq!(get_depth("dc=c", ""), Some(1));
        assert_eq!(get_depth(r"cn=a\,ou=b,dc=c", "ou=b,dc=c"), None);
        assert_eq!(get_depth("dc=c", "ou=b,dc=c"), None);
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(512))]

        #[test]
        fn an_escaped_value_round_trips(name in r#"[a1é,+;="\\ #<]{1,8}"#) {
            let dn = format!("cn={},dc=x", ldap3::dn_escape(&name));
            prop_assert_eq!(&extract_short_name(&dn), &name);
        }
    }
}
