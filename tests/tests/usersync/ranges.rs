//! Large groups that Active Directory returns in ranges (MS-ADTS, "Range Retrieval of Attribute
//! Values"). Samba returns a range only on request, so these tests use a fake server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use ha_tests::{Admin, Deployment};
use ldap3::asn1::{PL, StructureTag, TagClass, parse_tag, write};
use tokio_util::bytes::BytesMut;

use crate::fixture::{GROUPS_ONLY, SERVICE_NAME, UserSyncFixture, assert_contains};

const MEMBER_COUNT: usize = 3200;

/// The application tags of LDAP operations (RFC 4511).
const BIND_REQUEST: u64 = 0;
const BIND_RESPONSE: u64 = 1;
const SEARCH_RESULT_ENTRY: u64 = 4;
const SEARCH_RESULT_DONE: u64 = 5;

/// The universal tags of ASN.1 types.
const OCTET_STRING: u64 = 4;
const ENUMERATED: u64 = 10;
const SEQUENCE: u64 = 16;
const SET: u64 = 17;

/// An LDAP server with one group of [`MEMBER_COUNT`] members.
#[derive(Clone, Copy)]
struct FakeDomainController {
    /// `MaxValRange`: the maximum number of values in one response.
    range_size: usize,
    /// The server closes the connection on a request for a range that starts at or after this
    /// index.
    failure_index: usize,
}

impl FakeDomainController {
    fn start_with_fixture(self) -> UserSyncFixture {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("ldap://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                self.serve_connection(stream);
            }
        });
        let fixture = UserSyncFixture::new(Admin::new_fake(), Deployment::without_ha(SERVICE_NAME));
        fixture.with_settings(&[
            ("sync.source", "ldap"),
            ("ldap.url", &url),
            ("ldap.searchBase", "dc=x"),
            GROUPS_ONLY,
        ])
    }

    fn serve_connection(self, mut stream: TcpStream) -> Option<()> {
        let mut buffer = Vec::new();
        loop {
            let Ok((_, message)) = parse_tag(&buffer) else {
                let mut chunk = [0; 4096];
                let byte_count =
                    stream.read(&mut chunk).ok().filter(|byte_count| *byte_count > 0)?;
                buffer.extend(&chunk[..byte_count]);
                continue;
            };
            buffer.clear();
            let message = message.expect_constructed()?;
            for response in self.build_responses(message[1].clone())? {
                let mut bytes = BytesMut::new();
                write::encode_into(&mut bytes, build_sequence(vec![message[0].clone(), response]))
                    .ok()?;
                stream.write_all(&bytes).ok()?;
            }
        }
    }

    fn build_responses(self, request: StructureTag) -> Option<Vec<StructureTag>> {
        let build_success = |id| {
            build_operation(
                id,
                vec![build_primitive(ENUMERATED, &[0]), build_string(""), build_string("")],
            )
        };
        if request.id == BIND_REQUEST {
            return Some(vec![build_success(BIND_RESPONSE)]);
        }
        let fields = request.expect_constructed()?;
        let [base_dn, .., requested_attributes] = &fields[..] else { return None };
        if *base_dn == build_string("") {
            return Some(vec![build_success(SEARCH_RESULT_DONE)]);
        }
        let first_attribute =
            requested_attributes.clone().expect_constructed()?.remove(0).expect_primitive()?;
        let description = String::from_utf8(first_attribute).ok()?;
        let start_index = description
            .strip_prefix("member;range=")
            .map_or("0", |range| range.trim_end_matches("-*"));
        let start_index: usize =
            start_index.parse().ok().filter(|start_index| *start_index < self.failure_index)?;
        let end_index = MEMBER_COUNT.min(start_index + self.range_size);
        let range_end =
            if end_index == MEMBER_COUNT { "*".to_owned() } else { (end_index - 1).to_string() };
        let members = (start_index..end_index)
            .map(|index| build_string(&format!("CN=u{index},dc=x")))
            .collect();
        let build_attribute = |name: &str, values| {
            build_sequence(vec![
                build_string(name),
                StructureTag { id: SET, ..build_sequence(values) },
            ])
        };
        let attributes = vec![
            build_attribute("cn", vec![build_string("all")]),
            build_attribute("member", vec![]),
            build_attribute(&format!("member;range={start_index}-{range_end}"), members),
        ];
        Some(vec![
            build_operation(
                SEARCH_RESULT_ENTRY,
                vec![build_string("CN=all,dc=x"), build_sequence(attributes)],
            ),
            build_success(SEARCH_RESULT_DONE),
        ])
    }
}

fn build_primitive(id: u64, bytes: &[u8]) -> StructureTag {
    StructureTag { class: TagClass::Universal, id, payload: PL::P(bytes.into()) }
}

fn build_string(text: &str) -> StructureTag {
    build_primitive(OCTET_STRING, text.as_bytes())
}

fn build_sequence(elements: Vec<StructureTag>) -> StructureTag {
    StructureTag { class: TagClass::Universal, id: SEQUENCE, payload: PL::C(elements) }
}

fn build_operation(id: u64, elements: Vec<StructureTag>) -> StructureTag {
    StructureTag { class: TagClass::Application, id, ..build_sequence(elements) }
}

#[test]
fn every_member_is_read_with_any_range_size() {
    for range_size in [1500, 1000] {
        let fixture =
            FakeDomainController { range_size, failure_index: usize::MAX }.start_with_fixture();
        let plan = fixture.run_plan();
        assert_eq!(plan["counts"]["memberships_added"], MEMBER_COUNT);
    }
}

#[test]
fn a_connection_that_is_lost_between_ranges_fails_the_read() {
    let fixture =
        FakeDomainController { range_size: 1500, failure_index: 3000 }.start_with_fixture();
    assert_contains(fixture.run_failing_cycle(), "the connection was closed");
}
