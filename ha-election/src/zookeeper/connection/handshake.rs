//! The handshake of a secured connection to one server: TLS, the connect request, and Kerberos.

use std::ops::Range;
use std::{fmt, io};

use ha_security::jaas::Credentials;
use ha_security::kerberos::{Login, SaslExchange, ServicePrincipal, TICKET_REJECTION_CAUSES};
use ha_security::tls::{self, Tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::settings::ZooKeeperSecurity;

const SASL_OPCODE: i32 = 102;
/// The maximum frame size in bytes. It fits a Kerberos ticket that lists a user's groups, as Active
/// Directory's tickets do.
const MAX_FRAME_SIZE: usize = 128 << 10;

/// In a connect request, the session id follows the length, a version, a zxid and the timeout.
const REQUEST_SESSION_ID_BYTES: Range<usize> = 20..28;
/// In a connect response, the session id follows the length, a version and the timeout.
const RESPONSE_SESSION_ID_BYTES: Range<usize> = 12..20;
/// In a SASL response, the error code follows the length, an xid and a zxid.
const SASL_ERROR_CODE_BYTES: Range<usize> = 16..20;
/// In a SASL response, the challenge follows the error code and the challenge's length.
const SASL_CHALLENGE_OFFSET: usize = 24;

/// A TCP or TLS stream.
pub(super) trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

/// A ZooKeeper server and its security settings. It is displayed as its address.
pub(super) struct SecuredServer {
    address: String,
    host: String,
    tls: Option<Tls>,
    kerberos: Option<(Login, ServicePrincipal)>,
}

impl SecuredServer {
    pub fn new(address: &str, security: &ZooKeeperSecurity) -> Self {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let kerberos = match &security.sasl {
            Some(Credentials::Kerberos(login)) => {
                Some((login.clone(), security.build_server_principal(host)))
            }
            _ => None,
        };
        Self { address: address.into(), host: host.into(), tls: security.tls.clone(), kerberos }
    }

    /// Connects, sends `connect_request` and authenticates. Returns the stream and the connect
    /// response.
    pub async fn perform_handshake(
        &self,
        connect_request: &[u8],
    ) -> Result<(Box<dyn ByteStream>, Vec<u8>), String> {
        let mut pending_sasl = None;
        if let Some((login, service_principal)) = &self.kerberos {
            let (exchange, sasl_token) =
                login.start_sasl(service_principal).await.map_err(|error| error.to_string())?;
            pending_sasl = Some((login, exchange, sasl_token));
        }
        let (mut stream, connect_response) = self
            .send_connect_request(connect_request)
            .await
            .map_err(|error| self.describe_error(&error))?;
        if let Some((login, exchange, sasl_token)) = pending_sasl
            && is_session_granted(&connect_response)
        {
            authenticate_with_sasl(&mut stream, exchange, sasl_token).await.map_err(|error| {
                login.renew_tickets();
                format!(
                    "the server rejects the Kerberos login ({error}); {TICKET_REJECTION_CAUSES}"
                )
            })?;
        }
        Ok((stream, connect_response))
    }

    async fn send_connect_request(
        &self,
        connect_request: &[u8],
    ) -> io::Result<(Box<dyn ByteStream>, Vec<u8>)> {
        let tcp_stream = TcpStream::connect(&self.address).await?;
        tcp_stream.set_nodelay(true)?;
        let mut stream: Box<dyn ByteStream> = match &self.tls {
            Some(tls) => Box::new(tls.start_session(&self.host, tcp_stream).await?),
            None => Box::new(tcp_stream),
        };
        let connect_response = send_request(&mut stream, connect_request).await?;
        Ok((stream, connect_response))
    }

    fn describe_error(&self, error: &io::Error) -> String {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        tls::describe_error(error).unwrap_or_else(|| match (error.kind(), &self.tls) {
            (UnexpectedEof | ConnectionReset | BrokenPipe, Some(_)) => {
                "the server closed the connection; check that it has a quorum, that this is its \
                 secureClientPort, and whether it requires a client certificate"
                    .into()
            }
            (UnexpectedEof | ConnectionReset | BrokenPipe, None) => {
                "the server closed the connection; check that it has a quorum, and whether this \
                 port needs zookeeper.client.secure=true"
                    .into()
            }
            _ => error.to_string(),
        })
    }
}

impl fmt::Display for SecuredServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

/// Fetches a service ticket for each of `servers`, so that a reconnect does not need the KDC. Fails
/// if the login fails or no ticket can be fetched.
pub(super) async fn fetch_tickets(servers: &[SecuredServer]) -> Result<(), String> {
    let mut has_ticket = false;
    let mut first_error = None;
    for (login, service_principal) in servers.iter().filter_map(|server| server.kerberos.as_ref()) {
        login.log_in().await.map_err(|error| error.to_string())?;
        match login.start_sasl(service_principal).await {
            Ok(_) => has_ticket = true,
            Err(error) => _ = first_error.get_or_insert(error.to_string()),
        }
    }
    match first_error {
        Some(error) if !has_ticket => Err(error),
        _ => Ok(()),
    }
}

async fn authenticate_with_sasl(
    stream: &mut impl ByteStream,
    mut exchange: SaslExchange,
    mut sasl_token: Vec<u8>,
) -> io::Result<()> {
    loop {
        let token_length = sasl_token.len() as i32;
        let (frame_length, xid) = (token_length + 12, 0);
        let header = [frame_length, xid, SASL_OPCODE, token_length].map(i32::to_be_bytes);
        let response = send_request(stream, &[header.as_flattened(), &sasl_token].concat()).await?;
        match (response.get(SASL_ERROR_CODE_BYTES), response.get(SASL_CHALLENGE_OFFSET..)) {
            (Some([0, 0, 0, 0]), _) if exchange.is_complete() => return Ok(()),
            (Some([0, 0, 0, 0]), Some(challenge)) => {
                sasl_token = exchange.respond_to_challenge(challenge).map_err(io::Error::other)?;
            }
            _ => return Err(io::Error::other("authentication failed")),
        }
    }
}

/// Writes `frame`, and reads the response frame.
async fn send_request(stream: &mut impl ByteStream, frame: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(frame).await?;
    stream.flush().await?;
    read_frame(stream).await
}

/// Reads one frame. The result includes the 4-byte length prefix.
pub(super) async fn read_frame(stream: &mut impl ByteStream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length as usize > MAX_FRAME_SIZE {
        return Err(io::Error::other(
            "the response is not a ZooKeeper frame; check the port and the TLS settings",
        ));
    }
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    stream.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

/// Whether `connect_request` resumes an existing session. A new session has the id zero.
pub(super) fn is_reconnect(connect_request: &[u8]) -> bool {
    connect_request.get(REQUEST_SESSION_ID_BYTES).is_some_and(|session_id| session_id != [0; 8])
}

/// Whether `connect_response` has a session id. The id is zero if the session has expired.
fn is_session_granted(connect_response: &[u8]) -> bool {
    connect_response.get(RESPONSE_SESSION_ID_BYTES).is_some_and(|session_id| session_id != [0; 8])
}
