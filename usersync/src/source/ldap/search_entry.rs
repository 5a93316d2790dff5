//! Decoding of search responses: entries, references and the paging control.

use ldap3::ResultEntry;
use ldap3::asn1::{StructureTag, parse_tag};
use ldap3::controls::RawControl;

use crate::dn::EntryKey;

/// The attributes that contain an entry's UUID, which does not change when it is renamed.
pub const UUID_ATTRIBUTES: [&str; 2] = ["entryUUID", "objectGUID"];

/// One entry of a search result. Attribute names are compared ignoring case.
#[derive(Debug, Default)]
pub struct SearchEntry {
    pub dn: String,
    pub attributes: Vec<EntryAttribute>,
}

/// An attribute with the values that have been received.
#[derive(Debug)]
pub struct EntryAttribute {
    /// The attribute description without a `;range=` option.
    pub name: String,
    pub values: Vec<Vec<u8>>,
    /// The index of the next value, if the server returned only a range of the values.
    pub next_range_start: Option<usize>,
}

impl SearchEntry {
    /// Decodes `entry`, or returns `None` if it is malformed. `ldap3::SearchEntry::construct` is
    /// not used, because it panics on a malformed entry and reorders binary values.
    pub fn from_result_entry(entry: ResultEntry) -> Option<Self> {
        let [dn, attributes] = decode_sequence(entry.0)?;
        let decode_attribute = |tag| {
            let [description, values] = decode_sequence(tag)?;
            let values = values.expect_constructed()?.into_iter();
            let values = values.map(StructureTag::expect_primitive).collect::<Option<_>>()?;
            EntryAttribute::new(&decode_string(description)?, values)
        };
        let attributes = attributes.expect_constructed()?.into_iter().map(decode_attribute);
        Some(Self { dn: decode_string(dn)?, attributes: attributes.collect::<Option<_>>()? })
    }

    /// The values of the attribute `attribute_name`.
    pub fn get_values<'a>(&'a self, attribute_name: &str) -> impl Iterator<Item = &'a [u8]> {
        (self.attributes.iter())
            .filter(move |attribute| attribute.name.eq_ignore_ascii_case(attribute_name))
            .flat_map(|attribute| &attribute.values)
            .map(Vec::as_slice)
    }

    /// The values of the attribute `attribute_name` that are valid UTF-8.
    pub fn get_strings<'a>(&'a self, attribute_name: &str) -> impl Iterator<Item = &'a str> {
        self.get_values(attribute_name).filter_map(|value| str::from_utf8(value).ok())
    }

    /// The first value of the attribute `attribute_name` that is valid UTF-8.
    pub fn get_first_string(&self, attribute_name: &str) -> Option<&str> {
        self.get_strings(attribute_name).next()
    }

    /// The hash of the entry's UUID, if the server returned one of [`UUID_ATTRIBUTES`].
    pub fn uuid_key(&self) -> Option<EntryKey> {
        let uuid = UUID_ATTRIBUTES
            .iter()
            .find_map(|attribute_name| self.get_values(attribute_name).next())?;
        Some(EntryKey::from_exact_value(uuid))
    }
}

impl EntryAttribute {
    /// Active Directory returns a long list of values in ranges, with a `description` such as
    /// `member;range=0-1499`. The last range ends with `-*`.
    fn new(description: &str, values: Vec<Vec<u8>>) -> Option<Self> {
        let (name, range) = split_range_option(description);
        let next_range_start = match range {
            None => None,
            Some(range) => match range.split_once('-')? {
                (_, "*") => None,
                (_, last_index) => Some(last_index.parse::<usize>().ok()?.checked_add(1)?),
            },
        };
        Some(Self { name: name.to_owned(), values, next_range_start })
    }
}

/// Splits an attribute `description` into its name and the value of its `;range=` option.
pub fn split_range_option(description: &str) -> (&str, Option<&str>) {
    const RANGE_OPTION: &str = ";range=";
    match description.to_ascii_lowercase().find(RANGE_OPTION) {
        Some(offset) => (&description[..offset], Some(&description[offset + RANGE_OPTION.len()..])),
        None => (description, None),
    }
}

/// Decodes the URLs of a `SearchResultReference`.
pub fn decode_reference_urls(reference: ResultEntry) -> Option<Vec<String>> {
    reference.0.expect_constructed()?.into_iter().map(decode_string).collect()
}

/// Decodes the cookie of a paged results `control`. The cookie is empty after the last page.
pub fn decode_page_cookie(control: &RawControl) -> Option<Vec<u8>> {
    let (_, value) = parse_tag(control.val.as_ref()?).ok()?;
    let [_estimated_size, cookie] = decode_sequence(value)?;
    cookie.expect_primitive()
}

fn decode_sequence<const N: usize>(tag: StructureTag) -> Option<[StructureTag; N]> {
    tag.expect_constructed()?.try_into().ok()
}

fn decode_string(tag: StructureTag) -> Option<String> {
    String::from_utf8(tag.expect_primitive()?).ok()
}
