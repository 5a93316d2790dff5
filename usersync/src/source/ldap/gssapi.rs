//! The SASL GSSAPI bind (RFC 4752), which authenticates with Kerberos.
//!
//! As in Java, the bind negotiates no SASL security layer. Without TLS, `ldap3` would negotiate
//! one, but it loses responses that share a sealed buffer, and a lost entry would be treated as
//! deleted. So this module binds such a connection itself, before `ldap3` takes it over.

use anyhow::{Context, Result, anyhow, bail};
use ha_core::kerberos::{self, Login, ServicePrincipal};
use ldap3::asn1::{
    ASNTag, Integer, OctetString, Sequence, StructureTag, Tag, TagClass, parse_tag, write,
};
use ldap3::{Ldap, LdapResult};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::bytes::BytesMut;

use super::address::ServerAddress;
use super::errors::{self, MALFORMED_RESPONSE, result_code};

const LDAP_VERSION: i64 = 3;
/// The ASN.1 tags in RFC 4511 of `BindRequest`, its `sasl` choice, and `serverSaslCreds`.
const BIND_REQUEST_TAG: u64 = 0;
const SASL_CHOICE_TAG: u64 = 3;
const SERVER_CREDENTIALS_TAG: u64 = 7;
const MAX_BIND_REQUESTS: i64 = 5;
const MAX_RESPONSE_BYTES: usize = 1 << 16;

/// Binds a TLS connection, with the channel binding that Active Directory requires.
#[cfg(feature = "kerberos")]
pub async fn bind_over_tls(login: &Login, ldap: &mut Ldap, address: &ServerAddress) -> Result<()> {
    let credential = login.acquire_credential().await?.into();
    match ldap.sasl_gssapi_cred_bind(credential, address.host()).await {
        Ok(result) => check_bind_result(login, &result),
        Err(ldap3::LdapError::GssapiOperationError(message)) => {
            Err(anyhow!(kerberos::describe_error(&message)))
        }
        Err(error) => Err(errors::convert_client_error(error)),
    }
}

/// Always fails, since the `kerberos` feature is disabled.
#[cfg(not(feature = "kerberos"))]
pub async fn bind_over_tls(_: &Login, _: &mut Ldap, _: &ServerAddress) -> Result<()> {
    Err(anyhow!("this binary was built without the kerberos feature"))
}

/// Binds a plain TCP connection.
pub async fn bind_without_tls(
    login: &Login,
    stream: &mut TcpStream,
    address: &ServerAddress,
) -> Result<()> {
    let (mut exchange, mut token) =
        login.start_sasl(&ServicePrincipal::new("ldap", address.host(), None)).await?;
    for message_id in 1..=MAX_BIND_REQUESTS {
        stream.write_all(&encode_bind_request(message_id, token)?).await?;
        let response_message = receive_message(stream).await?;
        let (result, challenge) =
            decode_bind_response(response_message).context(MALFORMED_RESPONSE)?;
        if result.rc != result_code::SASL_BIND_IN_PROGRESS {
            check_bind_result(login, &result)?;
            if exchange.is_complete() {
                return Ok(());
            }
            break;
        }
        token = exchange.respond_to_challenge(&challenge).map_err(anyhow::Error::msg)?;
    }
    bail!("the server did not complete GSSAPI mutual authentication")
}

/// Fails unless the bind succeeded. If the server rejected the ticket, `login` renews its tickets.
fn check_bind_result(login: &Login, result: &LdapResult) -> Result<()> {
    match result.rc {
        result_code::SUCCESS => Ok(()),
        result_code::INVALID_CREDENTIALS | result_code::OTHER => {
            login.renew_tickets();
            bail!(
                "the server rejected the Kerberos ticket ({}); {}",
                errors::format_result(result),
                kerberos::TICKET_REJECTION_CAUSES
            )
        }
        _ => Err(errors::convert_result(result)),
    }
}

fn encode_bind_request(message_id: i64, token: Vec<u8>) -> Result<BytesMut> {
    let build_integer = |inner| Tag::Integer(Integer { inner, ..Integer::default() });
    let build_octets = |inner| Tag::OctetString(OctetString { inner, ..OctetString::default() });
    let build_sequence = |class, id, inner| Tag::Sequence(Sequence { id, class, inner });
    let sasl_fields = vec![build_octets(b"GSSAPI".to_vec()), build_octets(token)];
    let sasl_credentials = build_sequence(TagClass::Context, SASL_CHOICE_TAG, sasl_fields);
    let request_fields =
        vec![build_integer(LDAP_VERSION), build_octets(Vec::new()), sasl_credentials];
    let request = build_sequence(TagClass::Application, BIND_REQUEST_TAG, request_fields);
    let message =
        Sequence { inner: vec![build_integer(message_id), request], ..Sequence::default() };
    let mut encoded_message = BytesMut::new();
    write::encode_into(&mut encoded_message, message.into_structure())?;
    Ok(encoded_message)
}

async fn receive_message(stream: &mut TcpStream) -> Result<StructureTag> {
    let mut buffer = Vec::new();
    loop {
        match parse_tag(&buffer) {
            Ok((_, message)) => return Ok(message),
            Err(error) if error.is_incomplete() && buffer.len() < MAX_RESPONSE_BYTES => {}
            Err(_) => bail!(MALFORMED_RESPONSE),
        }
        if stream.read_buf(&mut buffer).await? == 0 {
            bail!("the connection was closed");
        }
    }
}

/// Decodes a `BindResponse` into its result and the server's SASL challenge.
fn decode_bind_response(message: StructureTag) -> Option<(LdapResult, Vec<u8>)> {
    let fields = message.expect_constructed()?.into_iter().nth(1)?.expect_constructed()?;
    let [result_code_field, _matched_dn, diagnostic, optional_fields @ ..] = &fields[..] else {
        return None;
    };
    let get_bytes = |field: &StructureTag| field.clone().expect_primitive();
    let result = LdapResult {
        rc: get_bytes(result_code_field)?
            .iter()
            .fold(0, |value, byte| value << 8 | u32::from(*byte)),
        text: String::from_utf8_lossy(&get_bytes(diagnostic)?).into(),
        matched: String::new(),
        refs: vec![],
        ctrls: vec![],
    };
    let challenge = optional_fields.iter().find(|field| field.id == SERVER_CREDENTIALS_TAG);
    Some((result, challenge.and_then(get_bytes).unwrap_or_default()))
}
